from dataclasses import replace
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from gpu_mlp import MLPClassifier, MLPRegressor, Network, plot, train

matplotlib = pytest.importorskip("matplotlib")
pyplot = pytest.importorskip("matplotlib.pyplot")
matplotlib.use("Agg")

X = np.random.default_rng(0).uniform(-1, 1, size=(60, 2))
Y = np.column_stack([np.sin(3 * X[:, 0]), X.prod(axis=1)])
AWKWARD = ["_cost in $ or $^", 'température "*/"\nline two']


class Plane(BaseEstimator):
    """A regressor with known error bars."""

    def predict(self, X, return_std=False, include_noise=True):
        mean = np.asarray(X) @ [2, 1]
        return (mean, np.full(len(X), 0.5 if include_noise else 0.1)) if return_std else mean


@pytest.fixture(scope="module")
def model():
    return MLPRegressor(3, max_iter=4, early_stopping=False, alpha=0, random_state=0).fit(X, Y)


@pytest.fixture(scope="module")
def result():
    return train(Network([2, 3, 2], random_state=0), X, Y, max_iter=4, X_val=X[:9], Y_val=Y[:9])


def labelled(ax, start):
    (artist,) = (each for each in ax.get_children() if str(each.get_label()).startswith(start))
    return artist


def rendered_lines(ax):
    """The text that the picture really shows."""
    picture = StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    return [text.text for text in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")]


def test_history_marks_the_least_validation_loss(result):
    ax = plot.history(replace(result, validation_curve=np.array([4, 2, 1, 3])))
    assert_array_equal(labelled(ax, "Training").get_data(), [[1, 2, 3, 4], result.loss_curve])
    assert labelled(ax, "Least").get_xydata().tolist() == [[3, 1]]


def test_history_of_an_estimator(model):
    (line,) = plot.history(model).lines
    assert_array_equal(line.get_ydata(), model.loss_curve_)


def test_history_after_a_warm_start_puts_the_validation_curve_beside_its_fit():
    model = MLPRegressor(3, max_iter=3, early_stopping=True, alpha=0, warm_start=True)
    model.set_params(random_state=0).fit(X, Y).fit(X, Y)
    assert labelled(plot.history(model), "Validation").get_xdata().tolist() == [4, 5, 6]


def test_history_says_whose_each_curve_is():
    def legend(model):
        return [text.get_text() for text in plot.history(model).get_legend().get_texts()]

    model = MLPRegressor(3, max_iter=5, n_networks=2, warm_start=True, random_state=0).fit(X, Y)
    assert legend(model)[:2] == [
        "Training: the first of 2 networks",
        "Validation: other networks, trained on folds",
    ]
    first = model.loss_curve_
    model.set_params(early_stopping=True).fit(X, Y)
    assert_array_equal(labelled(plot.history(model), "Earlier fits").get_ydata(), first)
    assert "Validation: the first of 2 networks" in legend(model)


def test_a_logarithmic_target_has_logarithmic_axes_and_keeps_its_name():
    y = pd.Series(np.exp(4 * X[:, 0] + Y[:, 1]), name="life")
    model = MLPRegressor((), target_transform="log", early_stopping=False).fit(X, y)
    parity, predicted = plot.predicted_against_measured(model, X, y.to_numpy()), model.predict(X)
    assert (parity.get_xscale(), parity.get_yscale()) == ("log", "log")
    assert parity.get_xlabel() == "Measured life"
    assert "life" in rendered_lines(plot.network(model))
    assert labelled(
        plot.residual_histogram(model, X, y), f"Mean {100 * (y / predicted - 1).mean():.2g}"
    )

    ax = plot.error_bars(model, X[:2])
    low, high = np.array(ax.containers[0].lines[2][0].get_segments())[..., 1].T
    assert ax.get_yscale() == "log"
    assert_allclose(np.sqrt(low * high), predicted[:2])


def test_error_bars_of_categories_stand_at_their_names():
    class ByLength(BaseEstimator):
        def predict(self, X, return_std=False, include_noise=True):
            mean = X["kind"].str.len().to_numpy(float)
            return (mean, 0 * mean + 1 + include_noise) if return_std else mean

    ax = plot.error_bars(ByLength(), pd.DataFrame({"gap": np.nan, "kind": ["$a$", "b"]}))
    assert {"$a$", "b"} <= set(rendered_lines(ax))
    assert_array_equal(labelled(ax, "Curve").get_segments(), [[[0, 1], [0, 5]], [[1, -1], [1, 3]]])


def test_solvers_are_compared_by_the_median_of_their_least_losses(result):
    def run(times, losses):
        return replace(result, initial_loss=9, times=np.array(times), loss_curve=np.array(losses))

    seeds = [run([1, 3], [5, 7]), run([2], [4]), run([1, 4], [8, 1]), run([], []), run([4], [2])]
    runs = {"seeds": seeds, "alone": seeds[2]}
    several, alone = plot.solver_comparison(runs).lines
    assert_array_equal(several.get_data(), [[1, 2, 3, 4], [9, 8, 8, 4]])
    assert_array_equal(alone.get_data(), [[1, 4], [8, 1]])
    several, _ = plot.solver_comparison(runs, against="iteration").lines
    assert_array_equal(several.get_data(), [[1, 2], [5, 4]])


def test_predictions_are_drawn_against_the_chosen_output(model):
    given = pyplot.subplots()[1]
    assert plot.predicted_against_measured(model, X, Y, output=1, ax=given) is given
    predicted = model.predict(X)[:, 1]
    points = labelled(given, f"RMSE {np.sqrt(np.mean((predicted - Y[:, 1]) ** 2)):.3g}")
    assert_array_equal(points.get_offsets(), np.column_stack([Y[:, 1], predicted]))
    assert len(pyplot.get_fignums()) == 1


def test_the_histogram_counts_measured_minus_predicted_and_skips_missing_targets():
    y = Plane().predict(X[:6]) + np.array([-0.5, 0.5, 0.5, 1.5, 0.5, np.nan])
    ax = plot.residual_histogram(Plane(), X[:6], y[:, None], bins=[-1, 0, 1, 2])
    assert [bar.get_height() for bar in ax.patches] == [1, 3, 1]


def test_error_bars_are_bands_along_the_one_input_that_varies():
    ax = plot.error_bars(Plane(), [[1, 3], [1, 0], [1, 2]])
    assert_array_equal(labelled(ax, "Predicted").get_data(), [[0, 2, 3], [2, 4, 5]])
    for name, half_width in {"New reading": 1, "Curve": 0.2}.items():
        x, y = labelled(ax, name).get_paths()[0].vertices.T
        assert_allclose(abs(y - (2 + x)), half_width)
    assert ax.get_xlabel() == "x1"


def test_error_bars_of_scattered_rows_keep_each_target_with_its_bar():
    ax = plot.error_bars(Plane(), [[2, 1], [0, 0], [1, 1]], [50, 10, 30])
    bars = ax.containers[0].lines[2][0].get_segments()
    assert_array_equal(bars, [[[2, 4], [2, 6]], [[0, -1], [0, 1]], [[1, 2], [1, 4]]])
    assert labelled(ax, "Measured").get_offsets().tolist() == [[2, 50], [0, 10], [1, 30]]


def test_the_diagram_joins_the_right_units_and_shows_what_is_pruned():
    network = Network([2, 2, 1], shortcut=True)
    network.weights = [0, 0, 3, 0, 9, 9, 0, -1, 9, 0.5, 0]
    ax = plot.network(network)
    first_input, second_hidden, output = [0, -0.25], [1, -0.75], [2, -0.5]
    lines, keys = ax.collections[0], [text.get_text() for text in ax.get_legend().get_texts()]
    assert keys == ["Positive: 2", "Negative: 1", "Pruned: 5"]
    assert_allclose(
        [route[[0, -1]] for route in lines.get_segments()[5:]],
        [[first_input, output], [second_hidden, output], [first_input, second_hidden]],
        atol=1e-7,
    )
    assert (np.diff(lines.get_linewidths()[5:]) > 0).all()
    red, _, blue, _ = lines.get_colors().T
    assert np.sign(blue - red).tolist() == [0, 0, 0, 0, 0, 1, -1, 1]
    hollow = (ax.collections[-1].get_facecolors() == 1).all(axis=1)
    assert hollow.tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("name", AWKWARD)
def test_users_text_stays_text(name, result):
    frame, y = pd.DataFrame({name: X[:, 0], "b": 1.0}), pd.Series(Y[:, 0], name=name)
    labels = np.where(y > 0, name, "A")
    classifier = MLPClassifier(2, max_iter=1, early_stopping=False, alpha=0).fit(frame, labels)
    plane = Plane()
    plane.feature_names_in_ = frame.columns
    for ax, n_times in [
        (plot.network(classifier), 2),
        (plot.error_bars(plane, frame, y), 2),
        (plot.predicted_against_measured(plane, frame, y.to_frame()), 2),
        (plot.residual_histogram(plane, frame, y), 1),
        (plot.solver_comparison({name: result}), 1),
    ]:
        assert "\n".join(filter(None, rendered_lines(ax))).count(name) == n_times


def test_bad_input_is_named_before_a_figure_opens(model):
    for draw, error, message in [
        (lambda: plot.history(Network([1, 1])), ValueError, "no training history"),
        (lambda: plot.network(MLPRegressor()), NotFittedError, "not fitted"),
        (lambda: plot.solver_comparison({"lm": model}), TypeError, r"runs\['lm'\]"),
        (lambda: plot.solver_comparison({}, against="epoch"), ValueError, "'iteration'"),
        (lambda: plot.residual_histogram(model, X, Y, output=2), ValueError, "Unknown output 2"),
        (lambda: plot.residual_histogram(model, X, Y[:5]), ValueError, "y has 5 rows"),
        (lambda: plot.residual_histogram(model, X, Y[:, 0]), ValueError, "2 outputs"),
        (lambda: plot.error_bars(MLPClassifier(), X), TypeError, "for regression"),
    ]:
        with pytest.raises(error, match=message):
            draw()
    assert not pyplot.get_fignums()
