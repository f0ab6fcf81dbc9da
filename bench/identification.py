"""`python -m bench.identification [tanks] [silverbox] [pendulum]`: free-run errors on test data.

The first two need `series/cascaded_tanks.csv` and `series/silverbox.csv` under GPU_MLP_DATA.
"""

import os
import sys
from pathlib import Path

import numpy as np

from gpu_mlp import DivergenceError, MLPRegressor, NARXRegressor

GIVEN = 50  # The samples that both benchmarks allow for setting the state.


def load(name):
    path = Path(os.environ.get("GPU_MLP_DATA", ""), "series", name)
    if not path.is_file():
        sys.exit(f"Set GPU_MLP_DATA to a folder that holds series/{name}.")
    return np.loadtxt(path, delimiter=",", skiprows=1).T


def free_run_error(model, u, y, n_given):
    try:
        return np.sqrt(np.mean((model.simulate(u, y[:n_given]) - y)[n_given:] ** 2))
    except DivergenceError:
        return np.inf


def swing(n_samples, seed):
    """A damped pendulum's torque, held for 5 samples at a time; its angle; and that with noise."""
    rng, step = np.random.default_rng(seed), 0.3
    torque = rng.uniform(-0.6, 0.6, n_samples // 5).repeat(5)
    angle, speed = np.zeros(len(torque)), 0.0
    for t in range(1, len(torque)):
        speed += step * (torque[t - 1] - np.sin(angle[t - 1]) - 0.5 * speed)
        angle[t] = angle[t - 1] + step * speed
    return torque, angle, angle + 0.1 * angle.std() * rng.normal(size=len(angle))


def show(title, errors):
    each = " ".join(f"{error:.3g}" for error in errors)
    print(f"{title}: median {np.median(errors):.3g}, worst {max(errors):.3g} ({each})", flush=True)


def tanks():
    u, y, u_test, y_test = load("cascaded_tanks.csv")
    for title, n_seeds, settings in (
        ("4 units, alpha=0.3", 5, {"estimator": MLPRegressor(4, shortcut=True, alpha=0.3)}),
        ("4 units", 5, {"estimator": MLPRegressor(4, shortcut=True)}),
        ("defaults", 10, {}),
        ("open loop", 5, {"windows": ()}),
    ):
        models = (NARXRegressor(8, 8, random_state=seed, **settings) for seed in range(n_seeds))
        errors = [free_run_error(model.fit(u, y), u_test, y_test, 8) for model in models]
        show(f"Tanks, {title}, V", errors)


def silverbox():
    record = load("silverbox.csv")
    tests = {"multisine": record[:, 105712:127400], "growing amplitude": record[:, 100:40575]}
    for title, n_seeds, settings in (
        ("10 units", 5, {"estimator": MLPRegressor(10, shortcut=True)}),
        ("defaults", 10, {}),
        ("open loop", 5, {"windows": ()}),
    ):
        models = [
            NARXRegressor(5, range(6), random_state=seed, **settings).fit(*record[:, 40650:105712])
            for seed in range(n_seeds)
        ]
        for name, test in tests.items():
            errors = [1e3 * free_run_error(model, *test, GIVEN) for model in models]
            show(f"Silverbox, {title}, {name}, mV", errors)


def pendulum():
    u_test, y_test, _ = swing(2000, seed=100)
    for title, settings in (("defaults", {}), ("open loop", {"windows": ()})):
        errors = []
        for seed in range(5):
            u, _, measured = swing(2000, seed)
            model = NARXRegressor(random_state=seed, **settings).fit(u, measured)
            errors.append(free_run_error(model, u_test, y_test, 2))
        show(f"Noisy pendulum, {title}, rad", errors)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (tanks, pendulum, silverbox)}
    if not set(sys.argv[1:]) <= set(studies):
        sys.exit(__doc__)
    for name in sys.argv[1:] or studies:
        studies[name]()
