"""Mini-batch Adam in float32. Our time includes shuffling; the peers are handed an order."""

from statistics import median

import numpy as np
import pytest

from bench import jax_peer, torch_graph_peer
from bench.cases import Case
from bench.measuring import ceiling, warm_seconds
from gpu_mlp import train

SHAPES = {  # With their targets on the CPU.
    ((8, 32, 32, 1), 1): 2.5,
    ((8, 32, 32, 1), 32): 2.5,
    ((16, 64, 64, 1), 256): 1.6,
    ((32, 256, 256, 1), 256): 1.05,
}
GPU_SHAPES = [((16, 64, 64, 1), 4096), ((32, 128, 128, 1), 65_536)]


@pytest.mark.parametrize(
    ("sizes", "batch_size"), [*SHAPES, *GPU_SHAPES], ids=lambda each: str(each).replace(" ", "")
)
def test_adam(benchmark, report, device, sizes, batch_size):
    if device == "cpu" and (sizes, batch_size) in GPU_SHAPES:
        pytest.skip("for GPUs")
    n_batches = (
        min(2**20 // batch_size, 2**10) if device == "cuda" else min(2**17 // batch_size, 2**15)
    )
    case = Case("adam", sizes, n_batches * batch_size, "float32")
    X, Y = case.data()

    def fit(**options):
        return train(case.network(device), X, Y, "adam", batch_size=batch_size, tol=0, **options)

    expected = fit(max_iter=1, shuffle=False).loss_curve[0]
    ours = median(np.diff(benchmark.pedantic(lambda: fit(max_iter=6)).times))
    peers = {}
    for peer in [jax_peer, torch_graph_peer][: 2 if device == "cuda" else 1]:
        epoch, place = peer.make_adam_epoch(case.network(device), X, Y, batch_size)
        assert epoch(place(np.arange(len(X)))) == pytest.approx(expected, rel=0.02)
        order = place(np.random.default_rng(0).permutation(len(X)))
        peers[peer.NAME] = warm_seconds(lambda epoch=epoch, order=order: epoch(order))
    report(
        "Adam, million rows a second",
        {
            "Network, batch": f"{'-'.join(map(str, sizes))}, {batch_size:,}",
            **{name: len(X) / seconds / 1e6 for name, seconds in ({"Ours": ours} | peers).items()},
            "Ratio": min(peers.values()) / ours,
            "Target": SHAPES[sizes, batch_size]
            if device == "cpu"
            else 2
            if max(sizes) <= 128
            else 1,
            "% of ceiling": 100
            * 6
            * len(X)
            * case.network("cpu").n_weights
            / ours
            / ceiling(device, "float32"),
        },
    )
