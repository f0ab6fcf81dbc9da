"""Hidden states, estimated from the first samples of each run."""

from dataclasses import dataclass

import numpy as np

from gpu_mlp.estimators.dynamic.basis import whitening_of
from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.estimators.dynamic.record import Record
from gpu_mlp.network.free_run import run_freely, total_derivatives
from gpu_mlp.network.network import Network
from gpu_mlp.storage import Storable, require, require_array

N_EXAMPLES = 12
LEAST_DEVIATION = 1e-6  # Of a state, and of an output's errors, in scaled units.
SAMPLES_PER_READING = 2  # Neighbouring errors are alike, so each says less than a fresh one would.
MOST_STEPS, LEAST_FALL = 12, 0.05
GROUP_ENTRIES = 2**22  # Of the derivatives that are held at a time.


@dataclass(frozen=True, eq=False)
class StatePrior(Storable):
    """The states that a model meets in training."""

    mean: np.ndarray  # (n_states,)
    whitening: np.ndarray  # (n_states, n_states)
    examples: np.ndarray  # (any, n_states): an estimate starts from the best of them.

    @classmethod
    def of(cls, states: np.ndarray) -> "StatePrior":
        mean, picks = states.mean(axis=0), np.linspace(0, len(states) - 1, N_EXAMPLES).astype(int)
        return cls(mean, whitening_of(states, LEAST_DEVIATION), np.vstack([mean, states[picks]]))

    def check_sizes(self, n_states: int) -> None:
        require_array("the mean state", self.mean, (n_states,))
        require_array("the states' whitening", self.whitening, (n_states, n_states))
        require_array("the typical states", self.examples, (None, n_states))
        require(len(self.examples) > 0, "there are no typical states")


def initial_states(
    network: Network, lags: Lags, prior: StatePrior, runs: Record, n_samples: int
) -> np.ndarray:
    """For each run, the state from which the network best follows its first `n_samples`."""
    lengths, ages = np.array(runs.lengths), np.arange(min(n_samples, max(runs.lengths)))
    rows = runs.starts[:, None] + np.minimum(ages, lengths[:, None] - 1)
    X, Y = runs.X[rows], np.where((ages < lengths[:, None])[..., None], runs.Y[rows], np.nan)
    n_groups = min(-(-X.size * network.layer_sizes[-1] // GROUP_ENTRIES), len(X))
    groups = zip(np.array_split(X, n_groups), np.array_split(Y, n_groups), strict=True)
    with np.errstate(all="ignore"):
        return np.concatenate([_Estimate(network, lags, prior, *each).solve() for each in groups])


class _Estimate:
    """Gauss-Newton on the posterior, for runs of one length side by side.

    Each run's noise is unknown, and is taken from its own errors. So the prior leads while they are
    large, and gives way as they fall.
    """

    def __init__(
        self, network: Network, lags: Lags, prior: StatePrior, X: np.ndarray, Y: np.ndarray
    ) -> None:
        self._network, self._prior, self._X, self._Y = network, prior, X.astype(np.float64), Y
        self._feedback, self._known = lags.feedback([X.shape[1]] * len(X)), ~np.isnan(Y)
        self._size, self._counts = len(prior.mean), self._known.sum(axis=1)

    def solve(self) -> np.ndarray:
        examples, n_runs = self._prior.examples, len(self._X)
        costs = [self._cost(np.tile(each, (n_runs, 1))) for each in examples]
        states, cost = examples[np.argmin(costs, axis=0)], np.min(costs, axis=0)
        lengths = np.ones(n_runs)
        for _ in range(MOST_STEPS):
            trial = states - lengths[:, None] * self._step(states)
            trial_cost = self._cost(trial)
            falls = cost - trial_cost
            is_better = falls > 0
            states[is_better], cost[is_better] = trial[is_better], trial_cost[is_better]
            lengths = np.where(is_better, np.minimum(2 * lengths, 1), lengths / 4)
            if not (abs(falls) > LEAST_FALL).any():
                break
        return states

    def _run(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outputs, their errors, and each run's variance of those."""
        X = self._X
        X[:, :, : self._size] = states[:, None]
        outputs = run_freely(self._network, X.reshape(-1, X.shape[2]), self._feedback)
        outputs = outputs.reshape(*X.shape[:2], -1)
        errors = np.where(self._known, outputs[..., self._size :] - self._Y, 0)
        squares = (errors**2).sum(axis=1) / np.maximum(self._counts, 1)
        return outputs, errors, squares + LEAST_DEVIATION**2

    def _cost(self, states: np.ndarray) -> np.ndarray:
        misfit = (self._counts * np.log(self._run(states)[2])).sum(axis=1) / SAMPLES_PER_READING
        cost = misfit + (((states - self._prior.mean) @ self._prior.whitening) ** 2).sum(axis=1)
        return np.where(np.isnan(cost), np.inf, cost)

    def _step(self, states: np.ndarray) -> np.ndarray:
        X, size, network = self._X, self._size, self._network
        outputs, errors, variances = self._run(states)
        X[:, 1:, :size] = np.nan_to_num(outputs[:, :-1, :size], posinf=0, neginf=0)
        slopes = network.input_jacobian(X.reshape(-1, X.shape[2]))
        direct = np.zeros((*slopes.shape[:2], size))
        direct[:: X.shape[1]] = slopes[:: X.shape[1], :, :size]
        total = total_derivatives(direct, slopes, self._feedback, network.device)
        gains = self._known / np.sqrt(SAMPLES_PER_READING * variances[:, None])
        J = (total[:, size:].reshape(*errors.shape, size) * gains[..., None]).reshape(
            len(X), -1, size
        )
        whitening = np.broadcast_to(self._prior.whitening, (len(X), size, size))
        residuals = (gains * errors).reshape(len(X), -1), (states - self._prior.mean) @ whitening[0]
        system = np.concatenate([np.hstack([J, whitening]), np.hstack(residuals)[..., None]], 2)
        # By QR, since the normal equations would square a condition number that may be 1e8.
        triangles = np.linalg.qr(np.nan_to_num(system, posinf=0, neginf=0), mode="r")
        steps = np.linalg.pinv(triangles[:, :size, :size]) @ triangles[:, :size, size:]
        return np.nan_to_num(steps[..., 0], posinf=0, neginf=0)
