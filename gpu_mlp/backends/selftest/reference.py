"""What the kernels should compute, in plain float64 NumPy, with an explicit Jacobian.

It shares only the scalar formulas with them, which here run as ordinary Python.
"""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import Architecture, Link
from gpu_mlp.formulas.parsing import Formula
from gpu_mlp.formulas.rules import n_memories, number_names


class UndefinedError(Exception):
    """A formula has no value at the random numbers: Python raises where a kernel gives NaN."""


class Linearised(NamedTuple):
    """A network at N rows, with the derivatives of its last layer's v."""

    v: np.ndarray  # (N, M). Under softmax it is log y.
    by_weights: np.ndarray  # (N, M, W)
    by_inputs: np.ndarray  # (N, M, n_inputs)


def entrywise(formula: Formula, *operands: np.ndarray | float) -> np.ndarray:
    """The formula's results for each entry of the operands, stacked along a new first axis."""
    entries = np.broadcast(*operands)
    try:
        results = np.array([formula(*map(float, entry)) for entry in entries], float)
    except (ArithmeticError, TypeError, ValueError) as error:  # TypeError: a complex power.
        raise UndefinedError from error
    return results.reshape(entries.size, -1).T.reshape(-1, *entries.shape)


def linearise(architecture: Architecture, weights: np.ndarray, inputs: np.ndarray) -> Linearised:
    def matrix(link: Link) -> np.ndarray:
        return weights[link.matrix_slice].reshape(link.n_out, link.n_in)

    def by_matrix(sensitivities: np.ndarray, sources: np.ndarray) -> np.ndarray:
        return (sensitivities[..., None] * sources[:, None, None]).reshape(*v.shape, -1)

    values, slopes = [inputs], [np.ones_like(inputs)]
    *hidden, last = architecture.layers
    for link, activation in zip(hidden, architecture.activations, strict=True):
        v = values[-1] @ matrix(link).T + weights[link.bias_slice]
        y, slope, _ = entrywise(activation.formula, v)
        values.append(y)
        slopes.append(slope)
    shortcut = matrix(architecture.links[-1]) if architecture.shortcut else None
    v = values[-1] @ matrix(last).T + weights[last.bias_slice]
    if shortcut is not None:
        v += inputs @ shortcut.T

    seeds = np.tile(np.eye(last.n_out), (len(inputs), 1, 1))
    if architecture.output_activation.normalised:
        v -= np.logaddexp.reduce(v, axis=1, keepdims=True)
        seeds -= np.exp(v)[:, None]
    sensitivities, columns = seeds, [] if shortcut is None else [by_matrix(seeds, inputs)]
    for link in reversed(architecture.layers):
        columns[:0] = by_matrix(sensitivities, values.pop()), sensitivities
        sensitivities = sensitivities @ matrix(link) * slopes.pop()[:, None]
    by_inputs = sensitivities if shortcut is None else sensitivities + seeds @ shortcut
    return Linearised(v, np.concatenate(columns, axis=2), by_inputs)


def least_squares(
    architecture: Architecture, loss: Formula, network: Linearised, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The losses and the residuals, (N, M), and the residuals' Jacobian, (N, M, W)."""
    outputs = entrywise(architecture.output_activation.formula, network.v)
    losses, residuals, gains, _ = entrywise(loss, network.v, *outputs, targets, 1.0)
    return losses, residuals, gains[..., None] * network.by_weights


def run_freely(architecture: Architecture, weights: np.ndarray, inputs: np.ndarray) -> Linearised:
    """`linearise`, where each row's first input is the first output of the row before."""
    steps = [linearise(architecture, weights, inputs[:1])]
    for row in inputs[1:]:
        before = steps[-1]
        step = linearise(architecture, weights, np.append(before.v[0, 0], row[1:])[None])
        step.by_weights[...] += step.by_inputs[..., :1] * before.by_weights[:, :1]
        steps.append(step)
    return Linearised(*map(np.concatenate, zip(*steps, strict=True)))


def first_update(
    rule: Formula, setting: float, values: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """The new values and then each memory, where all of the rule's settings are `setting`."""
    numbers = dict.fromkeys(number_names(rule), setting) | {"t": 1.0, "loss_rose": 0.0}
    memory = [0.0] * n_memories(rule)
    return entrywise(partial(rule, SimpleNamespace(**numbers)), values, gradient, *memory)
