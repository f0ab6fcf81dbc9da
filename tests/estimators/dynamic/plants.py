"""Small plants with known answers, and models that fit them quickly."""

import numpy as np
from scipy.signal import lfilter

from gpu_mlp import MLPRegressor, NARXRegressor, StateSpaceRegressor

ZEROS, POLES = [0, 1, 0.5], [1, -1.2, 0.5]
LINEAR = MLPRegressor(())


def linear_plant(n_samples, seed=0, noise=0.0, delay=0):
    """It starts away from rest."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=n_samples + 100)
    y = lfilter([0] * delay + ZEROS, POLES, u) + noise * rng.normal(size=len(u))
    return u[100:], y[100:]


def saturating_plant(n_samples, seed=0):
    """Two inputs and two outputs, in units far from standard. Neither output is a state."""
    u = np.random.default_rng(seed).normal(size=(n_samples + 50, 2))
    first = lfilter([0, 0.6], [1, -0.8], u[:, 0])
    second = lfilter([0, 0, 0, 0, 1], [1, -0.5], np.tanh(u[:, 1]))
    y = np.column_stack([np.tanh(first) + second, second - 0.5 * first])
    return (u * [10, 0.1] + [5, 1])[50:], (y * [100, 0.1] + [300, -2])[50:]


def state_space(n_states=2, estimator=LINEAR, **settings):
    settings = {"dead_time": 0, "windows": [64], "random_state": 0} | settings
    return StateSpaceRegressor(n_states, estimator, **settings)


def narx(lags=2, estimator=LINEAR, **settings):
    return NARXRegressor(lags, lags, estimator, **{"windows": [64], "random_state": 0} | settings)


def error_of(model, u, y, n_given=50):
    """Of a free run, as a share of each output's deviation; the worst."""
    errors = (model.simulate(u, y[:n_given]) - y)[n_given:]
    return np.max(np.sqrt(np.mean(errors**2, axis=0)) / y.std(axis=0))
