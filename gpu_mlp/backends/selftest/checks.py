"""Each check runs one family of kernels on a miniature, and yields results beside the reference's.

A check is a value that holds all that decides which kernels run, so its outcome can be remembered.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.feedback import TAP, Feedback
from gpu_mlp.backends.protocol import Backend, Sweep, SweepSetup
from gpu_mlp.backends.selftest import reference
from gpu_mlp.backends.selftest.miniature import N_DISTINCT, Miniature, shrunk
from gpu_mlp.formulas.losses import LossFormula

# Rounding is 100 times less. A float32 product that kept only the tensor cores' 11 bits is more.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
MOST_ROWS = 2**14  # Enough for any card to take the kernels that it takes for many rows.


class Comparison(NamedTuple):
    name: str
    actual: np.ndarray
    expected: np.ndarray


class Check(Protocol):
    @property
    def dtype(self) -> np.dtype: ...

    def run(self, backend: Backend) -> Iterator[Comparison]: ...


def find_fault(check: Check, backend: Backend) -> str | None:
    """What the active backend gets wrong, in words."""
    # A user's formula may fail on random numbers, which says nothing of the device.
    with np.errstate(all="ignore"), suppress(reference.UndefinedError):
        for name, actual, expected in check.run(backend):
            error, size = np.linalg.norm(actual - expected), np.linalg.norm(expected)
            if (
                size < np.finfo(check.dtype).max
                and not error <= TOLERANCES[check.dtype.name] * size
            ):
                return f"its {check.dtype} {name} is off by {error / size:.0e} of its size"
    return None


def size_class(count: int, most: int) -> int:
    """A power of two near `count`, since a backend may choose its kernels by size."""
    return min(2 ** (count.bit_length() - 1), most)


@dataclass(frozen=True)
class NetworkCheck:
    architecture: Architecture
    loss: LossFormula

    @property
    def dtype(self) -> np.dtype:
        return self.architecture.dtype

    def _compare_sums(
        self, backend: Backend, small: Miniature, network: reference.Linearised, sweep: Sweep
    ) -> Iterator[Comparison]:
        terms = reference.least_squares(self.architecture, self.loss, network, small.targets)
        loss, gradient = small.sums(*terms)
        yield Comparison("loss", backend.download(sweep.loss), loss)
        if sweep.gradient is not None:
            yield Comparison("gradient", backend.download(sweep.gradient), gradient)
        if sweep.matrix is not None:
            jacobian = (np.sqrt(small.counts)[:, None, None] * terms[2]).reshape(-1, len(gradient))
            matrix = np.tril(backend.download(sweep.matrix))
            yield Comparison("Gauss-Newton matrix", matrix, np.tril(jacobian.T @ jacobian))

    def _new_sweep(self, backend: Backend, small: Miniature, *, curvature: bool) -> Sweep:
        empty, size = backend.xp.empty, self.architecture.n_weights
        weights = small.upload(backend, small.weights[None])
        matrix = empty((1, size, size)) if curvature else None
        return Sweep(weights, loss=empty(1), gradient=empty((1, size)), matrix=matrix)


@dataclass(frozen=True)
class SumsCheck(NetworkCheck):
    """The passes, and the products that sum over rows."""

    n_rows: int = N_DISTINCT
    curvature: bool = True

    def run(self, backend: Backend) -> Iterator[Comparison]:
        small = Miniature.draw(self.architecture, self.n_rows)
        sweep = self._new_sweep(backend, small, curvature=self.curvature)
        backend.sweeper(small.setup(backend, self.loss)).run(sweep)
        network = reference.linearise(self.architecture, small.weights, small.inputs)
        yield from self._compare_sums(backend, small, network, sweep)


@dataclass(frozen=True)
class TableCheck(NetworkCheck):
    """A result that needs no targets, named as in `Sweep`: the outputs, or one of the Jacobians."""

    result: str
    n_rows: int = N_DISTINCT

    def run(self, backend: Backend) -> Iterator[Comparison]:
        small = Miniature.draw(self.architecture, self.n_rows)
        network = reference.linearise(self.architecture, small.weights, small.inputs)
        y, slope, _ = reference.entrywise(self.architecture.output_activation.formula, network.v)
        values = {
            "outputs": y,
            "jacobian": slope[..., None] * network.by_weights,
            "input_jacobian": slope[..., None] * network.by_inputs,
        }[self.result]
        expected = values[small.rows].reshape(1, -1, values.shape[-1])
        out = backend.xp.empty(expected.shape, self.dtype)
        sweep = Sweep(small.upload(backend, small.weights[None]), **{self.result: out})
        backend.sweeper(small.setup(backend, self.loss, has_targets=False)).run(sweep)
        yield Comparison(f"table of {self.result}", backend.download(out), expected)


@dataclass(frozen=True)
class DualCheck(NetworkCheck):
    """The matrix J J^T."""

    def run(self, backend: Backend) -> Iterator[Comparison]:
        small, xp = Miniature.draw(self.architecture), backend.xp
        sweeper = backend.sweeper(replace(small.setup(backend, self.loss), resident=True))
        sweeper.run(Sweep(small.upload(backend, small.weights[None]), keep=True))
        size, n_outputs = sweeper.n_residuals, self.architecture.n_outputs
        matrix = xp.empty((1, size, size))
        sweeper.dual_matrix(xp.ones((1, self.architecture.n_groups)), matrix, xp.ones(1))

        network = reference.linearise(self.architecture, small.weights, small.inputs)
        terms = reference.least_squares(self.architecture, self.loss, network, small.targets)
        padded = np.pad(terms[2], [(0, size // n_outputs - N_DISTINCT), (0, 0), (0, 0)])
        blocks = padded.reshape(-1, sweeper.block_rows, *padded.shape[1:])
        jacobian = blocks.transpose(0, 2, 1, 3).reshape(size, -1)
        actual = np.tril(backend.download(matrix))
        yield Comparison("dual matrix", actual, np.tril(jacobian @ jacobian.T))


@dataclass(frozen=True)
class ClosedLoopCheck(NetworkCheck):
    """The free run, its loss, and with `curvature` its derivatives."""

    curvature: bool

    def run(self, backend: Backend) -> Iterator[Comparison]:
        small = Miniature.draw(self.architecture)
        network = reference.run_freely(self.architecture, small.weights, small.inputs)
        sweep = self._new_sweep(backend, small, curvature=self.curvature)
        sweep.outputs = backend.xp.empty((1, *network.v.shape), self.dtype)
        if not self.curvature:
            sweep.gradient = None
        feedback = Feedback(np.array([(0, 0, 1)], TAP), np.array([0, N_DISTINCT]))
        backend.recurrence(small.setup(backend, self.loss), feedback).run(sweep)
        yield Comparison("free run", backend.download(sweep.outputs), network.v)
        yield from self._compare_sums(backend, small, network, sweep)


@dataclass(frozen=True)
class CholeskyCheck:
    """Two factorisations side by side, of several tiles each."""

    size: int = 100
    dtype: np.dtype = np.dtype(np.float64)  # noqa: RUF009

    def run(self, backend: Backend) -> Iterator[Comparison]:
        rng, xp = np.random.default_rng(0), backend.xp
        roots, sides = rng.normal(size=(2, self.size, self.size)), rng.normal(size=(2, self.size))
        matrices, both, solutions = roots @ roots.mT, xp.ones(2), xp.empty(sides.shape)
        cholesky = backend.cholesky(2, self.size)
        cholesky.factorise(xp.asarray(matrices), both, None, None, both)
        cholesky.solve(xp.asarray(sides), solutions, both)
        expected = np.linalg.solve(matrices + np.eye(self.size), sides[..., None])[..., 0]
        yield Comparison("Cholesky solve", backend.download(solutions), expected)


def sweeper_checks(setup: SweepSetup) -> list[Check]:
    small, loss = shrunk(setup.architecture), setup.loss_formula
    n_rows = max(size_class(len(setup.rows.inputs) * setup.n_networks, MOST_ROWS), N_DISTINCT)
    if setup.rows.targets is None:
        jacobians = ("jacobian", "input_jacobian") if setup.curvature else ()
        outputs = TableCheck(small, loss, "outputs", n_rows)
        return [outputs, *(TableCheck(small, loss, each) for each in jacobians)]
    sums = SumsCheck(small, loss, n_rows, setup.curvature)
    return [sums, DualCheck(small, loss)] if setup.resident else [sums]


def recurrence_check(setup: SweepSetup) -> Check:
    return ClosedLoopCheck(shrunk(setup.architecture), setup.loss_formula, setup.curvature)
