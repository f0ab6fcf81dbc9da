"""A hint's points, carried from the user's units to those of a model's networks."""

from dataclasses import replace

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.streaming.table import rowwise
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Logarithm, Transforms
from gpu_mlp.objective.hints import Hint, Monotonic, Range
from gpu_mlp.objective.penalties import Stencil


def scaled_stencil(hint: Hint, model: Model, raw_inputs: Array) -> Stencil:
    """Its bounds stay in the user's units."""
    inputs, (first, *later) = model.inputs, model.inputs.steps
    if isinstance(first, Logarithm) and isinstance(hint, Monotonic | Range):
        # These say the same of a logarithm, whose even points and steps reach every decade.
        if hint.points is not None:
            hint = replace(hint, points=first.apply(hint.given_points(raw_inputs)))
        raw_inputs, inputs = rowwise(first.apply, raw_inputs), Transforms(tuple(later))
    stencil = hint.stencil(raw_inputs, model.columns.n_outputs)
    # A point that is held at a floor would stand for another.
    held = stencil.points < inputs.floors
    usable = ~held.any(axis=(1, 2))
    if not usable.any():
        raise ValueError(
            f"The model takes the logarithm of input {held.any(axis=(0, 1)).argmax()}, and the "
            f"{type(hint).__name__} hint needs values under its floor. Fit afresh with "
            "hidden_layer_sizes named, which leaves the inputs as they are."
        )
    coefficients = stencil.coefficients[usable]
    points = inputs.apply(stencil.points[usable].reshape(-1, inputs.n_raw))
    return replace(
        stencil, points=points.reshape(*coefficients.shape, -1), coefficients=coefficients
    )
