"""Training in legs: several runs, each going on from the last, that count as one."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_mlp.data.data import Data
from gpu_mlp.network.network import Network
from gpu_mlp.selection.task import Task
from gpu_mlp.training.history import Iteration, TrainingResult

FINAL_REASONS = "callback", "max_time", "diverged", "non_finite"


def is_over(results: Sequence[TrainingResult]) -> bool:
    """Whether something has stopped the run that a further leg must not override."""
    return any(each.stop_reason in FINAL_REASONS for each in results)


def stopped_early(results: Sequence[TrainingResult]) -> list[TrainingResult]:
    """For runs whose `max_iter` was the fit's own choice, and not the user's."""
    return [
        replace(each, stop_reason="early_stopping") if each.stop_reason == "max_iter" else each
        for each in results
    ]


def train_leg(
    task: Task,
    networks: Sequence[Network],
    earlier: Sequence[TrainingResult] = (),
    held: Data | None = None,
) -> list[TrainingResult]:
    """Train in place, with the solver's state, the history and the steps' numbers carried on."""
    if not earlier:
        return task.train(networks, held)
    if is_over(earlier):
        return list(earlier)
    states = [
        replace(result.state, weights=network.weights, spent=False)
        for network, result in zip(networks, earlier, strict=True)
    ]
    callback = task.run.callback

    def count_on(step: Iteration) -> object:
        n_iter = step.n_iter + earlier[step.network].n_iter
        return callback and callback(replace(step, n_iter=n_iter))

    task = replace(task.with_run(callback=callback and count_on), resume=states)
    results = task.train(networks, held)
    return [first.followed_by(last) for first, last in zip(earlier, results, strict=True)]
