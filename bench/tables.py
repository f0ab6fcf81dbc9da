"""Random tables of every ordinary kind, and how a model is judged on them."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TARGETS = (  # Of three random mixtures of some of the inputs, and of the first input.
    lambda a, b, c, x: a,
    lambda a, b, c, x: np.sin(1.5 * a) + b * c / 2,
    lambda a, b, c, x: (a > 0) + (x > 0.5) / 2,
    lambda a, b, c, x: 0 * a,
)


def random_table(seed, most_rows=5000):
    """X and y, of 5 or more rows and up to 100 inputs, then 1,000 new rows and their targets."""
    rng = np.random.default_rng(seed)
    n_rows, n_inputs = (
        np.exp(rng.uniform(np.log([5, 1]), np.log([most_rows, 100]))).round().astype(int)
    )
    shape = n_rows + 1000, n_inputs
    X = rng.normal(size=shape) if rng.random() < 0.5 else rng.uniform(-1.7, 1.7, shape)
    n_used = rng.integers(1, n_inputs + 1)
    mixtures = X[:, :n_used] @ rng.normal(size=(n_used, 3))
    clean = TARGETS[seed % len(TARGETS)](*(mixtures / mixtures.std(axis=0)).T, X[:, 0])
    unevenness = np.exp(rng.choice([0, 0.6]) * X[:, 0].clip(-2, 2))
    noise = rng.choice([0.02, 0.1, 0.3, 1]) * (clean.std() or 1) * unevenness
    y = clean + noise * rng.normal(size=len(X))
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def judge(model, X, y):
    """The RMSE, the share of rows inside the 95% interval, and the typical std over the RMSE."""
    mean, std = model.predict(X, return_std=True)
    error = rmse(mean, y)
    return error, float(np.mean(abs(mean - y) < 1.96 * std)), float(np.median(std)) / error


def ratio_to_plain(error, X, y, new, truth):
    """An error over the lesser of the mean's and a tuned ridge line's."""
    line = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 5, 17))).fit(X, y)
    return error / min(rmse(y.mean(), truth), rmse(line.predict(new), truth))
