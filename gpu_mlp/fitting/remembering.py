"""Making a model's `Memory` of its rows, and reading it back."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.data.arrays import move
from gpu_mlp.data.data import Data
from gpu_mlp.model.curvature import MOST_WEIGHTS, Curvature
from gpu_mlp.model.density import Density
from gpu_mlp.model.fitted import Fitted
from gpu_mlp.model.memory import Memory
from gpu_mlp.model.model import Model
from gpu_mlp.network.network import Network
from gpu_mlp.objective.penalties import input_range
from gpu_mlp.selection.curvature import decays_of, penalised_matrix
from gpu_mlp.selection.error_bars import CHECKED_ROWS, ROWS_PER_WEIGHT
from gpu_mlp.selection.splitting import row_hashes, sample_of
from gpu_mlp.selection.task import Task
from gpu_mlp.solvers import LM

N_HASHES, DENSITY_ROWS = 1024, 512
FEW_STEPS = 30
LEAST_COMPARED = 10  # Hashes, from which to judge the rows that the sample does not reach.


class Overlap(NamedTuple):
    """Of new rows with the earlier ones."""

    returning: float  # The share of the earlier rows that are here again.
    seen: np.ndarray | float  # For each new row, or for all alike, the chance that it was there.

    @property
    def is_whole(self) -> bool:
        return self.returning == 1


def memory_of(rows: Data, earlier: Fitted | None = None) -> Memory:
    """Of canonical, raw rows alone, for a model with the layers of any `earlier` one."""
    sample = in_place_of(rows, DENSITY_ROWS).on_host()
    density = Density.of(sample.inputs.astype(np.float64), sample.weights)
    old = earlier and earlier.continuation.memory
    return Memory(len(rows), old.n_chosen_on if old else len(rows), _least(_hashes(rows)), density)


def joined(earlier: Memory, strength: float, rows: Data, overlap: Overlap) -> Memory:
    """Of the earlier rows at that `strength`, and of these canonical ones, each once."""
    if not (unseen := 1 - strength * float(np.mean(overlap.seen))) and len(earlier.hashes):
        return earlier
    later = memory_of(rows)
    if overlap.is_whole:
        return replace(later, n_chosen_on=earlier.n_chosen_on, is_learnt=earlier.is_learnt)
    density = replace(later.density, weights=unseen * later.density.weights)
    return replace(
        earlier,
        n_rows=strength * earlier.n_rows + unseen * later.n_rows,
        hashes=_least(np.append(earlier.hashes, later.hashes)) if strength == 1 else later.hashes,
        density=earlier.density.joined(density, strength),
    )


def overlap_with(earlier: Fitted, rows: Data) -> Overlap:
    """With no memory, rows that span exactly the same range are taken for the same rows."""
    memory, span = earlier.continuation.memory, earlier.model.input_range
    if memory is None:
        is_same = span is not None and np.array_equal(span, input_range(rows.inputs))
        return Overlap(float(is_same), float(is_same))
    hashes = _hashes(rows)
    is_compared = (hashes <= memory.hashes[-1]) | (len(memory.hashes) < N_HASHES)
    is_found = np.isin(hashes[is_compared], memory.hashes)
    seen = np.full(len(hashes), is_found.sum() / max(len(is_found), LEAST_COMPARED))
    if is_found.all() and len(is_found):
        seen[:] = 1
    seen[is_compared] = is_found
    # Of a few rows each has its hash, but for those that were surmised or overruled.
    n_known = max(round(memory.n_rows) * (memory.n_rows < N_HASHES), len(memory.hashes))
    returning = min(is_found.sum() / n_known, 1)
    return Overlap(returning, seen.mean() if rows.is_streamed else seen)


def in_place_of(rows: Data, most: int) -> Data:
    """About so many of the rows, in memory, with the weight of all."""
    sample = sample_of(rows, most)
    return replace(sample, row_weights=sample.weights * (rows.total_weight / sample.total_weight))


def with_memory(fitted: Fitted, memory: Memory | None) -> Fitted:
    return fitted._replace(continuation=replace(fitted.continuation, memory=memory))


def without_curvature(fitted: Fitted) -> Fitted:
    """The same, less the matrices, which take room and hold only near the present weights."""
    model, memory = fitted.model, fitted.continuation.memory
    bars = model.uncertainty and model.uncertainty.without_curvature()
    fitted = fitted._replace(model=replace(model, uncertainty=bars))
    return with_memory(fitted, memory and memory.without_curvature())


def remembered(fitted: Fitted, settled: Task) -> Fitted:
    """A finished fit, with the curvature of each network's loss."""
    memory, reason = fitted.continuation.memory, fitted.history.stop_reason
    assert memory is not None
    is_cut_short = reason in ("max_time", "callback", "diverged") or (
        reason == "max_iter" and fitted.history.n_iter < FEW_STEPS
    )
    task = settled.with_objective(penalties=())
    factors = factors_of(fitted, [task] * len(fitted.model.networks))
    return with_memory(fitted, replace(memory, is_learnt=not is_cut_short, factors=factors))


def factors_of(fitted: Fitted, tasks: list[Task]) -> tuple[np.ndarray | None, ...]:
    """`Memory.factors`, from a task for each network. Only LM has paid for such matrices."""
    model, mask = fitted.model, fitted.continuation.mask
    size = model.architecture.n_weights
    if type(tasks[0].run.solver) is not LM or len(tasks) * size**2 > MOST_WEIGHTS**2:
        return ()
    is_held = _curvature_of_bars(model, mask) is not None
    rows = in_place_of(tasks[0].data, max(ROWS_PER_WEIGHT * size, CHECKED_ROWS))
    return tuple(
        None if is_held and network is model.networks[0] else _factor(network, task, rows)
        for network, task in zip(model.networks, tasks, strict=True)
    )


def curvatures(fitted: Fitted, settled: Task) -> np.ndarray | None:
    """That of the earlier rows' loss, (networks, W, W), if it is known for every network."""
    model, memory = fitted.model, fitted.continuation.memory
    factors = memory.factors if memory and memory.factors else (None,) * len(model.networks)
    matrices = [None if each is None else (wide := each.astype(float)).T @ wide for each in factors]
    curvature = _curvature_of_bars(model, fitted.continuation.mask)
    if matrices[0] is None and curvature is not None:
        free = np.flatnonzero(curvature.root.any(axis=0))
        lower = solve_triangular(curvature.root[:, free], np.eye(len(free)), lower=True)
        matrix = np.zeros((model.architecture.n_weights,) * 2)
        decays = decays_of(model.architecture, settled)[free]
        matrix[np.ix_(free, free)] = lower @ lower.T - np.diag(decays)
        wide = _square_root(matrix)  # Rounding must leave no direction downhill.
        matrices[0] = wide.T @ wide
    return None if any(each is None for each in matrices) else np.array(matrices)


def _curvature_of_bars(model: Model, mask: np.ndarray | None) -> Curvature | None:
    """If it covers all the weights that are not pruned."""
    curvature = model.uncertainty and model.uncertainty.curvature
    size = model.architecture.n_weights if mask is None else mask.sum()
    return curvature if isinstance(curvature, Curvature) and len(curvature.root) == size else None


def _factor(network: Network, task: Task, rows: Data) -> np.ndarray:
    """Frozen weights are among its columns, since they may be freed."""
    task = replace(task, data=rows, alpha_penalty=None).with_objective(alpha=0.0, mask=None)
    return _square_root(penalised_matrix(network, task)[0]).astype(np.float32)


def _square_root(matrix: np.ndarray) -> np.ndarray:
    """F with F^T F the matrix, and no more rows than its rank."""
    upper, pivots, rank, _ = lapack.dpstrf(matrix)
    return np.ascontiguousarray(np.triu(upper[:rank])[:, np.argsort(pivots)])


def _hashes(rows: Data) -> np.ndarray:
    """Of streamed rows a sample serves, which is the same for the same rows.

    A row that comes again without its slopes must not pass for all that the model had of it.
    """
    seed = int(rows.slopes is not None)
    return move(row_hashes(sample_of(rows, N_HASHES) if rows.is_streamed else rows, seed), CPU)


def _least(hashes: np.ndarray) -> np.ndarray:
    if len(hashes) > 2 * N_HASHES:
        hashes = np.partition(hashes, 2 * N_HASHES)[: 2 * N_HASHES]
    return np.unique(hashes)[:N_HASHES]
