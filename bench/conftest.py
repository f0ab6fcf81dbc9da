"""Options, and the tables of results, which are written to a file as they grow."""

import math
import time
from collections import defaultdict
from pathlib import Path

import pytest

from bench.cases import GPU_ITERATION_CASES, ITERATION_CASES
from bench.publishing import publish, table
from gpu_mlp.backends.dispatch import select_backend

TABLES = defaultdict(list)
# For when time is short: what a GPU has never run, and then what is furthest from its target.
FIRST = "test_default_fit", "test_adam", "test_iteration", "test_time_to_loss", "test_crossover"
STARTED = time.monotonic()


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--results", default="results", type=Path, help="a folder for benchmarks.md")
    parser.addoption("--publish", action="store_true", help="rewrite docs/performance.md's tables")
    parser.addoption("--seconds", default=math.inf, type=float, help="then skip what is left")


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(FIRST)))


def pytest_runtest_setup(item):
    if time.monotonic() - STARTED > item.config.getoption("seconds"):
        pytest.skip("out of time; run it by name")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        on_gpu = metafunc.config.getoption("device") == "cuda"
        metafunc.parametrize("case", ITERATION_CASES + GPU_ITERATION_CASES * on_gpu, ids=str)


@pytest.fixture
def device(request):
    return request.config.getoption("device")


@pytest.fixture
def report(request, benchmark):
    """Adds a row to the table named `title`."""

    def add(title, row):
        TABLES[title].append(row)
        benchmark.extra_info.update(row)
        folder = request.config.getoption("results")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "benchmarks.md").write_text(markdown(request.config))

    return add


def markdown(config):
    lines = [select_backend(config.getoption("device")).describe()]
    lines += [f"## {title}\n\n{table(rows)}" for title, rows in TABLES.items()]
    return "\n\n".join(lines) + "\n"


def pytest_terminal_summary(terminalreporter, config):
    if TABLES:
        terminalreporter.write(markdown(config))
        if config.getoption("publish"):
            publish(config.getoption("device"), TABLES)
