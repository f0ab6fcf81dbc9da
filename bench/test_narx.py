"""One accepted closed-loop iteration, rejected trials included, against one peer trial."""

from statistics import median

import numpy as np
import pytest

from bench.identification import swing
from bench.measuring import warm_seconds
from bench.narx_peers import make_jax_trial, make_pyrenn_trial
from gpu_mlp import MLPRegressor, NARXRegressor, Network
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.data.data import Data
from gpu_mlp.data.placement import Placement
from gpu_mlp.formulas.losses import SquaredError
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.solvers import LM
from gpu_mlp.training.optimise import optimise
from gpu_mlp.training.spec import RunSpec


class Loop:
    """The pendulum's record, as rows for a network with `n_lags` of each signal."""

    def __init__(self, device, n_rows, n_lags, n_units, window, shortcut=True):
        self.u, _, self.y = (each[: n_rows + n_lags] for each in swing(n_rows + 20, seed=0))
        lagged = np.arange(n_lags, n_lags + n_rows)[:, None] - np.arange(1, n_lags + 1)
        self.X, self.Y = np.hstack([self.y[lagged], self.u[lagged]]), self.y[n_lags:, None]
        taps = np.array([(lag - 1, 0, lag) for lag in range(1, n_lags + 1)], TAP)
        self.feedback = Feedback(taps, np.arange(0, n_rows + 1, window))
        self.sizes, self.shortcut, self.device = [2 * n_lags, n_units, 1], shortcut, device

    def network(self):
        network = Network(self.sizes, shortcut=self.shortcut, device=self.device, random_state=0)
        network.weights[network.architecture.layers[-1].matrix_slice] *= 0.1
        return network

    def train(self, solver, max_iter):
        network, backend = self.network(), select_backend(self.device)
        data = Data(self.X, self.Y).to(Placement(backend))
        spec = ObjectiveSpec(SquaredError(), feedback=self.feedback)
        return optimise([network], data, spec, RunSpec(solver, max_iter, tol=0, gradient_tol=0))[0]

    def seconds_per_iteration(self, benchmark, max_iter=20):
        results = []
        benchmark.pedantic(
            lambda: results.append(self.train(LM(geodesic=False), max_iter)),
            rounds=3,
            warmup_rounds=1,
        )
        return median(np.ptp(each.times) / (each.n_iter - 1) for each in results[-3:])


def compare(report, shape, peer, ours, theirs, target):
    report(
        "One closed-loop LM iteration",
        {
            "Samples, lags, units, window": ", ".join(map(str, shape)),
            "Peer": peer,
            "Ours, ms": 1e3 * ours,
            "Peer, ms": 1e3 * theirs,
            "Ratio": theirs / ours,
            "Target": target,
        },
    )


@pytest.mark.parametrize(
    "shape",
    [(1024, 8, 4, 32), (1024, 8, 4, 1024), (65536, 5, 10, 128), (65536, 5, 10, 65536)],
    ids=str,
)
def test_against_jax(benchmark, report, device, shape):
    n_rows, n_lags, _, window = shape
    loop, damping = Loop(device, *shape), float(n_rows)
    trial = make_jax_trial(loop.network(), loop.X, loop.Y, n_lags, window, damping)
    first_step = loop.train(LM("classic", damping=damping), max_iter=1)
    assert trial() == pytest.approx(2 * n_rows * first_step.loss_curve[0], rel=1e-6)
    compare(report, shape, "JAX", loop.seconds_per_iteration(benchmark), warm_seconds(trial), 2)


def test_against_pyrenn(benchmark, report, device):
    pyrenn, shape = pytest.importorskip("pyrenn"), (1024, 8, 4, 1024)
    loop = Loop(device, *shape, shortcut=False)
    trial = make_pyrenn_trial(pyrenn, loop.network(), loop.u[8:], loop.y[8:], n_lags=8)
    compare(report, shape, "pyrenn", loop.seconds_per_iteration(benchmark), warm_seconds(trial), 10)


@pytest.mark.parametrize("n_rows", [10**4, 10**5, 10**6])
def test_time_by_length(benchmark, report, device, n_rows):
    iteration = Loop(device, n_rows, 2, 10, 1000).seconds_per_iteration(benchmark, max_iter=4)
    row = {"Samples": n_rows, "One iteration, ms": 1e3 * iteration}
    u, y, _ = swing(n_rows, seed=0)
    for n_networks in (1, 5):
        estimator = MLPRegressor(10, shortcut=True, n_networks=n_networks, device=device)
        model = NARXRegressor(5, range(6), estimator, random_state=0).fit(u[:1000], y[:1000])
        seconds = warm_seconds(lambda model=model: model.simulate(u, y[:5]))
        row[f"Simulate {n_networks} x 10 units, ms"] = 1e3 * seconds
    report("Time by length", row)
