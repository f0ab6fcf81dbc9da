"""Identification from a stream of samples, one step ahead."""

from dataclasses import dataclass, replace

from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.series import Experiment, series_array
from gpu_mlp.estimators.narx.template import scaled_record
from gpu_mlp.fitting.spec import FitSpec, is_auto
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.model import Model
from gpu_mlp.solvers import LRLS
from gpu_mlp.solvers.base import ONLINE
from gpu_mlp.storage import Storable
from gpu_mlp.training.checkpoints import checkpointing
from gpu_mlp.training.choice import find_solver
from gpu_mlp.training.optimise import choose_device, optimise
from gpu_mlp.training.resuming import SolverState

# A few samples say little of a signal's scale, so until there are this many, each call starts anew.
SETTLING_SAMPLES = 100
MOST_LIKELY_CHANNELS = 16
DRIFT = 1e-6  # Of a weight's variance in one sample. The solver's own would chase sensor noise.

States = list[SolverState] | None  # The solver's, for each network.


@dataclass(frozen=True)
class Stream(Storable):
    """What one call of `partial_fit` leaves for the next."""

    tail: Experiment | None = None  # The last samples, for the next ones' lags.
    settling: tuple[Experiment, ...] | None = None  # All samples, until the scaling is fixed.
    states: States = None

    def extended(
        self, samples: Experiment, longest_lag: int, *, new_experiment: bool
    ) -> tuple[list[Experiment], "Stream"]:
        """What there is to learn once `samples` have come, and the stream after them."""
        tail = None if new_experiment else self.tail
        latest = samples if tail is None else tail + samples
        new_tail, earlier = latest[max(len(latest) - longest_lag, 0) :], self.settling
        if earlier is None:
            return [latest], Stream(new_tail, states=self.states)
        unlearnt = [*earlier, samples] if tail is None else [*earlier[:-1], earlier[-1] + samples]
        settled = sum(map(len, unlearnt)) >= SETTLING_SAMPLES
        return unlearnt, Stream(new_tail, None if settled else tuple(unlearnt))


def refuse_ambiguous_start(**series: UserData) -> None:
    """The first call fixes the channels, so it must be clear which axis is which."""
    for name, values in series.items():
        shape: tuple[int, ...] = () if values is None else series_array(name, values).shape
        if len(shape) == 2 and shape[1] > max(shape[0], MOST_LIKELY_CHANNELS) and shape[0] > 1:
            raise ValueError(
                f"{name} has {shape[0]} samples of {shape[1]:,} channels. Time runs down the rows, "
                "and each call takes one experiment. If that shape is right, start with one row."
            )
        if len(shape) == 1 and 1 < shape[0] <= MOST_LIKELY_CHANNELS:
            raise ValueError(
                f"{name} could be one sample of {shape[0]} channels, or {shape[0]} samples of one. "
                f"In the first call, give it the shape (1, {shape[0]}) or ({shape[0]}, 1)."
            )


def refuse_decay(spec: FitSpec) -> None:
    """For a model that starts from a stream, on which `alpha` would never act."""
    if not is_auto(spec.alpha) and spec.alpha:
        raise ValueError(
            "partial_fit applies no weight decay, so it cannot use its estimator's alpha. Leave "
            "alpha out, and lower the solver's variance for smaller steps; or start with fit."
        )


def learn(
    spec: FitSpec, start: Fitted, lags: Lags, experiments: list[Experiment], states: States
) -> tuple[Model, States]:
    """The model once it has met each sample, in order; and its solver's states."""
    usable = [each for each in experiments if len(each) > lags.longest]
    if not usable:
        return start.model, states
    model = start.model.with_own_networks(spec.device).having_seen(lags.rows(usable)[0])
    networks, solver = model.networks, spec.solver
    record, objective = scaled_record(spec, model, lags, usable)
    if solver == "auto":
        solver = LRLS(blocks="network", noise=DRIFT)
    solver = find_solver(solver, networks[0].architecture, len(record.X), 1)
    if ONLINE not in solver.modes:
        raise ValueError(
            f"The {solver.name!r} solver cannot learn a sample at a time. Give the estimator "
            "solver='auto', 'lrls' or 'igls', or call fit."
        )
    run = spec.run_spec(
        solver,
        0,
        lambda ranked: spec.publish(start._replace(model=replace(model, networks=tuple(ranked)))),
    )
    run = replace(run, max_iter=1, batch_size=1, shuffle=False)
    data = Data(record.X, record.Y).to(choose_device(networks, record.X, run))
    with checkpointing(spec.checkpoint, spec.checkpoint_interval) as checkpoints:
        results = optimise(
            networks, data, objective, replace(run, checkpoints=checkpoints), resume=states
        )
    if any(result.stop_reason in ("diverged", "non_finite") for result in results):
        raise ValueError(
            f"{solver.name!r} diverged on these samples, so the model is left as it was. "
            "Check them for outliers, or lower the solver's variance or learning rate."
        )
    return model, [result.state for result in results]
