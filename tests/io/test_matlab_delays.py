import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import gpu_mlp
from gpu_mlp.io import from_matlab, to_c
from tests.io.matlab_files import as_saved, port, run_in_time, with_delays

# As in MATLAB, each column is a sample. One input is constant.
u = np.random.default_rng(0).normal(size=(3, 60)) * [[1], [0], [50]] + [[0], [7], [1e3]]
y = np.vstack([np.sin(u[0].cumsum()), u[2] / 9])


@pytest.fixture
def imported(tmp_path):
    def save_and_import(net):
        scipy.io.savemat(tmp_path / "net.mat", {"net": net})
        return from_matlab(tmp_path / "net.mat")

    return save_and_import


@pytest.mark.parametrize("transfers", [("tansig", "purelin"), ("logsig", "tansig", "tansig")])
@pytest.mark.parametrize("has_inputs", [True, False], ids=["narxnet", "narnet"])
def test_open_and_closed_loops_are_one_model(has_inputs, transfers, imported):
    given = u if has_inputs else None
    opened, closed = (
        with_delays(given, y, [0, 3], [1, 2, 4], closed, transfers=transfers)
        for closed in (False, True)
    )
    inputs, rows = ([u], u.T) if has_inputs else ([], None)
    for model in map(imported, (opened, closed)):
        ahead = run_in_time(opened, [*inputs, y], y, 4).T
        assert_allclose(model.predict(rows, y.T)[4:], ahead, rtol=1e-11)
        free = run_in_time(closed, inputs, y, 4).T
        assert_allclose(model.forecast(y.T[:4], 56, rows), free, rtol=1e-10)


def test_a_timedelaynet_has_no_output_lags(imported):
    net = with_delays(u, y[:1], [1, 2], [])
    model = imported(net)
    assert (model.output_lags, model.input_lags) == (0, 2)
    assert_allclose(model.simulate(u.T, [0, 0])[2:], run_in_time(net, [u], y[:1], 2)[0], 1e-11)


def test_removedelay_is_undone(imported):
    net = with_delays(u, y, [0, 1], [0, 1], lead=1)
    early = run_in_time(net, [u, y], y, 1).T  # Each is for the next sample.
    assert_allclose(imported(net).predict(u.T, y.T)[2:], early[:-1], rtol=1e-11)


def test_feedback_that_is_scaled_unlike_the_output_still_runs_freely(imported):
    net = with_delays(u, y, [1], [1, 2])
    net["inputs"][1, 0] = port(["mapstd"], y)[0]
    run = imported(net).simulate(u.T, y.T[:2]).T
    assert_allclose(run[:, 2:], run_in_time(net, [u, run], run, 2), rtol=1e-10)


def test_the_import_is_saved_exported_and_trained_on(imported, tmp_path):
    model = imported(with_delays(u, y, [0, 1], [1]))
    before = model.predict(u.T, y.T)
    model.save(tmp_path / "plant.npz")
    assert_allclose(gpu_mlp.load(tmp_path / "plant.npz").predict(u.T, y.T), before, rtol=0)
    to_c(model, tmp_path)
    assert "_step(" in (tmp_path / "model.h").read_text()
    after = model.partial_fit(u.T, y.T).predict(u.T, y.T)
    assert np.std(after - y.T) < np.std(before - y.T) / 2


def test_delays_between_layers_are_refused(imported):
    net = with_delays(u, y, [1], [1])
    net["layerWeights"][1, 0] = {"weightFcn": "dotprod", "delays": 1}
    with pytest.raises(ValueError, match=r"net.LW\{2,1\} cannot be represented"):
        imported(net)


@pytest.mark.parametrize(("name", "variable"), [("narx", "netNARX"), ("delays", "net")])
def test_real_networks_agree_with_their_fields(name, variable, reference_data, rng):
    path = reference_data(f"networks/matlab_{name}.mat")
    net, model = as_saved(scipy.io.loadmat(path)[variable]), from_matlab(path)
    u, y = (rng.uniform(*each["range"].T, (80, len(each["range"]))) for each in net["inputs"].flat)
    expected = run_in_time(net, [u.T, y.T], y.T, model.max_lag_)[0]
    assert_allclose(model.predict(u, y)[model.max_lag_ :], expected, rtol=1e-11)
    run = model.simulate(u, y[: model.max_lag_])[None]
    assert_allclose(
        run[:, model.max_lag_ :], run_in_time(net, [u.T, run], run, model.max_lag_), 1e-9
    )
