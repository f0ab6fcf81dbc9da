"""Rows that are not independent: neighbours in a log, and replicates of one setting."""

from dataclasses import replace
from math import prod
from operator import floordiv

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming.table import rowwise
from gpu_mlp.formulas.losses import Loss
from gpu_mlp.model.columns import Columns
from gpu_mlp.selection.splitting import canonical_rows

LEAST_LOG_ROWS, READ_ROWS, READ_ENTRIES = 100, 4000, 2**16
# An input drifts if it is this correlated with its last value, has this many values, and turns
# back, unlike a sorted column or a grid's, in at least this share of its steps.
LEAST_MEMORY, LEAST_LEVELS, LEAST_TURNS = 0.8, 20, 0.05
MEMORIES_PER_STRETCH, LEAST_STRETCHES = 20, 14

# Rows are near twins if most have a neighbour within a share of a far one's distance, then a gap.
LEAST_CLUSTERED, MOST_CLUSTERED, MOST_CLUSTERED_INPUTS, CLUSTER_PROBES = 20, 20_000, 100, 64
FAR_NEIGHBOUR, CLUSTER_SHARE, CLUSTER_GAP, LEAST_TWINNED = 40, 0.06, 2.5, 0.6

LEAST_REPLICATED = 0.1  # The share of the rows that merging must save.
FULL_SHARE = 0.25  # Of all the combinations of the inputs' levels: then new rows will repeat them.
BATCHES, LEAST_BATCHED = 7, 14  # Of such a setting's replicates; and how many it needs for that.


def grouped_rows(given: Data, seed: int, columns: Columns, *, look: bool) -> tuple[Data, bool]:
    """The canonical rows, and whether their groups join unequal inputs.

    Without groups of the user's, and if it may `look`, it finds those that hold-outs need.
    """
    look &= given.groups is None
    log_rows = len(given)
    if columns.encoding is not None and columns.encoding.block_rows is not None:
        log_rows = min(log_rows, columns.encoding.block_rows)
    given = _in_stretches(given, log_rows) if look else given
    rows = canonical_rows(given, seed)
    if look and given.groups is None and (clusters := _near_twins(rows)) is not None:
        return canonical_rows(replace(rows, groups=clusters), seed), True
    return rows, given.groups is not None


def _in_stretches(rows: Data, log_rows: int) -> Data:
    """The rows of a log, grouped in stretches of time; or any others as they are.

    A held-out row whose neighbours were trained on would be no test, since they share its error.
    A table that is sorted by a category is a log for each, of `log_rows`: stretches any longer
    would hold out whole categories.
    """
    if log_rows < LEAST_LOG_ROWS:
        return rows
    n_read = max(min(READ_ROWS, READ_ENTRIES // rows.inputs.shape[1]), LEAST_LOG_ROWS)
    head = rows[rows.inputs.positions < n_read if rows.is_streamed else slice(n_read)].on_host()
    inputs, targets = (each.astype(np.float64) for each in (head.inputs, head.targets))
    memory = _memory(inputs)
    is_sorted = ((steps := np.diff(targets, axis=0)) >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    if memory is None or is_sorted.any():
        return rows
    length = int(min(MEMORIES_PER_STRETCH * memory, log_rows / LEAST_STRETCHES))
    return replace(rows, groups=rowwise(floordiv, rows.positions, length))


def _memory(inputs: np.ndarray) -> float | None:
    """The most rows for which any drifting input stays alike."""
    steps = np.diff(inputs, axis=0)
    correlations = 1 - np.mean(steps**2, axis=0) / (2 * inputs.var(axis=0) + 1e-300)
    drifting = [
        correlations[column]
        for column in np.flatnonzero(correlations > LEAST_MEMORY)
        if _wanders(inputs[:, column])
    ]
    return 1 / max(1 - max(drifting), 1 / len(inputs)) if drifting else None


def _wanders(values: np.ndarray) -> bool:
    moves = np.sign(np.diff(values))
    moves = moves[moves != 0]
    turns = np.flatnonzero(moves[1:] != moves[:-1])
    is_irregular = len(np.unique(np.diff(turns))) > 3  # A grid's sweeps all have one length.
    has_levels = len(np.unique(values)) >= LEAST_LEVELS
    return has_levels and is_irregular and len(turns) >= LEAST_TURNS * len(values)


def _near_twins(rows: Data) -> Array | None:
    """For canonical rows that come in tight clusters, each one's cluster; and else None.

    They are replicates whose inputs were measured, and not set.
    """
    n_rows, n_inputs = rows.inputs.shape
    if (
        rows.is_streamed
        or not (LEAST_CLUSTERED <= n_rows <= MOST_CLUSTERED)
        or n_inputs > MOST_CLUSTERED_INPUTS
    ):
        return None
    points = move(rows.inputs, CPU).astype(np.float64)
    points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1e-300)
    tree = KDTree(points)
    distances = tree.query(points[:CLUSTER_PROBES], min(FAR_NEIGHBOUR, n_rows // 2))[0]
    radius = CLUSTER_SHARE * np.median(distances[:, -1])
    has_twin = ((distances > 0) & (distances < radius)).any(axis=1)
    is_apart = ~((distances >= radius) & (distances < CLUSTER_GAP * radius)).any(axis=1)
    if np.mean(has_twin & is_apart) < LEAST_TWINNED:
        return None
    pairs = tree.query_pairs(radius, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(n_rows, n_rows))
    return namespace(rows.inputs).asarray(connected_components(links, directed=False)[1])


def pooled(rows: Data, loss: Loss) -> tuple[Data, np.ndarray | float]:
    """Canonical rows with their replicates pooled; and the variance among those that this hides.

    A setting becomes one row, its mean, since replicates may share an error. Where the settings
    are all that there are, each becomes a few batches instead, so that every fold has them all.
    """
    can_pool = (loss.is_squares and rows.slopes is None) or rows.classes is not None
    if rows.is_streamed or rows.target_weights is not None or not can_pool:
        return rows, 0.0
    if rows.n_groups > (1 - LEAST_REPLICATED) * len(rows):
        return rows, 0.0
    xp, host = namespace(rows.inputs), rows.on_host()
    firsts = np.unique(np.asarray(host.groups), return_index=True)[1]
    totals = np.add.reduceat(host.weights, firsts)
    counts = np.maximum(totals, np.diff(firsts, append=len(rows)))
    is_batched = counts.mean() >= LEAST_BATCHED and _is_full(host.inputs[firsts])
    if rows.classes is not None:
        return _in_batches(rows) if is_batched else rows, 0.0
    weights = host.weights[:, None]
    means = np.add.reduceat(weights * host.targets, firsts) / totals[:, None]
    scatter = np.add.reduceat(weights * (host.targets - means[host.groups]) ** 2, firsts)
    hidden, settings = scatter.sum(axis=0) / totals.sum(), rows[xp.asarray(firsts)]
    settings = replace(settings, targets=xp.asarray(means), row_weights=xp.asarray(totals))
    if not is_batched:
        return settings, hidden
    # The batches' means scatter as those of so many replicates would, about the true mean.
    offsets = np.random.default_rng(0).normal(size=(BATCHES, *means.shape))
    offsets = (offsets - offsets.mean(axis=0)) / offsets.std(axis=0)
    shown = scatter / totals[:, None] * np.minimum(BATCHES / counts, 1)[:, None]
    targets = (means + np.sqrt(shown) * offsets).reshape(-1, means.shape[1])
    batches = replace(_in_batches(settings), targets=xp.asarray(targets))
    return batches, hidden - totals @ shown / totals.sum()


def _is_full(settings: np.ndarray) -> bool:
    """Whether the inputs are levels. One input's are told from a measurement's by even spacing."""
    levels = [each for column in settings.T if len(each := np.unique(column)) > 1]
    if len(levels) == 1:
        return bool(np.allclose(np.diff(levels[0]), np.ptp(levels[0]) / (len(levels[0]) - 1)))
    return len(settings) >= FULL_SHARE * prod(map(len, levels))


def _in_batches(rows: Data) -> Data:
    xp, n_rows = namespace(rows.inputs), len(rows)
    numbers = xp.arange(BATCHES * n_rows)
    copies = rows[numbers % n_rows]
    groups = numbers // n_rows * rows.n_groups + copies.groups
    return replace(copies, row_weights=copies.weights / BATCHES, groups=groups)
