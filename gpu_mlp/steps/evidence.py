"""MacKay's evidence: the weight decay, and each output's noise, estimated as training goes.

With gamma the effective number of weights and n the number of targets,

    noise = S / (n - gamma),    ridge = noise gamma / |w|^2.

Cross-entropy has no noise to estimate. Rows of zero weight do not count towards n, and the others
count once, so that the units of the row weights do not matter.
"""

import sys
from dataclasses import dataclass

from gpu_mlp.backends.protocol import Array, Rows
from gpu_mlp.backends.records import Records
from gpu_mlp.data.arrays import namespace
from gpu_mlp.formulas.arithmetic import clip, product, total, unchanged
from gpu_mlp.objective.objective import Objective, penalty
from gpu_mlp.objective.slope_block import SlopeBlock
from gpu_mlp.objective.spec import EvidenceSettings
from gpu_mlp.steps.damped_step import DampedStep
from gpu_mlp.steps.relevance import Relevance
from gpu_mlp.steps.slope_noise import SlopeNoise

PERIOD = 3  # Trial steps. An estimate costs two factorisations, and moves little in one step.
# Of one output's noise variance to another's. A steeper ratio leaves LM with tiny steps.
LEAST_NOISE_RATIO = 1e-4
TINY = 1e-100
LARGEST = sys.float_info.max


@dataclass
class Estimate:
    """One network's scalars."""

    total_weight: float
    most_ridge: float
    factor: float
    most_change: float
    n_exempt: float  # Weights that do not decay.
    has_noise: float
    ridge: float
    weight_decay: float = 0.0
    n_targets: float = 0.0
    label_weight: float = 0.0  # It stands in for the noise under cross-entropy.
    steps: float = 0.0
    effective_weights: float = 1.0
    due: float = 0.0
    trace: float = 0.0  # This estimate's gamma, S and |w|^2.
    loss_sum: float = 0.0
    squares: float = 0.0
    noise: float = 0.0  # NaN where the factorisation failed.


def revise(estimate: Estimate) -> None:
    """A failed factorisation gives NaN; the last estimate then stands."""
    if estimate.due:
        if abs(estimate.trace) <= LARGEST:
            estimate.effective_weights = estimate.trace
        gamma, noise, old = estimate.effective_weights, estimate.label_weight, estimate.ridge
        if estimate.has_noise:
            spare = clip(estimate.n_targets - gamma, 1e-12 * estimate.n_targets, LARGEST)
            noise = estimate.loss_sum / (spare + TINY)
        estimate.noise = noise + 0 * estimate.trace
        decayed = clip(gamma - estimate.n_exempt, TINY, LARGEST)
        ridge = estimate.factor * noise * decayed / (estimate.squares + TINY)
        ridge = clip(ridge, old / estimate.most_change, old * estimate.most_change)
        ridge = clip(ridge, TINY, estimate.most_ridge)
        if ridge <= LARGEST:
            estimate.ridge = ridge
    estimate.weight_decay = estimate.ridge / (2 * estimate.total_weight)


def if_zero(flag: float, x: float) -> float:
    return flag * (x == 0)


def if_finite(flag: float, x: float) -> float:
    return flag * (x <= LARGEST)


def quotient(x: float, y: float) -> float:
    return x / y


def unit_variance(loss_sum: float, precision: float, total_given: float) -> float:
    return loss_sum / precision / (total_given + TINY)


def noise_floor(largest: float) -> float:
    return LEAST_NOISE_RATIO * largest + TINY


class Evidence:
    """Changes the objective's ridge and output weights in place, and reports the decay.

    After its first call, `update` neither allocates nor waits for the device.
    """

    def __init__(
        self, objective: Objective, step: DampedStep, settings: EvidenceSettings, progress: Records
    ) -> None:
        self._objective, self._step, self._progress = objective, step, progress
        problem, xp, self._backend = objective.problem, objective.backend.xp, objective.backend
        architecture, by_network = problem.architecture, xp.ones((problem.n_networks, 1))
        self._has_noise = problem.loss.has_noise
        shared = settings.factor, settings.most_change, objective.n_exempt, self._has_noise
        self._estimates = estimates = Records(
            self._backend,
            [
                Estimate(weight, 2 * weight * settings.most_weight_decay, *shared, ridge)
                for weight, ridge in zip(problem.total_weights, problem.alphas, strict=True)
            ],
        )

        given = problem.rows.output_weights
        self._given = xp.ones((1, 1, architecture.n_outputs)) if given is None else given.copy()
        n_used, counts, self._total_given = problem.data_block.sum_over_rows(_tally) * by_network
        estimates["n_targets"][...] = counts.sum(axis=1)
        # Weights over 1 are counts of labels, each of which is evidence.
        estimates["label_weight"][...] = xp.minimum(
            estimates["total_weight"] / n_used[:, 0], problem.data_block.rows_per_row
        )
        self._counted = objective.decayed * (by_network if problem.masks is None else problem.masks)
        self._precisions, self._variances = xp.ones(counts.shape), xp.ones(counts.shape)
        self._balance = Balance(objective) if problem.balances_outputs else None
        self._revised = xp.zeros((problem.n_networks, 1))

        self.memory = {name: estimates[name] for name in ("steps", "ridge", "effective_weights")}
        self.memory["precisions"] = self._precisions
        self._relevance = Relevance(objective, step, self._counted) if settings.per_input else None
        if self._relevance is not None:
            self.memory |= self._relevance.memory
        self._slopes = next(
            (SlopeNoise(each, estimates) for each in objective.blocks if type(each) is SlopeBlock),
            None,
        )
        if self._slopes is not None:
            self.memory |= self._slopes.memory
        if settings.per_input or settings.free_output_biases:
            self.memory["decay_shares"] = objective.decay_shares

    def begin(self, weights: Array) -> None:
        """Take up `memory`. Where there is none, the starting errors weight the outputs."""
        steps = self._estimates["steps"]
        self._phases = set((self._backend.download(steps) % PERIOD).tolist())
        if self._balance is not None:
            self._apply()
            self._rebalance(self._balance, weights, 1.0 * (steps == 0))
        self._apply()

    def look_ahead(self) -> bool:
        """Whether any estimate may fall due in the coming step. The host counts along."""
        self._phases = {(phase + 1) % PERIOD for phase in self._phases}
        return 0 in self._phases

    def before_step(self, weights: Array) -> None:
        """Keep the weights at which the coming step takes its curvature, if they will be needed."""
        if self._relevance is not None and 0 in self._phases:
            self._relevance.linearised[...] = weights

    def update(self, weights: Array) -> Array | None:
        """Count a step, and estimate with its curvature where that is due. Return where, if any."""
        backend, estimates, running = self._backend, self._estimates, self._progress["running"]
        steps, due, loss_sum = estimates["steps"], estimates["due"], estimates["loss_sum"]
        backend.map(total, steps, running, out=steps[:, None], where=None)
        if 0 not in self._phases:
            return None
        backend.xp.remainder(steps, PERIOD, out=due)
        backend.map(if_zero, running, due, out=due[:, None], where=None)
        trace = self._step.effective_weights(weights, due)
        backend.map(unchanged, trace, out=estimates["trace"][:, None], where=due)
        if self._balance is not None:
            self._rebalance(self._balance, weights, due)
        elif self._has_noise:
            self._objective.output_losses(weights, loss_sum[:, None], due)
        if self._slopes is not None:
            self._slopes.revise(weights, estimates)
        backend.sum(penalty, weights, self._counted, out=estimates["squares"][None], where=due)
        self._apply(weights)
        return due

    def _apply(self, weights: Array | None = None) -> None:
        """Put the estimates to work; given the `weights`, after revising those that are due."""
        backend, estimates = self._backend, self._estimates
        backend.apply(revise, estimates.table)
        if self._relevance is not None:
            if weights is not None:
                self._relevance.revise(weights, estimates)
            self._relevance.share_out(estimates["ridge"])
        decays = self._progress["weight_decay"][:, None]
        backend.map(unchanged, estimates["weight_decay"], out=decays, where=None)
        self._objective.set_ridge(estimates["ridge"])
        if self._slopes is not None:
            self._slopes.apply(self._precisions)
        if self._balance is not None:
            output_weights = self._objective.problem.rows.output_weights
            backend.xp.multiply(self._given, self._precisions[:, None], out=output_weights)

    def _rebalance(self, balance: "Balance", weights: Array, due: Array) -> None:
        """Revise the outputs' precisions, and find S as they will weight it."""
        backend, precisions, variances = self._backend, self._precisions, self._variances
        sums = balance.sums
        self._objective.output_losses(weights, sums, due)
        backend.map(unit_variance, sums, precisions, self._total_given, out=variances, where=due)
        backend.map(quotient, sums, precisions, out=sums, where=due)
        mean = balance.floor_and_average(variances)
        backend.map(if_finite, due, mean, out=self._revised, where=None)
        backend.map(quotient, mean, variances, out=precisions, where=self._revised[:, 0])
        backend.sum(product, sums, precisions, out=self._estimates["loss_sum"][None], where=due)


class Balance:
    """Puts several outputs on one footing, so that halving any one's error counts alike."""

    def __init__(self, objective: Objective) -> None:
        self._objective, problem, xp = objective, objective.problem, objective.backend.xp
        self.sums, self._logs = xp.ones((2, problem.n_networks, problem.architecture.n_outputs))
        self._mean = xp.ones(problem.n_networks)

    def evaluate(self, weights: Array, *, loss: Array, where: Array) -> None:
        """Write S, with each output at its best weight."""
        self._objective.output_losses(weights, self.sums, where)
        mean = self.floor_and_average(self.sums)
        self._objective.backend.xp.multiply(mean, self.sums.shape[1], out=loss)

    def floor_and_average(self, variances: Array) -> Array:
        """Raise each network's least variances in place, and return the geometric means."""
        backend, xp, mean = self._objective.backend, self._objective.backend.xp, self._mean
        backend.largest(variances, out=mean)
        backend.map(noise_floor, mean, out=mean[:, None], where=None)
        xp.maximum(variances, mean[:, None], out=variances)
        xp.log(variances, out=self._logs)
        backend.sum(unchanged, self._logs, out=mean[None], where=None)
        mean /= variances.shape[1]
        return xp.exp(mean, out=mean)


def _tally(rows: Rows) -> Array:
    """Sums over the rows in use, (3, K or 1, M): of 1, of the targets in use, of their weights."""
    xp, (n_rows, n_outputs) = namespace(rows.inputs), rows.targets.shape  # type: ignore[union-attr]
    used = xp.ones((1, n_rows)) if rows.row_weights is None else 1.0 * (rows.row_weights != 0)
    given = xp.ones((1, 1, n_outputs)) if rows.output_weights is None else rows.output_weights
    if given.shape[1] == 1:
        used = used.sum(axis=1)[:, None]
    terms = given >= 0, given != 0, given
    return xp.stack([(used[:, :, None] * term).sum(axis=1) for term in terms])
