"""The manual's examples run."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/engine.md", "docs/estimators.md", "docs/solvers.md"]
)
def test_snippets(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert snippets
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(snippets))
    runpy.run_path(script)


def test_the_example_fits_a_spreadsheets_csv(tmp_path, monkeypatch, capsys, rng):
    X = rng.uniform(size=(300, 2))
    path = tmp_path / "table.csv"
    table = np.column_stack([X, X.prod(axis=1)])
    np.savetxt(path, table, delimiter=",", newline="\r\n", header="°C,bar,y", encoding="utf-8-sig")
    monkeypatch.setattr(sys, "argv", ["fit_table.py", str(path)])

    runpy.run_path(ROOT / "examples" / "fit_table.py")

    assert float(re.search(r"Test RMSE: (\S+)", capsys.readouterr().out)[1]) < 0.01


def test_the_error_surface_is_drawn_and_every_path_ends_at_the_minimum(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    panels = runpy.run_path(ROOT / "examples" / "error_surface.py")["panels"]
    assert (tmp_path / "error_surface.png").exists()
    for panel in panels.flat:
        assert panel.lines[0].get_xydata()[-1] == pytest.approx([0.8, 1.5], abs=0.02)
