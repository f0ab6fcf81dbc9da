"""Every job, on sizes and shapes that nothing was tuned to. Each table keeps only its worst row.

The whole of them goes to sweep.csv among the results.
"""

import csv
import tracemalloc
import warnings
from functools import cache, partial

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.model_selection import GridSearchCV

from bench.cases import Case
from bench.measuring import timed
from gpu_mlp import MLPClassifier, MLPRegressor, MLPRegressorCV, prune, train
from gpu_mlp.backends.dispatch import is_usable
from gpu_mlp.solvers import SOLVERS

USUAL = 8, 16, 1
ODD = [(1, 10, 1), (500, 8, 1), (6, 12, 100), (5, *[9] * 6, 1), (4, 3, 1), (7, 300, 1)]
ROWS = 100, 10**4, 10**5, 10**6
DTYPES = "float64", "float32"
PLAIN = {"early_stopping": False, "tol": 0, "random_state": 0, "alpha": 0}


@cache
def data(sizes, n_rows, dtype):
    return Case("sweep", sizes, n_rows, dtype).data()


def least_seconds(work):
    """The best of as many calls as fit in a moment. A slow one runs once."""
    times = [timed(work)[0]]
    while sum(times) < 0.15 or (len(times) == 1 and times[0] < 0.5):
        times.append(timed(work)[0])
    return min(times)


@pytest.fixture
def summarise(request, report, benchmark, device):
    if device != "cpu":
        pytest.skip("its peers run on the CPU")

    def run(what, measurements, *, least=None, most=None):
        with warnings.catch_warnings(action="ignore"):
            found = benchmark.pedantic(lambda: dict(measurements))
        folder = request.config.getoption("results")
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "sweep.csv").open("a") as file:
            csv.writer(file).writerows([what, *case, value] for case, value in found.items())
        worst = (max if least is None else min)(found, key=found.get)
        n_missed = sum(each > most if least is None else each < least for each in found.values())
        report(
            "The sweep",
            {
                "Measure": what,
                "Wanted": f"≤ {most}" if least is None else f"≥ {least}",
                "Median": float(np.median(list(found.values()))),
                "Worst": found[worst],
                "Worst case": ", ".join(map(str, worst)),
                "Missed": ("**{} of {}**" if n_missed else "{} of {}").format(n_missed, len(found)),
            },
        )

    return run


def shapes_and_rows():
    for dtype in DTYPES:
        yield from ((USUAL, n_rows, dtype) for n_rows in (100, 10**4, 10**6))
        yield from ((sizes, n_rows, dtype) for sizes in ODD for n_rows in (100, 10**4))


def named(job, sizes, n_rows, dtype):
    return job, "-".join(map(str, sizes)), f"{n_rows:,} rows", dtype


def against_scikit_learn():
    for sizes, n_rows, dtype in shapes_and_rows():
        (X, Y), hidden = data(sizes, n_rows, dtype), sizes[1:-1]
        y, labels = Y.squeeze(), np.digitize(Y[:, 0], np.quantile(Y[:, 0], [0.3, 0.7]))
        n_iter = 1 if n_rows == 10**6 else 10
        for solver in ("adam", "sgd", "lbfgs"):
            batches = {} if solver == "lbfgs" else {"batch_size": min(200, n_rows)}
            options = {
                "hidden_layer_sizes": hidden,
                "activation": "tanh",
                "solver": solver,
                **batches,
            }
            ours = MLPRegressor(max_iter=n_iter, **options, **PLAIN)
            theirs = neural_network.MLPRegressor(max_iter=n_iter, **options, **PLAIN)
            jobs = {f"fit by {solver}": lambda model: model.fit(X, y)}
            if solver == "adam":
                jobs["predict"] = lambda model: model.predict(X)
                jobs["partial_fit"] = lambda model: model.partial_fit(X, y)
            for job, work in jobs.items():
                yield named(job, sizes, n_rows, dtype), ratio(work, theirs, ours)
        pair = [
            kind(hidden_layer_sizes=hidden, activation="tanh").partial_fit(
                X[:99], labels[:99], classes=[0, 1, 2]
            )
            for kind in (neural_network.MLPClassifier, MLPClassifier)
        ]
        yield (
            named("predict_proba", sizes, n_rows, dtype),
            ratio(lambda model: model.predict_proba(X), *pair),
        )
    for n_rows in (100, 10**4):
        (X, Y), alphas = data(USUAL, n_rows, "float64"), [0.01, 0.1, 1]
        options = {
            "activation": "tanh",
            "solver": "adam",
            "batch_size": 100,
            "max_iter": 10,
            "tol": 0,
        }
        theirs = GridSearchCV(
            neural_network.MLPRegressor(hidden_layer_sizes=16, **options), {"alpha": alphas}
        )
        ours = MLPRegressorCV([16], alphas=alphas, **options)
        yield (
            named("cross-validation", USUAL, n_rows, "float64"),
            ratio(lambda model: model.fit(X, Y[:, 0]), theirs, ours),
        )


def ratio(work, first, second):
    return least_seconds(lambda: work(first)) / least_seconds(lambda: work(second))


def jobs_by_rows():
    """Each maps X and Y to a function that does a fixed amount of work for each row."""

    def training(solver):
        def prepare(X, Y):
            network = Case("sweep", (8, 4, 1), 0, X.dtype.name).network
            steps = 1 if solver in ("lrls", "igls", "newton") else 3
            return lambda: train(
                network("cpu"), X, Y, solver, max_iter=steps, tol=0, random_state=0
            )

        return prepare

    def on_fitted(work):
        def prepare(X, Y):
            model = MLPRegressor(4, max_iter=3, **PLAIN).fit(X[:1000], Y[:1000])
            return lambda: work(model, X, Y)

        return prepare

    return {name: training(name) for name in SOLVERS} | {
        "predict": on_fitted(lambda model, X, Y: model.predict(X)),
        "error bars": on_fitted(lambda model, X, Y: model.predict(X, return_std=True)),
        "partial_fit": on_fitted(lambda model, X, Y: model.partial_fit(X, Y)),
        "pruning": on_fitted(lambda model, X, Y: prune(model, X, Y, n_weights=41)),
    }


def growth_of_time():
    for dtype in DTYPES:
        for job, prepare in jobs_by_rows().items():
            prepare(*data(USUAL, 100, dtype))()
            few, many = (least_seconds(prepare(*data(USUAL, n_rows, dtype))) for n_rows in ROWS[2:])
            yield (job, dtype), many / few


def growth_of_memory():
    for solver in ("lm", "hessian_free", "lbfgs"):
        peaks = []
        for n_rows in ROWS[2:]:
            work = jobs_by_rows()[solver](*data(USUAL, n_rows, "float64"))
            tracemalloc.start()
            work()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        yield (solver,), (peaks[1] - peaks[0]) / 1e6


def estimators_share():
    for solver, sizes, n_rows, n_iter in (
        ("lm", USUAL, 10**4, 200), ("lm", USUAL, 10**6, 20), ("lm", (8, 32, 1), 10**4, 200),
        ("adam", USUAL, 10**4, 200), ("adam", USUAL, 10**6, 50), ("lbfgs", USUAL, 10**4, 1000),
    ):  # fmt: skip
        for dtype in DTYPES:
            model = MLPRegressor(sizes[1:-1], solver=solver, max_iter=n_iter, **PLAIN)
            steps = []
            model.set_params(callback=lambda step, steps=steps: steps.append(step.elapsed))
            seconds = timed(partial(model.fit, *data(sizes, n_rows, dtype)))[0]
            yield named(solver, sizes, n_rows, dtype), 100 * (seconds / steps[-1] - 1)


@pytest.fixture(scope="module", autouse=True)
def compiled(request):
    """A process pays once for compiling, and for looking for a GPU."""
    is_usable("cuda")
    for dtype in DTYPES * (request.config.getoption("device") == "cpu"):
        MLPRegressor(2, max_iter=2).fit(*data(USUAL, 10**5, dtype))
        X, Y = data(USUAL, 100, dtype)
        for solver in ("lm", "adam", "sgd"):
            MLPRegressor(
                2, solver=solver, batch_size=100 if solver == "lm" else 10, max_iter=2
            ).fit(X, Y)
            MLPRegressor(2, solver=solver, batch_size=100, max_iter=2).fit(X, Y)
        MLPClassifier(2).partial_fit(X, np.arange(100) % 3, classes=[0, 1, 2]).predict(X)


def test_against_scikit_learn(summarise):
    summarise("Times as fast as scikit-learn", against_scikit_learn(), least=1)


def test_the_estimators_share(summarise):
    summarise("% that an estimator adds to training", estimators_share(), most=10)


def test_growth_of_time(summarise):
    summarise("Time for 10⁶ rows over 10⁵", growth_of_time(), most=11)


def test_growth_of_memory(summarise):
    summarise("More working memory for those rows, MB", growth_of_memory(), most=1)
