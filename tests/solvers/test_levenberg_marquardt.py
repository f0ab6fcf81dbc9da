import numpy as np
import pytest
from scipy import optimize
from sklearn.linear_model import LogisticRegression, Ridge

from gpu_mlp import Network, train, train_together
from gpu_mlp.solvers import LM
from tests import reference
from tests.reference import assert_close, make_data

VARIANTS = [LM(), LM(geodesic=False), LM("classic"), LM("classic", geodesic=False)]


def textbook_lm(network, X, Y, solver, n_iter):
    """The sums of squares after each accepted step, by the equations in their plainest form."""

    def residuals(weights):
        return (Y - reference.outputs(network, weights, X)).ravel()

    w, sums, mu, nu = network.weights, [], None, 2
    while len(sums) < n_iter:
        e, J = residuals(w), reference.derivative(residuals, w)
        A, r = J.T @ J, J.T @ e
        mu = mu or 1e-3 * (A.diagonal().max() if solver.schedule == "nielsen" else 1)
        damped = A + mu * np.eye(len(w))
        p = -np.linalg.solve(damped, r)
        bend = (residuals(w + 1e-3 * p) - 2 * e + residuals(w - 1e-3 * p)) / 1e-6
        a = -np.linalg.solve(damped, J.T @ bend)
        for t in (1, 0.5, 0.25) if solver.geodesic and solver.schedule == "nielsen" else (1,):
            step = t * p
            if solver.geodesic and np.linalg.norm(t**2 * a) <= 0.75 * np.linalg.norm(step):
                step = step + t**2 * a / 2
            trial = np.sum(residuals(w + step) ** 2)
            rho = (e @ e - trial) / (e @ e - np.sum((e + t * J @ p) ** 2))
            if rho > 0:
                break
        if solver.schedule == "classic":
            mu *= 0.1 if rho > 0 else 10
        elif rho > 0:
            mu, nu = mu * max(1 / 3 if t == 1 else 1, 1 - (2 * rho - 1) ** 3) / t**0.5, 2
        else:
            mu, nu = mu * nu / t**0.5, 2 * nu
        if rho > 0:
            w = w + step
            sums.append(trial)
    return np.array(sums)


@pytest.mark.parametrize("solver", VARIANTS, ids=repr)
@pytest.mark.parametrize("n_rows", [19, 45], ids=["dual", "primal"])
def test_iterates_follow_the_textbook(device, rng, solver, n_rows):
    network = Network([2, 5, 1], device=device, random_state=1)
    X = rng.normal(size=(n_rows, 2))
    Y = np.sin(2 * X[:, :1]) * X[:, 1:]
    expected = textbook_lm(network, X, Y, solver, 10)

    result = train(network, X, Y, solver, max_iter=10)

    assert result.n_trials > result.n_iter, "the problem should provoke a rejection"
    np.testing.assert_allclose(2 * n_rows * result.loss_curve, expected, rtol=1e-3)


@pytest.mark.parametrize("n_rows", [6, 40], ids=["dual", "primal"])
def test_a_linear_network_with_decay_is_ridge_regression(device, rng, n_rows):
    network = Network([9, 2], device=device, random_state=0)
    X, Y = make_data(network, n_rows, rng)
    sample_weight = rng.uniform(size=n_rows)

    train(network, X, Y, weight_decay=0.05, sample_weight=sample_weight, tol=0, gradient_tol=1e-12)

    ridge = Ridge(alpha=2 * sample_weight.sum() * 0.05).fit(X, Y, sample_weight)
    assert_close(network.weights, np.r_[ridge.coef_.ravel(), ridge.intercept_], 1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_classifier_is_logistic_regression(device, rng, n_classes):
    X, labels = rng.normal(size=(60, 3)), rng.integers(n_classes, size=60)
    columns = slice(1, None) if n_classes == 2 else slice(None)
    Y = np.eye(n_classes)[labels][:, columns]
    output = "logistic" if n_classes == 2 else "softmax"
    network = Network([3, Y.shape[1]], output_activation=output, device=device, random_state=0)

    result = train(network, X, Y, weight_decay=1 / 120, tol=0)

    oracle = LogisticRegression(alpha=1, tol=1e-12, solver="newton-cg").fit(X, labels)
    assert_close(network.predict(X), oracle.predict_proba(X)[:, columns], 1e-6)
    assert result.n_iter < 12, "exact curvature should converge as Newton's method does"


def test_masked_weights_stay_and_the_rest_reach_scipys_minimum(device, rng):
    network = Network([2, 3, 1], device=device, random_state=0)
    X, _ = make_data(network, 40, rng)
    Y = reference.outputs(network, network.weights, X) + 0.001 * rng.normal(size=(40, 1))
    free, start = np.arange(13) % 3 != 0, network.weights.copy()

    def residuals(values):
        weights = start.copy()
        weights[free] = values
        return (reference.outputs(network, weights, X) - Y).ravel()

    result = train(network, X, Y, mask=free, tol=0, gradient_tol=1e-12)

    assert np.array_equal(network.weights[~free], start[~free])
    oracle = optimize.least_squares(residuals, start[free], method="lm", ftol=1e-14)
    assert result.loss_curve[-1] == pytest.approx(oracle.cost / 40, rel=1e-8)


@pytest.mark.parametrize("solver", VARIANTS, ids=repr)
@pytest.mark.parametrize("start", [(100, 1, 0.1), (75, 2.5, 0.07)])
def test_rat42_reaches_nists_certified_residual(device, reference_data, solver, start):
    y, x = np.loadtxt(reference_data("nist/Rat42.dat"), skiprows=60).T
    network = Network([1, 1, 1], "logistic", device=device)
    network.weights = [start[2], -start[1], start[0], 0]

    result = train(network, x, y, solver, mask=[1, 1, 1, 0], tol=1e-14)

    certified_sum_of_squares = 8.0565229338
    assert 2 * len(x) * result.loss_curve[-1] == pytest.approx(certified_sum_of_squares, rel=1e-10)
    assert network.weights == pytest.approx(
        [6.7359200066e-2, -2.6180768402, 72.462237576, 0], rel=1e-6
    )


def test_sinc_is_fitted_to_an_error_that_gradient_methods_do_not_reach(real_device):
    x = np.linspace(-1, 1, 3000)
    errors = []
    for seed in range(5):
        network = Network([1, 20, 1], device=real_device, random_state=seed)
        train(network, x, np.sinc(10 * x), max_iter=200)
        errors.append(
            np.mean(
                (reference.outputs(network, network.weights, x[:, None])[:, 0] - np.sinc(10 * x))
                ** 2
            )
        )
    assert np.median(errors) < 1e-7


def test_a_failed_factorisation_is_a_rejected_step(device, rng):
    network = Network([2, 1], device=device, random_state=0)
    X = np.ones((16, 2)) * 2.0**20  # Twin columns, so large that the first damping rounds away.

    result = train(network, X, np.ones(16), LM("classic", damping=1e-20), max_iter=1)

    assert result.n_trials > 1
    assert result.loss_curve[0] < 1e-6 * result.initial_loss


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (LM("fast"), "Unknown schedule 'fast'.*'nielsen'"),
        (LM(damping=0), "damping must be"),
        ("trainlm", "'lm'"),
    ],
)
def test_bad_settings_are_refused(solver, message):
    with pytest.raises(ValueError, match=message):
        train(Network([1, 1]), [0, 1], [0, 1], solver)


def test_mixed_precision_reaches_the_loss_of_float64(real_device):
    x, losses = np.linspace(-1, 1, 400)[:, None], {}
    for dtype, precision in (("float64", "full"), ("float64", "mixed"), ("float32", "full")):
        networks = [
            Network(
                [1, 10, 1], init="nguyen_widrow", dtype=dtype, device=real_device, random_state=seed
            )
            for seed in range(7)
        ]
        results = train_together(
            networks, x, np.sin(2 * x), LM(precision=precision), tol=0, gradient_tol=0
        )
        losses[dtype, precision] = np.median([each.loss_curve[-1] for each in results])
    assert (
        losses["float64", "mixed"] < 2 * losses["float64", "full"] < losses["float32", "full"] / 50
    )


def test_auto_mixes_only_where_float64_is_slow_and_rounds_like_float32(
    backend, device, monkeypatch, rng
):
    def step(**settings):
        network = Network([3, 4, 2], device=device, random_state=0)
        train(network, X, Y, LM(**settings), max_iter=2, weight_decay=0.01)
        return network.weights

    X, Y = rng.normal(size=(40, 3)), rng.normal(size=(40, 2))
    monkeypatch.setattr(backend, "fast_float64", True)
    full, mixed = step(), step(precision="mixed")
    assert 1e-10 < abs(mixed - full).max() < 1e-4
    monkeypatch.setattr(backend, "fast_float64", False)
    assert np.array_equal(step(), mixed)
    assert np.array_equal(step(precision="full"), full)
