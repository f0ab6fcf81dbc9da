"""The default fit on raw tables with text and gaps, beside gradient boosting, by 5-fold CV.

Run as `python -m bench.mixed_tables`, with GPU_MLP_DATA set.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold

from bench.accuracy import DATA
from bench.tables import rmse
from gpu_mlp import MLPRegressor, WildValueWarning

PUBLIC = "airquality", "hitters", "saratogahouses", "wage", "computers", "txhousing"
WIDE, MANY = "75 mixed columns", "3,000 categories"


def wide_table(n_rows=3000, seed=0):
    """35 columns of numbers, ten with gaps; 35 of text, with 2 to 25 categories; 5 of booleans."""
    rng = np.random.default_rng(seed)
    numbers, y = rng.normal(size=(n_rows, 35)), 0.5 * rng.normal(size=n_rows)
    y += numbers[:, 0] * numbers[:, 1] + np.sin(2 * numbers[:, 2]) + numbers[:, 20:30].sum(1) / 3
    numbers[:, 25:][rng.random((n_rows, 10)) < 0.1] = np.nan
    X = pd.DataFrame(numbers).add_prefix("number ")
    for k, size in enumerate(np.geomspace(2, 25, 35).round().astype(int)):
        codes = rng.choice(size, n_rows, p=rng.dirichlet(np.ones(size)))
        y += (k % 4 == 0) * 0.5 * rng.normal(size=size)[codes]
        X[f"text {k}"] = [f"kind {code}" for code in codes]
    for k in range(5):
        X[f"flag {k}"] = rng.random(n_rows) < 0.3
    return X, y + X["flag 0"].to_numpy() * numbers[:, 3]


def many_categories(n_rows=10_000, n_categories=3000, seed=0):
    """Each supplier shifts a smooth response. A few are common, and most are rare."""
    rng = np.random.default_rng(seed)
    shares = 1 / (np.arange(n_categories) + 100)
    codes = rng.choice(n_categories, n_rows, p=shares / shares.sum())
    a, b, c, noise = rng.normal(size=(4, n_rows))
    y = a * b + np.sin(2 * c) + rng.normal(size=n_categories)[codes] + 0.3 * noise
    return pd.DataFrame({"a": a, "b": b, "c": c, "supplier": [f"S{k}" for k in codes]}), y


def table(name):
    if name in (WIDE, MANY):
        return wide_table() if name == WIDE else many_categories()
    frame = pd.read_csv(DATA / f"tables/{name}.csv")
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def for_boosting(X):
    """It takes text as a category column, of up to 255 values. The rarer ones become gaps."""
    X = X.copy()
    for name in X.select_dtypes(exclude=["number", "bool"]):
        X[name] = X[name].where(X[name].isin(X[name].value_counts().index[:255])).astype("category")
    return X


def compare(X, y, n_folds=5, clock=time.perf_counter):
    """Our RMSE, boosting's, the share of rows inside our 95% intervals, and our longest fit."""
    folds, typed, results, seconds = KFold(5, shuffle=True, random_state=0), for_boosting(X), [], []
    for training, test in list(folds.split(X))[:n_folds]:
        started = clock()
        ours = MLPRegressor(random_state=0).fit(X.iloc[training], y[training])
        seconds.append(clock() - started)
        theirs = HistGradientBoostingRegressor(random_state=0).fit(
            typed.iloc[training], y[training]
        )
        low, high = ours.predict_interval(X.iloc[test])
        covered = (low <= y[test]) & (y[test] <= high)
        results.append(
            [y[test], ours.predict(X.iloc[test]), theirs.predict(typed.iloc[test]), covered]
        )
    truth, ours, theirs, covered = np.hstack(results)
    return rmse(ours, truth), rmse(theirs, truth), covered.mean(), max(seconds)


def main(names, n_folds, clock):
    MLPRegressor(random_state=0).fit(*table("airquality"))  # Compile.
    print("| Table | RMSE | Boosting | Ratio | 95% intervals cover | Longest fit, s |")
    ratios = {}
    for name in names:
        ours, theirs, covered, seconds = compare(*table(name), n_folds, clock)
        ratios[name] = ours / theirs
        figures = f"{ours:.5g} | {theirs:.5g} | {ours / theirs:.3f} | {covered:.1%} | {seconds:.1f}"
        print(f"| {name} | {figures} |", flush=True)
    if ratios.keys() >= set(PUBLIC):
        print(f"Geometric mean of the public tables: {gmean([ratios[k] for k in PUBLIC]):.3f}")
    if WIDE in names:
        started = clock()
        MLPRegressor(random_state=0).fit(*wide_table())
        print(f"All 3,000 rows by 75 mixed columns: {clock() - started:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*PUBLIC, WIDE, MANY], help="only these tables")
    parser.add_argument("--folds", type=int, default=5, help="only the first so many")
    parser.add_argument("--cpu-time", action="store_true", help="in place of the wall clock's")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", WildValueWarning)
    main(
        arguments.names,
        arguments.folds,
        time.process_time if arguments.cpu_time else time.perf_counter,
    )
