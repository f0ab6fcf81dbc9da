"""One update of the weights from a batch's gradient: the twin of kernels/updates.cuh."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.architecture import Link
from gpu_mlp.backends.cpu.binding import own
from gpu_mlp.backends.cpu.jit import kernel, subroutine, view
from gpu_mlp.backends.cpu.native import call_loop
from gpu_mlp.backends.tape import TapeLayout


class BoundRule(NamedTuple):
    """A `Rule`, or one network's share of it. If there is none, `values` is empty."""

    loop: int
    numbers: np.ndarray  # Its own copy: the first two are written here.
    values: np.ndarray
    memory: np.ndarray
    previous: np.ndarray  # Scratch, like `values`.


class Updater(NamedTuple):
    """An `Optimiser`, or one network's share of it."""

    weights: np.ndarray
    rule: BoundRule
    gains: BoundRule
    decay: np.ndarray
    push: np.ndarray
    mask: np.ndarray
    gain_gradient: np.ndarray
    gain_mask: np.ndarray


@view
def own_rule(rules: BoundRule, k: int) -> BoundRule:
    return BoundRule(
        rules.loop, own(rules.numbers, k), own(rules.values, k), own(rules.memory, k),
        own(rules.previous, k),
    )  # fmt: skip


@view
def own_updater(updaters: Updater, k: int) -> Updater:
    return Updater(
        updaters.weights[k], own_rule(updaters.rule, k), own_rule(updaters.gains, k),
        own(updaters.decay, k), own(updaters.push, k), own(updaters.mask, k),
        own(updaters.gain_gradient, k), own(updaters.gain_mask, k),
    )  # fmt: skip


@subroutine
def apply_rule(
    rule: BoundRule, gradient: np.ndarray, mask: np.ndarray, t: float, loss_rose: float
) -> None:
    values, previous = rule.values, rule.previous
    for i in range(len(mask)):
        previous[i] = values[i]
    rule.numbers[0], rule.numbers[1] = t, loss_rose
    call_loop(rule.loop, len(values), (rule.numbers, values, gradient, rule.memory))
    for i in range(len(mask)):
        values[i] = values[i] if mask[i] else previous[i]


@subroutine
def weight_index(link: Link, unit: int, position: int) -> int:
    """Where a unit's weight lies in the parameter vector; its bias comes last."""
    return (
        link.weights + unit * link.n_in + position if position < link.n_in else link.biases + unit
    )


@subroutine
def update(
    layout: TapeLayout,
    links: np.ndarray,
    updater: Updater,
    gradient: np.ndarray,
    scale: float,
    t: float,
    loss_rose: float,
) -> None:
    """`scale` turns `gradient`, a sum over rows, into a mean."""
    weights, decay, raw = updater.weights, updater.decay, updater.rule.values
    gains, narrow_scale = updater.gains.values, gradient.dtype.type(scale)
    for i in range(len(gradient)):
        gradient[i] *= narrow_scale
    for i in range(len(decay)):
        gradient[i] += decay[i] * weights[i]
    for i in range(len(updater.push)):
        gradient[i] += updater.push[i]
    if len(gains) == 0:
        apply_rule(updater.rule, gradient, updater.mask, t, loss_rose)
        return

    for link in links[: layout.n_layers - 1]:
        for j in range(link.n_out):
            unit, by_gain, all_free = link.target + j - layout.n_inputs, 0.0, True
            for position in range(link.n_in + 1):
                i = weight_index(link, j, position)
                by_gain += raw[i] * gradient[i]
                gradient[i] *= gains[unit]
                all_free &= len(updater.mask) == 0 or updater.mask[i] != 0
            updater.gain_gradient[unit], updater.gain_mask[unit] = by_gain, all_free
    apply_rule(updater.rule, gradient, updater.mask, t, loss_rose)
    apply_rule(updater.gains, updater.gain_gradient, updater.gain_mask, t, loss_rose)
    for i in range(len(weights)):
        weights[i] = raw[i]
    for link in links[: layout.n_layers - 1]:
        for j in range(link.n_out):
            for position in range(link.n_in + 1):
                weights[weight_index(link, j, position)] *= gains[link.target + j - layout.n_inputs]


@kernel
def update_once(
    layout: TapeLayout, links: np.ndarray, updaters: Updater, gradients: np.ndarray,
    scales: np.ndarray, counts: np.ndarray, losses_rose: np.ndarray, networks: np.ndarray,
) -> None:  # fmt: skip
    for k in networks:
        updater = own_updater(updaters, k)
        update(layout, links, updater, gradients[k], scales[k], counts[k] + 1, losses_rose[k])
