"""One accepted iteration of the default LM, rejected trials included, against one peer trial."""

from statistics import median

import pytest

from bench import jax_peer, torch_peer
from bench.cases import SMALL
from bench.measuring import ceiling, peak_bytes, warm_seconds
from gpu_mlp import train, train_together
from gpu_mlp.solvers import LM

TARGETS = {  # On the CPU, and on a GPU.
    "small": (3, 2), "shallow": (4, 3), "deep": (3.3, 3), "many outputs": (16, 12),
    "wide": (40, 10),
}  # fmt: skip
N_RESTARTS = 256
LARGEST_JACOBIAN = 2**32  # Bytes. The peers keep several copies of it.


def seconds_per_iteration(result):
    """From the first accepted step on, which leaves out the set-up, as the peers' times do."""
    return (result.times[-1] - result.times[0]) / (result.n_iter - 1)


def peer_seconds(peer, case, device, X, Y):
    """The peer's best time, whole or in slices, once its step is shown to be the same as ours."""
    damping, network = float(len(X)), case.network(device)
    plain = LM("classic", geodesic=False, damping=damping)
    expected = 2 * len(X) * train(case.network(device), X, Y, plain, max_iter=1).loss_curve[0]
    if Y.size < 10_000:
        slicings = [1]
    elif Y.nbytes * network.n_weights < LARGEST_JACOBIAN:
        slicings = [1, 10]
    else:
        slicings = [10]
    times = []
    for n_slices in slicings:
        trial = peer.make_trial(network, X, Y, damping, n_slices)
        assert trial() == pytest.approx(expected, rel=1e-6 if case.dtype == "float64" else 1e-3)
        times.append(warm_seconds(trial))
    return min(times)


def test_one_network(benchmark, report, case, device):
    X, Y = case.data()
    n_iter = 50 if case is SMALL else 20  # Much later, the wide case has nothing left to fit.
    results = []

    def fit(max_iter=n_iter):
        results.append(train(case.network(device), X, Y, max_iter=max_iter, tol=0, gradient_tol=0))

    fit(2)
    memory = peak_bytes(lambda: fit(2), device)
    results.clear()
    benchmark.pedantic(fit, rounds=3 if case.n_rows < 10**5 else 1)
    ours = median(map(seconds_per_iteration, results))
    peers = {peer.NAME: peer_seconds(peer, case, device, X, Y) for peer in (jax_peer, torch_peer)}
    report(
        "One LM iteration",
        {
            "Case: network, rows": case.label,
            "Ours, ms": 1e3 * ours,
            **{f"{name}, ms": 1e3 * seconds for name, seconds in peers.items()},
            "Ratio": min(peers.values()) / ours,
            "Target": TARGETS[case.name.removesuffix(" x50")][device == "cuda"],
            "Trials": results[0].n_trials / results[0].n_iter,
            "% of ceiling": 100 * case.flops() / ours / ceiling(device, case.dtype),
            "Peak MB": memory / 1e6,
        },
    )


def test_many_networks(benchmark, report, device):
    X, Y = SMALL.data()
    n_iter = 30 if device == "cuda" else 10

    def restarts():
        return [SMALL.network(device, seed) for seed in range(N_RESTARTS)]

    def fit():
        return train_together(restarts(), X, Y, max_iter=n_iter, tol=0)

    results = benchmark.pedantic(fit, warmup_rounds=1)
    ours = (max(each.times[-1] for each in results) - min(each.times[0] for each in results)) / (
        n_iter - 1
    )
    loop = N_RESTARTS * min(
        peer_seconds(peer, SMALL, device, X, Y) for peer in (jax_peer, torch_peer)
    )
    batched = jax_peer.make_batched_trial(restarts(), X, Y, float(len(X)))
    batched()
    vmapped = warm_seconds(batched)
    report(
        "Restarts",
        {
            "Ours, ms": 1e3 * ours,
            "Loop over the best peer, ms": 1e3 * loop,
            "Ratio": loop / ours,
            "Target": 30 if device == "cuda" else 5,
            "JAX vmap, ms": 1e3 * vmapped,
            "Ratio to vmap": vmapped / ours,
        },
    )
