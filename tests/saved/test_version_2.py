"""Files of format 2 open whole."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_mlp import load, storage
from tests.saved.models import answers, rows_for
from tests.tiers import slow_except

FOLDER = Path(__file__).parent / "version_2"
EXPECTED = dict(np.load(FOLDER / "answers.npz"))
NAMES = sorted({key.partition(".")[0] for key in EXPECTED})
STATIC = sorted({*NAMES} - {"network", "narx", "stream", "state_space", "equation"})


def opened(name):
    return load(FOLDER / f"{name}.npz")


@pytest.mark.parametrize("name", slow_except(["regressor", "table", "narx"], NAMES))
def test_it_gives_the_answers_that_it_gave_then(name, tmp_path):
    opened(name).save(tmp_path / "again.npz")
    for model in opened(name), load(tmp_path / "again.npz"):
        found = {f"{name}.{question}": each for question, each in answers(name, model).items()}
        assert found.keys() == {key for key in EXPECTED if key.startswith(f"{name}.")}
        tolerance = 1e-3 if name == "committee" else 1e-6  # That one is in float32.
        for key, answer in found.items():
            assert_allclose(1.0 * answer, 1.0 * EXPECTED[key], tolerance, tolerance / 100)


@pytest.mark.parametrize("name", slow_except(["regressor"], STATIC))
def test_it_learns_a_few_rows_more_and_keeps_the_rest(name):
    model, (X, y) = opened(name), rows_for(name, first=1000)
    before, n_steps, mask = model.score(X, y), len(model.loss_curve_), model.mask_
    model.set_params(warm_start=True, checkpoint=None, max_iter=3).fit(X[:6], y[:6])
    assert len(model.loss_curve_) > n_steps
    assert model.score(X, y) > max(before - 0.05, 0.8)
    assert mask is None or not model.network_.weights[~mask].any()


@pytest.mark.parametrize("name", ["narx", "stream"])
def test_a_narx_model_goes_on_with_a_stream(name):
    model, (u, y) = opened(name), rows_for(name, first=1000)
    before = model.predict(u, y)
    after = model.partial_fit(u, y, new_experiment=True).predict(u, y)
    assert np.std(after - y) < min(np.std(before - y), 0.1)


@pytest.mark.slow
def test_its_equations_can_be_solved_again():
    model = opened("equation").fit(*rows_for("equation", first=1000))
    assert model.solved_
    assert model.parameters_["k"] == pytest.approx(2, abs=0.01)


def test_no_two_records_have_one_name():
    def family(kind):
        return [kind, *(each for child in kind.__subclasses__() for each in family(child))]

    ours = {each for each in family(storage.Storable)[1:] if each.__module__.startswith("gpu_mlp.")}
    assert ours == set(storage.KINDS.values())
