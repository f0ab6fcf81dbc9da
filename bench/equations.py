"""How soon `EquationRegressor`, with its defaults, reaches each error.

python -m bench.equations [CASE ...] [--seeds 5] [--first-only] [--cpu-time] [--peers]
"""

import argparse
import math
import time
import warnings
from statistics import median

import numpy as np

from bench import equation_cases
from bench.equation_cases import CASES, VISCOSITY
from bench.publishing import table
from gpu_mlp import EquationRegressor

TARGETS = {  # Each an error, and the seconds allowed on two cores.
    "poisson-2": [(1e-8, 10)],
    "poisson-5": [(1e-7, 60)],
    "burgers": [(1e-5, 30), (1e-6, 300)],
    "kovasznay": [(1e-6, 300)],
    **{name: [(1e-6, math.nan)] for name in ("wave", "fisher", "bratu", "predators")},
}
LOOK_EVERY = 5  # Steps.


def times_to(case, errors, seed, clock):
    """The seconds to each error, not counting those spent in measuring it; and the least error."""
    judge, trace, lost = case.judge(), [], 0.0

    def look(step):
        nonlocal lost
        if step.n_iter % LOOK_EVERY == 0:
            now = clock()
            trace.append((now - started - lost, judge(step.get_model().predict)))
            lost += clock() - now
        return bool(trace) and trace[-1][1] <= min(errors)

    started = clock()
    solve(case, seed, callback=look)
    times = [next((t for t, error in trace if error <= each), math.inf) for each in errors]
    return times, min(error for _, error in trace)


def solve(case, seed, *readings, **settings):
    stated = case.unknowns, case.box, case.equations, case.parameters
    with warnings.catch_warnings(action="ignore"):  # A fit that is cut short says so.
        return EquationRegressor(*stated, random_state=seed, verbose=False, **settings).fit(
            *readings
        )


def rows_of(name, n_seeds, clock, first_only):
    case, targets = CASES[name](), TARGETS[name][: 1 if first_only else None]
    runs = [times_to(case, [each for each, _ in targets], seed, clock) for seed in range(n_seeds)]
    for k, (error, allowed) in enumerate(targets):
        times = [each[k] for each, _ in runs]
        yield {
            "Case": name, "Error": f"{error:.0e}", "Ours": median(times), "Slowest": max(times),
            "At most": allowed, "Worst last error": f"{max(each for _, each in runs):.1e}",
        }  # fmt: skip


def viscosity_row(seed, clock):
    """From 2,000 readings, whose noise is 1% of their deviation."""
    case, rng = equation_cases.burgers_of_unknown_viscosity(), np.random.default_rng(seed)
    X = case.points(2000, seed=seed + 1)
    y, started = case.solution(X), clock()
    model = solve(case, seed, X, y + 0.01 * y.std() * rng.normal(size=len(y)))
    return {
        "Seed": str(seed),
        "Viscosity's error, %": 100 * (model.parameters_["nu"] / VISCOSITY - 1),
        "Its standard error, %": 100 * model.parameter_std_["nu"] / VISCOSITY,
        "Seconds": clock() - started,
    }


def against_peers(clock):
    from bench import equation_peers

    case = CASES["burgers"]()
    seconds, error = equation_peers.deepxde_burgers(case, clock)
    (ours,), _ = times_to(case, [error], 0, clock)
    step, jax_step = equation_peers.step_seconds(case, clock)
    rows = [(f"To DeepXDE's {error:.1e}", ours, seconds, 50), ("A step, JAX", step, jax_step, 3)]
    return [
        {"Burgers": what, "Ours, s": a, "Peer, s": b, "Ratio": b / a, "Target": target}
        for what, a, b, target in rows
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"{', '.join(CASES)}, viscosity; by default all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-only", action="store_true", help="stop at each case's first error")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is shared")
    parser.add_argument("--peers", action="store_true", help="only compare with DeepXDE and JAX")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    solve(CASES["burgers"](), 0, max_iter=80)  # It compiles the kernels.
    if options.peers:
        return print(table(against_peers(clock)))
    for name in options.cases or [*CASES, "viscosity"]:
        if name == "viscosity":
            rows = [viscosity_row(seed, clock) for seed in range(options.seeds)]
        else:
            rows = list(rows_of(name, options.seeds, clock, options.first_only))
        print(table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
