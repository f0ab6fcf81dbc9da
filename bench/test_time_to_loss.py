"""The time to a peer's loss after 100 iterations, from the same weights, set-up included."""

import math
from statistics import median

import pytest

from bench import jax_peer, torch_peer
from bench.cases import FITS, fit_problem
from bench.measuring import timed
from gpu_mlp import train

N_ITER = 100
SEEDS = range(5)


@pytest.mark.parametrize("name", FITS)
def test_time_to_the_peers_loss(benchmark, report, name, device):
    case, X, Y = fit_problem(name)

    def ours(goal):
        def run(seed):
            network = case.network(device, seed)
            seconds, result = timed(
                lambda: train(
                    network, X, Y, loss_goal=goal, max_iter=5 * N_ITER, tol=0, gradient_tol=0
                )
            )
            return seconds if result.stop_reason == "loss_goal" else math.inf, result.n_iter

        return tuple(map(median, zip(*map(run, SEEDS), strict=True)))

    def theirs(peer):
        def run(seed):
            network = case.network(device, seed)
            return timed(lambda: peer.fit(network, X, Y, N_ITER))

        peer.fit(
            case.network(device), X, Y, N_ITER if peer is jax_peer else 2
        )  # Compile and warm up.
        seconds, squared_errors = map(median, zip(*map(run, SEEDS), strict=True))
        return seconds, squared_errors / (2 * len(X))

    train(case.network(device), X, Y, max_iter=2)
    peers = {peer.NAME: theirs(peer) for peer in (jax_peer, torch_peer)}
    races = benchmark.pedantic(lambda: {peer: ours(goal) for peer, (_, goal) in peers.items()})
    closest = min(peers, key=lambda peer: peers[peer][0] / races[peer][0])
    (seconds, goal), (our_seconds, n_iter) = peers[closest], races[closest]
    report(
        "Time to the peer's loss",
        {
            "Problem": f"{name}, {'-'.join(map(str, case.sizes))}",
            "Closest peer": closest,
            "Its MSE": 2 * goal,
            "Its time, ms": 1e3 * seconds,
            "Our iterations": n_iter,
            "Our time, ms": 1e3 * our_seconds,
            "Ratio": seconds / our_seconds,
            "Target": 3 if name in ("kin8nm", "power") else 10,
        },
    )
