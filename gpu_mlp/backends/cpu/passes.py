"""The passes over one block of rows: the twins of those in kernels/sweep.cu.

A tape is (n_features, block_rows), so every inner loop runs along contiguous rows of data.
`links` is the architecture's links as a record array, and `layout` the `TapeLayout`.
"""

import numpy as np

from gpu_mlp.backends.architecture import Link
from gpu_mlp.backends.cpu.binding import Loops
from gpu_mlp.backends.cpu.jit import subroutine, view
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, call_loop, matrix_at
from gpu_mlp.backends.cpu.products import combine
from gpu_mlp.backends.tape import Plane, TapeLayout

VALUE, SLOPE, BEND, DELTA, VELOCITY, ACCELERATION, SENSITIVITY = map(int, Plane)


@view
def units(tape: np.ndarray, layout: TapeLayout, plane: int, first: int, count: int) -> np.ndarray:
    return matrix_at(tape, (first + plane * layout.n_units) * tape.shape[1], count, tape.shape[1])


@view
def output_units(tape: np.ndarray, layout: TapeLayout, plane: int) -> np.ndarray:
    first = layout.n_inputs + layout.n_units - layout.n_outputs
    return units(tape, layout, plane, first, layout.n_outputs)


@view
def link_matrix(parameters: np.ndarray, link: Link) -> np.ndarray:
    return matrix_at(parameters, link.weights, link.n_out, link.n_in)


@subroutine
def apply_link(
    parameters: np.ndarray, link: Link, form: int, source: np.ndarray, out: np.ndarray, add: bool
) -> None:
    """Write or `add` the link's matrix, PLAIN or TRANSPOSED, times the features `source`."""
    combine(link_matrix(parameters, link), form, source, out, parameters[:0], add)


@view
def flat(features: np.ndarray) -> np.ndarray:
    """One long loop is quicker than many short ones."""
    return matrix_at(features, 0, 1, features.size)[0]


@subroutine
def scale(values: np.ndarray, factors: np.ndarray) -> None:
    entries, multipliers = flat(values), flat(factors)
    for i in range(len(entries)):
        entries[i] *= multipliers[i]


@subroutine
def affine(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    layer: int,
    parameters: np.ndarray,
    out: np.ndarray,
) -> None:
    """The layer's matrix product and biases, and in the last layer the shortcut's product too."""
    biases = parameters[links[layer].biases :]
    for index in range(layer, layout.n_links if layer == layout.n_layers - 1 else layer + 1):
        link = links[index]
        inputs = units(tape, layout, VALUE, link.source, link.n_in)
        starts = biases[: link.n_out if index == layer else 0]
        combine(link_matrix(parameters, link), PLAIN, inputs, out, starts, index > layer)


@subroutine
def forward(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    weights: np.ndarray,
    loops: Loops,
    keep_slopes: bool,
) -> None:
    """Leaves the output units' v in the delta plane."""
    for layer in range(layout.n_layers):
        link = links[layer]
        first, count, last = link.target, link.n_out, layer == layout.n_layers - 1
        y = units(tape, layout, VALUE, first, count)
        v = units(tape, layout, DELTA, first, count) if last or keep_slopes else y
        affine(tape, layout, links, layer, weights, v)
        if last or keep_slopes:
            slope = units(tape, layout, SLOPE, first, count)
            bend = units(tape, layout, BEND, first, count)
            if last and layout.softmax:
                subtract_log_sum_exp(v, y, slope, bend, loops.output)
            call_loop(loops.output if last else link.derivative_loop, v.size, (v, y, slope, bend))
        else:
            call_loop(link.value_loop, y.size, (y,))


@subroutine
def subtract_log_sum_exp(
    v: np.ndarray, y: np.ndarray, slope: np.ndarray, bend: np.ndarray, exponential: int
) -> None:
    """`y`, `slope` and `bend` serve as scratch."""
    n_outputs, n_rows = v.shape
    for row in range(n_rows):
        peak = v[0, row]
        for m in range(n_outputs):
            peak = v[m, row] if v[m, row] > peak else peak
        for m in range(n_outputs):
            v[m, row] -= peak
    call_loop(exponential, v.size, (v, y, slope, bend))
    for row in range(n_rows):
        total = y[0, row]
        for m in range(1, n_outputs):
            total += y[m, row]
        log_total = np.log(total)
        for m in range(n_outputs):
            v[m, row] -= log_total


@subroutine
def push_forward(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    weights: np.ndarray,
    direction: np.ndarray,
    second_order: bool,
    plane: int,
) -> None:
    """Put in `plane` the residuals' first or second derivative along `direction`.

    The first order also leaves f'' v' in the acceleration plane, for the Hessian.

    v' = W y' + V y + c,    y' = f' v';        v'' = W y'' + 2 V y',    y'' = f'' v'^2 + f' v''
    """
    for layer in range(layout.n_layers):
        link = links[layer]
        last = layer == layout.n_layers - 1
        dv = units(tape, layout, VELOCITY, link.target, link.n_out)
        ddv = units(tape, layout, ACCELERATION, link.target, link.n_out)
        slope = units(tape, layout, SLOPE, link.target, link.n_out)
        bend = units(tape, layout, BEND, link.target, link.n_out)
        affine(tape, layout, links, layer, direction, dv)
        if layer > 0:
            dy = units(tape, layout, VELOCITY, link.source, link.n_in)
            apply_link(weights, link, PLAIN, dy, dv, True)
            if second_order:
                ddy = units(tape, layout, ACCELERATION, link.source, link.n_in)
                apply_link(direction, link, PLAIN, dy, ddv, False)
                doubled = flat(ddv)
                for i in range(len(doubled)):
                    doubled[i] += doubled[i]
                apply_link(weights, link, PLAIN, ddy, ddv, True)
        bend_along(flat(dv), flat(ddv), flat(slope), flat(bend), second_order, layer > 0)
        if not last:
            scale(dv, slope)
            continue
        u = output_units(tape, layout, plane)
        for m in range(link.n_out):
            for row in range(dv.shape[1]):
                u[m, row] = ddv[m, row] if second_order else slope[m, row] * dv[m, row]
        if layout.softmax:
            y = output_units(tape, layout, VALUE)
            for row in range(dv.shape[1]):
                mean = 0.0
                for m in range(link.n_out):
                    mean += y[m, row] * dv[m, row]
                for m in range(link.n_out):
                    u[m, row] -= slope[m, row] * mean


@subroutine
def bend_along(
    dv: np.ndarray,
    ddv: np.ndarray,
    slope: np.ndarray,
    bend: np.ndarray,
    second_order: bool,
    has_ddv: bool,
) -> None:
    """Replace v'' by y'', or for the first order by f'' v'."""
    for i in range(len(dv)):
        turn = bend[i] * dv[i]
        if second_order:
            ddv[i] = turn * dv[i] + slope[i] * ddv[i] if has_ddv else turn * dv[i]
        else:
            ddv[i] = turn


@subroutine
def seed_deltas(tape: np.ndarray, layout: TapeLayout, plane: int) -> None:
    """Turn the plane's output units from a derivative by the residuals into one by v."""
    seeds, y = output_units(tape, layout, plane), output_units(tape, layout, VALUE)
    scale(seeds, output_units(tape, layout, SLOPE))
    if layout.softmax:
        for row in range(seeds.shape[1]):
            total = 0.0
            for m in range(layout.n_outputs):
                total += seeds[m, row]
            for m in range(layout.n_outputs):
                seeds[m, row] -= y[m, row] * total


@subroutine
def propagate_back(
    tape: np.ndarray, layout: TapeLayout, links: np.ndarray, weights: np.ndarray, plane: int
) -> None:
    """Take the plane's output units, a derivative by the residuals, back to every v."""
    seed_deltas(tape, layout, plane)
    for layer in range(layout.n_layers - 1, 0, -1):
        link = links[layer]
        above = units(tape, layout, plane, link.target, link.n_out)
        below = units(tape, layout, plane, link.source, link.n_in)
        apply_link(weights, link, TRANSPOSED, above, below, False)
        scale(below, units(tape, layout, SLOPE, link.source, link.n_in))


@subroutine
def sensitivities(
    tape: np.ndarray, layout: TapeLayout, links: np.ndarray, weights: np.ndarray
) -> None:
    for output in range(layout.n_outputs):
        seeds = output_units(tape, layout, SENSITIVITY + output)
        for m in range(layout.n_outputs):
            for row in range(seeds.shape[1]):
                seeds[m, row] = m == output
        propagate_back(tape, layout, links, weights, SENSITIVITY + output)


@subroutine
def input_slopes(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    weights: np.ndarray,
    output: int,
    out: np.ndarray,
) -> None:
    """Take an output's sensitivities one step further back, through the links from the inputs."""
    for index in range(0, layout.n_links, layout.n_layers):
        link = links[index]
        z = units(tape, layout, SENSITIVITY + output, link.target, link.n_out)
        apply_link(weights, link, TRANSPOSED, z, out, index > 0)


@subroutine
def blend_sensitivities(tape: np.ndarray, layout: TapeLayout) -> None:
    """Leave in the delta plane what `propagate_back` would, without a product of matrices."""
    u, n_hidden = output_units(tape, layout, DELTA), layout.n_units - layout.n_outputs
    deltas = units(tape, layout, DELTA, layout.n_inputs, n_hidden)
    for m in range(layout.n_outputs):
        z = units(tape, layout, SENSITIVITY + m, layout.n_inputs, n_hidden)
        for j in range(n_hidden):
            for row in range(u.shape[1]):
                deltas[j, row] = (
                    u[m, row] * z[j, row] + deltas[j, row] if m else u[m, row] * z[j, row]
                )
    seed_deltas(tape, layout, DELTA)


@subroutine
def propagate_hessian(
    tape: np.ndarray,
    layout: TapeLayout,
    links: np.ndarray,
    weights: np.ndarray,
    direction: np.ndarray,
) -> None:
    """Pearlmutter's pass: the deltas, and in the first sensitivity plane their derivatives.

    delta' = f'' v' (W^T delta) + f' (V^T delta + W^T delta')
    """
    push_forward(tape, layout, links, weights, direction, False, SENSITIVITY)
    seed_deltas(tape, layout, SENSITIVITY)
    for layer in range(layout.n_layers - 1, -1, -1):
        first, count = links[layer].target, links[layer].n_out
        delta = units(tape, layout, DELTA, first, count)
        change = units(tape, layout, SENSITIVITY, first, count)
        slope = units(tape, layout, SLOPE, first, count)
        turn = units(tape, layout, ACCELERATION, first, count)
        last = layer == layout.n_layers - 1
        if not last:
            link = links[layer + 1]
            above = units(tape, layout, DELTA, link.target, link.n_out)
            change_above = units(tape, layout, SENSITIVITY, link.target, link.n_out)
            apply_link(weights, link, TRANSPOSED, above, delta, False)
            apply_link(direction, link, TRANSPOSED, above, change, False)
            apply_link(weights, link, TRANSPOSED, change_above, change, True)
            scale(change, slope)
        for j in range(count):
            for row in range(delta.shape[1]):
                change[j, row] += turn[j, row] * delta[j, row]
        if last:
            seed_deltas(tape, layout, DELTA)
        else:
            scale(delta, slope)
