"""The manual's examples run."""

import re
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import gpu_mlp
from tests.tiers import slow_except

ROOT = Path(__file__).parents[1]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


WITH_CODE = list(filter(snippets_of, PAGES))
QUICK = [page for page in WITH_CODE if page.name != "first-fits.md"]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")


def run_example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")


@pytest.mark.parametrize("page", slow_except(QUICK, WITH_CODE), ids=lambda page: page.name)
def test_snippets(page):
    if "import torch" in snippets_of(page):
        pytest.importorskip("torch")
    Path("snippets.py").write_text(snippets_of(page), "utf-8")
    runpy.run_path("snippets.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in gpu_mlp.__all__ if f"`{name}" not in reference] == []


def test_every_path_on_the_error_surface_ends_at_the_minimum():
    for panel in run_example("error_surface")["panels"].flat:
        assert panel.lines[0].get_xydata()[-1] == pytest.approx([0.8, 1.5], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("error_bars", lambda run: abs(run["model"].noise_std_ - 0.15) < 0.03),
        ("two_spirals", lambda run: run["model"].score(run["X"], run["y"]) == 1),
        ("compress_digits", lambda run: run["errors"]["Network"] < 0.85 * run["errors"]["PCA"]),
        ("pruning_path", lambda run: not run["small"].coefs_[0][3:].any()),
        ("ipopt_design", lambda run: abs(run["simulate"](run["best"])[1] - 5) < 0.05),
        ("burgers", lambda run: abs(run["model"].parameters_["nu"] - 0.03) < 0.001),
        ("measured_slopes", lambda run: run["errors"][1] < run["errors"][0] / 10),
        ("optimise_design", lambda run: np.allclose(run["best"].x, [2, 30], rtol=0.01)),
    ],
)
def test_examples_show_what_they_claim(name, holds):
    assert holds(run_example(name))
