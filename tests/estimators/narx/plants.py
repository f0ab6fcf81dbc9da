"""Small plants, and a free run in plain NumPy that knows only a model's public attributes."""

import numpy as np

from gpu_mlp import MLPRegressor, NARXRegressor

OUTPUT_LAGS, INPUT_LAGS = [[1, 3], [2]], [[0, 4], [], [1]]


def coupled_plant(n_samples, seed=0):
    """Three inputs and two outputs, in units far from standard, with the lags above."""
    u = np.random.default_rng(seed).uniform(-1, 1, (n_samples, 3))
    y = np.zeros((n_samples, 2))
    for t in range(4, n_samples):
        y[t, 0] = 0.6 * y[t - 1, 0] - 0.2 * y[t - 3, 0] + np.tanh(u[t, 0] + y[t - 2, 1])
        y[t, 1] = 0.5 * y[t - 2, 1] + 0.3 * u[t - 4, 0] + 0.5 * np.sin(u[t - 1, 2])
    return u * [10, 1, 0.01] + [5, 0, 1], y * [100, 0.1] + [300, -2]


def simple_plant(n_samples, seed=0):
    u, y = np.random.default_rng(seed).uniform(-2, 2, n_samples), np.zeros(n_samples)
    for t in range(2, n_samples):
        y[t] = 0.8 * y[t - 1] - 0.3 * y[t - 2] + np.tanh(u[t - 1])
    return u, y


def quick(output_lags=2, input_lags=2, *, windows=(8,), **settings):
    settings = {"hidden_layer_sizes": 3, "shortcut": True, "max_iter": 5} | settings
    estimator = MLPRegressor(**settings)
    return NARXRegressor(output_lags, input_lags, estimator, windows=windows, random_state=0)


def next_outputs(model, u, y, t):
    x = [y[t - lag, channel] for channel, lag in model.output_lags_]
    x += [u[t - lag, channel] for channel, lag in model.input_lags_]
    estimator, values = model.estimator_, np.array(x)
    *hidden, (matrix, biases) = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    for layer in hidden:
        values = np.tanh(values @ layer[0] + layer[1])
    return values @ matrix + biases + np.array(x) @ estimator.shortcut_coef_


def run_by_hand(model, u, y_init):
    y = np.concatenate([y_init, np.zeros((len(u) - len(y_init), y_init.shape[1]))])
    for t in range(len(y_init), len(u)):
        y[t] = next_outputs(model, u, y, t)
    return y
