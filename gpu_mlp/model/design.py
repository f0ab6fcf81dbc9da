"""Choosing where to measure next."""

import numpy as np

MOST_JUDGES = 1000  # Candidates, evenly spaced, at which the variance is to fall.
LEAST_NOISE = 1e-4  # Of the typical variance: a new reading teaches less than a linear model would.


def most_informative(factors: np.ndarray, noise: np.ndarray, count: int) -> np.ndarray:
    """The rows whose readings would each in turn most lower the curve's variance over all rows.

    `factors`, (rows, M, any), and `noise`, (rows, M), are those of `ErrorBars.factors`. The outputs
    count alike. The factors are used up.
    """
    factors = factors.transpose(1, 0, 2)
    chosen: list[int] = []
    judges = slice(None, None, -(-len(noise) // MOST_JUDGES))
    typical = np.mean(np.sum(factors**2, axis=2), axis=1, keepdims=True) + 1e-300
    factors, noise = factors / np.sqrt(typical)[..., None], noise.T / typical + LEAST_NOISE
    covariances = factors @ factors[:, judges].transpose(0, 2, 1)
    for _ in range(count):
        variances = np.sum(factors**2, axis=2) + noise
        gains = (np.sum(covariances**2, axis=2) / variances).sum(axis=0)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        # Potter's update, by which the factors stay those of the covariance given that reading.
        variance, direction = variances[:, best, None, None], factors[:, best, None].copy()
        shared = factors @ direction.transpose(0, 2, 1)
        covariances -= shared * shared[:, judges].transpose(0, 2, 1) / variance
        factors -= shared * direction / (variance + np.sqrt(variance * noise[:, best, None, None]))
    return np.array(chosen)
