"""MacKay's evidence: the weight decay, and each output's noise, estimated as training goes.

With gamma the effective number of weights and n the number of targets,

    noise = S / (n - gamma),    ridge = noise gamma / |w|^2.

Cross-entropy has no noise to estimate. Rows of zero weight do not count towards n, and the others
count once, so that the units of the row weights do not matter.
"""

from dataclasses import replace

import numpy as np

from gpu_mlp.backends.protocol import Array, Rows
from gpu_mlp.model.arrays import namespace
from gpu_mlp.model.damped_step import DampedStep
from gpu_mlp.model.objective import Objective
from gpu_mlp.model.problem import EvidenceSettings, Problem

FIRST_RIDGE = {False: 0.01, True: 1.0}  # By whether the loss is cross-entropy.
PERIOD = 3  # Trial steps. An estimate costs two factorisations, and moves little in one step.
MOST_CHANGE = 10  # Of the ridge, in one estimate.
# Of one output's noise variance to another's. A steeper ratio leaves LM with tiny steps.
LEAST_NOISE_RATIO = 1e-4
TINY = 1e-100


def with_evidence(problem: Problem, settings: EvidenceSettings) -> Problem:
    """The problem, with a decay to start from. From a large one, the weights collapse to zero."""
    first = FIRST_RIDGE[problem.loss.name == "cross_entropy"] / (2 * len(problem.rows.inputs))
    decays = np.where(problem.weight_decays > 0, problem.weight_decays, first)
    return replace(
        problem,
        weight_decays=np.minimum(decays, settings.most_weight_decay),
        decay_biases=True,
        evidence=settings,
    )


class Evidence:
    """Changes the objective's ridge and output weights in place, without waiting for the device."""

    def __init__(self, objective: Objective, step: DampedStep, settings: EvidenceSettings) -> None:
        self._objective, self._step, self._factor = objective, step, settings.factor
        problem, xp = objective.problem, objective.backend.xp
        rows, architecture = problem.rows, problem.architecture
        self._xp, self._totals = xp, xp.asarray(problem.total_weights)
        self._has_noise = problem.loss.name != "cross_entropy"
        self._most_ridge = xp.asarray(2 * problem.total_weights * settings.most_weight_decay)
        self._n_exempt = architecture.shortcut * architecture.n_inputs * architecture.n_outputs

        given = rows.output_weights
        self._given = xp.ones((1, 1, architecture.n_outputs)) if given is None else given.copy()
        tallies = problem.sum_over_rows(_tally) * xp.ones((problem.n_networks, 1))
        n_used, self._counts = tallies[0, :, 0], tallies[1]
        self._mean_given = tallies[2] / (self._counts + TINY)
        # Weights over 1 are counts of labels, each of which is evidence.
        self._label_weight = xp.minimum(self._totals / n_used, 1)

        self.memory = {
            "steps": xp.zeros(problem.n_networks),
            "ridge": xp.asarray(objective.first_ridge.copy()),
            "effective_weights": xp.ones(problem.n_networks),
            "precisions": xp.ones(self._counts.shape),
        }

    def update(self, weights: Array, running: Array) -> Array:
        """Estimate afresh where it is due, with the last step's curvature. Return where it was."""
        xp, memory, objective = self._xp, self.memory, self._objective
        memory["steps"] += running
        due = running * (memory["steps"] % PERIOD == 0)
        self._keep("effective_weights", self._step.effective_weights(weights, due), due)
        gamma, noise = memory["effective_weights"], self._label_weight
        if self._has_noise:
            noise = self._estimate_noise(weights, gamma, due)
        free = weights if objective.problem.masks is None else weights * objective.problem.masks
        squares = (objective.decayed * free * free).sum(axis=1)
        ridge = self._factor * noise * xp.maximum(gamma - self._n_exempt, TINY) / (squares + TINY)
        ridge = ridge.clip(memory["ridge"] / MOST_CHANGE, memory["ridge"] * MOST_CHANGE)
        self._keep("ridge", xp.minimum(xp.maximum(ridge, TINY), self._most_ridge), due)
        self._apply()
        return due

    def begin(self, weights: Array) -> None:
        """Take up `memory`. Where there is none, the starting errors weight the outputs."""
        if self._objective.problem.balances_outputs:
            self._apply()
            fresh = 1.0 * (self.memory["steps"] == 0)
            self._estimate_noise(weights, 0 * fresh, fresh)
        self._apply()

    def _apply(self) -> None:
        self._objective.set_ridge(self.memory["ridge"])
        if self._objective.problem.balances_outputs:
            weights = self._given * self.memory["precisions"][:, None]
            self._objective.problem.rows.output_weights[...] = weights  # type: ignore[index]

    def weight_decays(self) -> Array:
        return self.memory["ridge"] / (2 * self._totals)

    def _estimate_noise(self, weights: Array, gamma: Array, due: Array) -> Array:
        """The noise variance at unit weight, once the outputs are weighted by their precisions."""
        xp, counts = self._xp, self._counts
        sums = self._objective.output_losses(weights, due) / self.memory["precisions"]
        spare = xp.maximum(1 - gamma / counts.sum(axis=1), 1e-12)[:, None] * counts + TINY
        if self._objective.problem.balances_outputs:
            variances = _floored(sums / (spare * self._mean_given + TINY))
            self._keep("precisions", _geometric_mean(variances)[:, None] / variances, due[:, None])
        return (sums * self.memory["precisions"]).sum(axis=1) / spare.sum(axis=1)

    def _keep(self, name: str, values: Array, due: Array) -> None:
        """A failed factorisation gives NaN; the last estimate then stands."""
        wanted = (due != 0) & self._xp.isfinite(values)
        self.memory[name][...] = self._xp.where(wanted, values, self.memory[name])


def _tally(rows: Rows) -> Array:
    """Sums over the rows in use, (3, K or 1, M): of 1, of the targets in use, of their weights."""
    xp, (n_rows, n_outputs) = namespace(rows.inputs), rows.targets.shape  # type: ignore[union-attr]
    used = xp.ones((1, n_rows)) if rows.row_weights is None else 1.0 * (rows.row_weights != 0)
    given = xp.ones((1, 1, n_outputs)) if rows.output_weights is None else rows.output_weights
    if given.shape[1] == 1:
        used = used.sum(axis=1)[:, None]
    terms = given >= 0, given != 0, given
    return xp.stack([(used[:, :, None] * term).sum(axis=1) for term in terms])


def balanced_loss(objective: Objective, weights: Array, where: Array) -> Array:
    """S with each output at its best weight, so that halving any one's error counts alike."""
    sums = objective.output_losses(weights, where)
    return sums.shape[1] * _geometric_mean(_floored(sums))


def _floored(variances: Array) -> Array:
    floor = LEAST_NOISE_RATIO * variances.max(axis=1)[:, None] + TINY
    return namespace(variances).maximum(variances, floor)


def _geometric_mean(values: Array) -> Array:
    xp = namespace(values)
    return xp.exp(xp.log(values).sum(axis=1) / values.shape[1])
