import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_mlp.solvers import LRLS
from tests.estimators.narx.plants import (
    INPUT_LAGS,
    OUTPUT_LAGS,
    coupled_plant,
    quick,
    simple_plant,
)


@pytest.mark.parametrize("solver", ["auto", "lrls", "igls"])
def test_a_plant_is_identified_a_sample_at_a_time(solver):
    model, (u, y) = quick(solver=solver, hidden_layer_sizes=10), simple_plant(4000)
    for t in [*range(120), slice(120, None)]:
        model.partial_fit(100 * u[t], y[t] + 300)
    u, y = simple_plant(100, seed=1)
    assert model.score(100 * u, y + 300) > 0.99  # A linear model reaches 0.96.


def test_single_samples_in_a_reused_buffer_equal_one_batch(device):
    u, y = coupled_plant(106)
    streamed, batched = (
        quick(OUTPUT_LAGS, INPUT_LAGS, n_networks=2, hidden_layer_sizes=2, device=device)
        for _ in range(2)
    )
    for model in (streamed, batched):
        model.partial_fit(u[:100], y[:100])
    buffer = np.empty(5)
    for buffer[:3], buffer[3:] in zip(u[100:], y[100:], strict=True):
        streamed.partial_fit(buffer[:3], buffer[3:])
    batched.partial_fit(u[100:], y[100:])
    assert_allclose(streamed.predict(u, y), batched.predict(u, y), rtol=1e-10)


@pytest.mark.parametrize("length", [7, 60])
def test_a_new_experiment_starts_new_lags(rng, length):
    solver = LRLS(blocks="network", noise=0, variance=1e8)
    model = quick(1, 1, hidden_layer_sizes=(), shortcut=False, solver=solver)
    for _ in range(4):
        u, y = rng.normal(size=(length, 1)), np.full(length, 10 * rng.normal())
        for t in range(1, length):
            y[t] = 0.9 * y[t - 1] + 2 * u[t - 1, 0]
        model.partial_fit(u[:1], y[:1], new_experiment=True).partial_fit(u[1:], y[1:])
    assert_allclose(model.estimator_.coefs_[0][:, 0], [0.9, 2], atol=1e-5)


def test_a_fitted_model_follows_a_changed_plant():
    model, (u, y) = quick(max_iter=20).fit(*simple_plant(150)), simple_plant(300, seed=1)
    earlier, weights = model.estimator_, model.estimator_.network_.weights.copy()
    assert model.score(u, 1.5 * y) < 0.9
    assert model.partial_fit(u, 1.5 * y).score(u, 1.5 * y) > 0.99
    assert_array_equal(earlier.network_.weights, weights)


def test_a_refused_sample_leaves_the_stream_whole():
    u, y = simple_plant(130)
    hurt, spared = (quick().partial_fit(u[:120], y[:120]) for _ in range(2))
    for value, message in ((np.nan, "NaN"), (1e300, "diverged")):
        with pytest.raises(ValueError, match=message):
            hurt.partial_fit(0, value)
    for model in (hurt, spared):
        model.partial_fit(u[120:], y[120:])
    assert_array_equal(hurt.predict(u, y), spared.predict(u, y))


def test_refusals():
    with pytest.raises(ValueError, match="one sample of 2 channels, or 2 samples of one"):
        quick().partial_fit([1, 2], [3, 4])
    with pytest.raises(ValueError, match="'lm' solver cannot learn a sample at a time"):
        quick(solver="lm").partial_fit(*simple_plant(20))
    with pytest.raises(ValueError, match="each call takes one experiment"):
        quick().partial_fit(None, list(simple_plant(50)))
    with pytest.raises(ValueError, match="no samples"):
        quick().partial_fit([], [])


def test_settings_that_change_between_calls_are_taken_up_or_refused():
    u, y = simple_plant(60)
    model = quick(solver="lm", windows=()).fit(u, y)
    assert model.set_params(estimator__solver="lrls").partial_fit(u, y).estimator_.solver == "lrls"
    with pytest.raises(ValueError, match="n_networks changed"):
        model.set_params(estimator__n_networks=2).partial_fit(u, y)
    with pytest.raises(ValueError, match="lags changed"):
        model.set_params(output_lags=3).partial_fit(u, y)


def test_a_stream_honours_its_callback_and_checkpoint_and_refuses_a_decay(tmp_path):
    path, seen = tmp_path / "progress", []

    def watch(step):
        seen.append((type(step.get_model()), path.exists()))

    model = quick(callback=watch, checkpoint=path, max_time=60).partial_fit(*simple_plant(20))
    assert set(seen) == {(type(model), True)}
    assert not path.exists()
    with pytest.raises(ValueError, match="cannot use its estimator's alpha"):
        quick(alpha=0.1).partial_fit(*simple_plant(20))
