"""Passes that carry jets, as `gpu_mlp.backends.jets` defines them: the twin of kernels/jets.cu.

A unit's row of a tape holds its C channels one after another, each for a block of points, so a link
is one matrix product over all of them.
"""

import numpy as np

from gpu_mlp.backends.architecture import NO_BIASES, Link
from gpu_mlp.backends.cpu.binding import FLOAT64, Bundle, nothing, read_only
from gpu_mlp.backends.cpu.jit import kernel, subroutine
from gpu_mlp.backends.cpu.loops import activation_loop, compile_loop, third_loop
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED, call_loop, matrix_at, part_of
from gpu_mlp.backends.cpu.products import aligned_empty, combine, dot_rows, transpose
from gpu_mlp.backends.cpu.team import share
from gpu_mlp.backends.cpu.threads import CALL_WORK, THREADS
from gpu_mlp.backends.cpu.tiles import link_tiles
from gpu_mlp.backends.jets import JetSetup

FORWARD, JACOBIAN, PULL = range(3)
VALUES, SUMS, SENSITIVITIES = range(3)  # A tape's planes: y, v and z.
# A `Link`, and for a layer the addresses of its activation's compiled loops.
LINK = np.dtype([(name, np.intp) for name in (*Link._fields, "activation_loop", "third_loop")])
BLOCK_SIZES, LONGEST_ROW = (96, 32, 8), 512  # Points in a block; and entries in a unit's row.
STRIP = 32  # Columns of the Jacobian that are formed at a time, and then transposed.
MOST_RUNS = 8  # Of blocks. A pull sums each by itself, so its bits do not depend on the threads.


@kernel
def pass_blocks(board: np.ndarray, job: Bundle, n_tasks: int, n_threads: int) -> None:
    share(board, pass_run, job, n_tasks, n_threads)


@subroutine
def pass_run(job: Bundle, task: int, worker: int) -> None:
    """Take one network through one run of the blocks of points from `begin` to `end`.

    `ends` takes the outputs' jets, or holds the seed.
    """
    network, points, directions, scratch, all_weights, ends, out, mode, span = job
    links, _, n_layers, _ = network
    first_row, begin, end, n_runs = span
    k, run = divmod(task, n_runs)
    tape, slopes, strip = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    weights, size, last = all_weights[k], strip.shape[1], links[n_layers - 1]
    n_channels = tape.shape[2] // size
    for first in range(begin + run * size, end, n_runs * size):
        count = min(size, end - first)
        load_inputs(points, directions, first, count, size, tape[VALUES])
        forward(network, weights, tape, slopes, mode != FORWARD)
        for entry in range(last.n_out * n_channels):
            output, channel = divmod(entry, n_channels)
            unit, start, table = last.target + output, channel * size, ends[output, channel, k]
            for row in range(count if mode == FORWARD else 0):
                table[first + row] = tape[VALUES, unit, start + row]
            for row in range(0 if mode == FORWARD else size):
                tape[SENSITIVITIES, unit, start + row] = table[first + row] if row < count else 0.0
        if mode != FORWARD:
            backward(network, weights, tape, slopes, strip[0])
        if mode == PULL:
            add_gradient(links, tape, size, out[k, run])
        if mode == JACOBIAN:
            corner = (first - first_row) * out.shape[2]
            write_rows(links, tape, strip, matrix_at(out[k], corner, count, out.shape[2]))


@subroutine
def load_inputs(
    points: np.ndarray, directions: np.ndarray, first: int, count: int, size: int, y: np.ndarray
) -> None:
    """Padding repeats the last point. The inputs' bends stay zero."""
    for row in range(size):
        point = first + min(row, count - 1)
        along = directions[point if len(directions) > 1 else 0]
        for i in range(points.shape[1]):
            y[i, row] = points[point, i]
            for direction in range(len(along)):
                y[i, (1 + direction) * size + row] = along[direction, i]


@subroutine
def forward(
    network: Bundle, weights: np.ndarray, tape: np.ndarray, slopes: np.ndarray, goes_back: bool
) -> None:
    """`slopes` takes f', f'' and f''' of each unit."""
    links, terms, n_layers, _ = network
    size, length = slopes.shape[2], tape.shape[2]
    for layer in range(n_layers):
        link = links[layer]
        sums = matrix_at(tape[SUMS], link.target * length, link.n_out, length)
        for index in range(layer, len(links) if layer == n_layers - 1 else layer + 1):
            each = links[index]  # The shortcut comes after the last layer.
            matrix = matrix_at(weights, each.weights, each.n_out, each.n_in)
            sources = matrix_at(tape[VALUES], each.source * length, each.n_in, length)
            combine(matrix, PLAIN, sources, sums, weights[:0], index > layer)
        for j in range(link.n_out):
            unit, bias = link.target + j, weights[link.biases + j]
            v, y, f1, f2 = sums[j], tape[VALUES, unit], slopes[unit, 0], slopes[unit, 1]
            for row in range(size):
                v[row] += bias
            call_loop(link.activation_loop, size, (v, y, f1, f2))
            if goes_back and len(terms):
                call_loop(link.third_loop, size, (v, slopes[unit, 2]))
            for start in range(size, length, size):
                multiply(f1, v[start:], y[start:])
            for term in terms:
                a, b = v[term.first * size :], v[term.second * size :]
                add_product(term.factor, f2, a, b, y[term.bend * size :])


@subroutine
def backward(
    network: Bundle, weights: np.ndarray, tape: np.ndarray, slopes: np.ndarray, spare: np.ndarray
) -> None:
    """From g at the outputs, leave z at every unit."""
    links, terms, n_layers, first_bend = network
    size, length, plane = slopes.shape[2], tape.shape[2], tape[SENSITIVITIES]
    for layer in range(n_layers - 1, -1, -1):
        link = links[layer]
        for unit in range(link.target, link.target + link.n_out):
            v, z, f1, f2 = tape[SUMS, unit], plane[unit], slopes[unit, 0], slopes[unit, 1]
            multiply(f1, z, spare)
            for start in range(size, length, size):
                add_product(1.0, f2, z[start:], v[start:], spare)
            for row in range(size):
                z[row] = spare[row]
            for start in range(size, first_bend * size, size):
                scale(f1, z[start:])
            for term in terms:
                i, j, g = term.first * size, term.second * size, z[term.bend * size :]
                multiply(slopes[unit, 2], g, spare)
                add_product(term.factor, spare, v[i:], v[j:], z)
                add_product(term.factor, f2, g, v[j:], z[i:])
                add_product(term.factor, f2, g, v[i:], z[j:])
            for start in range(first_bend * size, length, size):
                scale(f1, z[start:])
        if layer:
            matrix = matrix_at(weights, link.weights, link.n_out, link.n_in)
            above = matrix_at(plane, link.target * length, link.n_out, length)
            below = matrix_at(plane, link.source * length, link.n_in, length)
            combine(matrix, TRANSPOSED, above, below, weights[:0], False)


@subroutine
def write_rows(links: np.ndarray, tape: np.ndarray, strip: np.ndarray, rows: np.ndarray) -> None:
    size, length, step = strip.shape[1], tape.shape[2], rows.shape[1]
    for link in links:
        n_entries = link.n_out * link.n_in
        for first in range(0, n_entries, STRIP):
            width = min(STRIP, n_entries - first)
            for column in range(width):
                j, i = divmod(first + column, link.n_in)
                z, y = tape[SENSITIVITIES, link.target + j], tape[VALUES, link.source + i]
                out = strip[column]
                for row in range(size):
                    out[row] = z[row] * y[row]
                for start in range(size, length, size):
                    z_part, y_part = z[start:], y[start:]
                    for row in range(size):
                        out[row] += z_part[row] * y_part[row]
            part = part_of(rows, link.weights + first, len(rows), width, step)
            transpose(strip, part, len(rows), width)
        if link.biases != NO_BIASES:
            by_biases = matrix_at(tape[SENSITIVITIES], link.target * length, link.n_out, length)
            part = part_of(rows, link.biases, len(rows), link.n_out, step)
            transpose(by_biases, part, len(rows), link.n_out)


@subroutine
def add_gradient(links: np.ndarray, tape: np.ndarray, size: int, out: np.ndarray) -> None:
    length = tape.shape[2]
    for link in links:
        z = matrix_at(tape[SENSITIVITIES], link.target * length, link.n_out, length)
        y = matrix_at(tape[VALUES], link.source * length, link.n_in, length)
        dot_rows(z, y, matrix_at(out, link.weights, link.n_out, link.n_in), True)
        for j in range(0 if link.biases == NO_BIASES else link.n_out):
            total = 0.0
            for row in range(size):
                total += z[j, row]
            out[link.biases + j] += total


# These three run over the length of their first array.


@subroutine
def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(a)):
        out[row] = a[row] * b[row]


@subroutine
def scale(a: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(a)):
        out[row] *= a[row]


@subroutine
def add_product(
    factor: float, a: np.ndarray, b: np.ndarray, c: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(a)):
        out[row] += factor * a[row] * b[row] * c[row]


class CpuJets:
    """Each thread has the tape of one block. A pass back makes its own pass forward first."""

    def __init__(self, setup: JetSetup) -> None:
        link_tiles(FLOAT64)
        self._setup, architecture, channels = setup, setup.architecture, setup.channels
        pairs = zip(architecture.layer_activations, setup.third_formulas(), strict=True)
        loops = [
            (
                compile_loop(activation_loop, activation.formula, FLOAT64).address,
                compile_loop(third_loop, third, FLOAT64).address if channels.bends else 0,
            )
            for activation, third in pairs
        ]
        rows = zip(architecture.links, [*loops, (0, 0)], strict=False)
        links = np.array([(*link, *addresses) for link, addresses in rows], LINK)
        self._network = links, channels.terms(), len(loops), channels.first_bend

        most = min(LONGEST_ROW // len(channels), len(setup.points))
        self._size = size = next((each for each in BLOCK_SIZES if each <= most), BLOCK_SIZES[-1])
        n_workers = min(THREADS.count, setup.n_networks * -(-len(setup.points) // size))
        n_units = architecture.n_inputs + architecture.n_units
        self._scratch = (
            aligned_empty((n_workers, 3, n_units, len(channels) * size), FLOAT64),
            aligned_empty((n_workers, n_units, 3, size), FLOAT64),
            aligned_empty((n_workers, STRIP, size), FLOAT64),
        )
        self._scratch[0][:, VALUES, : architecture.n_inputs] = 0
        self._point_work = setup.n_networks * len(channels) * architecture.n_weights

    def forward(self, weights: np.ndarray, out: np.ndarray) -> None:
        self._run(FORWARD, weights, out, nothing(FLOAT64, 3), 0, out.shape[3])

    def jacobian(self, weights: np.ndarray, seed: np.ndarray, first: int, out: np.ndarray) -> None:
        self._run(JACOBIAN, weights, seed, out, first, first + out.shape[1])

    def pull(self, weights: np.ndarray, seed: np.ndarray, out: np.ndarray) -> None:
        n_points, size = len(self._setup.points), self._setup.architecture.n_link_weights
        sums = np.zeros((len(weights), self._n_runs(n_points), size))
        self._run(PULL, weights, seed, sums, 0, n_points)
        sums.sum(axis=1, out=out[:, :size])

    def _n_runs(self, n_points: int) -> int:
        return min(-(-n_points // self._size), MOST_RUNS)

    def _run(
        self, mode: int, weights: np.ndarray, ends: np.ndarray, out: np.ndarray, first: int,
        end: int,
    ) -> None:  # fmt: skip
        """In calls short enough for Ctrl-C to be answered between them."""
        setup, work = self._setup, self._point_work * (1 if mode == FORWARD else 3)
        inputs = read_only(setup.points), read_only(setup.directions)
        n_runs = self._n_runs(end - first) if mode == PULL else -(-(end - first) // self._size)
        length = max(int(CALL_WORK // (work * self._size)), MOST_RUNS) * self._size
        for begin in range(first, end, length):
            stop = min(begin + length, end)
            span = first, begin, stop, n_runs
            job = self._network, *inputs, self._scratch, weights, ends, out, mode, span
            n_threads = min(THREADS.for_work((stop - begin) * work), len(self._scratch[0]))
            pass_blocks(THREADS.board, job, len(weights) * n_runs, n_threads)
