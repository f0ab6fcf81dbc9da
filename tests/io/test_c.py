import ctypes
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import NotFittedError

from gpu_mlp import Activation, MLPRegressor
from gpu_mlp.io import to_c
from gpu_mlp.io.c.matrices import pack
from tests import reference
from tests.io import models
from tests.io.compiled import STRICT, Compiled, run_tool
from tests.io.models import ESTIMATORS, HIDDEN_ACTIVATIONS, PATCHWORK, network_of, relative_error

CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


@pytest.mark.parametrize("activation", [*HIDDEN_ACTIVATIONS, PATCHWORK])
def test_every_activation_matches_the_network(activation, tmp_path, rng):
    network = network_of(activation, shortcut=True)
    X = rng.normal(size=(60, 3)) * np.logspace(-2, 2, 60)[:, None]
    double = Compiled(to_c(network, tmp_path, "wide"))
    assert relative_error(double.predict(X), network.predict(X)) < 1e-12
    assert relative_error(double.jacobian(X), network.input_jacobian(X)) < 1e-12

    single = Compiled(to_c(network, tmp_path, "narrow", dtype="float32"), "float32")
    assert relative_error(single.predict(X[:40]), network.predict(X[:40])) < 1e-5
    assert relative_error(single.jacobian(X[:40]), network.input_jacobian(X[:40])) < 1e-4


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_matches_python_on_timestamps(kind, tmp_path):
    model, X = ESTIMATORS[kind](), models.table(60)
    compiled = Compiled(to_c(model, tmp_path))
    assert relative_error(compiled.predict(X), models.outputs(model, X)) < 1e-12
    differences = models.slopes(lambda rows: models.outputs(model, rows), X, [3e-2, 1e-11, 1e-5])
    assert relative_error(compiled.jacobian(X), differences) < 1e-6
    if hasattr(model, "classes_") and kind != "multilabel":
        assert_array_equal(model.classes_[compiled.classify(X)], model.predict(X))


@settings(max_examples=15)
@given(
    sizes=st.lists(st.sampled_from([1, 2, 7, 255, 256]), min_size=2, max_size=3),
    output=st.sampled_from(["identity", "softmax", "tanh"]),
    shortcut=st.booleans(),
    kept=st.sampled_from([0.02, 0.1]),
)
def test_any_shape_and_pruning_matches_numpy(sizes, output, shortcut, kept, tmp_path_factory):
    rng = np.random.default_rng(0)
    network = network_of("tanh", output, sizes, shortcut=shortcut)
    network.weights *= rng.uniform(size=network.n_weights) < (kept if max(sizes) > 7 else 0.7)
    X = rng.normal(size=(3, sizes[0]))
    compiled = Compiled(to_c(network, tmp_path_factory.mktemp("c"), X=X))

    def oracle(rows):
        return reference.outputs(network, network.weights, rows)

    assert_allclose(compiled.predict(X), oracle(X), rtol=0, atol=1e-13)
    assert_allclose(compiled.jacobian(X), models.slopes(oracle, X, [1e-6] * sizes[0]), atol=1e-7)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-2, 2)))
def test_packing_keeps_every_weight_and_no_zero(matrix):
    runs, weights = pack(matrix, matrix.dtype)
    rebuilt, remaining = np.zeros_like(matrix), iter(weights)
    for row, column, length in runs:
        rebuilt[row, column : column + length] = [next(remaining) for _ in range(length)]
    assert_array_equal(rebuilt, matrix)
    assert len(weights) == max(np.count_nonzero(matrix), 1)


def test_float_loses_nothing_on_24_bit_counts(tmp_path, rng):
    # Rounding the mean to float would move the inputs by a hundredth of their spread.
    counts = 16_000_000 + rng.integers(-40, 40, size=(40, 3)).astype(float)
    model = models.regressor(counts, shortcut=True)
    export = to_c(model, tmp_path, dtype="float32")
    predictions = Compiled(export, "float32").predict(counts)
    assert relative_error(predictions, model.predict(counts)) < 1e-6
    assert (export.rounding_error < 2e-6 * abs(predictions).max(axis=0)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_reported_rounding_error_is_of_the_real_size(dtype, tmp_path, rng):
    X = rng.normal(size=(400, 3)).astype(dtype)
    network = network_of("tanh", sizes=(3, 30, 2))
    export = to_c(network, tmp_path, dtype=dtype, X=X)
    exact = reference.outputs(network, network.weights.astype(np.longdouble), X)
    errors = abs(Compiled(export, dtype).predict(X) - exact).max(axis=0)
    assert (export.rounding_error / 3 < errors).all()
    assert (errors < 3 * export.rounding_error).all()


def test_timestamps_in_float_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="timestamp"):
        to_c(models.regressor(), tmp_path, dtype="float32")


def test_the_reported_size_is_the_compilers_and_falls_with_pruning(tmp_path, rng):
    network = network_of("tanh", sizes=(20, 50, 3))
    dense = to_c(network, tmp_path, "dense")
    network.weights *= rng.uniform(size=network.n_weights) < 0.1
    sparse = to_c(network, tmp_path, "sparse")
    assert sparse.table_bytes < dense.table_bytes / 4
    for export in (dense, sparse):
        run_tool("gcc", "-c", export.source, "-o", tmp_path / "model.o")
        symbols = [line.split() for line in run_tool("nm", "-S", tmp_path / "model.o").splitlines()]
        assert {line[-2] for line in symbols} <= set("rtTU")  # Nothing is writable.
        assert {line[-1] for line in symbols if line[-2] == "U"} == {"tanh"}
        assert sum(int(line[1], 16) for line in symbols if line[-2] == "r") == export.table_bytes


def test_names_stay_text_and_ranges_are_stated(tmp_path):
    model, X = models.awkwardly_named()
    export = to_c(model, tmp_path)
    compiled = Compiled(export)
    for suffix, names in {"input_names": X.columns, "class_names": model.classes_}.items():
        assert compiled.array(suffix, ctypes.c_char_p, 5) == [name.encode() for name in names]
    assert compiled.array("input_low", ctypes.c_double, 5) == X.min().tolist()
    assert compiled.array("input_high", ctypes.c_double, 5) == X.max().tolist()
    assert f"{X.iloc[:, 0].min()} to {X.iloc[:, 0].max()}" in export.header.read_text()


@pytest.fixture(scope="module")
def many_models(tmp_path_factory):
    """For each type, one C file that includes a model of every activation, and a classifier."""
    folder, sources = tmp_path_factory.mktemp("many"), {}
    kinds = [models.awkwardly_named()[0], *map(network_of, [*HIDDEN_ACTIVATIONS, PATCHWORK])]
    for dtype in ("float32", "float64"):
        exports = [to_c(each, folder, f"{dtype}_{i}", dtype=dtype) for i, each in enumerate(kinds)]
        sources[dtype] = folder / f"{dtype}.c"
        sources[dtype].write_text("".join(f'#include "{each.source.name}"\n' for each in exports))
    return sources


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("compiler", [["gcc", "-std=c99", "-O2"], ["g++", "-x", "c++"]], ids=str)
def test_many_models_compile_cleanly_in_one_file(many_models, compiler, dtype, tmp_path):
    run_tool(*compiler, *STRICT, "-c", many_models[dtype], "-o", tmp_path / "all.o")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_cortex_m4_emulates_double_only_if_asked(many_models, dtype, tmp_path):
    code = tmp_path / "all.o"
    options = ["-std=c99", "-Os", *CORTEX_M4, *STRICT]
    run_tool("arm-none-eabi-gcc", *options, "-c", many_models[dtype], "-o", code)
    assert ("__aeabi_d" in run_tool("arm-none-eabi-nm", "-u", code)) == (dtype == "float64")


def test_a_cpp_program_links_two_models_compiled_as_c(tmp_path):
    pump, valve = network_of("tanh"), network_of("relu")
    to_c(pump, tmp_path, "pump")
    to_c(valve, tmp_path, "valve", dtype="float32")
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "pump.h"
        #include "pump.h"
        #include "valve.h"
        int main() {
            double x[PUMP_N_INPUTS] = {1, 2, 3}, y[PUMP_N_OUTPUTS], jacobian[6];
            float u[VALVE_N_INPUTS] = {1, 2, 3}, v[VALVE_N_OUTPUTS];
            pump_predict(x, y), pump_jacobian(x, jacobian), valve_predict(u, v);
            std::printf("%.9g %.9g", y[1], double(v[1]));
        }
    """)
    sources = [tmp_path / name for name in ("main.cpp", "pump.c", "valve.c")]
    run_tool("gcc", *STRICT, *sources, "-o", tmp_path / "main", "-lm")
    printed = np.array(run_tool(str(tmp_path / "main")).split(), float)
    assert_allclose(printed, [net.predict([[1, 2, 3]])[0, 1] for net in (pump, valve)], rtol=1e-5)


def sawtooth(v):
    return v % 1, 1.0, 0.0


def unfinished(v):
    if v > 0:
        return v, 1.0, 0.0


def huge():
    network = network_of("tanh")
    network.weights[0] = 1e60
    return network


@pytest.mark.parametrize(
    ("build", "options", "error", "message"),
    [
        (MLPRegressor, {}, NotFittedError, "not fitted"),
        (neural_network.MLPRegressor, {}, TypeError, "sklearn.*from_sklearn"),
        (huge, {"name": "2 pumps"}, ValueError, "C identifier"),
        (huge, {"name": "../pump"}, ValueError, "C identifier"),
        (huge, {"name": "signal"}, ValueError, "would hide"),
        (huge, {"dtype": "float16"}, ValueError, "Unknown dtype"),
        (huge, {"dtype": "float32"}, ValueError, r"1e\+60, which is not finite in float32"),
        (huge, {"X": np.ones((4, 2))}, ValueError, "3 inputs"),
        (lambda: network_of(Activation("a", sawtooth)), {}, TypeError, "v % 1"),
        (lambda: network_of(Activation("a", unfinished)), {}, TypeError, "every path"),
        (
            lambda: network_of("tanh", Activation("mine", models.patchwork, normalised=True)),
            {},
            ValueError,
            "'mine' is normalised",
        ),
        (
            lambda: models.regressor(models.table() * 1e-60),
            {"dtype": "float32"},
            ValueError,
            "is zero in float32",
        ),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(build, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        to_c(build(), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_earlier_files_whole(tmp_path, monkeypatch):
    to_c(network_of("tanh"), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    fail_on_the_second_file = Mock(side_effect=[None, OSError("No space left on device")])
    monkeypatch.setattr("os.fsync", fail_on_the_second_file)
    with pytest.raises(OSError, match="No space"):
        to_c(network_of("relu", sizes=(1, 1)), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_gap_that_was_rare_in_training_counts_as_extrapolating(rng, tmp_path):
    X = rng.uniform(size=(100, 2))
    y, X[:2, 0], X[50:, 1] = X.sum(axis=1), np.nan, np.nan
    model = MLPRegressor(1, max_iter=1, early_stopping=False, random_state=0).fit(X, y)
    is_extrapolating = Compiled(to_c(model, tmp_path)).symbol("is_extrapolating")
    rows = np.array([[np.nan, 0.5], [0.5, np.nan]])
    assert [is_extrapolating(row.ctypes) for row in rows] == [1, 0]
