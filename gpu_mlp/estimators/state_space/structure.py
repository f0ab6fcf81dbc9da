"""A number of states and the inputs' dead times, and linear models to start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.problem import MOST_ENTRIES, Measurements, Split, Structure
from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.estimators.dynamic.series import Experiment
from gpu_mlp.estimators.dynamic.template import linear_network, static_model
from gpu_mlp.estimators.dynamic.training import Candidate, Trainer
from gpu_mlp.estimators.state_space.observer import TUNING_SAMPLES, settle, tune_gain
from gpu_mlp.estimators.state_space.states import StatePrior, initial_states
from gpu_mlp.estimators.state_space.subspace import Subspace
from gpu_mlp.estimators.state_space.system import StateSpace
from gpu_mlp.network.network import Network
from gpu_mlp.objective.spec import ObjectiveSpec

ORDERS = 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32
LEAST_ORDERS = 3  # These are tried on however few samples.
HORIZONS = 10, 40
TARGETS_PER_WEIGHT, ROWS_PER_COLUMN = 30, 2
DRIVEN_SAMPLES, UNDRIVEN_SAMPLES = 50, 10  # To which an initial state is fitted.
LEAD_SHARE, FITTED_SHARE, MOST_FITTED = 8, 4, 256  # In training, by the length of a window.
LEAST_CHANGE = 1e-4
FARTHEST_STATE = 1e3  # A run that goes farther has diverged, and says nothing of usual states.


@dataclass(frozen=True, eq=False)
class HiddenStates(Structure):
    prior: StatePrior
    changes: np.ndarray  # Of each state in a step.

    @property
    def n_states(self) -> int:
        return len(self.changes)

    def lead(self, window: int | None) -> int:
        """A solver holds the initial states fixed, so their errors are given time to fade."""
        lead = self.rows.whole.lead
        if not self.measurements.inputs.count:
            return lead  # Or else a short run's state would be fitted to its own targets.
        return min(lead, (window or lead * LEAD_SHARE) // LEAD_SHARE)

    def started(self, network: Network, runs: Record, *, to_train: bool = False) -> Record:
        X, n_samples = runs.X.copy(), self.rows.whole.lead
        if to_train and self.measurements.inputs.count:  # An integrator never forgets their error.
            n_samples = max(n_samples, min(max(runs.lengths) // FITTED_SHARE, MOST_FITTED))
        X[runs.starts, : self.n_states] = initial_states(
            network, self.lags, self.prior, runs, n_samples
        )
        return replace(runs, X=X)

    def forecast_errors(self, network: Network, runs: Record) -> np.ndarray:
        system, size, lead = self.system([network], 0), self.n_states, runs.lead
        runs = self.started(network, runs)
        for start in runs.starts[:, None]:
            settled = settle(system.model, system.gain, runs.runs(start, start + lead))
            runs.X[start + lead, :size] = np.nan_to_num(settled[-1, :size]).clip(
                -FARTHEST_STATE, FARTHEST_STATE
            )
        parts = [part for length in runs.lengths for part in (lead, length - lead)]
        return runs.errors(self.run(network, replace(runs, lengths=parts)))

    def following(self, outputs: np.ndarray) -> Self:
        states = outputs[:, : self.n_states].astype(np.float64)
        states = states[(abs(states) < FARTHEST_STATE).all(axis=1)]
        return replace(self, prior=StatePrior.of(states)) if len(states) > self.n_states else self

    def conditioning(self) -> tuple[np.ndarray, np.ndarray]:
        n_inputs, n_outputs = self.measurements.inputs.count, self.measurements.outputs.count
        return np.eye(self.n_states + n_inputs), np.append(self.changes, np.ones(n_outputs))

    def system(self, networks: Sequence[Network], alpha: float) -> StateSpace:
        given, network, size, held = self.measurements, networks[0], self.n_states, self.rows.held
        longest = int(np.argmax(held.lengths))
        begin = held.starts[longest : longest + 1]
        run = held.runs(begin, begin + min(held.lengths[longest], TUNING_SAMPLES))
        run = self.started(network, run)
        states = np.vstack([run.X[:1, :size], self.run(network, run)[:-1, :size]])
        reach = 3 * np.linalg.norm(np.linalg.inv(self.prior.whitening), axis=0)
        scales = given.scales.with_states(self.prior.mean + np.outer([-1, 1], reach))
        fitted = static_model(given.spec, self.lags, [network], scales, False, given.seed, alpha)
        return StateSpace(
            given.template._holding(fitted),
            self.lags,
            given.inputs,
            given.outputs,
            given.scales.output_range,
            self.prior,
            tune_gain(fitted.model, run, states),
            self.rows.whole.lead,
        )


def linear_starts(
    trainer: Trainer, given: Measurements, n_states: int | None, delays: np.ndarray
) -> list[Candidate]:
    """For that number of states, or else each that the samples allow, the best subspace model."""
    n_inputs, n_outputs, first = (
        given.inputs.count,
        given.outputs.count,
        max(delays.max(initial=0), 1),
    )
    input_lags = np.column_stack([np.arange(n_inputs), delays]).astype(np.int64)

    def delayed(each: Experiment) -> Experiment:
        columns = [each.u[first - lag : len(each) - lag, channel] for channel, lag in input_lags]
        return Experiment(np.reshape(columns, (n_inputs, len(each) - first)).T, each.y[first:])

    whole = [delayed(given.scales.apply(each)) for each in given.experiments if len(each) > first]
    training = [delayed(each) for each in given.training if len(each) > first]
    horizons = _horizons(training, n_states or 1)
    subspaces = [Subspace(training, horizon) for horizon in horizons]
    U, Y = (np.concatenate([getattr(each, name) for each in whole]) for name in "uy")
    lengths = list(map(len, whole))
    usual = DRIVEN_SAMPLES if n_inputs else UNDRIVEN_SAMPLES
    lead = max(
        min(usual - first, int(np.median(lengths)) // 4), min(usual, max(lengths) // 4) // 2, 1
    )
    starts: list[Candidate] = []
    most = min(lead * n_outputs // 2, MOST_ENTRIES // len(Y))
    for order in ORDERS if n_states is None else [n_states]:
        n_weights = order * (n_inputs + n_outputs + 1)
        is_large = order > most or Y.size < TARGETS_PER_WEIGHT * n_weights
        if len(starts) >= LEAST_ORDERS and is_large:
            break
        if starts and (order > max(horizons) * n_outputs or not trainer.has_time()):
            break
        lags = Lags(
            np.column_stack([np.arange(order), np.ones(order)]).astype(np.int64), input_lags
        )
        rows = Split.of(Record(np.pad(U, ((0, 0), (order, 0))), Y, lengths, lead), given.n_held)
        tried = []
        for subspace in subspaces:
            if subspace.states.shape[1] >= order:
                states, (matrix, biases) = subspace.states[:, :order], subspace.model(order)
                changes = subspace.changes[:order].clip(LEAST_CHANGE, 1)
                objective, prior = ObjectiveSpec(given.spec.loss), StatePrior.of(states)
                structure = HiddenStates(given, lags, rows, objective, prior, changes)
                network = linear_network(given.spec, matrix, biases)
                tried.append(trainer.judged(Candidate(structure, [network])))
        starts.append(min(tried, key=lambda each: each.score))
    return starts


def _horizons(training: Sequence[Experiment], n_states: int) -> list[int]:
    """The usual ones, as far as the samples allow, of which the last can show `n_states`."""
    n_inputs, n_outputs = (
        (table.shape[1] for table in (training[0].u, training[0].y)) if training else (1, 1)
    )
    least = -(-n_states // n_outputs)

    def is_possible(horizon: int) -> bool:
        n_rows = sum(max(len(each) - 2 * horizon, 0) for each in training)
        return n_rows >= ROWS_PER_COLUMN * (horizon * (2 * n_inputs + n_outputs) + 1)

    if not is_possible(least):
        raise ValueError(
            f"The {sum(map(len, training)):,} samples that are left to train on are too few, or in "
            f"experiments too short, for {n_states} state{'s' * (n_states > 1)}. Pass longer "
            "experiments, or lower n_states or dead_time. Time runs down the rows."
        )
    wanted = (max(each, 2 * least) for each in HORIZONS)
    return sorted({next(filter(is_possible, range(each, 0, -1))) for each in wanted})
