"""A hint's points, carried from the user's units to those of a model's networks."""

from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU, gpu_holding
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_choice
from gpu_mlp.data.arrays import as_array, move
from gpu_mlp.data.cells import cells_by_column
from gpu_mlp.data.labels import columns_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.table import rowwise
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Logarithm, Transforms
from gpu_mlp.objective.hints import Hint, Invariant, Monotonic, Odd, Range
from gpu_mlp.objective.penalties import (
    MOST_POINTS,
    DerivativeStencil,
    OutputPenalty,
    Stencil,
    some_rows,
)


def with_ordered_points[Given](given: Given, columns: Columns) -> Given:
    """One penalty or several, with any frame of points in the order of the model's inputs."""
    if isinstance(given, list | tuple):
        return type(given)(with_ordered_points(each, columns) for each in given)
    if isinstance(given, OutputPenalty):
        return replace(given, points=columns_by_label("points", given.points, columns.input_names))
    return given


def on_features(penalty: OutputPenalty, columns: Columns, features: Array) -> OutputPenalty:
    """A penalty that speaks of the user's columns, as one for these training rows' features."""
    penalty = with_ordered_points(penalty, columns)
    if isinstance(penalty, Monotonic):
        penalty = replace(penalty, feature=_numeric_column(penalty.feature, columns))
    if columns.is_plain:
        return penalty
    if isinstance(penalty, Invariant | Odd):
        odd = next(each for each in columns.inputs if each.has_gaps or each.kind == "category")
        raise ValueError(
            f"The {type(penalty).__name__} hint needs a number in every cell, but column "
            f"{odd.name!r} has categories or gaps. Drop the hint, or make that column numbers."
        )
    if penalty.points is not None:
        return replace(penalty, points=columns.features(_read_points(penalty.points, columns)))
    if not isinstance(penalty, Hint):
        return penalty
    # Only numbers can be spread through a box. The other features are those of real rows.
    points = penalty.centres(features)
    real = np.resize(some_rows(features, MOST_POINTS // 2), points.shape)
    return replace(penalty, points=np.where(columns.measured, points, real))


def _numeric_column(feature: int | str, columns: Columns) -> int:
    names = [] if columns.input_names is None else list(columns.input_names)
    is_name = isinstance(feature, str)
    check_choice("feature", feature, names if is_name and names else range(columns.n_inputs))
    column = names.index(feature) if isinstance(feature, str) else feature
    if not columns.measured[column]:
        raise ValueError(
            f"Column {columns.input_title(column)} holds categories, which have no order for a "
            "Monotonic hint. Give them as numbers, in their order."
        )
    return column


def _read_points(points: UserData, columns: Columns) -> np.ndarray:
    if gpu_holding(points) is not None:
        points = move(as_array("points", points), CPU)
    if np.shape(points)[1:] != (columns.n_inputs,):
        raise ValueError(
            f"points has shape {np.shape(points)}. Pass rows of {columns.n_inputs} inputs, like X."
        )
    return columns.read(cells_by_column("points", points))


def scaled_stencil(hint: Hint, model: Model, raw_inputs: Array) -> Stencil | DerivativeStencil:
    """Its bounds stay in the user's units."""
    inputs, (first, *later) = model.inputs, model.inputs.steps
    if isinstance(first, Logarithm) and isinstance(hint, Monotonic | Range):
        # These say the same of a logarithm, whose even points reach every decade.
        if hint.points is not None:
            hint = replace(hint, points=first.apply(hint.given_points(raw_inputs)))
        raw_inputs, inputs = rowwise(first.apply, raw_inputs), Transforms(tuple(later))
    stencil = hint.stencil(raw_inputs, model.columns.n_outputs)
    if isinstance(stencil, DerivativeStencil):
        directions = stencil.directions @ inputs.directions(stencil.points).mT
        return replace(stencil, points=inputs.apply(stencil.points), directions=directions)
    # A point that is held at a floor would stand for another.
    held = stencil.points < inputs.floors
    usable = ~held.any(axis=(1, 2))
    if not usable.any():
        title = model.columns.input_title(int(held.any(axis=(0, 1)).argmax()))
        raise ValueError(
            f"The model takes the logarithm of input {title}, and the "
            f"{type(hint).__name__} hint needs values under its floor. Fit afresh with "
            "hidden_layer_sizes named, which leaves the inputs as they are."
        )
    coefficients = stencil.coefficients[usable]
    points = inputs.apply(stencil.points[usable].reshape(-1, inputs.n_raw))
    return replace(
        stencil, points=points.reshape(*coefficients.shape, -1), coefficients=coefficients
    )
