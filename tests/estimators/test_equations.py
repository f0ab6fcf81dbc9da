"""`EquationRegressor`, against solutions in closed form."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bench.equation_cases import CASES
from gpu_mlp import Activation, Equation, EquationRegressor, FormatError, load, plot, prune
from gpu_mlp.cli.main import main
from gpu_mlp.formulas.activations import hyperbolic_tangent
from gpu_mlp.io import to_c, to_casadi, to_onnx
from tests.io.compiled import Compiled
from tests.reference import assert_close
from tests.tiers import slow_except

sympy = pytest.importorskip("sympy")
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

x, y, t, k = sympy.symbols("x y t k")
u, v, w = sympy.Function("u")(t), sympy.Function("v")(t), sympy.Function("w")(x, y)
sin, cos, exp = sympy.sin, sympy.cos, sympy.exp
UNIT, SQUARE = {t: (0, 1)}, {x: (0, 1), y: (0, 1)}
DECAY = [Equation(u.diff(t) + 2 * u), Equation(u - 3, at={t: 0})]
TIMES = np.linspace(0, 1, 50)


def solve(unknowns, box, equations, parameters=None, *readings, **settings):
    settings = {"tol": 1e-6, "random_state": 0} | settings
    return EquationRegressor(unknowns, box, equations, parameters, **settings).fit(*readings)


def error(model, *truths, points=None):
    """The worst, beside each truth's range."""
    if points is None:
        points = np.random.default_rng(1).uniform(*model.input_range_, (500, len(model.box)))
    expected = np.column_stack(
        [sympy.lambdify(list(model.box), each)(*points.T) for each in truths]
    )
    errors = model.predict(points).reshape(expected.shape) - expected
    return (abs(errors) / np.ptp(expected, axis=0)).max()


def laplacian(function):
    return function.diff(x, 2) + function.diff(y, 2)


def on_edges(expression):
    return [Equation(expression, at={each: end}) for each in (x, y) for end in (0, 1)]


HARMONIC, WAVE = exp(x) * cos(y), sin(2 * sympy.pi * x) * (1 + y)
CONDUCTIVITY = sympy.Function("c")(x)
PROBLEMS = {
    "a system": (
        [u, v],
        {t: (0, 2 * sympy.pi)},
        [
            Equation(sympy.Eq(u.diff(t), v)),
            Equation(v.diff(t) + u),
            Equation(u, at={t: 0}),
            Equation(v - 1, at={t: 0}),
        ],
        [sin(t), cos(t)],
    ),
    "a slope at one end": (
        [u], UNIT,
        [Equation(u.diff(t, 2) - u), Equation(u - 1, at={t: 0}), Equation(u.diff(t), at={t: 1})],
        [sympy.cosh(1 - t) / sympy.cosh(1)],
    ),
    "a root of the unknown": (
        [u], UNIT, [Equation(u.diff(t) + sympy.sqrt(u)), Equation(u - 4, at={t: 0})],
        [(2 - t / 2) ** 2]
    ),
    "kelvins and nanoseconds": (
        [u], {t: (0, 1e-9)},
        [Equation(1e-30 * (u.diff(t) + 2e9 * (u - 300))), Equation(u - 301, at={t: 0})],
        [300 + exp(-2e9 * t)],
    ),
    "unknowns of unlike sizes": (
        [u, v], UNIT,
        [
            Equation(u.diff(t) - 1e15 * v), Equation(v.diff(t) + 1e-15 * u),
            Equation(u, at={t: 0}), Equation(v - 1e-7, at={t: 0}),
        ],
        [1e8 * sin(t), 1e-7 * cos(t)],
    ),
    "no derivative": ([u], UNIT, [Equation(u**3 + u - exp(3 * t) - exp(t))], [exp(t)]),
    "a mixed derivative": (
        [w], SQUARE,
        [Equation(laplacian(w) + w.diff(x, y) - HARMONIC.diff(x, y)), *on_edges(w - HARMONIC)],
        [HARMONIC],
    ),
    "periodic faces": (
        [w], SQUARE,
        [
            Equation(laplacian(w) - laplacian(WAVE)),
            Equation(w, periodic=x), Equation(w.diff(x), periodic=x),
            *(Equation(w - WAVE, at={y: end}) for end in (0, 1)),
        ],
        [WAVE],
    ),
    "a function of one variable among two": (
        [w, CONDUCTIVITY], SQUARE,
        [
            Equation(w.diff(y) + CONDUCTIVITY * w),
            *(Equation(w - exp(-(1 + x) * y), at={y: end}) for end in (0, 1)),
        ],
        [exp(-(1 + x) * y), 1 + x],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", slow_except(["a system", "kelvins and nanoseconds"], PROBLEMS))
def test_the_defaults_find_the_known_solution(name):
    *problem, truths = PROBLEMS[name]
    model = solve(*problem)
    assert model.solved_
    assert model.stop_reason_ == "tol"
    assert model.residuals_.shape == (len(problem[2]),)
    assert error(model, *truths) < 2e-5


@pytest.mark.slow
def test_two_cycles_of_predators_and_prey(monkeypatch):
    monkeypatch.setattr("gpu_mlp.fitting.equations.solving.MOST_WEIGHTS", 400)  # To fail sooner.
    case = CASES["predators"]()
    model = solve(case.unknowns, case.box, case.equations, tol=3e-5)
    assert case.judge()(model.predict) < 1e-2


@pytest.mark.slow
def test_the_race_spends_few_steps_on_networks_that_cannot_follow_a_front():
    case = CASES["burgers"]()
    with pytest.warns(ConvergenceWarning):
        model = solve(case.unknowns, case.box, case.equations, max_iter=350)
    assert case.judge()(model.predict) < 0.03  # With equal shares of the work, it is 0.2 or more.


@pytest.mark.slow
def test_an_unknown_that_is_zero():
    model = solve([u, v], UNIT, [*DECAY, Equation(v.diff(t) - v), Equation(v, at={t: 0})])
    assert model.solved_
    assert_close(model.predict(TIMES), np.column_stack([3 * np.exp(-2 * TIMES), 0 * TIMES]), 1e-5)


@pytest.mark.slow
def test_a_disc_by_its_own_points_and_normals(rng):
    inside, angles = rng.uniform(-1, 1, (1500, 2)), np.linspace(0, 2 * np.pi, 200, endpoint=False)
    inside, rim = inside[np.hypot(*inside.T) < 1], np.column_stack([np.cos(angles), np.sin(angles)])
    (a, b), gap = sympy.symbols("a b"), w - HARMONIC
    robin = gap + a * gap.diff(x) + b * gap.diff(y)
    equations = [
        Equation(laplacian(w), points=pd.DataFrame({"y": inside[:, 1], "x": inside[:, 0]})),
        Equation(robin, points=rim, values={a: rim[:, 0], b: rim[:, 1]}),
    ]
    model = solve([w], {x: (-1, 1), y: (-1, 1)}, equations)
    assert error(model, HARMONIC, points=inside) < 2e-5


def test_a_known_part_may_be_any_of_sympys_functions():
    source = sympy.besselj(1, t) + sympy.Piecewise((0, t < 2), (1, True))
    model = solve([u], UNIT, [Equation(u.diff(t) + source), Equation(u - 1, at={t: 0})])
    assert_close(model.predict(TIMES), special.j0(TIMES), 1e-5)


@pytest.mark.parametrize("positive", slow_except([None], [None, True]))
def test_parameters_and_their_errors_are_those_of_least_squares(positive):
    (rate, start), rng = sympy.symbols("rate start", positive=positive), np.random.default_rng(0)
    readings = 3 * np.exp(-2 * TIMES) + 0.05 * rng.normal(size=len(TIMES))
    equations = [Equation(u.diff(t) + rate * u), Equation(u - start, at={t: 0})]
    model = solve([u], UNIT, equations, {rate: 0.5, start: 1}, TIMES, readings)
    best, covariance = optimize.curve_fit(lambda t, k, a: a * np.exp(-k * t), TIMES, readings)
    errors = np.sqrt(covariance.diagonal())
    assert (
        abs([model.parameters_[rate], model.parameters_["start"]] - best).max() < errors.min() / 5
    )
    assert list(model.parameter_std_.values()) == pytest.approx(errors, rel=0.1)


@pytest.mark.slow
def test_one_unknown_is_found_from_noisy_values_of_a_formula(rng):
    reading, seen = sympy.Symbol("reading"), (3 * np.exp(-2 * TIMES)) ** 2
    values = {reading: seen + 0.01 * rng.normal(size=len(TIMES))}
    equations = [
        Equation(u.diff(t) + k * u),
        Equation(u - 3, at={t: 0}),
        Equation(u**2 - reading, points=TIMES, values=values, noisy=True),
    ]
    model = solve([u], UNIT, equations, {k: 1})
    assert abs(model.parameters_[k] - 2) < 3 * model.parameter_std_[k] < 0.01


@pytest.mark.slow
def test_a_parameter_that_the_readings_cannot_decide_has_a_vast_error(rng):
    other, readings = sympy.Symbol("other"), 3 * np.exp(-2 * TIMES) + 0.05 * rng.normal(size=50)
    equations = [Equation(u.diff(t) + (k + other) * u)]
    model = solve([u], UNIT, equations, {k: 0.5, other: 1}, TIMES, readings)
    assert model.parameter_std_[k] > 10


@pytest.mark.slow
def test_contradictions_are_not_presented_as_solved():
    with pytest.warns(ConvergenceWarning, match="not solved.*u\\(t\\) - 5 at t = 1 is off"):
        model = solve([u], UNIT, [*DECAY, Equation(u - 5, at={t: 1})], hidden_layer_sizes=4)
    assert not model.solved_
    assert "Equations:     not solved" in model.summary()


def test_a_fit_that_is_cut_short_says_so():
    with pytest.warns(ConvergenceWarning, match="not solved.*stopped by max_iter"):
        assert solve([u], UNIT, DECAY, max_iter=1).n_iter_ == 1


@pytest.mark.slow
def test_a_missing_condition_is_noticed():
    with pytest.warns(ConvergenceWarning, match="do not decide u"):
        solve([u], UNIT, [Equation(u.diff(t, 2) + 4 * u), Equation(u - 1, at={t: 0})], tol=1e-8)


def test_a_callback_sees_every_step_and_ctrl_c_keeps_the_best():
    steps = []

    def interrupt(step):
        steps.append(step.n_iter)
        if step.n_iter == 30:
            assert error(step.get_model(), 3 * exp(-2 * t)) < 0.5
            raise KeyboardInterrupt

    model = EquationRegressor([u], UNIT, DECAY, tol=0, callback=interrupt, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit()
    assert steps == list(range(1, 31))
    assert model.stop_reason_ == "interrupted"
    assert error(model, 3 * exp(-2 * t)) < 1e-3


def test_a_gpu_takes_the_same_steps(cuda, monkeypatch):
    monkeypatch.setattr("gpu_mlp.fitting.equations.solving.PILOT_LAYERS", (3,))
    equations, readings = [Equation(u.diff(t, 2) - k * u), DECAY[1]], np.exp(-TIMES[:9])
    problem, settings = ([u], UNIT, equations, {k: 2}), {"hidden_layer_sizes": 3, "max_iter": 3}
    with pytest.warns(ConvergenceWarning):
        models = [
            solve(*problem, TIMES[:9], readings, device=each, **settings) for each in (cuda, "cpu")
        ]
    assert models[0].device_ == "cuda:0"
    assert_close(*(each.loss_curve_ for each in models), 1e-6)
    assert models[0].parameter_std_ == pytest.approx(models[1].parameter_std_, rel=1e-3)


@pytest.fixture(scope="module")
def solved():
    equations = [
        Equation(u.diff(t) + k * u),
        Equation(u - 3, at={t: 0}),
        Equation(k - 2, at={t: 0}),
    ]
    return solve([u], {t: (0, sympy.pi / 3)}, equations, {k: 1.5})


def test_the_result_differentiates_and_exports_like_any_model(solved, tmp_path):
    X, expected = TIMES[:, None], 3 * np.exp(-2 * TIMES)
    assert solved.score(X, expected) > 1 - 1e-9
    assert_close(solved.input_jacobian(X)[:, 0, 0], -2 * expected, 1e-4)
    assert solved.as_function()([0.5]) == pytest.approx(3 / np.e, 1e-5)
    assert solved.is_extrapolating([[0.5], [3]]).tolist() == [False, True]
    assert_close(Compiled(to_c(solved, tmp_path)).predict(X)[:, 0], solved.predict(X), 1e-13)
    assert np.array_equal(pickle.loads(pickle.dumps(solved)).predict(X), solved.predict(X))


def test_a_file_holds_inert_equations_that_can_be_solved_again(solved, tmp_path, monkeypatch):
    solved.save(path := tmp_path / "decay.npz")
    with monkeypatch.context() as patch:
        patch.setattr(sympy.Basic, "__new__", None)  # No expression is made.
        loaded = load(path)
    assert np.array_equal(loaded.predict(TIMES), solved.predict(TIMES))
    assert loaded.parameters_[k] == solved.parameters_[k] == pytest.approx(2, 1e-5)
    assert loaded.summary() == solved.summary()
    assert np.array_equal(clone(loaded).fit().predict(TIMES), solved.predict(TIMES))

    arrays = dict(np.load(path))
    header = arrays["header"].tobytes().decode()

    def load_with(old, new):
        assert old in header
        json.loads(changed := header.replace(old, new))
        np.savez(path, **arrays | {"header": np.frombuffer(changed.encode(), np.uint8)})
        return load(path)

    with pytest.raises(ValueError, match="which is not an expression"):
        load_with('"Mul"', '"sympify"').fit()
    with pytest.raises(FormatError, match="damaged"):
        load_with('"parameter_names": {"tuple": ["k"]}', '"parameter_names": {"tuple": []}')


def test_a_symbols_name_stays_text():
    name = sympy.Symbol("a b); import os #")
    f = sympy.Function("lambda")(name)
    model = solve([f], {name: (0, 1)}, [Equation(f - sin(name))])
    assert_close(model.predict(TIMES), np.sin(TIMES), 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"equations": [Equation(u.diff(t, 3))]}, r"Derivative\(u\(t\), \(t, 3\)\) is of order 3"),
        ({"equations": [Equation(u - x)]}, "The symbol x .* neither"),
        ({"equations": [Equation(sympy.erf(u))]}, "cannot take erf of an unknown"),
        ({"equations": [Equation(u - v)]}, r"function v\(t\) is not one of the unknowns"),
        ({"equations": [Equation(u.subs(t, 0))]}, r"u\(0\) is not one.*at="),
        ({"equations": [Equation(u - sympy.Integral(u, t))]}, "cannot hold Integral"),
        ({"equations": [Equation(u - sympy.I)]}, "cannot hold ImaginaryUnit"),
        ({"equations": [Equation(u - sympy.DiracDelta(t))]}, "cannot evaluate DiracDelta"),
        ({"equations": [Equation(u - 1 / t, at={t: 0})]}, "1/t has no finite real value"),
        ({"equations": [Equation(sympy.log(u - 9))]}, "no finite value where the unknowns"),
        ({"equations": [Equation(sin(t))]}, "holds no unknown"),
        ({"equations": [Equation(u > 0)]}, "is not an equation"),
        ({"equations": [Equation("u - 1")]}, "takes a SymPy expression, not str"),
        ({"equations": [Equation(u == 1)]}, "takes a SymPy expression, not bool"),
        ({"equations": [u - 1]}, "takes objects such as Equation"),
        ({"equations": [Equation(u, at={t: 2})]}, "t = 2, outside the box"),
        ({"equations": [Equation(u, at={x: 0})]}, "Unknown variable in `at` x"),
        ({"equations": [Equation(u, points=[[0, 1]])]}, r"points has shape \(1, 2\)"),
        ({"equations": [Equation(u - k, points=[0, 1], values={k: [1]})]}, "each of 2 points"),
        ({"equations": [Equation(u, noisy=True)]}, "but no points"),
        ({"equations": []}, "equations is empty"),
        ({"box": {t: (1, 0)}}, "must be .low, high."),
        ({"box": {t: (0, np.inf)}}, "must be a finite number"),
        ({"box": {x: (0, 1)}}, "function of the box's variables"),
        ({"unknowns": [u, v]}, r"v\(t\) is in no equation"),
        ({"parameters": {k: 1}}, "k is in no equation"),
        ({"parameters": {t: 1}}, "t comes twice"),
        ({"parameters": [k]}, "takes a dict"),
        ({"equations": [Equation(u.diff(t, 2))], "activation": "relu"}, "'relu' has none"),
        (
            {
                "equations": [Equation(u.diff(t, 2))],
                "activation": Activation("own", hyperbolic_tangent),
            },
            "third derivative of the activation 'own'",
        ),
    ],
)
def test_what_it_cannot_take_is_refused_by_name(changes, message):
    model = EquationRegressor([u], UNIT, DECAY).set_params(**changes)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit()
    assert not hasattr(model, "model_")


def test_an_activation_without_a_third_derivative_serves_the_first_order():
    model = solve([u], UNIT, DECAY, activation=Activation("own", hyperbolic_tangent), tol=1e-4)
    assert error(model, 3 * exp(-2 * t)) < 1e-3


@pytest.fixture(scope="module")
def pair():
    """u = 3 exp(-2 t), and v = t."""
    return solve([u, v], UNIT, [*DECAY, Equation(v - t)], hidden_layer_sizes=8, tol=1e-5)


PAIR = np.column_stack([3 * np.exp(-2 * TIMES), TIMES])


def test_its_score_goes_by_label_and_leaves_out_what_was_not_read(pair):
    readings = pd.DataFrame(PAIR, columns=["u", "v"]).mask(np.eye(50, 2, dtype=bool))
    assert pair.score(TIMES, readings[["v", "u"]]) > 0.9999


@pytest.mark.slow
def test_it_has_the_attributes_and_the_summary_of_the_other_estimators(pair, tmp_path):
    assert (pair.n_outputs_, pair.solver_, len(pair.networks_)) == (2, "lm", 1)
    scaled = pair.network_.predict(pair.input_scaling_.apply(TIMES[:, None]))
    assert_close(pair.target_scaling_.invert(scaled), PAIR, 1e-3)
    assert pair.summary().startswith(
        "Model:         one network, 1-8-2, with tanh units\nTraining:"
    )
    pair.save(tmp_path / "pair.npz", error_bars=False)
    assert load(tmp_path / "pair.npz").summary() == pair.summary()
    assert {"t", "u", "v"} <= {each.get_text() for each in plot.network(pair).texts}
    with pytest.raises(TypeError, match="no error bars"):
        plot.error_bars(pair, TIMES)
    with pytest.raises(TypeError, match="takes a fitted MLPRegressor"):
        prune(pair, TIMES, PAIR)


def test_the_command_line_predicts_with_it(pair, tmp_path):
    model, table, output = (str(tmp_path / name) for name in ("m.npz", "in.csv", "out.csv"))
    pair.save(model)
    pd.DataFrame({"note": "a", "t": [*TIMES, 2]}).to_csv(table, index=False)
    assert main(["predict", model, table, "--output", output]) == 0
    found = pd.read_csv(output)
    assert_close(found[["u_predicted", "v_predicted"]][:-1].to_numpy(), PAIR, 1e-3)
    assert found["extrapolating"].tolist() == [False] * 50 + [True]


@pytest.mark.slow
def test_it_goes_to_onnx_and_casadi_and_predicts_on_dask(pair, tmp_path):
    onnxruntime, da = map(pytest.importorskip, ("onnxruntime", "dask.array"))
    to_onnx(pair, tmp_path / "pair.onnx")
    session, X = onnxruntime.InferenceSession(tmp_path / "pair.onnx"), TIMES[:, None]
    assert_close(session.run(None, {"X": X})[0], PAIR, 1e-3)
    assert_close(np.array(to_casadi(pair)(X.T)).T, PAIR, 1e-3)
    assert_close(pair.predict(da.from_array(X, 20)).compute(scheduler="sync"), PAIR, 1e-3)
    with pytest.raises(TypeError, match="cannot take Dask data"):
        clone(pair).fit(da.from_array(X), PAIR)


def test_its_limits_of_size():
    with pytest.raises(ValueError, match="1,000,001 readings are over the limit.*sample"):
        solve([u], UNIT, DECAY, None, *np.zeros((2, 10**6 + 1)))
    many = [sympy.Function(f"u{i}")(t) for i in range(100)]
    with pytest.raises(ValueError, match="101 unknowns and variables are over the limit"):
        solve(many, UNIT, list(map(Equation, many)))
