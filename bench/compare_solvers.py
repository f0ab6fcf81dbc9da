"""`python -m bench.compare_solvers`: every solver, at its defaults, on one identification task.

It draws docs/solvers.png, and prints the passes over the data that each needs to reach three
errors.
"""

from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from gpu_mlp import Network, plot, train
from gpu_mlp.solvers import SOLVERS

ERRORS = (0.15, 0.1, 0.05)
SEEDS = range(5)
SECONDS = 0.5
FAMILIES = {
    "Curvature": ["lm", "gauss_newton", "newton", "hessian_free", "lrls", "igls"],
    "Searching": ["bfgs", "lbfgs", "oss", "cg", "scg", "steepest_descent"],
    "Adaptive rates": ["adam", "rprop", "quickprop", "delta_bar_delta", "adaptive_bp"],
    "Momentum": ["sgd", "nagata", "decoupled_momentum", "trinary", "adaptive_gain", "extended_bp"],
}


def plant_record(n_samples=500):
    """y(t + 1) = y(t) / (1 + y(t)^2) + u(t)^3, for a random u. The inputs are standardised."""
    u, y = np.random.default_rng(0).uniform(-1.5, 1.5, n_samples), np.zeros(n_samples + 1)
    for t in range(n_samples):
        y[t + 1] = y[t] / (1 + y[t] ** 2) + u[t] ** 3
    X = np.column_stack([y[:-1], u])
    return (X - X.mean(axis=0)) / X.std(axis=0), y[1:]


def trace(name, seed, X, y, max_time=SECONDS):
    """A run's result, with the RMS error over all rows in the place of the loss."""
    network = Network([2, 10, 1], device="cpu", random_state=seed)
    path = [network.weights.copy()]
    result = train(
        network, X, y, name, max_iter=10**6, max_time=max_time, tol=0, random_state=seed,
        callback=lambda step: path.append(step.get_weights()),
    )  # fmt: skip
    errors, network = [], Network([2, 10, 1], device="cpu")
    for weights in path:
        network.weights = weights
        errors.append(np.sqrt(np.mean((network.predict(X)[:, 0] - y) ** 2)))
    return replace(result, initial_loss=errors[0], loss_curve=np.array(errors[1:]))


def passes_to(goal, runs):
    passes = np.median(
        [min(np.flatnonzero(run.loss_curve <= goal) + 1, default=np.inf) for run in runs]
    )
    return f"{passes:,.0f}" if np.isfinite(passes) else "-"


def main():
    X, y = plant_record()
    traces = {}
    for name in SOLVERS:
        trace(name, 0, X, y, max_time=1e-9)  # Compile.
        traces[name] = [trace(name, seed, X, y) for seed in SEEDS]
        print(f"| `{name}` | {' | '.join(passes_to(goal, traces[name]) for goal in ERRORS)} |")

    figure, panels = plt.subplots(
        2, 2, figsize=(9, 6.5), sharex=True, sharey=True, layout="constrained"
    )
    for panel, (family, names) in zip(panels.flat, FAMILIES.items(), strict=True):
        plot.solver_comparison({name: traces[name] for name in names}, ax=panel)
        panel.set(title=family, xlabel="", ylabel="", xlim=(2e-3, SECONDS))
    figure.supxlabel("Seconds")
    figure.supylabel(f"Least RMS training error so far, median of {len(SEEDS)} seeds")
    figure.savefig(Path(__file__).parents[1] / "docs" / "solvers.png", dpi=90)


if __name__ == "__main__":
    main()
