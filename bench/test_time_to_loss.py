"""The time to a peer's loss after 100 iterations, from the same weights, set-up included."""

import math
from statistics import median

import pytest

from bench import jax_peer, torch_peer
from bench.cases import FITS, MANY_ROWS, fit_problem
from bench.measuring import timed
from gpu_mlp import train
from gpu_mlp.solvers import LM

N_ITER = 100
TARGETS = {  # On the CPU, and on a GPU. The others' is 10 on both.
    "kin8nm": (3, 3), "power": (3, 3), "smooth 200k": (100, 10), "noisy 200k": (30, 3),
    "smooth 1M": (100, 50), "noisy 1M": (30, 10),
}  # fmt: skip


@pytest.mark.parametrize("name", FITS)
def test_time_to_the_peers_loss(benchmark, report, name, device):
    if device == "cpu" and name.endswith("1M"):
        pytest.skip("the peers' Jacobians need a GPU's speed")
    case, X, Y = fit_problem(name)
    solver = LM(sample=name in MANY_ROWS)
    seeds = range(1 if solver.sample else 5)  # A peer takes minutes for each.

    def ours(goal):
        def run(seed):
            network = case.network(device, seed)
            limits = {"loss_goal": goal, "max_iter": 5 * N_ITER, "tol": 0, "gradient_tol": 0}
            seconds, result = timed(
                lambda: train(network, X, Y, solver, random_state=seed, **limits)
            )
            return seconds if result.stop_reason == "loss_goal" else math.inf, result.n_iter

        return tuple(map(median, zip(*map(run, seeds), strict=True)))

    def theirs(peer):
        def run(seed):
            network = case.network(device, seed)
            return timed(lambda: peer.fit(network, X, Y, N_ITER))

        peer.fit(case.network(device), X, Y, 2)  # Compile and warm up.
        seconds, squared_errors = map(median, zip(*map(run, seeds), strict=True))
        return seconds, squared_errors / (2 * len(X))

    train(case.network(device), X, Y, solver, max_iter=2)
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
            "Target": TARGETS.get(name, (10, 10))[device == "cuda"],
        },
    )
