"""The passes that carry derivatives by the inputs, and the Gram product of their rows."""

import numpy as np
import pytest

from bench.measuring import ceiling, warm_seconds
from gpu_mlp import Network
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.jets import BendTerm, Channels, JetSetup

CASES = [((2, 20, 20, 20, 1), 2780), ((5, 64, 1), 3500), ((3, 40, 40, 40, 4), 10_000)]


@pytest.mark.parametrize(("sizes", "n_points"), CASES, ids=str)
def test_a_laplacian_and_its_rows(benchmark, report, device, sizes, n_points):
    backend, rng = select_backend(device), np.random.default_rng(0)
    network, n_inputs, xp = Network(sizes, random_state=0), sizes[0], backend.xp
    channels = Channels(n_inputs, (tuple(BendTerm(i, i) for i in range(n_inputs)),))
    with backend.activate():
        points, weights = rng.uniform(-1, 1, (n_points, n_inputs)), network.weights[None]
        points, weights, one = xp.asarray(points), xp.asarray(weights), xp.ones(1)
        axes, size = xp.eye(n_inputs)[None], network.n_weights
        jets = backend.jets(JetSetup(network.architecture, channels, points, axes, 1, 2**30))
        seed = xp.ones((sizes[-1], len(channels), 1, n_points))
        values, rows, matrix = seed.copy(), xp.empty((1, n_points, size)), xp.zeros((1, size, size))
        gradient = xp.empty((1, size))

        def seconds(work, *arguments):
            def finish():
                work(*arguments)
                backend.download(one)

            finish()
            return warm_seconds(finish)

        times = {
            "Forward": seconds(jets.forward, weights, values),
            "Gradient": seconds(jets.pull, weights, seed, gradient),
            "Rows": seconds(jets.jacobian, weights, seed, 0, rows),
            "Gram": benchmark.pedantic(seconds, (backend.add_gram, rows, one, matrix)),
        }
    share = n_points * size**2 / times["Gram"] / ceiling(device, "float64")
    report(
        "A Laplacian's passes",
        {
            "Case: network, points": f"{'-'.join(map(str, sizes))}, {n_points:,}",
            **{f"{name}, ms": 1e3 * each for name, each in times.items()},
            "Gram, % of ceiling": 100 * share,
        },
    )
