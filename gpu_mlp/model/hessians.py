"""A model's second derivatives, in the user's units."""

import numpy as np

from gpu_mlp.backends.protocol import Array, Backend
from gpu_mlp.data.arrays import move, namespace, place
from gpu_mlp.model.columns import LEAST_SHARE, Classes
from gpu_mlp.model.committee import head_of, is_plain_mean, without_head
from gpu_mlp.model.model import Model
from gpu_mlp.model.transforms import Transforms
from gpu_mlp.network.hessians import SecondOrder, second_order


def input_hessian(model: Model, rows: Array, backend: Backend) -> Array:
    """(n_rows, n_outputs, n_inputs, n_inputs) at raw rows, on the `backend`."""
    with backend.activate():
        rows = move(rows, backend)
        features = place("X", model.columns.features(rows), backend, np.float64)
        directions, bending = model.inputs.directions(features), model.inputs.bending(features)
        if (encoding := model.columns.encoding_for(rows)) is not None:
            directions = encoding.pull_back(directions, rows)
        directions = backend.xp.ascontiguousarray(directions.transpose(0, 2, 1))
        found = _of_networks(model, model.inputs.apply(features), directions, backend)
        n_inputs = model.columns.n_inputs
        found.hessians[...] -= (
            backend.xp.eye(n_inputs) * (found.slopes * bending[:, None, :n_inputs])[..., None]
        )
        found = _inverted(model.outputs, found)
        classes = model.columns.classes
        return (found if classes is None else _probabilities(classes, found)).hessians


def _of_networks(model: Model, points: Array, directions: Array, backend: Backend) -> SecondOrder:
    architecture, weights = model.architecture, np.array([each.weights for each in model.networks])
    if is_plain_mean(model.networks) or architecture.output_activation.normalised:
        return second_order(backend, architecture, weights, points, directions)
    mean = second_order(backend, without_head(architecture), weights, points, directions)
    (head, identity), xp = head_of(architecture), backend.xp
    all_at_once = xp.ones((1, 1, head.n_inputs))  # Each output has its own activation.
    values = xp.ascontiguousarray(mean.values)
    y, slopes, bends = second_order(backend, head, identity[None], values, all_at_once)
    return mean.through(y, slopes[..., 0], bends[..., 0, 0])


def _inverted(outputs: Transforms, found: SecondOrder) -> SecondOrder:
    n_rows, n_outputs, n_inputs = found.slopes.shape
    parts = found.slopes, found.hessians.reshape(n_rows, n_outputs, -1)
    both = namespace(found.values).concatenate(parts, axis=2)
    values, both = outputs.invert_with_slopes(found.values, both)
    hessians = both[..., n_inputs:].reshape(n_rows, -1, n_inputs, n_inputs)
    raw = SecondOrder(values, both[..., :n_inputs], hessians)
    return raw._replace(hessians=hessians + outputs.bending(values)[..., None, None] * raw.squares)


def _probabilities(classes: Classes, found: SecondOrder) -> SecondOrder:
    """As `Classes.probabilities` gives them."""
    xp = namespace(found.values)
    if classes.clipped:
        shares = found.values.clip(LEAST_SHARE, 1 - LEAST_SHARE)
        found = found.through(shares, 1.0 * (shares == found.values), 0 * shares)
        if classes.is_exclusive:  # The softmax of logarithms divides by the sum.
            found = found.through(xp.log(shares), 1 / shares, -1 / shares**2).through_softmax()
    if not classes.is_binary:
        return found
    other = 1 - found.values, -found.slopes, -found.hessians
    return SecondOrder(*(xp.concatenate(pair, axis=1) for pair in zip(other, found, strict=True)))
