"""Options, and the tables of results, which are written to a file as they grow."""

from collections import defaultdict
from pathlib import Path

import pytest

from bench.cases import GPU_ITERATION_CASES, ITERATION_CASES
from gpu_mlp.backends.dispatch import select_backend

TABLES = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--results", default="results", type=Path, help="a folder for benchmarks.md")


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
    for title, rows in TABLES.items():
        lines += ["", f"## {title}", "", f"| {' | '.join(rows[0])} |", "|---" * len(rows[0]) + "|"]
        lines += [f"| {' | '.join(map(cell, row.values()))} |" for row in rows]
    return "\n".join(lines) + "\n"


def cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def pytest_terminal_summary(terminalreporter, config):
    if TABLES:
        terminalreporter.write(markdown(config))
