"""The examples' data."""

import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest
from simulate_pump import simulate

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_readmes_table_is_what_its_script_makes():
    pd.testing.assert_frame_equal(pd.read_csv(EXAMPLES / "pump.csv"), simulate(400, seed=0))


@pytest.mark.parametrize(
    "years", [range(1999, 1700, -1), range(1700, 2000, 2), range(1950, 2000)], ids=str
)
def test_years_that_cannot_be_forecast_are_refused(tmp_path, monkeypatch, capsys, years):
    path = tmp_path / "sunspots.csv"
    path.write_text("year,number\n" + "".join(f"{year},5\n" for year in years))
    monkeypatch.setattr(sys, "argv", ["forecast_sunspots.py", str(path)])
    with pytest.raises(SystemExit):
        runpy.run_path(EXAMPLES / "forecast_sunspots.py")
    assert "consecutive years" in capsys.readouterr().err
