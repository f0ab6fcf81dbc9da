"""Mini-batch Adam in float32. Our time includes shuffling; the peers are handed an order."""

import shutil
from functools import partial
from importlib.util import find_spec
from statistics import median

import numpy as np
import pytest

from bench import jax_peer, torch_graph_peer
from bench.adam_cases import GPU_SHAPES, SHAPES
from bench.cases import Case
from bench.measuring import ceiling, warm_seconds
from gpu_mlp import train

PEERS = {
    jax_peer.NAME: jax_peer.make_adam_epoch,
    torch_graph_peer.NAME: torch_graph_peer.make_adam_epoch,
}
if find_spec("triton") and shutil.which("gcc"):  # What torch.compile needs on a GPU.
    PEERS[torch_graph_peer.COMPILED_NAME] = partial(torch_graph_peer.make_adam_epoch, compiled=True)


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
    for name in PEERS if device == "cuda" else [jax_peer.NAME]:
        epoch, place = PEERS[name](case.network(device), X, Y, batch_size)
        assert epoch(place(np.arange(len(X)))) == pytest.approx(expected, rel=0.02)
        order = place(np.random.default_rng(0).permutation(len(X)))
        peers[name] = warm_seconds(lambda epoch=epoch, order=order: epoch(order))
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
