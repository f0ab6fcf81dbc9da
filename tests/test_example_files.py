"""The examples read a CSV as spreadsheets and people write it, or say what is wrong with it."""

import re
import runpy
import sys
from argparse import ArgumentTypeError
from pathlib import Path

import numpy as np
import pytest
from csv_table import read_table

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.fixture
def read(path):
    def read_text(text):
        path.write_bytes(text.encode())
        return read_table(path)

    return read_text


@pytest.fixture
def run(path, monkeypatch):
    def run_example(name):
        monkeypatch.setattr(sys, "argv", [name, str(path)])
        runpy.run_path(EXAMPLES / name)

    return run_example


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2.5\n-3,4",
        "\ufeffx;y\r\n1;2.5\r\n-3;4\r\n",
        "x\ty\n1\t2.5\n-3\t4\n",
        '"x","y"\n"1","2.5"\n"-3","4"\n',
        "\nx, y,\n1, 2.5,\n  \n-3, 4,\n,,\n",
    ],
)
def test_each_spelling_gives_the_same_table(read, text):
    names, table = read(text)
    assert (names, table.tolist()) == (["x", "y"], [[1, 2.5], [-3, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n#DIV/0!,4\n", "Line 4 has '#DIV/0!' in column 'x'"),
        ("x,y\n1,NaN\n", "Line 2 has 'NaN' in column 'y'"),
        ("x;y\n1,234;2\n", "Line 2 has '1,234' in column 'x'"),
        ("x,y\n1,\n2,\n", "Line 2 has 1 values, but the header has 2"),
        ("Results\nx,y\n1,2\n", "is the first line a header"),
        ("1,2\n3,4\n", "no header"),
        ("x,y\n", "no rows"),
    ],
)
def test_a_refusal_names_the_cause(read, text, message):
    with pytest.raises(ArgumentTypeError, match=message):
        read(text)


def test_a_spreadsheets_csv_is_fitted(path, run, capsys, rng):
    X = rng.uniform(size=(300, 2))
    table = np.column_stack([X, X.prod(axis=1)])
    np.savetxt(path, table, delimiter=",", newline="\r\n", header="°C,bar,y", encoding="utf-8-sig")

    run("fit_table.py")

    printed = capsys.readouterr().out
    assert "Predicting 'y' from 2 columns" in printed
    assert float(re.search(r"Test RMSE: (\S+)", printed)[1]) < 0.01


@pytest.mark.parametrize(
    "years", [range(1999, 1700, -1), range(1700, 2000, 2), range(1950, 2000)], ids=str
)
def test_years_that_cannot_be_forecast_are_refused(path, run, capsys, years):
    path.write_text("year,number\n" + "".join(f"{year},5\n" for year in years))
    with pytest.raises(SystemExit):
        run("forecast_sunspots.py")
    assert "consecutive years" in capsys.readouterr().err
