import csv
import re
import shlex
import subprocess
import sys
from base64 import b64decode
from html.parser import HTMLParser
from io import StringIO
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import load_workbook
from simulate_pump import simulate

from gpu_mlp import MLPRegressor, load
from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.cli.main import main

ROOT = Path(__file__).parents[2]
QUICK = "--hidden 2"
MARKUP = "<b>$x$ & </td>"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, kind = rng.uniform(size=60), rng.choice(["a", "b"], 60)
    return pd.DataFrame({"x": x, "kind": kind, "y": x + (kind == "a") + rng.normal(0, 0.05, 60)})


@pytest.fixture(scope="module")
def model(table):
    return MLPRegressor((2,), random_state=0).fit(table[["x", "kind"]], table["y"])


@pytest.fixture
def run(capsys, table, model):
    table.to_csv("table.csv", index=False)
    model.save("model.npz")

    def run_command(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run_command


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.pictures = set(), [], {}
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            found = dict(attributes)
            svg = ElementTree.fromstring(b64decode(found["src"].partition("base64,")[2]))
            self.pictures[found["alt"]] = [each.text for each in svg.findall(".//{*}text")]

    def handle_data(self, data):
        self.texts.append(data)


def test_fit_saves_the_model_that_python_gives(run, table, model):
    assert model.summary() in run(f"fit table.csv {QUICK}").out
    X = table[["x", "kind"]]
    assert_array_equal(load("table.npz").predict(X), model.predict(X))


def test_predict_matches_columns_by_name_and_keeps_the_others(run, model):
    Path("new.csv").write_text("id;kind;x\n007;a;0,5\n008;z;0,5\n009;b;\n010;b;9\n")
    printed, notes = run("predict model.npz new.csv --level 0.8")
    assert "Column 'kind' has 'z', which training did not" in notes
    result = pd.read_csv(StringIO(printed), sep=";", decimal=",", dtype={"id": str})
    X = pd.DataFrame({"x": [0.5, 0.5, np.nan, 9], "kind": ["a", "z", "b", "b"]})
    assert result["id"].tolist() == ["007", "008", "009", "010"]
    assert_allclose(result["y_predicted"], model.predict(X))
    assert_allclose(result[["y_low", "y_high"]].T, model.predict_interval(X, 0.8))
    assert result["extrapolating"].tolist() == [False, True, True, True]


def test_text_stays_text_in_every_kind_of_output(run):
    Path("new.csv").write_text("=note,kind,x,id\n=1+1,a,-0.5,007\n-2,@b,0,8\n°C,a,1,9", "utf-8")
    for suffix in ("csv", "xlsx", "parquet"):
        run(f"predict model.npz new.csv -o out.{suffix}")
    rows = list(csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row[:3] for row in rows[:3]] == [
        ["'=note", "kind", "x"], ["'=1+1", "a", "-0.5"], ["-2", "'@b", "0"]
    ]  # fmt: skip
    cells = [(each.value, each.data_type) for each in load_workbook("out.xlsx").active[2][:3]]
    assert cells == [("=1+1", "s"), ("a", "s"), (-0.5, "n")]
    stored = pd.read_parquet("out.parquet")
    assert stored["=note"].tolist() == ["=1+1", "-2", "°C"]
    assert stored["id"].tolist() == ["007", "8", "9"]


def test_a_target_of_text_gives_classes(run, table):
    run(f"fit table.csv --target kind {QUICK}")
    result = pd.read_csv(StringIO(run("predict table.npz table.csv").out))
    assert result["predicted"].equals(table["kind"])
    assert (result["probability_a"] > 0.5).equals(table["kind"] == "a")


def test_rows_are_numbered_as_in_the_file(run, table):
    table.assign(y=table["y"].mask(table.index == 3).mask(table.index == 10, 1e9)).to_csv("odd.csv")
    printed = run(f"fit odd.csv {QUICK}")
    assert "no target: 5." in printed.err
    assert "Rows left out: 12\n" in printed.out


def test_export(run, table, model):
    onnxruntime = pytest.importorskip("onnxruntime")
    run("export model.npz --to c --output firmware --name pump")
    assert "pump_predict(" in Path("firmware/pump.h").read_text()
    run("export model.npz --to onnx")
    rows = np.column_stack([table["x"], table["kind"] == "b"])
    (predicted,) = onnxruntime.InferenceSession("model.onnx").run(None, {"X": rows})
    assert_allclose(predicted, model.predict(table[["x", "kind"]]), atol=1e-5)


def test_a_matlab_function_predicts_by_position(run):
    Path("net.m").write_text("function y1 = net(x1)\nIW1_1 = [2 3];\na1 = IW1_1*x1;\ny1 = a1;")
    Path("new.csv").write_text("a,b\n1,10\n")
    assert run("predict net.m new.csv").out.split() == ["a,b,y_predicted", "1,10,32.0"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv -o model.npz", "absent.csv: No such file"),
        ("fit table.csv -o model.npz --target z", "no column 'z'"),
        ("fit table.csv -o model.npz --target y kind", "one --target"),
        ("fit table.csv -o model.npz --device abacus", "abacus"),
        ("fit table.csv -o model.npz --hidden 0", "0"),
        ("fit table.csv -o table.csv", "would replace table.csv"),
        ("fit table.csv -o short.csv", "must end in .npz"),
        ("fit table.csv -o model.npz --report .", "Is a directory"),
        ("fit model.npz -o other.npz", "not text"),
        ("predict table.csv table.csv", "table.csv"),
        ("predict model.npz short.csv -o table.csv", "no column 'kind'"),
        ("predict model.npz odd.csv -o table.csv", "row 3 has 'high'"),
        ("predict model.npz table.csv -o short.csv --level 95", "level"),
        ("predict model.npz table.csv -o ./table.csv", "would replace"),
        ("export model.npz --to c --name 2fast", "2fast"),
        ("export model.npz --to onnx -o model.npz", "would replace"),
    ],
)
def test_bad_input_gives_a_message_and_changes_no_file(line, message, run):
    Path("short.csv").write_text("x,z\n1,2\n")
    Path("odd.csv").write_text("x,kind\n1,a\nhigh,b\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, status=1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "openpyxl. Install gpu_mlp's `cli` extra" in run("fit table.xlsx", status=1).err


def test_the_report_has_every_picture_and_takes_names_as_text(run, table):
    awkward = table.rename(columns={"x": MARKUP}).replace("a", MARKUP).assign(empty=np.nan)
    awkward.to_csv("table.csv", index=False)
    assert not run(f"fit table.csv --target y --report report.html {QUICK}").err
    page = Page("report.html")
    assert MARKUP in page.texts
    assert not page.tags & {"b", "script", "link"}
    assert set(page.pictures) == {
        "Predicted against measured y",
        "Residuals against Predicted y",
        *(
            f"{kind} {name}"
            for kind in ("Residuals against", "y along")
            for name in (MARKUP, "kind")
        ),
    }
    assert all(MARKUP in page.pictures[f"y along {name}"] for name in (MARKUP, "kind"))
    rmse = float(page.texts[page.texts.index("y") + 1])
    assert 0.04 < rmse < 0.07  # The noise is 0.05.


@pytest.mark.slow
def test_the_reports_errors_are_of_rows_that_were_not_seen(run, rng):
    """Each setting is there twice, with one random target, which only its twin could tell."""
    noise = pd.DataFrame(rng.normal(size=(30, 7)), columns=list("abcdefy"))
    pd.concat([noise, noise]).to_csv("noise.csv", index=False)
    run("fit noise.csv --hidden 8 --report report.html")
    texts = Page("report.html").texts
    assert float(texts[texts.index("y") + 1]) > 0.9 * noise["y"].std(ddof=0)


@pytest.mark.slow
def test_a_classifiers_report_counts_its_mistakes(run, table):
    run(f"fit table.csv --target kind --report report.html {QUICK}")
    texts, counts = Page("report.html").texts, table["kind"].value_counts()
    start = texts.index("Taken for b") + 1
    assert texts[start : start + 6] == ["a", str(counts["a"]), "0", "b", "0", str(counts["b"])]


@pytest.mark.slow
def test_the_readmes_first_command():
    (line,) = re.findall(r"&& \.venv/bin/gpu-mlp (.*)", (ROOT / "README.md").read_text("utf-8"))
    arguments = line.replace("examples/", f"{ROOT.as_posix()}/examples/").split()
    output = ["--output", str(Path("pump.npz").resolve())]
    subprocess.run([sys.executable, "-m", "gpu_mlp", *arguments, *output], cwd=ROOT, check=True)
    new = simulate(2000, seed=1)
    errors = load("pump.npz").predict(new.drop(columns="head")) - new["head"]
    assert np.sqrt(np.mean(errors**2)) < 0.005


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx", "table.parquet"])
def test_a_table_too_large_for_the_memory_is_refused_unread(run, table, name, monkeypatch):
    table.to_excel("table.xlsx", index=False)
    table.to_parquet("table.parquet")
    monkeypatch.setattr(CPU, "free_bytes", lambda: 5000)
    assert re.search(f"Reading {name} needs .* Pass fewer rows", run(f"fit {name}", 1).err)


@pytest.mark.slow
def test_groups_reach_the_fit_and_are_no_input(run, table, monkeypatch):
    table.assign(batch=np.arange(60) // 6).to_csv("table.csv", index=False)
    given, fit = {}, MLPRegressor.fit
    monkeypatch.setattr(MLPRegressor, "fit", lambda *a, **k: given.update(k) or fit(*a, **k))
    run(f"fit table.csv --target y --groups batch {QUICK}")
    assert_array_equal(pd.factorize(given["groups"])[0], np.arange(60) // 6)
    assert load("table.npz").feature_names_in_.tolist() == ["x", "kind"]
