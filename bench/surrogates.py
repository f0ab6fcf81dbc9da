"""The default fit on small designs, beside a Gaussian process; and on random tables.

Run as `python -m bench.surrogates designs`, `suggest` or `tables`.
"""

import argparse
import time
import warnings
from itertools import product

import numpy as np
from scipy.stats import gmean, qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.simulators import RANGES, branin, evaluate
from bench.tables import judge, random_table, ratio_to_plain, rmse
from gpu_mlp import MLPRegressor

ROWS_PER_INPUT, SEEDS, NOISES = (5, 10, 25), range(3), (0, 0.2)


def design(function, n_rows, seed):
    """A Latin hypercube, and 2,000 test points."""
    low, high = np.transpose(list(RANGES[function].values()))
    points = qmc.scale(qmc.LatinHypercube(len(low), seed=seed).random(n_rows), low, high)
    return points, np.random.default_rng(99).uniform(low, high, (2000, len(low)))


def gaussian_process(X, y):
    """With a length scale for each input, a noise level, and two restarts."""
    curve = kernels.RBF(np.full(X.shape[1], 2.0), (0.05, 3000)) * kernels.ConstantKernel(
        1, (0.01, 1e5)
    )
    kernel = curve + kernels.WhiteKernel(1e-3, (1e-10, 1))
    process = GaussianProcessRegressor(
        kernel, n_restarts_optimizer=2, normalize_y=True, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(StandardScaler(), process).fit(X, y)


def contest(function, per_input, seed, noise):
    """Our error over the process's, our coverage, our typical std over our RMSE, our seconds."""
    X, new = design(function, per_input * len(RANGES[function]), seed)
    y, truth, rng = evaluate(function, X), evaluate(function, new), np.random.default_rng(seed)
    y, truth = (each + noise * y.std() * rng.normal(size=len(each)) for each in (y, truth))
    started = time.perf_counter()
    model = MLPRegressor(random_state=seed).fit(X, y)
    seconds, (error, *bars) = time.perf_counter() - started, judge(model, new, truth)
    return error / rmse(gaussian_process(X, y).predict(new), truth), *bars, seconds


def designs():
    for noise in NOISES:
        print(f"Noise of {noise:.0%}: error over the process's at {ROWS_PER_INPUT} rows an input")
        everything = []
        for function in RANGES:
            runs = [contest(function, *each, noise) for each in product(ROWS_PER_INPUT, SEEDS)]
            ratios = gmean(np.array(runs)[:, 0].reshape(len(ROWS_PER_INPUT), -1), axis=1)
            print(f"| {function.__name__} |", *(f"{each:.2f} |" for each in ratios), flush=True)
            everything += runs
        ratios, coverages, widths, seconds = np.transpose(everything)
        print(
            f"All: {gmean(ratios):.3f}. Coverage: median {np.median(coverages):.1%}, least "
            f"{coverages.min():.1%}. Std over RMSE: median {np.median(widths):.2f}, most "
            f"{widths.max():.2f}. Seconds: median {np.median(seconds):.2f}, most {max(seconds):.2f}"
        )


def suggest():
    """From 10 points of Branin's function, 30 more, five at a time."""
    for seed in range(5):
        X, new = design(branin, 10, seed)
        candidates, truth = design(branin, 2000, seed + 1)[0], evaluate(branin, new)
        model = MLPRegressor(random_state=seed).fit(X, evaluate(branin, X))
        while len(X) < 40:
            X = np.vstack([X, candidates[model.suggest(candidates, 5)]])
            model.fit(X, evaluate(branin, X))
        print(f"Seed {seed}: {rmse(model.predict(new), truth) / truth.std():.2%} of the deviation")


def tables():
    results = []
    for X, y, new, truth in map(random_table, range(200)):
        error, coverage, _ = judge(MLPRegressor(random_state=0).fit(X, y), new, truth)
        results.append((len(y), ratio_to_plain(error, X, y, new, truth), coverage))
    n_rows, ratios, coverages = np.transpose(results)
    print(
        f"Within 10% of the better of the mean and a ridge line: {np.mean(ratios <= 1.1):.1%}; the "
        f"worst of 30 rows or more, {ratios[n_rows >= 30].max():.2f}; geometric mean, "
        f"{gmean(ratios):.2f}. Coverage of 80% or more: {np.mean(coverages >= 0.8):.1%}."
    )


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (designs, suggest, tables)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    suites[parser.parse_args().suite]()
