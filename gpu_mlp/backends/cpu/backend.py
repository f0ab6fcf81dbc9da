"""The `Backend` protocol on the CPU."""

import ctypes
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gpu_mlp.backends.cpu.cholesky import CpuCholesky
from gpu_mlp.backends.cpu.gram import add_gram
from gpu_mlp.backends.cpu.jets import CpuJets
from gpu_mlp.backends.cpu.loops import compile_record_loop
from gpu_mlp.backends.cpu.recurrence import CpuRecurrence, carry
from gpu_mlp.backends.cpu.sweeper import CpuSweeper
from gpu_mlp.backends.cpu.threads import THREADS
from gpu_mlp.backends.cpu.trainer import CpuTrainer
from gpu_mlp.backends.feedback import Feedback
from gpu_mlp.backends.jets import Jets, JetSetup
from gpu_mlp.backends.optimiser import Optimiser, Trainer
from gpu_mlp.backends.protocol import Array, Cholesky, Recurrence, Sweeper, SweepSetup
from gpu_mlp.formulas.parsing import Formula
from gpu_mlp.resources import free_memory

MANY_NETWORKS = 32  # From so many, a formula of records repays compiling.


class CpuBackend:
    """Formulas of vectors, and of a few records, run as they are: they are light."""

    name = "cpu"
    xp: ModuleType = np
    fast_float64 = True

    def describe(self) -> str:
        with self.activate():
            return f"Numba and BLAS, {THREADS.count} threads"

    @contextmanager
    def activate(self) -> Iterator[None]:
        # A trial step may overflow; it is then rejected, as on a GPU.
        with THREADS.borrowed_from_blas(), np.errstate(all="ignore"):
            yield

    def free_bytes(self) -> int:
        return free_memory()

    def download(self, array: Array) -> np.ndarray:
        return array.copy()

    def sweeper(self, setup: SweepSetup) -> Sweeper:
        return CpuSweeper(setup)

    def trainer(self, setup: SweepSetup, optimiser: Optimiser) -> Trainer:
        return CpuTrainer(setup, optimiser)

    def recurrence(self, setup: SweepSetup, feedback: Feedback) -> Recurrence:
        return CpuRecurrence(setup, feedback)

    def jets(self, setup: JetSetup) -> Jets:
        return CpuJets(setup)

    def carry(self, feedback: Feedback, slopes: Array, derivatives: Array) -> None:
        carry(feedback, slopes, derivatives)

    def cholesky(self, n_networks: int, size: int) -> Cholesky:
        return CpuCholesky(n_networks, size)

    def map(self, formula: Formula, *operands: Array, out: Array, where: Array | None) -> None:
        if len(out) > 1:
            np.copyto(out, _evaluate(formula, operands), where=_chosen(where, 2))
        elif where is None or where[0]:  # Scalars are then numbers, which NumPy is quicker with.
            out[0] = formula(*[each[0] for each in operands])

    def sum(
        self, formula: Formula, *operands: Array, out: Array, where: Array | None, add: bool = False
    ) -> None:
        if out.shape[1] > 1:
            totals = _sums(_evaluate(formula, operands))
            np.copyto(out, out + totals if add else totals, where=_chosen(where, 1))
        elif where is None or where[0]:
            for index, total in enumerate(_sums(formula(*[each[0] for each in operands]))):
                out[index, 0] = out[index, 0] + total if add else total

    def largest(self, vectors: Array, out: Array) -> None:
        vectors.max(axis=1, out=out)

    def sum_columns(self, tables: Array, out: Array, where: Array) -> None:
        np.copyto(out, tables.sum(axis=1, dtype=np.float64), where=_chosen(where, 2))

    def sum_groups(self, vectors: Array, groups: Array, out: Array) -> None:
        for network, vector in enumerate(vectors):
            out[network] = np.bincount(groups, vector, out.shape[1])

    def spread_groups(self, values: Array, groups: Array, out: Array) -> None:
        values.take(groups, axis=1, out=out)

    def add_gram(self, tables: Array, factors: Array, matrix: Array) -> None:
        add_gram(tables, factors, matrix)

    def apply(self, formula: Formula, *tables: Array) -> None:
        n_networks = tables[0].shape[1]
        rows = [np.ascontiguousarray(table.T) for table in tables]  # For one network, a view.
        if n_networks >= MANY_NETWORKS and len(tables) == 2:
            loop = compile_record_loop(formula, *_record_types(formula))
            loop.ctypes(n_networks, *(each.ctypes.data for each in rows))
        else:
            kinds = zip(_record_arrays(formula, n_networks), rows, strict=True)
            for records in zip(*[kind.from_buffer(each) for kind, each in kinds], strict=True):
                formula(*records)
        for table, updated in zip(tables, rows, strict=True) if n_networks > 1 else ():
            table.T[...] = updated

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        return work


def _evaluate(formula: Formula, operands: tuple[np.ndarray, ...]) -> Array:
    return formula(*[each if each.ndim == 2 else each[:, None] for each in operands])


def _sums(results: Any) -> list[Any]:
    """Each result's, over its last axis if it has any."""
    each_one = results if type(results) is tuple else [results]
    return [np.add.reduce(each, -1) if each.ndim else each for each in each_one]


def _chosen(where: np.ndarray | None, ndim: int) -> Array:
    if where is None or np.count_nonzero(where) == len(where):
        return True
    return where != 0 if ndim == 1 else where[:, None] != 0


@cache
def _record_types(formula: Formula) -> list[type]:
    annotations = inspect.get_annotations(formula, eval_str=True)
    return [kind for name, kind in annotations.items() if name != "return"]


@cache
def _record_arrays(formula: Formula, length: int) -> list[Any]:
    """C arrays of the formula's records, which read and write a table's memory in place."""
    members = [
        [(each.name, ctypes.c_double) for each in fields(kind)] for kind in _record_types(formula)
    ]
    kinds: list[Any] = [type("Record", (ctypes.Structure,), {"_fields_": each}) for each in members]
    return [kind * length for kind in kinds]
