"""Text, categories, booleans and gaps, from the frame to every export."""

import ctypes
import json
from functools import cache
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

from gpu_mlp import (
    MLPClassifier,
    MLPClassifierCV,
    MLPRegressor,
    MLPRegressorCV,
    Monotonic,
    Odd,
    Range,
    WildValueWarning,
    diagnose,
    grow,
    load,
    prune,
)
from gpu_mlp.data import cells
from gpu_mlp.io import to_c, to_onnx
from tests.io.compiled import Compiled

QUICK = {"hidden_layer_sizes": 4, "max_iter": 30, "early_stopping": False, "random_state": 0}
STIFFNESS = {"oak": 1.0, "pine": -1.0, 'st"eel */ é': 3.0}
BATCHES = [f"batch {k}" for k in range(90)]
OFFSETS = np.random.default_rng(0).normal(size=len(BATCHES))


def beams(n_rows=400, seed=0):
    """A frame with a column of each kind, and its targets."""
    rng = np.random.default_rng(seed)
    material, batch = rng.choice(list(STIFFNESS), n_rows), rng.integers(len(BATCHES), size=n_rows)
    length, damp, is_aged = *rng.uniform(1, 2, (2, n_rows)), rng.random(n_rows) < 0.5
    is_unmeasured = rng.random(n_rows) < 0.2
    y = length * [STIFFNESS[each] for each in material] + OFFSETS[batch] + is_aged
    y += np.where(is_unmeasured, 3, damp) + 0.05 * rng.normal(size=n_rows)
    columns = {
        "material": material,
        "length": length,
        "damp": np.where(is_unmeasured, np.nan, damp),
        "batch": np.array(BATCHES)[batch],
        "aged": is_aged,
    }
    return pd.DataFrame(columns), y


X, y = beams()
NEW = pd.DataFrame(
    [
        ("oak", 1.5, 1.5, X.batch.mode()[0], True),
        ("pine", 1.2, None, X.batch.mode()[0], False),
        ("teak", 1.5, 1.5, X.batch.mode()[0], True),
        (None, 1.5, 1.5, X.batch.mode()[0], True),
        ("oak", None, 1.5, X.batch.mode()[0], True),
        ("oak", 1.5, 1.5, "batch 1000", True),
        ("oak", 1.5, 1.5, X.batch.value_counts().index[-1], True),
        ("oak", 1.5, 1.5, X.batch.mode()[0], None),
        ("oak", 9.0, 1.5, X.batch.mode()[0], True),
    ],
    columns=X.columns,
)
FLAGS = [False, False, *[True] * 7]


@cache
def fitted(kind="values"):
    if kind == "values":
        return MLPRegressor(**QUICK).fit(X, y)
    if kind == "whitened":
        return MLPRegressor(**QUICK, scaling="whiten").fit(X, np.c_[y, -y, y**2, X.length])
    return MLPClassifier(**QUICK).fit(X, np.digitize(y, [2, 4]))


def outputs(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows).reshape(len(rows), -1)


def numbered(frame, categories):
    """As C and ONNX take it, from each column's list of categories."""
    frame = frame.copy()
    for column, labels in categories.items():
        name = frame.columns[int(column)]
        indices = [labels.index(each) if each in labels else -1 for each in frame[name]]
        frame[name] = np.where(frame[name].isna(), np.nan, indices)
    return frame.astype(float).to_numpy()


KINDS = pytest.mark.parametrize("kind", ["values", "whitened", "classes"])


@KINDS
def test_a_file_gives_the_same_answers(kind, tmp_path):
    fitted(kind).save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(outputs(loaded, NEW), outputs(fitted(kind), NEW))
    assert_array_equal(loaded.is_extrapolating(NEW), FLAGS)


@KINDS
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-3)])
def test_c_gives_the_same_answers(kind, dtype, tolerance, tmp_path):
    model = fitted(kind)
    compiled = Compiled(to_c(model, tmp_path, dtype=dtype, X=NEW), dtype)
    labels = {
        column: [
            each.decode() for each in compiled.array(f"categories_{column}", ctypes.c_char_p, n)
        ]
        for column, n in ((0, 3), (3, X.batch.nunique()))
    }
    rows = np.ascontiguousarray(numbered(NEW, labels), dtype)
    assert_allclose(compiled.predict(rows), outputs(model, NEW), atol=tolerance)
    assert_allclose(compiled.jacobian(rows), model.input_jacobian(NEW), atol=tolerance)
    assert [compiled.symbol("is_extrapolating")(row.ctypes) for row in rows] == FLAGS


@KINDS
def test_onnx_gives_the_same_answers(kind, tmp_path):
    runtime, path = pytest.importorskip("onnxruntime"), tmp_path / "model.onnx"
    to_onnx(fitted(kind), path)
    pytest.importorskip("onnx").checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path)
    categories = json.loads(session.get_modelmeta().custom_metadata_map["categories"])
    found = session.run(None, {"X": numbered(NEW, categories)})[0]
    assert_allclose(found.reshape(len(NEW), -1), outputs(fitted(kind), NEW), atol=1e-4)


FORMS = {
    "categories": lambda frame: frame.astype({"material": "category", "batch": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "text": lambda frame: frame.map(lambda each: "" if pd.isna(each) else f" {each} "),
    "Polars": lambda frame: pl.DataFrame(
        {name: [None if pd.isna(each) else each for each in frame[name]] for name in frame}
    ),
    "Polars categories": lambda frame: FORMS["Polars"](frame).cast({"material": pl.Categorical}),
    "array": lambda frame: frame.to_numpy(),
    "lists": lambda frame: frame.to_numpy().tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_one_model(form):
    model = MLPRegressor(**QUICK).fit(FORMS[form](X), y)
    assert_allclose(model.predict(FORMS[form](NEW)), fitted().predict(NEW), rtol=1e-9)
    kinds = [each.kind for each in model.model_.columns.inputs]
    assert kinds == ["category", "number", "number", "category", "boolean"]


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


def test_it_learns_each_kind_of_column():
    new, truth = beams(seed=1)
    is_usual = ~fitted().is_extrapolating(new)
    # The targets vary by 2.8; the batches alone by 0.95, and the gaps by 0.6.
    assert rmse(fitted().predict(new)[is_usual], truth[is_usual]) < 0.25


def test_a_wild_target_does_not_spoil_the_effects():
    with pytest.warns(WildValueWarning, match="row 0"):
        model = MLPRegressor(**QUICK).fit(X, np.r_[-1e12, y[1:]])
    assert rmse(model.predict(X[1:]), y[1:]) < 0.5  # Without any, it would be over 0.95.


def test_the_model_describes_its_columns():
    material, length, damp, *_ = fitted().model_.columns.inputs
    assert material[:4] == ("material", "category", tuple(sorted(STIFFNESS)), False)
    assert material.typical == X.material.mode()[0]
    assert (length.has_gaps, damp.has_gaps) == (False, True)
    assert damp.typical == pytest.approx(X.damp.median(), abs=0.01)
    assert_array_equal(fitted().input_range_[:, :2], [[0, X.length.min()], [2, X.length.max()]])
    assert "material (3), batch (" in fitted().summary()
    with pytest.warns(UserWarning, match="feature_names"):
        assert len(fitted().coefs_[0]) == len(fitted().model_.columns.feature_names) == 8


def test_an_unknown_value_gets_a_middling_prediction_and_wide_error_bars():
    mean, std = fitted().predict(NEW, return_std=True)
    known = fitted().predict(NEW.iloc[[2] * 3].assign(material=list(STIFFNESS)))
    assert mean[2] == mean[3] == pytest.approx(known.mean(), abs=known.std() / 2)
    assert std[2] == pytest.approx(known.std(), rel=0.3)
    assert_allclose(np.diag(fitted().predict(NEW, return_cov=True)[1]), std**2)


def test_a_model_of_plain_numbers_takes_a_gap_for_the_median(rng, tmp_path):
    numbers = rng.uniform(size=(51, 2))
    model = MLPRegressor(**QUICK).fit(numbers, numbers @ [1, 5])
    rows = np.array([[0.5, np.nan], [0.5, np.median(numbers[:, 1])]])
    mean, std = model.predict(rows, return_std=True)
    assert mean[0] == pytest.approx(mean[1]) == model.as_function()(rows[0])
    assert std[0] == pytest.approx(5 * numbers[:, 1].std(), rel=0.1)
    assert_array_equal(model.is_extrapolating(rows), [True, False])
    assert_allclose(Compiled(to_c(model, tmp_path)).predict(rows)[:, 0], mean)


@KINDS
def test_derivatives_are_by_the_users_columns(kind):
    model, step = fitted(kind), 1e-6
    expected = np.zeros((len(NEW), outputs(model, NEW).shape[1], 5))
    for k, name in ((1, "length"), (2, "damp"), (4, "aged")):
        ends = [NEW.assign(**{name: NEW[name].astype(float) + each}) for each in (step, -step)]
        expected[..., k] = (outputs(model, ends[0]) - outputs(model, ends[1])) / (2 * step)
    assert_allclose(model.input_jacobian(NEW), expected, atol=1e-6)
    for k in (0, 1, 2):
        value, jacobian = model.as_function().value_and_jacobian(NEW.iloc[k, ::-1])
        assert_allclose(value, outputs(model, NEW)[k].squeeze(), atol=1e-12)
        assert_allclose(jacobian, expected[k].squeeze(), atol=1e-6)


@pytest.mark.parametrize("scaling", [True, "whiten"])
def test_relevance_is_the_spread_that_each_column_causes(scaling):
    shifts = X.material.map(STIFFNESS)
    targets = shifts + 3 * X.length
    model = MLPRegressor((), alpha=0, scaling=scaling, early_stopping=False)
    model.fit(X[["material", "length", "damp"]], targets)
    expected = np.array([shifts.std(), 3 * X.length.std(), 0]) / targets.std()
    assert_allclose(model.input_relevance_, expected, atol=1e-3)


def test_both_backends_agree(device, backend):
    rows = X[:40].drop(columns="batch")
    here, there = (
        MLPRegressor(2, max_iter=2, early_stopping=False, device=each, random_state=0).fit(
            rows, y[:40]
        )
        for each in ("cpu", device)
    )
    assert_allclose(there.input_jacobian(rows), here.input_jacobian(rows), atol=1e-3)

    numbers = rows[["length", "damp"]].to_numpy(copy=True)
    there.fit(backend.xp.asarray(numbers), backend.xp.asarray(y[:40]))
    here.fit(numbers, y[:40])
    numbers[0] = np.nan
    placed = backend.xp.asarray(numbers)
    for ours, expected in zip(
        [
            *there.predict(placed, True),
            there.input_jacobian(placed),
            there.is_extrapolating(placed),
        ],
        [
            *here.predict(numbers, True),
            here.input_jacobian(numbers),
            here.is_extrapolating(numbers),
        ],
        strict=True,
    ):
        assert_allclose(backend.download(ours), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(17), "n/a", *range(12)], "'odd' of X looks like numbers, but row 17 has 'n/a'"),
        ([*["1", "2"] * 14, "2", "3O"], "row 29 has '3O'"),
        ([f"{k / 7}" if k % 3 == 0 else "?" for k in range(30)], r"row 1 has '\?', and 19 more"),
        ([f"{k},5" for k in range(30)], "row 0 has '0,5'"),
        ([f"${k},000" for k in range(30)], r"row 0 has '\$0,000'"),
        ([f"{k} kg" for k in range(30)], "row 0 has '0 kg'"),
        ([f"2026-01-{k + 1:02}" for k in range(30)], "'odd' of X holds dates"),
        (pd.date_range("2026-01-01", periods=30).date, "'odd' of X holds dates"),
        (pd.date_range("2026-01-01", periods=30), "'odd' of X holds dates"),
        (pd.period_range("2026", periods=30, freq="M"), "'odd' of X holds dates"),
        (np.arange(30) + 1j, "'odd' of X holds complex"),
        ([*range(29), np.inf], "infinity.* in row 29 of column 'odd'"),
    ],
)
def test_an_odd_cell_is_named(cells, message):
    with pytest.raises(ValueError, match=message):
        MLPRegressor().fit(X[:30].assign(odd=cells), y[:30])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length": "long"}, "'length' of X had only numbers in training, but row 0 has 'long'"),
        ({"material": 1}, "'material' of X holds numbers.* such as 'oak'"),
        ({"damp": np.inf}, "row 0 of column 'damp'"),
    ],
)
def test_a_column_that_changed_its_kind_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        fitted().predict(NEW.assign(**change))


def test_codes_are_categories_if_their_type_says_so_however_they_come_back():
    codes = pd.Series(["007", "12", "3"] * 10, dtype="category")
    model = MLPRegressor((), alpha=0).fit(codes.to_frame("code"), [5.0, 1, 9] * 10)
    for again in (["007", "12", "3"], [7, 12, 3], [7.0, 12.0, 3.0]):
        assert_allclose(model.predict(pd.DataFrame({"code": again})), [5, 1, 9], atol=1e-3)


def test_an_empty_column_is_ignored():
    model = MLPRegressor(**QUICK).fit(X.assign(notes=np.nan), y)
    blank, written = (NEW[:2].assign(notes=each) for each in (None, ["chipped", 3]))
    assert_array_equal(model.predict(blank), model.predict(written))
    assert not model.is_extrapolating(blank).any()
    assert model.is_extrapolating(written).all()


def test_identifiers_leak_no_targets(rng):
    names = pd.DataFrame(
        {"name": [f"part {k // 2}" for k in range(2000)], "x": rng.normal(size=2000)}
    )
    noise = rng.normal(size=2000)
    model = MLPRegressor((), early_stopping=False).fit(names, names.x + noise)
    assert model.network_.layer_sizes[0] == 2
    assert model.noise_std_ == pytest.approx(noise.std(), rel=0.01)


def test_many_columns_keep_to_few_features(rng):
    table = pd.DataFrame(rng.choice(list("abcdef"), (300, 20))).add_prefix("text ")
    numbers = np.where(rng.random((300, 30)) < 0.2, np.nan, rng.random((300, 30)))
    table = table.join(pd.DataFrame(numbers).add_prefix("number "))
    model = MLPRegressor((), early_stopping=False).fit(table, table["number 7"].isna() * 1.0)
    names = model.model_.columns.feature_names
    assert len(names) <= 64
    marked = [each for each in names if each.endswith("gap")]
    assert "number 7: gap" in marked
    assert len(marked) < 4  # Of 30, one or two may pass by chance.


@settings(max_examples=8)
@given(st.integers(0, 2**31), st.integers(20, 200))
def test_order_does_not_matter_and_weights_are_repeats(seed, n_rows):
    (rows, targets), rng = beams(n_rows, seed), np.random.default_rng(seed)
    weights = rng.integers(0, 3, n_rows)
    repeats = rng.permutation(np.repeat(np.arange(n_rows), weights))
    model = MLPRegressor((), alpha=1, early_stopping=False, wild_values="keep", random_state=0)
    expected = model.fit(rows.iloc[repeats], targets[repeats]).predict(NEW)
    assert_allclose(model.fit(rows, targets, weights).predict(NEW), expected, atol=1e-5)


def test_hints_speak_of_the_users_columns():
    falling = MLPRegressor(**QUICK, hints=Monotonic("length", increasing=False, strength=100))
    assert fitted().input_jacobian(X)[:, 0, 1].max() > 2
    assert falling.fit(X, y).input_jacobian(X)[:, 0, 1].max() < 0.2
    capped = MLPRegressor(**QUICK, hints=Range(high=0, points=NEW[:1], strength=1e4)).fit(X, y)
    assert capped.predict(NEW[:1]) < 0.1 < fitted().predict(NEW[:1])
    for hint in (Monotonic("material"), Odd()):
        with pytest.raises(ValueError, match="'material' .*categories"):
            MLPRegressor(hints=hint).fit(X, y)


def test_a_warm_start_knows_its_rows_again_and_refuses_what_it_cannot_learn():
    model = MLPRegressor(**QUICK, warm_start=True).fit(X, y)
    assert model.fit(X, y)._fitted.continuation.memory.n_rows == len(X)
    more, targets = beams(50, seed=2)
    before = model.partial_fit(more.assign(batch="batch 1000")[:1], targets[:1]).predict(NEW)
    for change, message in (("material", "a category in column 'material'"), ("length", "a gap")):
        with pytest.raises(ValueError, match=f"Row 0 has {message}"):
            model.fit(more.assign(**{change: "teak" if change == "material" else None}), targets)
    assert_array_equal(model.predict(NEW), before)
    assert model.fit(more, targets).score(X, y) > 0.98


@pytest.mark.slow
def test_the_other_procedures_take_such_tables():
    (new, truth), model = beams(seed=1), fitted()
    models = [
        prune(model, X, y, n_weights=30),
        grow(model, X, y, max_units=5, X_val=NEW, y_val=model.predict(NEW)),
        MLPRegressorCV([2, 4], alphas=0.1, cv=3, max_iter=20).fit(X, y),
        MLPRegressor(4).fit(X, y, X_val=new[:50].assign(material="teak"), y_val=truth[:50]),
    ]
    assert min(each.score(new, truth) for each in models[:3]) > 0.95
    assert np.isfinite(models[3].predict(new)).all()
    assert diagnose(model, X, y).loo_rmse < 0.5
    assert model.suggest(NEW[:4], 1) in ([2], [3])
    classifier = MLPClassifierCV([2, 4], alphas=0.1, cv=3, max_iter=20).fit(X, y > 3)
    assert classifier.score(new, truth > 3) > 0.9


@pytest.mark.slow
def test_a_table_sorted_by_category_is_not_judged_on_whole_categories(rng):
    site = np.repeat(np.arange(8), 120)
    drift = rng.normal(size=(8, 120)).cumsum(axis=1).ravel() + 30 * rng.normal(size=8)[site]
    table = pd.DataFrame({"site": [f"site {k}" for k in site], "drift": drift})
    targets = 3 * rng.normal(size=8)[site] + drift / 30 + 0.1 * rng.normal(size=len(site))
    std = MLPRegressor(2, random_state=0).fit(table, targets).predict(table, return_std=True)[1]
    assert np.median(std) == pytest.approx(0.1, rel=0.3)


@pytest.mark.slow
def test_the_last_steps_on_all_the_rows_never_spoil_the_fit(reference_data):
    table = pd.read_csv(reference_data("tables/txhousing.csv"))
    table = table.iloc[next(KFold(5, shuffle=True, random_state=1).split(table))[0]]
    rows, prices = table.drop(columns="median"), table["median"]
    mean, std = MLPRegressor(random_state=0).fit(rows, prices).predict(rows, return_std=True)
    assert np.mean(abs(mean - prices) < 1.96 * std) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "floor"), [(0.001, 0.1), (0.5, 0.95)])
def test_noisy_rows_hold_a_logged_input_near_its_least_value(noise, floor, rng):
    x = np.exp(rng.uniform(0, 8, 80))
    targets = np.sin(np.log(x)) + noise * rng.normal(size=len(x))
    model = MLPRegressor(random_state=0).fit(x[:, None], targets)
    assert model.input_scaling_.floors == pytest.approx(floor * x.min())


def test_a_row_is_read_without_going_through_the_categories_again(monkeypatch):
    X = [[f"batch {k % 20}", k] for k in range(60)]
    function = MLPRegressor(1, max_iter=1, random_state=0).fit(X, np.arange(60.0)).as_function()
    function(["new", 1])
    monkeypatch.setattr(cells, "_value", parse := Mock(wraps=cells._value))
    assert function(["other", 1]) == function(["new", 1])
    assert parse.call_count == 2
