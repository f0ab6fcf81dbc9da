"""When a fit shows its bar. The clock and the terminal are fakes."""

import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from gpu_mlp import MLPClassifier, MLPRegressor, MLPRegressorCV, NARXRegressor, Network, train
from gpu_mlp.training import progress_bar

X = np.random.default_rng(0).normal(size=(60, 2))
y = np.sin(X[:, 0]) + X[:, 1]
SMALL = {"max_iter": 6, "random_state": 0, "device": "cpu"}


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def shown(monkeypatch):
    def run(fit, screen=Terminal, seconds_per_tick=1.0):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream := screen())
            patch.setattr(progress_bar, "perf_counter", count(0, seconds_per_tick).__next__)
            fit()
        return stream.getvalue()

    return run


def fit_regressor(**settings):
    return lambda: MLPRegressor(2, **SMALL, **settings).fit(X, y)


@pytest.mark.parametrize("screen", [Terminal, Notebook])
@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (MLPRegressor(2, **SMALL), y),
        (MLPClassifier(2, **SMALL), y > 0),
        (MLPRegressorCV([1, 2], alphas=[0.1], cv=2, **SMALL), y),
        (NARXRegressor(1, 1, MLPRegressor(2, **SMALL), windows=[4]), y),
    ],
)
def test_a_long_fit_shows_one_line_that_ends_with_its_reason(shown, screen, model, targets):
    text = shown(lambda: model.fit(X, targets), screen)
    *frames, last = text.split("\r")[1:]
    assert text.count("\n") == 1
    assert re.search(r"\|=* *\| \d+/\d+ steps \[00:03, loss", frames[0])
    assert last.startswith(f"{type(model).__name__}, run ")
    assert last.rstrip().endswith(f"stopped: {getattr(model, 'stop_reason_', 'max_iter')}")


def test_auto_is_silent_unless_someone_is_kept_waiting(shown):
    assert shown(fit_regressor(), seconds_per_tick=1e-4) == ""
    assert shown(fit_regressor(), io.StringIO) == ""
    with ThreadPoolExecutor(1) as workers:
        assert shown(lambda: workers.submit(fit_regressor()).result()) == ""
    assert shown(lambda: train(Network([2, 2, 1], device="cpu"), X, y, max_iter=6)) == ""


def test_true_and_false_are_obeyed_anywhere(shown, monkeypatch):
    assert shown(fit_regressor(verbose=False)) == ""
    text = shown(fit_regressor(verbose=True), io.StringIO, 1e-4)
    assert text.count("\r") == 2  # No time passes for a second frame before the last line.
    with pytest.raises(ValueError, match="verbose"):
        fit_regressor(verbose="yes")()
    monkeypatch.setattr(sys, "stderr", None)
    fit_regressor(verbose=True)()


def test_an_interrupted_fit_ends_its_line(shown):
    def interrupt(iteration):
        raise KeyboardInterrupt

    def fit():
        with pytest.raises(KeyboardInterrupt):
            fit_regressor(verbose=True, callback=interrupt)()

    assert re.search(r"stopped: interrupted *\n$", shown(fit))
