"""The time-series examples do what they say."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_forecasts_beat_no_change(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["forecast_sunspots.py"])
    runpy.run_path(EXAMPLES / "forecast_sunspots.py")
    _, model, no_change, _ = np.loadtxt(capsys.readouterr().out.splitlines()[2:7]).T
    assert (model < no_change).all()


def test_the_controller_reaches_its_targets(capsys):
    runpy.run_path(EXAMPLES / "predictive_control.py")
    found = re.findall(r"Target (\S+) rad, reached (\S+)", capsys.readouterr().out)
    targets, reached = np.array(found, float).T
    assert len(targets) == 3
    assert abs(reached - targets).max() < 0.01
