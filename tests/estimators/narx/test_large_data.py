"""Series in files and on Dask, and lags that would not fit the memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpu_mlp import MLPRegressor, NARXRegressor
from gpu_mlp.data.streaming import opening
from tests.estimators.narx.plants import quick, simple_plant


def test_maps_of_files_give_the_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "LARGE_BYTES", 0)  # An MLPRegressor would stream these.
    monkeypatch.setattr(opening, "TALL", 1)
    u, y = series = simple_plant(60)
    np.save(tmp_path / "record.npy", np.column_stack(series))
    mapped = np.load(tmp_path / "record.npy", mmap_mode="r").T
    model, expected = quick().fit(*mapped), quick().fit(u, y)
    assert_array_equal(model.predict(*mapped), expected.predict(u, y))
    assert_array_equal(model.simulate(mapped[0], mapped[1, :2]), expected.simulate(u, y[:2]))


def test_dask_data_is_refused():
    dd, (u, y) = pytest.importorskip("dask.dataframe"), simple_plant(60)
    model, lazy = quick(windows=()).fit(u, y), dd.from_pandas(pd.DataFrame({"u": u}), 2)
    for call in (quick().fit, quick().partial_fit, model.predict, model.score, model.simulate):
        for arguments in ((lazy, y), (u, lazy["u"].values)):
            with pytest.raises(TypeError, match="NARXRegressor cannot take Dask data"):
                call(*arguments)
    with pytest.raises(TypeError, match="NARXRegressor cannot take Dask data"):
        quick().fit([lazy.values] * 2, [y] * 2)


def test_a_table_of_lags_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="by 100,000 lags"):
        quick(100_000, hidden_layer_sizes=1).fit(None, np.zeros(2_000_000))


@pytest.mark.parametrize(("n_lags", "n_units"), [(5, 10), (50, 4)])
def test_many_lags_get_fewer_units_unless_layers_are_named(n_lags, n_units):
    u, y = simple_plant(130)
    for layers, expected in ("auto", n_units), (12, 12):
        estimator = MLPRegressor(layers, shortcut=True, max_iter=1, n_networks=1)
        model = NARXRegressor(n_lags, n_lags, estimator, windows=(), random_state=0).fit(u, y)
        assert model.estimator_.hidden_layer_sizes_ == (expected,)
