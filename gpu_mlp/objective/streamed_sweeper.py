"""Sweeps over rows in blocks: each share sums its own on its own device, and the sums are added."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU, select_backend
from gpu_mlp.backends.protocol import Array, Backend, Rows, Sweep, SweepSetup
from gpu_mlp.backends.uploads import Arrays, uploaded
from gpu_mlp.data.arrays import move
from gpu_mlp.data.memory import available_bytes, tape_budget
from gpu_mlp.data.placement import Placement
from gpu_mlp.data.streaming.layout import Store
from gpu_mlp.data.streaming.recipes import Block
from gpu_mlp.data.streaming.standardising import deferred, scaled
from gpu_mlp.data.streaming.table import Table, for_shares
from gpu_mlp.formulas.losses import Loss

GIVEN = "weights", "where", "velocity", "acceleration"
# With targets, `outputs` has the losses. Here it has one row for each network: their sums.
SUMS = "loss", "outputs", "gradient", "matrix", "diagonal", "hessian_product"
KEPT_SHARE = 1 / 3  # Of a GPU's available memory, for rows that stay there between sweeps.

Sums = dict[str, np.ndarray]
Tables = tuple[Table, Table | None, Table | None, Table | None]  # In the order of `Rows`.


class KeptRows:
    """A share's blocks on a GPU that has room for them. It is emptied if Dask moves it."""

    def __init__(self, *_share: object) -> None:
        self.blocks: list[Arrays] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return KeptRows, ()


class StreamedSweeper:
    """Offers the results that are sums over rows.

    Its setup's output weights, which have no axis of rows, multiply those among the `tables`.
    """

    def __init__(
        self, setup: SweepSetup, tables: Tables, placement: Placement, kept: Store
    ) -> None:
        self._backend, self._setup = placement.backend, setup
        self._tables, self._kept = (deferred(tables[0]), *tables[1:]), kept
        self._layout = tables[0].rows.layout
        n_shares = len(self._layout.shares)
        n_bytes = sum(each.size * each.dtype.itemsize for each in tables if each is not None)
        self._job = partial(
            ShareSweep,
            setup.architecture,
            setup.loss,
            placement.device,
            placement.multiply_adds / n_shares,
            placement.memory_limit,
            n_bytes // n_shares,
            setup.tape_bytes,
            setup.curvature,
        )

    def run(self, sweep: Sweep) -> None:
        setup, xp = self._setup, self._backend.xp
        given = {name: _to_host(getattr(sweep, name)) for name in GIVEN}
        networks = np.flatnonzero(
            np.ones(setup.n_networks) if sweep.where is None else given["where"]
        )
        if not len(networks):
            return
        results = {name: each for name in SUMS if (each := getattr(sweep, name)) is not None}
        shapes = {name: result.shape for name, result in results.items()}
        job = self._job(given, _to_host(setup.rows.output_weights), shapes, networks)
        spare_width = setup.n_networks * setup.architecture.n_outputs
        shares = for_shares(job.run, self._tables, self._kept, spare_width=spare_width)
        for name, sums in self._layout.combine(shares, _add).items():
            sums = _unpacked(sums, shapes[name][-1]) if name == "matrix" else sums
            results[name][xp.asarray(networks)] = xp.asarray(sums)


@dataclass(frozen=True)
class ShareSweep:
    """One sweep, as it is sent to a share. Its size does not depend on the rows."""

    architecture: Architecture
    loss: Loss
    device: str  # With the share's work, it decides the share's own backend.
    multiply_adds: float
    memory_limit: int | None
    n_bytes: int  # Of a share's rows, roughly.
    tape_bytes: int
    curvature: bool
    given: dict[str, Array]
    output_weights: np.ndarray | None
    shapes: dict[str, tuple[int, ...]]  # Of the wanted sums.
    networks: np.ndarray  # Those that are not skipped.

    def run(self, blocks: Iterator[Block], kept: KeptRows) -> Sums:
        backend = select_backend(self.device, multiply_adds=self.multiply_adds)
        with backend.activate():
            totals = self._sum(backend, self._on_device(backend, blocks, kept))
            sums = {name: move(total, CPU)[self.networks] for name, total in totals.items()}
        return {name: _packed(each) if name == "matrix" else each for name, each in sums.items()}

    def _on_device(
        self, backend: Backend, blocks: Iterator[Block], kept: KeptRows
    ) -> Iterator[Arrays]:
        if kept.blocks is not None:
            yield from kept.blocks
            return
        room = available_bytes(backend, self.memory_limit)
        keeping = backend.xp is not np and self.n_bytes <= KEPT_SHARE * room
        so_far: list[Arrays] = []
        filled = (each.arrays for each in blocks if len(each.arrays[0]))
        if backend.xp is not np:
            filled = ((scaled(inputs), *others) for inputs, *others in filled)
        for arrays in uploaded(backend, filled):
            # Other shares may be filling the same GPU.
            keeping = keeping and self.n_bytes <= backend.free_bytes()
            so_far = [*so_far, arrays] if keeping else []
            yield arrays
        kept.blocks = so_far if keeping else None

    def _sum(self, backend: Backend, blocks: Iterator[Arrays]) -> dict[str, Array]:
        xp, architecture, loss = backend.xp, self.architecture, self.loss
        n_networks = len(self.given["weights"])
        tape_bytes = min(self.tape_bytes, tape_budget(backend.free_bytes()))
        given = {name: _to_device(each, backend) for name, each in self.given.items()}
        factors = _to_device(self.output_weights, backend)
        totals = {name: xp.zeros(shape) for name, shape in self.shapes.items()}
        parts = {name: xp.zeros(shape) for name, shape in self.shapes.items()}
        for arrays in blocks:
            rows = weighted(Rows(*arrays), factors)
            if "outputs" in parts:
                parts["outputs"] = xp.zeros(
                    (n_networks, len(rows.inputs), architecture.n_outputs), architecture.dtype
                )
            setup = SweepSetup(architecture, rows, loss, n_networks, tape_bytes, self.curvature)
            backend.sweeper(setup).run(Sweep(**given, **parts))
            for name, part in parts.items():
                by_row = name == "outputs"
                totals[name] += part.sum(axis=1, dtype=np.float64)[:, None] if by_row else part
        return totals


def weighted(rows: Rows, factors: Array | None) -> Rows:
    """The rows, with their output weights multiplied."""
    if factors is None:
        return rows
    own = rows.output_weights
    return replace(rows, output_weights=factors if own is None else own * factors)


def _to_host(array: Array | None) -> Array:
    return None if array is None else move(array, CPU)


def _to_device(array: np.ndarray | None, backend: Backend) -> Array:
    # Arrays may arrive read-only, for which Numba would compile its kernels again.
    return None if array is None else move(array.copy(), backend)


def _add(first: Sums, second: Sums) -> Sums:
    return {name: sums + second[name] for name, sums in first.items()}


def _packed(matrices: np.ndarray) -> np.ndarray:
    lower = np.tri(matrices.shape[-1], dtype=bool)
    return np.stack([matrix[lower] for matrix in matrices])


def _unpacked(triangles: np.ndarray, size: int) -> np.ndarray:
    matrices, lower = np.zeros((len(triangles), size, size)), np.tri(size, dtype=bool)
    for matrix, triangle in zip(matrices, triangles, strict=True):
        matrix[lower] = triangle
    return matrices
