"""A fit that has not ended, as a callback, a checkpoint or Ctrl-C finds it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from gpu_mlp.fitting.spec import FitSpec
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.network.network import Network
from gpu_mlp.solvers import Solver


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit, which has got as far as `fitted`."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted


def unfinished(spec: FitSpec, start: Fitted, solver: Solver, networks: Sequence[Network]) -> Fitted:
    """The start with these networks, whose history is lost."""
    history = replace(
        start.history,
        validation_curve=None,
        n_iter=0,
        stop_reason="interrupted",
        solver=solver.name,
        device=spec.device,
    )
    model = replace(start.model, networks=tuple(networks), uncertainty=None)
    return Fitted(model, replace(start.continuation, solver_states=None), history)


def model_so_far(spec: FitSpec, start: Fitted, solver: Solver, ranked: Sequence[Network]) -> object:
    """From the networks of a run, the best first. It may have more or fewer than the model."""
    kept = list(islice(cycle(ranked), 1 if spec.combine == "best" else spec.n_networks))
    return spec.publish(unfinished(spec, start, solver, kept))
