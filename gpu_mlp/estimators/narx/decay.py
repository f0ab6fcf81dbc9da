"""What alpha="auto" means for a dynamic model.

Evidence takes the residuals to be independent, which a time series' are not, and so would choose
far too little decay. Here the prior on the weights is fixed: alpha follows the noise's variance,
which a pilot fit measures one step ahead.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_mlp.network.network import Network
from gpu_mlp.network.surgery import merge

DECAY_PER_NOISE = 200
CLOSED_LOOP_FACTOR = 5  # A free run's errors are larger than one step's, and still more alike.
SAFE_DECAY = 0.1  # More often switches the hidden units off, and no later stage revives them.
LEAST_RATIO = 10  # Decays that differ by less are not worth a fit each.
AMPLE_ROWS_PER_WEIGHT = 50

# A network that leaves half a linear model's error may have lost its units to the decay. A lighter
# pilot takes over only by doing so much better that it cannot be overfitting.
LIGHT_SHARE = 0.01
CLEAR_GAIN = 20
LEAST_ROWS_PER_WEIGHT = 2


class Alphas(NamedTuple):
    """The decay of each kind of stage."""

    open_loop: float
    closed_loop: float


def find_decays(
    fit: Callable[[float], list[Network]], X: np.ndarray, Y: np.ndarray, n_weights: int
) -> tuple[list[Network], list[Alphas]]:
    """The pilot, and the decays worth trying, lightest first. `fit` trains with an alpha.

    A short and noisy record has several, since it may support little more than a linear model.
    """

    def noise_of(*networks: Network) -> float:
        return float(np.mean((merge(networks).predict(X) - Y) ** 2))

    linear_noise, rows_per_weight = _linear_noise(X, Y), Y.size / n_weights
    alpha = min(DECAY_PER_NOISE * linear_noise, SAFE_DECAY)
    pilot = fit(alpha)
    if max(map(noise_of, pilot)) > linear_noise / 2 and rows_per_weight >= LEAST_ROWS_PER_WEIGHT:
        light_pilot = fit(LIGHT_SHARE * alpha)
        if CLEAR_GAIN * noise_of(*light_pilot) < noise_of(*pilot):
            pilot = light_pilot

    prior = DECAY_PER_NOISE * noise_of(*pilot)
    alphas = [min(prior, SAFE_DECAY)]
    if prior > LEAST_RATIO * SAFE_DECAY and rows_per_weight < AMPLE_ROWS_PER_WEIGHT:
        alphas = np.geomspace(SAFE_DECAY, prior, 3).tolist()
    return pilot, [Alphas(alpha, CLOSED_LOOP_FACTOR * alpha) for alpha in alphas]


def _linear_noise(X: np.ndarray, Y: np.ndarray) -> float:
    X = np.column_stack([X, np.ones(len(X))])
    return float(np.mean((X @ np.linalg.lstsq(X, Y)[0] - Y) ** 2))
