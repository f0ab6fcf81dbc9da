"""One row's outputs and input Jacobian, with as little as possible around the arithmetic."""

from typing import Any

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.cpu.binding import Loops, bind_links, bind_loops
from gpu_mlp.backends.cpu.jit import kernel
from gpu_mlp.backends.cpu.passes import VALUE, forward, output_units, sensitivities
from gpu_mlp.backends.cpu.sweep import write_input_jacobian
from gpu_mlp.backends.protocol import Rows, SweepSetup
from gpu_mlp.backends.tape import TapeLayout
from gpu_mlp.formulas.losses import find_loss


@kernel
def evaluate_row(table: Any, links: Any, weights: Any, x: Any, with_jacobian: bool) -> Any:
    """Row m is output m, then its derivatives. Numba takes one array far faster than tuples."""
    layout = TapeLayout(
        table[0], table[1], table[2], table[3], table[4], table[5], table[6], table[7]
    )
    tape, results = np.empty((layout.n_features, 1)), np.empty((layout.n_outputs, 1 + len(x)))
    for i in range(len(x)):
        tape[i, 0] = x[i]
    forward(tape, layout, links, weights, Loops(table[8], table[9], table[10], 0), with_jacobian)
    for m in range(layout.n_outputs):
        results[m, 0] = output_units(tape, layout, VALUE)[m, 0]
    if with_jacobian:
        sensitivities(tape, layout, links, weights)
        write_input_jacobian(tape, layout, links, weights, 1, np.empty((len(x), 1)), results[:, 1:])
    return results


class RowFunction:
    """A float64 network, for any number of threads at once. The caller checks the row's length."""

    def __init__(self, architecture: Architecture, weights: np.ndarray) -> None:
        loss = find_loss("squared_error", architecture.output_activation)
        setup = SweepSetup(architecture, Rows(None), loss, 1, 0)
        table = np.array(
            [*TapeLayout.of(architecture, curvature=True), *bind_loops(setup)], np.intp
        )
        self._arguments = table, bind_links(setup), weights.copy()

    def __call__(self, x: np.ndarray, with_jacobian: bool) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, (1, M), and their derivatives, (1, M, n_inputs)."""
        results = evaluate_row(*self._arguments, x, with_jacobian)
        return results[None, :, 0], results[None, :, 1:]
