"""Test errors of the defaults on public tables, beside other learners' and the published ones.

Run as `python -m bench.accuracy uci`, `proben1` or `monks`, with GPU_MLP_DATA set.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import norm
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gpu_mlp import MLPClassifier, MLPRegressor, prune

DATA = Path(os.environ.get("GPU_MLP_DATA", ""))

# Test RMSE of MC dropout, tuned within each split: Gal's 2018 rerun.
MC_DROPOUT = {
    "yacht": 0.666, "energy": 0.539, "concrete": 4.826, "wine": 0.622, "kin8nm": 0.0789,
    "power": 4.014, "naval": 0.00074, "protein": 4.274,
}  # fmt: skip
PROBEN1 = [
    "cancer", "card", "diabetes", "gene", "glass", "heart", "heartc", "horse", "soybean", "thyroid",
]  # fmt: skip
# Hidden units, loss, alpha; then Hassibi and Stork's weights, and training and test accuracy.
MONKS = {
    1: (3, "cross_entropy", 0.03, 14, 1.0, 1.0),
    2: (2, "squared_error", 0.003, 15, 1.0, 1.0),
    3: (2, "squared_error", 0.01, 4, 0.934, 0.972),
}


def regressor(recipe, seed):
    if recipe == "scikit-learn":
        model = make_pipeline(StandardScaler(), neural_network.MLPRegressor(random_state=seed))
        return TransformedTargetRegressor(model, transformer=StandardScaler())
    if recipe == "boosting":
        return HistGradientBoostingRegressor(max_iter=500, early_stopping=False, random_state=seed)
    return MLPRegressor(random_state=seed)


def uci(names, recipe, n_splits):
    print("| Set | RMSE | MC dropout | 95% coverage | Log-likelihood | Longest fit, s |")
    for name in names or MC_DROPOUT:
        table = np.loadtxt(DATA / f"uci/{name}.csv", delimiter=",", skiprows=1)
        rows = []
        for seed, test in enumerate(np.loadtxt(DATA / f"uci/{name}.splits.txt", int)[:n_splits]):
            training, (X, y) = np.delete(table, test, axis=0), (table[test, :-1], table[test, -1])
            started = time.perf_counter()
            model = regressor(recipe, seed).fit(training[:, :-1], training[:, -1])
            seconds, errors = time.perf_counter() - started, model.predict(X) - y
            std = model.predict(X, return_std=True)[1] if recipe == "default" else np.nan
            covered, likelihood = np.mean(abs(errors) <= 1.96 * std), norm.logpdf(errors, 0, std)
            rows.append((np.sqrt(np.mean(errors**2)), covered, likelihood.mean(), seconds))
        (rmse, covered, likelihood, _), seconds = np.mean(rows, axis=0), np.max(rows, axis=0)[3]
        figures = f"{rmse:.4g} | {MC_DROPOUT[name]} | {covered:.1%} | {likelihood:.2f}"
        print(f"| {name} | {figures} | {seconds:.1f} |", flush=True)


def proben1(names, recipe, n_splits):
    """Both learners get the training and the validation rows, as the published runs did."""
    published = np.genfromtxt(DATA / "proben1/published.csv", delimiter=",", names=True, dtype=None)
    theirs = dict(zip(published["problem"], published["noshortcut_class"], strict=True))
    print("| Problem | Error % | Published | Log loss | Longest fit, s |\n|---|---|---|---|---|")
    means = []
    for name in names or PROBEN1:
        rows = []
        for variant in (1, 2, 3)[:n_splits]:
            path = DATA / f"proben1/{name}{variant}.dt"
            counts = [int(line.split("=")[1]) for line in path.read_text().splitlines()[:7]]
            table, n_inputs, n_seen = (
                np.loadtxt(path, skiprows=7),
                sum(counts[:2]),
                sum(counts[4:6]),
            )
            X, y = table[:, :n_inputs], table[:, n_inputs:].argmax(axis=1)
            model = MLPClassifier(random_state=0)
            if recipe == "scikit-learn":
                model = make_pipeline(
                    StandardScaler(), neural_network.MLPClassifier(random_state=0)
                )
            started = time.perf_counter()
            model.fit(X[:n_seen], y[:n_seen])
            seconds, X, y = time.perf_counter() - started, X[n_seen:], y[n_seen:]
            surprise = log_loss(y, model.predict_proba(X), labels=model.classes_)
            rows.append(
                (100 - 100 * model.score(X, y), theirs[f"{name}{variant}"], surprise, seconds)
            )
        means.append([*np.mean(rows, axis=0)[:3], np.max(rows, axis=0)[3]])
        print("| {} | {:.2f} | {:.2f} | {:.3f} | {:.1f} |".format(name, *means[-1]), flush=True)
    print("| Mean | {:.2f} | {:.2f} | {:.3f} | |".format(*np.mean(means, axis=0)))


def pruned_monk(number, folder=DATA / "monks"):
    """The weights, and both accuracies, of the best of five starts by training error."""
    hidden, loss, alpha, n_weights, *_ = MONKS[number]
    tables = [
        np.loadtxt(folder / f"monks-{number}.{part}.csv", delimiter=",", skiprows=1)
        for part in ("train", "test")
    ]
    encoder = OneHotEncoder(sparse_output=False).fit(tables[0][:, :-1])
    training, test = ((encoder.transform(table[:, :-1]), table[:, -1]) for table in tables)
    settings = {"loss": loss, "alpha": alpha, "scaling": False, "early_stopping": False}
    starts = (MLPClassifier(hidden, random_state=seed, **settings) for seed in range(5))
    models = [prune(model.fit(*training), *training, n_weights=n_weights) for model in starts]
    best = max(models, key=lambda model: model.score(*training))
    return int(best.mask_.sum()), best.score(*training), best.score(*test)


def monks(names, recipe, n_splits):
    for number, (*_, n_weights, training, test) in MONKS.items():
        ours = "{} weights, {:.1%} and {:.1%}".format(*pruned_monk(number))
        print(f"MONK {number}: {ours}; published {n_weights}, {training:.1%} and {test:.1%}")


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (uci, proben1, monks)}
    recipes = "default", "boosting", "scikit-learn"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("names", nargs="*", help="only these sets")
    parser.add_argument("--recipe", choices=recipes, default="default")
    parser.add_argument("--splits", type=int, help="only the first so many")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    suites[arguments.suite](arguments.names, arguments.recipe, arguments.splits)
