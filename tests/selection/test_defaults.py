"""The default fit is hard to fool."""

import numpy as np
import pytest
from sklearn.datasets import make_moons

from gpu_mlp import MLPClassifier, MLPRegressor, diagnose

GRID = np.linspace(-2, 2, 200)[:, None]


def curve(x):
    return np.sin(1.5 * x[:, 0])


def rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 10), (150, 4), (3000, 2)])
def test_pure_noise_gives_the_mean(rng, shape):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    new, targets = rng.normal(size=(2000, shape[1])), rng.normal(size=2000)
    model = MLPRegressor(random_state=0).fit(X, y)
    assert rmse(model.predict(new), targets) < 1.05 * rmse(y.mean(), targets)


@pytest.mark.parametrize(
    ("x", "copies", "most_error"),
    [
        (np.linspace(-2, 2, 60), 20, 0.1),  # Repeats must not pass for evidence.
        (np.linspace(-2, 2, 300), 1, 0.05),  # Sorted, so that a hold-out of the end would mislead.
        (np.linspace(-2, 2, 10).repeat(40), 1, 0.05),
        (np.linspace(-2, 2, 9), 1, 0.3),
    ],
    ids=["repeated", "sorted", "set-points", "nine"],
)
def test_awkward_designs_give_a_sound_fit(rng, x, copies, most_error):
    y = curve(x[:, None]) + 0.2 * rng.normal(size=len(x))
    model = MLPRegressor(random_state=0).fit(x.repeat(copies)[:, None], y.repeat(copies))
    assert rmse(model.predict(GRID), curve(GRID)) < most_error


@pytest.mark.slow
def test_no_seed_is_far_worse_than_the_rest_on_twenty_rows(rng):
    x = rng.uniform(-2, 2, size=(20, 1))
    y = curve(x) + 0.25 * rng.normal(size=20)
    fits = (MLPRegressor(random_state=seed).fit(x, y) for seed in range(12))
    errors = [rmse(model.predict(GRID), curve(GRID)) for model in fits]
    assert max(errors) < 2 * np.median(errors) < 0.5


def test_a_class_with_one_member_spoils_nothing():
    X, y = make_moons(150, noise=0.15, random_state=0)
    model = MLPClassifier(8, random_state=0).fit(np.vstack([X, [[5, 5]]]), [*y, 2])
    assert model.score(*make_moons(500, noise=0.15, random_state=1)) > 0.96
    assert model.predict_proba([[5, 5]])[0, 2] > 0.5


def test_where_evidence_settles_for_a_line_its_rival_takes_over():
    data, new = (make_moons(count, noise=0.1, random_state=count) for count in (60, 1000))
    assert MLPClassifier(random_state=0).fit(*data).score(*new) > 0.97


@pytest.mark.slow
def test_what_only_repeats_a_neighbour_is_noise_with_or_without_groups(rng):
    groups = np.arange(40).repeat(8)
    X = rng.normal(size=(40, 3))[groups] + 0.01 * rng.normal(size=(320, 3))
    y = rng.normal(size=40)[groups] + 0.01 * rng.normal(size=320)  # Nothing carries over.
    for rows, labels in (slice(None), None), (rng.permutation(320), None), (slice(None), groups):
        model = MLPRegressor(8, random_state=0).fit(X[rows], y[rows], groups=labels)
        assert model.noise_std_ > 0.7


@pytest.mark.parametrize("n_rows", [200, 4000], ids=["raced", "polished"])
@pytest.mark.parametrize("solver", ["lm", "lbfgs"])
def test_the_held_out_rows_are_trained_on_and_the_history_is_whole(rng, n_rows, solver):
    x = rng.uniform(-2, 2, size=(n_rows, 1))
    y, steps = curve(x) + 0.1 * rng.normal(size=n_rows), []
    model = MLPRegressor(4, solver=solver, alpha=0, max_iter=30, random_state=0)
    model.set_params(callback=lambda step: steps.append(step.n_iter)).fit(x, y)
    assert steps == list(range(1, model.n_iter_ + 1))
    assert len(model.loss_curve_) == model.n_iter_ <= 30
    assert model.loss_curve_[-1] == pytest.approx(rmse(model.predict(x), y) ** 2 / (2 * y.var()))


def test_the_optimal_share_is_held_out(rng):
    x = rng.uniform(-2, 2, size=(100, 1))
    n_weights = 10  # Of a 1-3-1 network.
    amari_share = (np.sqrt(2 * n_weights - 1) - 1) / (2 * (n_weights - 1))
    optimal, explicit = (
        MLPRegressor(3, early_stopping=True, validation_fraction=share, random_state=0).fit(
            x, curve(x)
        )
        for share in ("optimal", amari_share)
    )
    assert np.array_equal(optimal.predict(x), explicit.predict(x))


@pytest.mark.parametrize("n_rows", [100, 4000])
def test_ctrl_c_leaves_the_best_model_so_far(rng, n_rows):
    def interrupt(step):
        if step.n_iter == 12:
            raise KeyboardInterrupt

    x = rng.uniform(-2, 2, size=(n_rows, 1))
    model = MLPRegressor(5, callback=interrupt, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, curve(x))
    assert model.stop_reason_ == "interrupted"
    assert model.score(GRID, curve(GRID)) > 0.99


def test_many_rows_give_the_noise(rng):
    x = rng.uniform(-2, 2, size=(40_000, 1))
    y = curve(x) + 0.1 * rng.normal(size=len(x))
    model = MLPRegressor(3, max_iter=20, random_state=0).fit(x, y)
    assert model.noise_std_ == pytest.approx(0.1, rel=0.03)


def test_a_warm_start_on_the_same_rows_does_not_shrink_the_noise(rng):
    X = rng.uniform(-2, 2, size=(80, 4))
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 2] ** 2 + 0.2 * rng.normal(size=80)
    model = MLPRegressor(16, max_iter=60, warm_start=True, random_state=0).fit(X, y).fit(X, y)
    spare = 80 - diagnose(model, X, y).effective_weights
    assert model.noise_std_**2 > 0.999 * np.sum((model.predict(X) - y) ** 2) / spare
