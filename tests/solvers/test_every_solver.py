"""What holds for all the solvers alike."""

from itertools import islice

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from gpu_mlp import MLPClassifier, MLPRegressor, Network, solvers, train, train_together
from gpu_mlp.solvers import SOLVERS
from tests import reference
from tests.reference import assert_close, make_data
from tests.tiers import slow_except

IN_BATCHES = [name for name, kind in SOLVERS.items() if "online" in kind().modes]
IN_EACH_MODE = [(name, 21) for name in SOLVERS] + [
    (name, size) for name in IN_BATCHES for size in (1, 9)
]


def small_run(device, solver, batch_size, dtype="float64", **options):
    rng = np.random.default_rng(0)
    network = Network([2, 3, 3, 2], shortcut=True, dtype=dtype, device=device, random_state=0)
    X, Y = make_data(network, 21, rng)
    options |= {
        "sample_weight": rng.uniform(0.5, 1.5, 21),
        "output_weight": [1, 0.5],
        "random_state": 0,
    }
    options["weight_decay"] = 1e-3 * SOLVERS[solver].takes_weight_decay
    start = network.weights.copy()
    result = train(network, X, Y, solver, batch_size=batch_size, max_iter=3, **options)
    return network.weights - start, result


@pytest.mark.parametrize(("name", "batch_size"), IN_EACH_MODE)
@pytest.mark.full_precision
def test_cuda_agrees_with_the_cpu_and_both_honour_the_mask(cuda, name, batch_size):
    mask = np.arange(33) % 7 != 3
    (change, result), (expected, on_cpu) = (
        small_run(each, name, batch_size, mask=mask) for each in (cuda, "cpu")
    )
    assert (result.device, result.n_iter) == ("cuda:0", 3)
    # These two solve ill-conditioned systems inexactly, which amplifies rounding.
    assert_close(change, expected, 1e-5 if name in ("gauss_newton", "hessian_free") else 1e-8)
    assert_close(result.loss_curve, on_cpu.loss_curve, 1e-6)
    assert not np.any(change[~mask]) and not np.any(expected[~mask])  # noqa: PT018
    assert np.any(change[mask])


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [("adam", 9), ("adam", 21), ("extended_bp", 9), ("igls", 1), ("scg", 21)],
)
def test_float32_follows_float64(device, name, batch_size):
    assert_close(
        small_run(device, name, batch_size, "float32")[0],
        small_run("cpu", name, batch_size)[0],
        1e-3,
    )


@pytest.mark.parametrize("batch_size", [70, 300, 450])
def test_large_batches_are_shared_among_blocks(device, rng, batch_size):
    networks = [Network([3, 20, 2], device=device, random_state=0) for _ in range(2)]
    X, Y = make_data(networks[0], 701, rng)
    weights, rule = networks[0].weights.copy(), solvers.SGD(0.1, momentum=0)
    networks[1].device = "cpu"
    for start in range(0, 701, batch_size):
        networks[1].weights = weights
        weights = (
            weights
            - 0.1 * networks[1].loss_and_gradient(X[start:][:batch_size], Y[start:][:batch_size])[1]
        )

    train(networks[0], X, Y, rule, batch_size=batch_size, shuffle=False, max_iter=1)

    assert_close(networks[0].weights, weights, 1e-12)


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [("adam", 8), ("adaptive_gain", 8), ("rprop", 99), ("bfgs", 99), ("lrls", 1)],
)
def test_networks_trained_together_match_each_trained_alone(device, rng, name, batch_size):
    def network(seed):
        return Network([2, 3, 1], device=device, random_state=seed)

    X, Y = make_data(network(0), 20, rng)
    weights, together = rng.uniform(size=(3, 20)), [network(seed) for seed in range(3)]
    options = {"batch_size": batch_size, "max_iter": 3, "random_state": 0}
    train_together(
        together,
        X,
        Y,
        name,
        sample_weight=weights,
        callback=lambda step: step.network == 1,
        **options,
    )
    for k in range(3):
        alone = network(k)
        train(
            alone,
            X,
            Y,
            name,
            sample_weight=weights[k],
            **options | ({"max_iter": 1} if k == 1 else {}),
        )
        assert_close(together[k].weights, alone.weights, 1e-12)


@pytest.mark.parametrize("dtype", slow_except(["float64"], ["float64", "float32"]))
@pytest.mark.parametrize("name", SOLVERS)
def test_a_warm_start_carries_on_bit_for_bit(real_device, rng, name, dtype):
    X = rng.uniform(-2, 2, size=(70, 2))
    y = np.sin(2 * X[:, 0]) * X[:, 1]

    def model(max_iter):
        return MLPRegressor(
            5, solver=name, max_iter=max_iter, tol=0, early_stopping=False, warm_start=True,
            dtype=dtype, device=real_device, random_state=0,
        )  # fmt: skip

    whole, halves = model(50).fit(X, y), model(25).fit(X, y)
    if halves.stop_reason_ == "max_iter":
        halves.fit(X, y)

    assert np.array_equal(halves.network_.weights, whole.network_.weights)
    assert np.array_equal(halves.loss_curve_, whole.loss_curve_)
    assert len(whole.loss_curve_) > 25 or name == "gauss_newton", (
        "only Gauss-Newton may stop so early"
    )


@pytest.mark.parametrize(
    ("name", "batch_size"), [("lm", 21), ("lbfgs", 21), ("extended_bp", 9), ("lrls", 1)]
)
@pytest.mark.full_precision
def test_a_run_resumes_on_another_device(cuda, rng, name, batch_size):
    whole, halves = (Network([2, 3, 1], device="cpu", random_state=0) for _ in range(2))
    X, Y = make_data(Network([2, 3, 1]), 21, rng)
    options = {"solver": name, "batch_size": batch_size, "random_state": 0}
    train(whole, X, Y, max_iter=6, **options)
    state = None
    for halves.device in (cuda, "cpu", cuda):
        state = train(halves, X, Y, max_iter=2, resume=state, **options).state
    assert_close(halves.weights, whole.weights, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOLVERS)
def test_by_name_alone_it_beats_a_linear_fit_on_raw_yacht(reference_data, name):
    table = np.loadtxt(reference_data("uci/yacht.csv"), delimiter=",", skiprows=1)
    test = np.arange(len(table)) % 5 == 0
    training, held = (table[~test, :-1], table[~test, -1]), (table[test, :-1], table[test, -1])
    model = MLPRegressor(solver=name, random_state=0).fit(*training)
    assert model.solver_ == name
    assert model.score(*held) > LinearRegression().fit(*training).score(*held) + 0.1


@pytest.mark.parametrize("name", slow_except(["lm", "adam", "hessian_free"], SOLVERS))
def test_by_name_alone_it_learns_xor(name):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    loss = "squared_error" if name in ("lrls", "igls") else "auto"
    successes = (
        MLPClassifier(solver=name, loss=loss, random_state=seed).fit(X, y).score(X, y) == 1
        for seed in range(10)
    )
    first_eight = list(islice(filter(None, successes), 8))  # No fit is run after the eighth.
    assert len(first_eight) == 8, "at least 8 of the 10 seeds should learn it"


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
@pytest.mark.parametrize("name", [name for name in SOLVERS if name not in ("lrls", "igls")])
def test_robust_losses_ignore_outliers(rng, name, loss):
    x = rng.uniform(-1, 1, size=(120, 1))
    y = 2 * x + 1 + 30 * (np.arange(120) % 10 == 0)[:, None]
    network = Network([1, 1], random_state=0)
    network.weights = [1, 0]

    solver = solvers.Adam(0.01) if name == "adam" else name
    result = train(network, x, y, solver, loss=loss, loss_scale=0.2, max_iter=400, random_state=0)

    assert_close(network.weights, [2, 1], 0.05)  # Squared error would put the intercept near 4.
    assert result.loss_curve[-1] == pytest.approx(
        reference.loss(network, network.weights, x, y, loss, loss_scale=0.2), rel=0.01
    )


@pytest.mark.parametrize(
    ("name", "output", "options", "message"),
    [
        (
            "lm",
            "identity",
            {"batch_size": 2},
            r"'lm' solver cannot take mini-batch .* These can: 'sgd', .*'adam'",
        ),
        ("rprop", "identity", {"batch_size": 1}, "cannot take online"),
        ("delta_bar_delta", "identity", {"batch_size": 50}, "cannot take mini-batch"),
        (solvers.Trinary(carry=False), "identity", {"batch_size": 1}, "cannot take online"),
        ("lrls", "logistic", {}, "cannot take loss='cross_entropy'. These can: 'lm'"),
        ("lrls", "identity", {"weight_decay": 1}, "cannot take weight decay"),
        ("lrls", "identity", {"batch_size": 65}, "batches of over 64"),
        ("igls", "softmax", {"loss": "squared_error"}, "cannot take softmax outputs.*'lrls'"),
        (
            "newton",
            "softmax",
            {"loss": "squared_error"},
            "softmax outputs under loss='squared_error'",
        ),
        (solvers.SGD(momentum=1), "identity", {}, "momentum must be at least 0 and below 1"),
        (solvers.Nagata(second_momentum=0.3), "identity", {}, "under 1"),
        (solvers.Rprop("best"), "identity", {}, "Unknown variant"),
        ("sgd", "identity", {"shuffle": "hard"}, "Unknown shuffle"),
    ],
)
def test_what_a_solver_cannot_take_is_refused_before_training(rng, name, output, options, message):
    network = Network([1, 2], output_activation=output, random_state=0)
    with pytest.raises(ValueError, match=message):
        train(network, *make_data(network, 200, rng), name, **options)


@pytest.mark.parametrize("batch_size", [5, 20])
@pytest.mark.parametrize("rate", [1.5, 1e200])
def test_a_diverging_run_stops_and_keeps_its_best_weights(device, rng, batch_size, rate):
    network = Network([3, 1], device=device, random_state=0)
    X, Y = make_data(network, 20, rng)

    result = train(network, 2 * X, Y, solvers.SGD(rate), batch_size=batch_size, random_state=0)

    assert result.stop_reason == "diverged"
    assert reference.loss(network, network.weights, 2 * X, Y) <= result.initial_loss * (1 + 1e-12)


def test_auto_takes_lm_while_its_step_is_affordable(rng):
    X, y = rng.normal(size=(9000, 2)), rng.normal(size=9000)
    chosen = [
        train(Network(sizes, device="cpu"), X[:n], y[:n], "auto", max_iter=1, **options).solver
        for sizes, n, options in [
            ([2, 8, 1], 9000, {}),
            ([2, 100, 100, 1], 100, {}),
            ([2, 100, 100, 1], 9000, {}),
            ([2, 8, 1], 9000, {"batch_size": 32}),
        ]
    ]
    assert chosen == ["lm", "lm", "adam", "adam"]
