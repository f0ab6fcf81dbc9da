"""What every backend offers. All logic above this protocol is written once.

K networks of one shape work side by side over shared rows. With N rows, M outputs and W weights,
*vectors* are float64 (K, W), and *scalars* are float64 (K,), whatever the network's dtype. A
`where` argument is scalars too: a network whose entry is 0 is skipped, and its results are left as
they are. Only `download` waits for the device.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntFlag
from types import ModuleType
from typing import Protocol

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.array import Array
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.jets import Jets, JetSetup
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.formulas.losses import Loss, formula_of
from gpu_mlp.formulas.parsing import Formula


@dataclass(frozen=True)
class Rows:
    """Data on the device, in the network's dtype. An axis of length 1 is shared."""

    inputs: Array  # (N, n_inputs)
    targets: Array | None = None  # (N, M)
    row_weights: Array | None = None  # (K or 1, N)
    output_weights: Array | None = None  # (K or 1, N or 1, M)


class SweepStage(IntFlag):
    """The steps of a sweep, in order. J is the residuals' Jacobian; u is as long as they are."""

    FORWARD = 1
    SLOPES = 2  # Keep the hidden units' derivatives too.
    LOSS = 4  # u = the residuals.
    VELOCITY = 8  # u = J direction.
    ACCELERATION = 16  # u = the residuals' second derivative along the direction.
    READ = 32  # u = `Sweep.pull`.
    SENSITIVITIES = 64
    DELTAS = 128  # Propagate u back, for J^T u.
    HESSIAN = 256  # Propagate the deltas back with their derivatives along the direction.


@dataclass  # Freezing it would take longer than a small sweep.
class Sweep:
    """One pass over all rows. It computes just what the given results need."""

    weights: Array
    where: Array | None = None
    repeat: bool = False  # The last sweep had these weights, so a resident tape still holds.
    keep: bool = False  # Leave on a resident tape all that `Sweeper.dual_matrix` needs.

    # These replace u, which is otherwise the residuals.
    velocity: Array | None = None  # A direction: u = J direction.
    acceleration: Array | None = None  # A direction: u = the second derivative along it.
    pull: Array | None = None  # (K, n_residuals): u itself.

    # Results.
    outputs: Array | None = None  # (K, N, M), in the network's dtype: y, or given targets its loss.
    jacobian: Array | None = None  # (K, N M, W), in the network's dtype.
    input_jacobian: Array | None = None  # (K, N M, n_inputs), likewise.
    loss: Array | None = None  # Scalars: twice the weighted sum of the rows' losses.
    residuals: Array | None = None  # (K, n_residuals): u, in the order of `Sweeper.block_rows`.
    gradient: Array | None = None  # Vectors: J^T u.
    matrix: Array | None = None  # (K, W, W): the lower triangle of J^T J.
    diagonal: Array | None = None  # Vectors: the diagonal of J^T J. Not with `gradient`.
    # (K, 2 W), zeroed once: its halves add up to the Hessian times `velocity`. It comes alone.
    hessian_product: Array | None = None

    @property
    def direction(self) -> Array | None:
        return self.acceleration if self.velocity is None else self.velocity

    @property
    def vector(self) -> Array | None:
        results = self.gradient, self.diagonal, self.hessian_product
        return next((result for result in results if result is not None), None)

    def stages(self, *, resident: bool, has_targets: bool) -> int:
        """The `SweepStage` flags that this sweep must run."""
        if self.hessian_product is not None:
            return int(
                SweepStage.FORWARD | SweepStage.SLOPES | SweepStage.LOSS | SweepStage.HESSIAN
            )
        forward = not (self.repeat and resident)
        curvature = (self.jacobian, self.input_jacobian, self.matrix, self.diagonal)
        sensitivities = self.keep or any(result is not None for result in curvature)
        deltas = self.gradient is not None
        needed = (  # In the order of `SweepStage`, whose own arithmetic is slow.
            forward,
            sensitivities or deltas or self.direction is not None,
            forward and has_targets,
            self.direction is not None,
            self.acceleration is not None,
            self.pull is not None,
            sensitivities,
            deltas,
        )
        return sum([wanted << bit for bit, wanted in enumerate(needed)])


@dataclass(frozen=True)
class SweepSetup:
    """What stays the same from one sweep to the next."""

    architecture: Architecture
    rows: Rows
    loss: Loss
    n_networks: int
    tape_bytes: int  # Rows go through in blocks whose tapes fit this, unless `resident`.
    curvature: bool = False  # Allow directions and sensitivities.
    resident: bool = False  # Hold the tapes of all rows at once, for the dual form.

    @property
    def loss_formula(self) -> Formula:
        return formula_of(self.loss, self.architecture.output_activation)


class Sweeper(Protocol):
    """Runs sweeps over one set of rows, and owns their working memory."""

    n_residuals: int  # N M and padding, which has zero weight.
    block_rows: int  # Residuals lie in the order (block, output, row in the block).

    def run(self, sweep: Sweep) -> None:
        """Fill the sweep's results."""

    def dual_matrix(self, shrink: Array, out: Array, where: Array) -> None:
        """Write the lower triangle of J S J^T, from the tape that a sweep with `keep` left.

        S is diagonal. `shrink`, (K, n_groups), has its entry for each of `Architecture.groups`.
        """


class Recurrence(Protocol):
    """Runs sweeps in which a network with linear outputs is fed its own earlier outputs."""

    def run(self, sweep: Sweep) -> None:
        """Fill `outputs`, always with y; and `loss`, `gradient`, `matrix` and `diagonal`."""


class Cholesky(Protocol):
    """Factors of K symmetric matrices. One that is not positive definite solves to NaN."""

    def factorise(
        self, matrix: Array, damping: Array, ridge: Array | None, mask: Array | None, where: Array
    ) -> None:
        """Factorise matrix + damping I + diag(ridge), reading the lower triangle.

        Rows and columns of `matrix` whose entry in the vectors `mask` is 0 count as zero.
        """

    def solve(self, right_side: Array, out: Array, where: Array) -> None:
        """Solve with the last factors. `out` is not `right_side`."""

    def inverse_diagonal(self, out: Array, where: Array) -> None:
        """Write the diagonal of the inverse of the matrix last factorised."""


class Backend(Protocol):
    """One device."""

    name: str  # "cpu" or "cuda:0"
    xp: ModuleType  # NumPy or CuPy
    fast_float64: bool  # False on workstation GPUs, where it is 32 or 64 times slower than float32.

    def describe(self) -> str:
        """The hardware, in words."""

    def activate(self) -> AbstractContextManager[object]:
        """The context in which every other method is called."""

    def free_bytes(self) -> int:
        """Memory that can still be allocated."""

    def download(self, array: Array) -> np.ndarray:
        """Copy to the host."""

    def sweeper(self, setup: SweepSetup) -> Sweeper: ...

    def trainer(self, setup: SweepSetup, optimiser: Optimiser) -> Trainer: ...

    def recurrence(self, setup: SweepSetup, feedback: Feedback) -> Recurrence: ...

    def jets(self, setup: JetSetup) -> Jets: ...

    def carry(self, feedback: Feedback, slopes: Array, derivatives: Array) -> None:
        """Make one network's `derivatives`, (N, M, any), total ones through the fed-back outputs.

        `slopes`, (N, M, n_inputs), is each row's input Jacobian. Row by row, for every tap,

            derivatives[n] += slopes[n, :, input] * derivatives[n - lag, output]
        """

    def cholesky(self, n_networks: int, size: int) -> Cholesky: ...

    def map(self, formula: Formula, *operands: Array, out: Array, where: Array | None) -> None:
        """Apply a formula without `if` to every entry of vectors, with scalars broadcast."""

    def sum(
        self, formula: Formula, *operands: Array, out: Array, where: Array | None, add: bool = False
    ) -> None:
        """Like `map`, but write (or `add`) the sum of each result to `out`, (n_results, K)."""

    def largest(self, vectors: Array, out: Array) -> None:
        """Write each network's largest entry to scalars."""

    def sum_columns(self, tables: Array, out: Array, where: Array) -> None:
        """Sum (K, N, M), of either dtype, to float64 (K, M)."""

    def sum_groups(self, vectors: Array, groups: Array, out: Array) -> None:
        """Sum vectors to (K, G), by each entry's int32 number in `groups`, (W,)."""

    def spread_groups(self, values: Array, groups: Array, out: Array) -> None:
        """Write values[:, groups] to vectors."""

    def add_gram(self, tables: Array, factors: Array, matrix: Array) -> None:
        """Add factor table^T table to the lower triangle, where the scalar factor is not 0."""

    def apply(self, formula: Formula, *tables: Array) -> None:
        """Call a formula of records once per network. A table is (n_fields, K)."""

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Speed up `work`, which makes the same calls every time, and never allocates or waits.

        Besides this backend's methods, it may assign to arrays, and use ufuncs with `out`.
        """
