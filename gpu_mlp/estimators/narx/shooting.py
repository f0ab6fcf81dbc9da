"""Fitting in stages: one step ahead, then in a closed loop over longer and longer windows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpu_mlp.estimators.dynamic.record import OPEN_LOOP
from gpu_mlp.estimators.dynamic.training import Candidate, Leg, Trainer
from gpu_mlp.estimators.narx.decay import Alphas, find_decays
from gpu_mlp.network.network import Network

STAGE_ITERATIONS = 30
CLOSE_TO_BEST = 1.5
# Many lags give over so many weights. A step is then dear, and must gain this share of the loss.
MANY_WEIGHTS, LEAST_GAIN = 400, 1e-3


class Shooting:
    """On fewer than all the training rows it is a trial, which the user's callback does not see."""

    def __init__(self, trainer: Trainer, most_rows: float = np.inf) -> None:
        self._trainer, self._most_rows = trainer, most_rows

    def stages(self, untrained: Candidate) -> list[Candidate]:
        """The open loop and a stage for each window, under the decay that does best."""
        paths, (start, decays) = [], self._pilot(untrained)
        for decay in decays:
            paths.append(list(self._path(start, decay)))
            if not start.structure.rows.holds_out or not self._trainer.has_time():
                break
        return min(paths, key=lambda path: choose(path).error)

    def on_all_rows(self, best: Candidate) -> Candidate:
        """That stage once more, with the held-out rows, unless it is then worse on all the rows."""
        rows = best.structure.rows
        if not rows.holds_out:
            return best
        trained = self._train(best, best.window, best.alpha, on_all_rows=True)
        return min(trained, best, key=lambda each: self._trainer.error(each, rows.whole))

    def _pilot(self, start: Candidate) -> tuple[Candidate, list[Alphas]]:
        """The starting networks, and the decays to try."""
        alpha, record = start.structure.measurements.spec.alpha, start.structure.rows.training
        if alpha != "auto":
            return start, [Alphas(float(alpha), float(alpha))]

        def fit(alpha: float) -> list[Network]:
            return self._train(start, OPEN_LOOP, alpha).networks

        rows, n_weights = record.counted.all(axis=1), start.networks[0].n_weights
        pilot, decays = find_decays(fit, record.X[rows], record.Y[rows], n_weights)
        return replace(start, networks=pilot), decays

    def _path(self, stage: Candidate, decay: Alphas) -> Iterator[Candidate]:
        for window in dict.fromkeys([OPEN_LOOP, *self._trainer.windows]):
            alpha = decay.open_loop if window == OPEN_LOOP else decay.closed_loop
            yield (stage := self._train(stage, window, alpha))
            if not self._trainer.has_time():
                return

    def _train(
        self, start: Candidate, window: int | None, alpha: float, *, on_all_rows: bool = False
    ) -> Candidate:
        # Here the acceleration nearly doubles the cost of a step, and gains little.
        is_trial = self._most_rows < np.inf
        steps = STAGE_ITERATIONS
        leg = Leg(window, alpha, steps, self._most_rows, on_all_rows=on_all_rows, is_trial=is_trial)
        if start.networks[0].n_weights > MANY_WEIGHTS:
            leg = replace(leg, least_gain=LEAST_GAIN)
        return self._trainer.train(replace(start, states=None), leg)


def choose(stages: Sequence[Candidate]) -> Candidate:
    """The stage with the longest window that beats the open loop, and is close to the best.

    A short hold-out tells closed-loop stages apart poorly, and longer windows usually do better.
    """
    open_loop, *closed = stages
    limit = CLOSE_TO_BEST * min(stage.error for stage in stages)
    good = [stage for stage in closed if stage.error < open_loop.error and stage.error <= limit]
    return good[-1] if good else open_loop
