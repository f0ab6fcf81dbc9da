"""`python -m bench.identification [STUDY ...]`: free-run errors on test data.

With nothing set: `tuned_plants`, `unseen_plants`, and the benchmarks `tanks`, `silverbox` and
`wiener_hammerstein`, which need their files in `series/` under GPU_MLP_DATA. With NARX's lags
given: `given_lags`. Beside jax-sysid, which must be installed: `peer`.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

from bench.plants import TUNED, UNSEEN
from gpu_mlp import DivergenceError, MLPRegressor, NARXRegressor, StateSpaceRegressor

GIVEN = 50  # The samples that the benchmarks allow for setting the state.
KINDS = StateSpaceRegressor, NARXRegressor
PEER_SECONDS = 600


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


def silverbox_records():
    record = load("silverbox.csv")
    tests = {"multisine": record[:, 105712:127400], "growing amplitude": record[:, 100:40575]}
    return record[:, 40650:105712], tests


def wiener_hammerstein_records():
    record = load("wiener_hammerstein.csv")[:2]
    return record[:, 5200:105200], record[:, 105200:184000]


def timed_fit(model, u, y):
    """The model, and the CPU-seconds that it took."""
    started = time.process_time()
    return model.fit(u, y), time.process_time() - started


def show(title, errors):
    each = " ".join(f"{error:.3g}" for error in errors)
    print(f"{title}: median {np.median(errors):.3g}, worst {max(errors):.3g} ({each})", flush=True)


def tanks_with_lags():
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


def silverbox_with_lags():
    training, tests = silverbox_records()
    for title, n_seeds, settings in (
        ("10 units", 5, {"estimator": MLPRegressor(10, shortcut=True)}),
        ("defaults", 10, {}),
        ("open loop", 5, {"windows": ()}),
    ):
        models = [
            NARXRegressor(5, range(6), random_state=seed, **settings).fit(*training)
            for seed in range(n_seeds)
        ]
        for name, test in tests.items():
            errors = [1e3 * free_run_error(model, *test, GIVEN) for model in models]
            show(f"Silverbox, {title}, {name}, mV", errors)


def pendulum_with_lags():
    u_test, y_test, _ = swing(2000, seed=100)
    for title, settings in (("defaults", {}), ("open loop", {"windows": ()})):
        errors = []
        for seed in range(5):
            u, _, measured = swing(2000, seed)
            model = NARXRegressor(2, 2, random_state=seed, **settings).fit(u, measured)
            errors.append(free_run_error(model, u_test, y_test, 2))
        show(f"Noisy pendulum, {title}, rad", errors)


def given_lags():
    tanks_with_lags()
    silverbox_with_lags()
    pendulum_with_lags()


def with_nothing_set(title, training, tests, unit=1, kinds=KINDS, seeds=range(5)):
    for kind in kinds:
        fits = (timed_fit(kind(random_state=seed), *training) for seed in seeds)
        models, seconds = zip(*fits, strict=True)
        for name, test in tests.items():
            errors = [unit * free_run_error(model, *test, GIVEN) for model in models]
            show(f"{title}, {name}, {kind.__name__}", errors)
        show("  CPU-seconds", seconds)


def tanks():
    record = load("cascaded_tanks.csv")
    with_nothing_set("Tanks, V", record[:2], {"test": record[2:]})


def silverbox():
    with_nothing_set("Silverbox, mV", *silverbox_records(), 1e3)


def wiener_hammerstein(**which):
    training, test = wiener_hammerstein_records()
    with_nothing_set("Wiener-Hammerstein, mV", training, {"test": test}, 1e3, **which)


def on_plants(plants):
    """Errors from the true outputs, as shares of their deviations; coverage of the readings."""
    for name, plant in plants.items():
        (u, y, _), (u_test, measured, true) = plant.records()

        def judge(model, u_test=u_test, measured=measured, true=true):
            try:
                run, std = model.simulate(u_test, measured[:GIVEN], return_std=True)
            except DivergenceError:
                return np.inf, 0
            error = np.sqrt(np.mean(((run - true) / true.std(axis=0))[GIVEN:] ** 2))
            return error, np.mean((abs(run - measured) <= 1.96 * std)[GIVEN:])

        lines = (kind(estimator=MLPRegressor(()), random_state=0).fit(u, y) for kind in KINDS)
        cells = ["linear {:.3g} and {:.3g}".format(*(judge(line)[0] for line in lines))]
        for kind in KINDS:
            model, seconds = timed_fit(kind(random_state=0), u, y)
            error, covered = judge(model)
            cells.append(f"{kind.__name__} {error:.3g}, covers {covered:.0%}, {seconds:.0f} s")
        print(f"{name}: {'; '.join(cells)}", flush=True)


def tuned_plants():
    on_plants(TUNED)


def unseen_plants():
    on_plants(UNSEEN)


def peer():
    from bench.sysid_peer import jax_sysid_errors

    training, test = wiener_hammerstein_records()
    for seconds, error in jax_sysid_errors(training, test, PEER_SECONDS):
        print(f"jax-sysid: {1e3 * error:.3g} mV after {seconds:.0f} CPU-seconds", flush=True)
    for limit in (PEER_SECONDS / 40, PEER_SECONDS / 12):
        model = StateSpaceRegressor(estimator=MLPRegressor(max_time=limit), random_state=0)
        model, seconds = timed_fit(model, *training)
        error = free_run_error(model, *test, GIVEN)
        print(f"Ours: {1e3 * error:.3g} mV after {seconds:.0f} CPU-seconds", flush=True)


if __name__ == "__main__":
    every = tuned_plants, unseen_plants, tanks, silverbox, wiener_hammerstein, given_lags, peer
    studies = {study.__name__: study for study in every}
    if not set(sys.argv[1:]) <= set(studies):
        sys.exit(__doc__)
    for name in sys.argv[1:] or studies:
        studies[name]()
