"""The default fit on values and slopes, beside JENN.

python -m bench.slopes [simulators | airfoil] [--seeds 3] [--rows 500] [--cpu-time]
"""

import argparse
import time
import warnings

import jenn
import numpy as np
from scipy.stats import gmean

from bench.publishing import table
from bench.simulators import RANGES, evaluate
from bench.surrogates import design
from gpu_mlp import MLPRegressor

ROWS_PER_INPUT, JENN_LAYERS, JENN_STEPS = 3, (12, 12), 2000


def exact_slopes(function, X):
    """By a complex step."""
    return np.column_stack(
        [evaluate(function, X + 1e-30j * e).imag * 1e30 for e in np.eye(X.shape[1])]
    )


def fit_jenn(X, y, G, seed, n_steps=JENN_STEPS):
    network = jenn.NeuralNet([X.shape[1], *JENN_LAYERS, 1])
    with warnings.catch_warnings(action="ignore"):
        network.fit(
            X.T.copy(), y[None].copy(), G.T[None].copy(), is_normalize=True, lambd=0,
            max_iter=n_steps, is_backtracking=True, random_state=seed,
        )  # fmt: skip
    return lambda rows: network.predict(rows.T.copy())[0]


def judged(fit, new, truth, clock):
    """The error over the deviation, and the seconds of the fit."""
    started = clock()
    predict = fit()
    seconds = clock() - started
    return np.sqrt(np.mean((predict(new) - truth) ** 2)) / truth.std(), seconds


def contest(function, seed, clock):
    X, new = design(function, ROWS_PER_INPUT * len(RANGES[function]), seed)
    y, G, model = evaluate(function, X), exact_slopes(function, X), MLPRegressor(random_state=seed)
    fits = lambda: model.fit(X, y, slopes=G).predict, lambda: fit_jenn(X, y, G, seed)
    return np.concatenate([judged(each, new, evaluate(function, new), clock) for each in fits])


def row(name, ours, our_seconds, theirs, their_seconds):
    return {
        "Case": name, "Our error": ours, "JENN's": theirs, "Ours over theirs": ours / theirs,
        "Our seconds": our_seconds, "JENN's seconds": their_seconds,
    }  # fmt: skip


def simulators(n_seeds, clock):
    results = {
        function.__name__: gmean([contest(function, seed, clock) for seed in range(n_seeds)])
        for function in RANGES
    }
    results["Geometric mean"] = gmean(list(results.values()))
    return [row(name, *figures) for name, figures in results.items()]


def airfoil(n_seeds, clock, n_rows):
    """SMT's drag coefficients, of which a fifth are held out. JENN gets as long as we took."""
    from smt.examples.airfoil_parameters.learning_airfoil_parameters import load_cd_training_data

    X, y, G = (each.astype(np.float64) for each in load_cd_training_data())

    def on_split(seed):
        order = np.random.default_rng(seed).permutation(len(X))
        test, train = order[: len(X) // 5], order[len(X) // 5 :][:n_rows]
        rows, model = (X[train], y[train]), MLPRegressor(random_state=seed)
        judging = X[test], y[test], clock
        ours = judged(lambda: model.fit(*rows, slopes=G[train]).predict, *judging)
        _, seconds = judged(lambda: fit_jenn(*rows, G[train], seed, 100), *judging)
        n_steps = round(100 * ours[1] / seconds)
        return *ours, *judged(lambda: fit_jenn(*rows, G[train], seed, n_steps), *judging)

    return [row(f"Airfoil drag, {n_rows:,} rows", *gmean(list(map(on_split, range(n_seeds)))))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default="simulators", choices=["simulators", "airfoil"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is shared")
    parser.add_argument("--rows", type=int, default=500, help="of the airfoil data, to train on")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    contest(next(iter(RANGES)), 0, clock)  # It compiles the kernels.
    if options.cases == "airfoil":
        print(table(airfoil(options.seeds, clock, options.rows)))
    else:
        print(table(simulators(options.seeds, clock)))


if __name__ == "__main__":
    main()
