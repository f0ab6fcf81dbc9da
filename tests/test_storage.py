"""Saved models and checkpoints."""

import io
import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.base import clone

import gpu_mlp
from gpu_mlp import (
    Activation,
    FormatError,
    MLPClassifier,
    MLPRegressor,
    MLPRegressorCV,
    Monotonic,
    Network,
    load,
    train,
)
from gpu_mlp.solvers import LM, SOLVERS
from tests.tiers import slow_except

VERSION_1 = Path(__file__).parent / "saved" / "version_1"
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=['a"', "é"])
y = np.exp(X['a"'] * X["é"] / 3).to_numpy()
LABELS = pd.Series(np.where(y > 1.1, "up", np.where(y < 0.9, "down", "flat")), dtype=object)
QUICK = {"max_iter": 4, "random_state": 0}


def fitted_models():
    regressor = MLPRegressor(3, solver=LM(geodesic=False), hints=Monotonic("é"), **QUICK)
    options = {"n_networks": 2, "target_transform": "log", "scaling": "whiten", "shortcut": True}
    return {
        "regressor": regressor.fit(X, y),
        "committee": MLPRegressor((3, 2), dtype="float32", **options, **QUICK).fit(
            X, np.c_[y, y**2]
        ),
        "pruned": gpu_mlp.prune(regressor, X, y, n_weights=11),
        "searched": MLPRegressorCV([1, 2], alphas=[0.1, 1], cv=2, **QUICK).fit(X, y),
        "classifier": MLPClassifier(3, solver="adam", class_weight={"up": 2}, **QUICK).fit(
            X, LABELS
        ),
        "network": Network([2, 3, 2], "gelu", "softmax", shortcut=True, random_state=0),
    }


def answers(model):
    if isinstance(model, MLPRegressor):
        return np.array(model.predict(X, return_std=True))
    return model.predict(X) if isinstance(model, Network) else model.predict_proba(X)


@pytest.fixture(scope="module")
def models():
    return fitted_models()


@pytest.fixture
def path(tmp_path, models):
    models["regressor"].save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_a_loaded_model_predicts_and_trains_on_to_the_same_bits(models, tmp_path):
    for name, model in models.items():
        model.save(tmp_path / name)
        loaded = load(tmp_path / name)
        assert repr(loaded) == repr(model)
        assert dir(loaded) == dir(model)
        assert np.array_equal(answers(loaded), answers(model))
    original, loaded = fitted_models()["classifier"], load(tmp_path / "classifier")
    assert np.array_equal(loaded.predict(X), original.predict(X))
    assert np.array_equal(*(answers(each.partial_fit(X, LABELS)) for each in (original, loaded)))


def test_version_1_files_open_whole(models):
    expected = np.load(VERSION_1 / "answers.npz")
    for name, model in models.items():
        loaded = load(VERSION_1 / f"{name}.npz")
        np.testing.assert_allclose(answers(loaded), expected[name], rtol=1e-5)
        assert set(dir(model)) - set(dir(loaded)) <= {"input_relevance_"}  # A fit finds that.
    assert load(VERSION_1 / "pruned.npz").set_params(warm_start=True).fit(X, y).mask_.sum() <= 11


@pytest.mark.parametrize("name", ["regressor", "committee", "searched", "classifier"])
def test_version_1_files_warm_start_and_save_again(name, tmp_path):
    targets = {"classifier": LABELS, "committee": np.c_[y, y**2]}.get(name, y)
    loaded = load(VERSION_1 / f"{name}.npz").set_params(warm_start=True)
    loaded.save(tmp_path / "again.npz")
    again, n_steps = load(tmp_path / "again.npz"), len(loaded.loss_curve_)
    assert np.array_equal(answers(again.fit(X, targets)), answers(loaded.fit(X, targets)))
    assert len(loaded.loss_curve_) > n_steps
    with pytest.raises(ValueError, match="scaling changed"):
        loaded.set_params(scaling=False).fit(X, targets)


def spoilt_files(source, target, spoil):
    """Write the file with each of its arrays spoilt in turn, and yield that array."""
    arrays = dict(np.load(source))
    for name, array in arrays.items():
        if name != "header" and array.ndim and len(array) > 1:
            np.savez(target, **arrays | {name: spoil(array)})
            yield array


@pytest.mark.parametrize("spoil", [lambda a: a[:1], lambda a: a[:-1], lambda a: a.astype("<c16")])
def test_every_array_must_have_its_shape_and_type(models, tmp_path, spoil):
    for model in models.values():
        model.save(tmp_path / "whole.npz")
        for _ in spoilt_files(tmp_path / "whole.npz", tmp_path / "spoilt.npz", spoil):
            with pytest.raises(FormatError, match="damaged"):
                load(tmp_path / "spoilt.npz")


@pytest.mark.parametrize("name", ["regressor", "committee", "pruned"])
def test_a_cut_version_1_file_never_gives_other_answers(name, tmp_path):
    source, spoilt = VERSION_1 / f"{name}.npz", tmp_path / "spoilt.npz"
    expected = answers(load(source))
    for array in spoilt_files(source, spoilt, lambda array: array[:1]):
        try:
            assert np.array_equal(answers(load(spoilt)), expected)
            assert array.ndim == 1  # Format 1 does not state the length of a curve.
        except FormatError:
            pass


def test_files_have_the_records_and_fields_that_the_manual_lists(models, tmp_path):
    manual = (Path(__file__).parents[1] / "docs/saving.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)`.* \| (`.*`) \|$", manual, re.MULTILINE)
    listed = {record: re.findall(r"`(\w+)`", fields) for record, fields in rows}
    plant = gpu_mlp.NARXRegressor(1, 1).partial_fit(y[:20], y[:20])
    hidden = gpu_mlp.StateSpaceRegressor(1, MLPRegressor(()), windows=[8]).fit(None, y)
    correlated = MLPRegressor(1, **QUICK).fit(np.c_[y, 2 * y], y)
    wide = MLPRegressor(300, solver="adam", max_iter=1, early_stopping=False).fit(X, y)
    labelled = MLPRegressor(1, **QUICK).fit([["high" if each > 0 else "low"] for each in y], y)
    curves = MLPRegressor(**QUICK).fit(X, np.outer(y, np.arange(20.0)))
    u = sympy.Function("u")(t := sympy.Symbol("t"))
    solved = gpu_mlp.EquationRegressor([u], {t: (0, 1)}, [gpu_mlp.Equation(u - t)], tol=1e-5).fit()
    found = {}

    def note(entry):
        found.update({tag: list(entry[tag]) for tag in entry if tag in listed})
        return entry

    for model in (*models.values(), solved, plant, hidden, correlated, wide, labelled, curves):
        model.save(tmp_path / "model.npz")
        json.loads(np.load(tmp_path / "model.npz")["header"].tobytes(), object_hook=note)
    assert found == listed


def test_the_error_bars_matrix_can_be_left_out(tmp_path):
    model = MLPRegressor(30, early_stopping=False, **QUICK).fit(X, y)
    model.save(tmp_path / "small.npz", error_bars=False)
    assert (tmp_path / "small.npz").stat().st_size < 8 * 121**2 / 5
    assert np.array_equal(load(tmp_path / "small.npz").predict(X), model.predict(X, True)[0])
    with pytest.raises(ValueError, match="saved without"):
        load(tmp_path / "small.npz").predict(X, return_std=True)


def cube(v):
    return v * v * v, 3 * v * v, 6 * v


def test_code_stays_out_of_the_file(tmp_path):
    own = Activation("cube", cube)
    model = MLPRegressor(2, own, callback=lambda step: False, **QUICK).fit(X, y)
    with pytest.warns(UserWarning, match="leaves out callback"):
        model.save(tmp_path / "m")
    with pytest.raises(FormatError, match=r"activations=\[Activation\('cube'"):
        load(tmp_path / "m")
    assert np.array_equal(answers(load(tmp_path / "m", activations=[own])), answers(model))


def test_a_model_from_a_gpu_opens_without_one(cuda, tmp_path, monkeypatch):
    model = MLPRegressor(2, device=cuda, early_stopping=False, **QUICK).fit(X, y)
    model.save(tmp_path / "m")
    expected = answers(model)
    monkeypatch.setattr(gpu_mlp.backends.dispatch, "probe_cuda", lambda index: "no GPU")
    np.testing.assert_allclose(answers(load(tmp_path / "m")), expected, rtol=1e-10)
    assert clone(load(tmp_path / "m")).fit(X, y).device_ == "cpu"


def test_a_failed_save_leaves_the_earlier_file_whole(path, models, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        models["pruned"].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def rewrite(path, change):
    arrays = dict(np.load(path))
    arrays["header"] = np.frombuffer(change(arrays["header"].tobytes().decode()).encode(), np.uint8)
    np.savez_compressed(path, **arrays)


def test_other_files_are_told_apart(path, models):
    whole = path.read_bytes()
    rewrite(path, lambda header: header)
    assert np.array_equal(answers(load(path)), answers(models["regressor"]))
    rewrite(path, lambda header: json.dumps(json.loads(header) | {"version": 3}))
    with pytest.raises(FormatError, match="newer gpu_mlp"):
        load(path)
    for length in (0, 3, 100, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="truncated"):
            load(path)
    np.savez(path, weights=np.ones(3))
    with pytest.raises(FormatError, match="not a gpu_mlp file"):
        load(path)
    pd.to_pickle(models["network"], path)
    with pytest.raises(FormatError, match="not a gpu_mlp file"):
        load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[2, 3, 1]", "[2, 3000000000, 1]"),
        ('"Standardisation"', '"Popen"'),
        ("[2, 3, 1]", "[4, 2, 1]"),
    ],
)
def test_a_header_that_lies_is_refused(path, old, new):
    rewrite(path, lambda header: header.replace(old, new))
    with pytest.raises(FormatError, match="damaged"):
        load(path)


@pytest.mark.parametrize(("kind", "shape"), [("<f8", (10**12,)), ("|O", (1,))])
def test_huge_and_pickled_arrays_are_refused_unread(path, kind, shape):
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        claim, {"descr": kind, "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {"array_0.npy": claim.getvalue()}).items():
            archive.writestr(name, content)
    with pytest.raises(FormatError, match="claims 8,000,000,000,000 bytes|allow_pickle"):
        load(path)


def test_damage_is_caught_or_harmless(path, models, rng):
    whole, expected, n_caught = path.read_bytes(), answers(models["regressor"]), 0
    for position in rng.integers(len(whole), size=150):
        damaged = bytearray(whole)
        damaged[position] ^= rng.integers(1, 256)
        path.write_bytes(damaged)
        try:
            assert np.array_equal(answers(load(path)), expected)
        except FormatError:
            n_caught += 1
    assert n_caught > 75


class Crash(Exception):
    pass


def crash_at(n_iter):
    def callback(step):
        if step.n_iter == n_iter:
            raise Crash

    return callback


@pytest.mark.parametrize("solver", slow_except(["lm", "adam", "lbfgs"], SOLVERS))
def test_every_solver_resumes_from_a_checkpoint(tmp_path, solver):
    options = {"max_iter": 8, "X_val": X[:9], "Y_val": y[:9], "random_state": 0, "tol": 0}
    unbroken, broken, resumed = (Network([2, 3, 1], random_state=seed) for seed in (0, 0, 1))
    expected = train(unbroken, X, y, solver, **options)
    options |= {"checkpoint": tmp_path / "run.npz", "checkpoint_interval": 0}
    with pytest.raises(Crash):
        train(broken, X, y, solver, callback=crash_at(min(5, expected.n_iter)), **options)
    result = train(resumed, X, y, solver, **options)
    assert np.array_equal(resumed.weights, unbroken.weights)
    assert np.array_equal(result.loss_curve, expected.loss_curve)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_serves_only_its_own_fit(device, tmp_path, path):
    file, options = tmp_path / "fit.npz", {"max_iter": 6, "early_stopping": False, "device": device}
    model = MLPRegressor(2, checkpoint=file, checkpoint_interval=0, callback=crash_at(5), **options)
    with pytest.raises(Crash):
        model.fit(X, y)
    for other, targets in ((clone(model), y**2), (clone(model).set_params(alpha=1), y)):
        with pytest.raises(ValueError, match="other data or settings"):
            other.fit(X, targets)
    assert load(file).stop_reason_ == "interrupted"
    assert model.set_params(callback=crash_at(2)).fit(X, y).n_iter_ == 6  # It is past step 2.
    with pytest.raises(FormatError, match="holds a model"):
        model.set_params(checkpoint=path).fit(X, y)
    assert load(path).n_features_in_ == 2


@pytest.mark.parametrize("n_networks", [1, 2])
def test_a_callback_and_a_checkpoint_give_the_model_so_far(tmp_path, n_networks):
    options = {"n_networks": n_networks, "early_stopping": False, "random_state": 0}
    expected, file = MLPRegressor(3, max_iter=3, **options).fit(X, y).predict(X), tmp_path / "fit"
    seen = []

    def watch(step):
        if step.n_iter == 4:
            raise Crash
        seen.append((step.get_model(), step.loss))

    with pytest.raises(Crash):
        MLPRegressor(3, checkpoint=file, checkpoint_interval=0, callback=watch, **options).fit(X, y)
    first, last = seen[0][0], seen[-1][0]
    assert last.score(X, y) > first.score(X, y)  # Each is a copy.
    if n_networks == 1:  # Members do not keep in step.
        assert np.array_equal(last.predict(X), expected)
        assert np.array_equal(load(file).predict(X), expected)
    last.set_params(callback=None, checkpoint=None).save(tmp_path / "model")
    for each in (load(file), load(tmp_path / "model")):
        assert len(each.networks_) == n_networks
        each.set_params(warm_start=True, checkpoint=None, max_iter=1).fit(X, y)


def test_a_checkpoint_of_train_opens_as_its_network(tmp_path):
    broken, whole = (Network([2, 3, 1], random_state=0) for _ in range(2))
    with pytest.raises(Crash):
        train(
            broken, X, y, checkpoint=tmp_path / "run", checkpoint_interval=0, callback=crash_at(4)
        )
    train(whole, X, y, max_iter=3)
    assert np.array_equal(load(tmp_path / "run").weights, whole.weights)


def test_a_version_1_checkpoint_is_started_from_and_left_whole(tmp_path):
    """The fixture's fit had these settings, and crashed in step 6."""
    file = Path(shutil.copy(VERSION_1 / "checkpoint.npz", tmp_path))
    before, losses = file.read_bytes(), np.load(VERSION_1 / "checkpoint_losses.npy")
    model = MLPRegressor(
        3, alpha=0.01, early_stopping=False, checkpoint=file, checkpoint_interval=0
    )
    with pytest.raises(ValueError, match="other data or settings"):
        clone(model).set_params(hidden_layer_sizes=4).fit(X, y)
    with pytest.warns(UserWarning, match="earlier gpu_mlp"), pytest.raises(Crash):
        clone(model).set_params(callback=crash_at(3)).fit(X, y)
    with pytest.warns(UserWarning, match="earlier gpu_mlp"):
        model.set_params(callback=crash_at(1)).fit(X, y)  # It is past that step.
    assert model.loss_curve_[0] < losses[-1] < losses[0] / 1.5
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == before
    with pytest.raises(FormatError, match="holds a checkpoint"):
        load(file)


KILLED_FIT = """
import os, signal, sys
from tests.test_storage import X, y, MLPRegressor
def kill(step):
    if step.n_iter == 7:
        os.kill(os.getpid(), signal.SIGKILL)
MLPRegressor(4, checkpoint=sys.argv[1], checkpoint_interval=0, max_iter=20, callback=kill,
             random_state=0).fit(X, y)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_fit_ends_as_an_unbroken_one(tmp_path):
    file, steps = tmp_path / "fit.npz", []
    child = subprocess.run([sys.executable, "-c", KILLED_FIT, file], cwd=Path(__file__).parents[1])
    assert child.returncode == -signal.SIGKILL
    unbroken = MLPRegressor(4, max_iter=20, random_state=0).fit(X, y)
    resumed = clone(unbroken).set_params(
        checkpoint=file, callback=lambda it: steps.append(it.n_iter)
    )
    assert np.array_equal(answers(resumed.fit(X, y)), answers(unbroken))
    assert steps[0] == 7
