import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_mlp.plot import free_run, residual_correlations
from tests.estimators.narx.plants import (
    INPUT_LAGS,
    OUTPUT_LAGS,
    coupled_plant,
    quick,
    simple_plant,
)

pytest.importorskip("matplotlib.pyplot")


def test_the_free_run_of_each_output():
    u, y = coupled_plant(80)
    model = quick(OUTPUT_LAGS, INPUT_LAGS).fit(u, y)
    panels = free_run(model, u, y)
    for panel, measured, run in zip(panels, y.T, model.simulate(u, y[:4]).T, strict=True):
        assert_allclose([line.get_ydata() for line in panel.lines], [measured, run])
    with pytest.raises(ValueError, match="2 x 1 panels"):
        free_run(model, u, y, axes=panels[0])


def test_a_diverging_run_is_drawn_as_far_as_it_goes():
    model = quick(1, hidden_layer_sizes=(), shortcut=False, alpha=0, max_iter=30)
    (panel,) = free_run(model.fit(None, 1.1 ** np.arange(20)), None, np.ones(500))
    assert panel.lines[1].get_label().endswith(f"step {len(panel.lines[1].get_ydata())}")


def test_a_missing_lag_shows_in_the_correlations():
    u, y = simple_plant(400)
    y[6:] += 0.5 * u[:-6]
    model = quick().fit(u, y)
    errors = (y - model.predict(u, y))[2:]

    ((own, with_input),) = residual_correlations(model, u, y, max_lag=10)

    heights = dict(zip(range(-10, 11), with_input.containers[0].datavalues, strict=True))
    assert max(heights, key=heights.get) == 6
    assert heights[6] == pytest.approx(np.corrcoef(errors[6:], u[2:-6])[0, 1], abs=0.02)
    expected = np.corrcoef(errors[1:], errors[:-1])[0, 1]
    assert own.containers[0].datavalues[0] == pytest.approx(expected, abs=0.01)
