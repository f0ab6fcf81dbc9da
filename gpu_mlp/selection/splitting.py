"""Putting rows in an order that depends on their values alone, and holding some out.

Rows are sorted by a seeded hash of their inputs, or of their group, and identical rows are merged
into one with their summed weight. So the order of the user's rows does not matter, integer weights
equal repeats exactly, and rows with the same inputs fall on the same side of a split.

Streamed rows are split in the same way, but are neither sorted nor merged.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gpu_mlp.backends.dispatch import CPU, host_tables
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, distinct, move, namespace
from gpu_mlp.data.data import Data
from gpu_mlp.data.streaming.table import map_reduce, rowwise, stored
from gpu_mlp.formulas.hashing import mix

HALF = np.uint64(32)
FEW_PER_GROUP = 4  # Rows. A sample keeps such groups whole.
MOST_COUNTED = 2**20  # Streamed groups. From so many of the least hashes, the rest are estimated.


def canonical_rows(data: Data, seed: int) -> Data:
    """The distinct rows of positive weight, in hash order.

    Their groups are numbered in that order. With none given, each is the rows with equal inputs.
    """
    if data.is_streamed:
        return _numbered_in_place(data, seed)
    inputs, targets, weights, groups = data.inputs, data.targets, data.weights, data.groups
    xp = namespace(inputs)
    if data.target_weights is not None:
        targets = xp.concatenate([targets, data.target_weights], axis=1)
    if data.slopes is not None:
        slopes = xp.where(xp.isnan(data.slopes), np.inf, data.slopes).reshape(len(data), -1)
        targets = xp.concatenate([targets, slopes], axis=1)
    input_hashes = _hash_rows(inputs, seed)
    group_hashes = input_hashes if groups is None else _hash_rows(groups[:, None], seed)
    whole_hashes = mix(input_hashes + _hash_rows(targets, seed + 1))
    keys = (group_hashes >> HALF << HALF) | (whole_hashes >> HALF)
    order, keys = _sorted(keys)
    weights = weights[order].astype(np.float64, copy=False)
    if not weights.all():
        kept = weights > 0
        order, keys, weights = order[kept], keys[kept], weights[kept]

    if len(suspects := xp.flatnonzero(keys[1:] == keys[:-1]) + 1):
        these, previous = order[suspects], order[suspects - 1]
        is_new = xp.ones(len(order), bool)
        is_new[suspects] = (inputs[these] != inputs[previous]).any(axis=1) | (
            targets[these] != targets[previous]
        ).any(axis=1)
        weights = _sum_runs(weights, xp.cumsum(is_new))[is_new]
        order, keys = order[is_new], keys[is_new]
    group_hashes, groups = keys >> HALF, xp.zeros(len(order), np.int64)
    groups[1:] = xp.cumsum(group_hashes[1:] != group_hashes[:-1])
    names = "inputs", "targets", "target_weights", "positions", "classes", "slopes"
    columns = {
        name: _take(each, order) for name in names if (each := getattr(data, name)) is not None
    }
    return replace(data, **columns, row_weights=weights, groups=groups)


def row_hashes(data: Data, seed: int) -> Array:
    """Of the inputs and the targets of each row in memory."""
    return mix(_hash_rows(data.inputs, seed) + _hash_rows(data.targets, seed + 1))


def _sorted(keys: Array) -> tuple[Array, Array]:
    """The stable order, and the keys in it.

    Sorting values is several times as quick as `argsort`, so each key's last bits first carry its
    place. The stable sort then has almost nothing to do.
    """
    xp, n_bits = namespace(keys), np.uint64(len(keys).bit_length())
    packed = xp.sort(keys >> n_bits << n_bits | xp.arange(len(keys)).view(np.uint64))
    rough = (packed - (packed >> n_bits << n_bits)).view(np.int64)
    keys = keys[rough]
    exact = xp.argsort(keys, kind="stable")
    return rough[exact], keys[exact]


def _take(column: Array, rows: Array) -> Array:
    is_large = host_tables.is_large_table(column)
    return host_tables.take(column, rows) if is_large else column.take(rows, axis=0)


def _sum_runs(values: Array, runs: Array) -> Array:
    """Leave each run's sum in its first place. CuPy's `bincount` adds in no fixed order."""
    reach = 1
    while (together := runs[reach:] == runs[:-reach]).any():
        values[:-reach] += together * values[reach:]
        reach *= 2
    return values


def _numbered_in_place(data: Data, seed: int) -> Data:
    keys = data.inputs if data.groups is None else data.groups[:, None]
    data = replace(data, groups=rowwise(_hash_rows, keys, seed) >> HALF)
    if not (positive := data.weights > 0).all():
        data = data[positive]
    hashes: Array = data.groups
    least = map_reduce(_least_distinct, _least_distinct, hashes)
    if len(least) < MOST_COUNTED:
        return replace(data, groups=rowwise(partial(np.searchsorted, least), hashes))
    # Hashes are uniform, so the groups lie as densely above these as among them.
    return replace(data, groups=(hashes * (len(least) / float(least[-1]))).astype(np.int64))


def _least_distinct(*hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(np.concatenate(hashes))
    return ordered[np.append(True, ordered[1:] != ordered[:-1])][:MOST_COUNTED]


def held_rows(data: Data, fraction: float, fold: int) -> Array:
    """Which rows make up the `fold`th run of about `fraction` of the groups.

    Every class keeps at least one group out of them.
    """
    groups, classes = data.groups, data.classes
    assert groups is not None  # `canonical_rows` has numbered them.
    n_held = min(max(round(fraction * data.n_groups), 1), data.n_groups - 1)
    held = stored((groups >= fold * n_held) & (groups < (fold + 1) * n_held))
    if classes is not None:
        for label in np.setdiff1d(distinct(classes[held]), distinct(classes[~held])).tolist():
            held = stored(held & (groups != groups[classes == label].max()))
    return held


def sample_of(data: Data, most: int) -> Data:
    """About so many of the canonical rows, or all if they are no more; in memory, on their device.

    Their groups are numbered afresh.
    """
    if (step := -(-len(data) // most)) == 1 and not data.is_streamed:
        return data
    if data.groups is not None and data.n_groups > len(data) / FEW_PER_GROUP:
        some = data[data.groups % step == 0]
    else:
        some = data[data.inputs.positions % step == 0] if data.is_streamed else data[::step]
    if data.is_streamed:
        some = some.on_host()
        some = some if some.groups is None else some[np.argsort(some.groups, kind="stable")]
        some = some.to(replace(data.placement, memory_limit=None))
    return _renumbered(some)


def _renumbered(data: Data) -> Data:
    if data.groups is None:
        return data
    numbers = np.unique(move(data.groups, CPU), return_inverse=True)[1]
    return replace(data, groups=namespace(data.groups).asarray(numbers))


def _hash_rows(table: Array, seed: int) -> Array:
    xp = namespace(table)
    salts = xp.asarray(
        np.random.default_rng(seed).integers(2**64, size=table.shape[1], dtype=np.uint64)
    )
    if host_tables.is_large_table(table):
        return host_tables.hash_rows(table, salts)
    hashes = xp.empty(len(table), np.uint64)
    for band in bands(table):
        values = table[band].astype(np.float64, order="C") + 0.0  # Adding 0 turns -0 into 0.
        hashes[band] = mix(values.view(np.uint64) ^ salts).sum(axis=1)
    return hashes
