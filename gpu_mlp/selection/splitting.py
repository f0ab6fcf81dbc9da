"""Putting rows in an order that depends on their values alone, and holding some out.

Rows are sorted by a seeded hash of their inputs, or of their group, and identical rows are merged
into one with their summed weight. So the order of the user's rows does not matter, integer weights
equal repeats exactly, and rows with the same inputs fall on the same side of a split.

Rows that come in blocks are split in the same way, but are neither sorted nor merged.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpu_mlp.backends.dispatch import host_tables
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import bands, distinct, namespace
from gpu_mlp.data.streaming.table import Table, map_reduce, rowwise, stored
from gpu_mlp.formulas.hashing import mix

HALF = np.uint64(32)
MOST_COUNTED = 2**20  # Units in blocks. From so many of the least hashes, the rest are estimated.


@dataclass(frozen=True)
class Sample:
    """Weighted rows. Rows with the same `unit` are never split up."""

    inputs: Array
    targets: Array
    weights: Array
    units: Array
    positions: Array  # In the user's data.
    known: Array | None = None  # Like `targets`: False where one is missing.
    classes: Array | None = None  # Each row's, if there are classes.

    def __getitem__(self, rows: Array | slice) -> "Sample":
        return Sample(*(None if column is None else column[rows] for column in vars(self).values()))

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @property
    def n_targets(self) -> int:
        return self.targets.size if self.known is None else int(self.known.sum())

    def mean_of(self, values: Array) -> float:
        """The weighted mean of a value for each row and known target."""
        weights = self.weights[:, None] * (0 * values + 1 if self.known is None else self.known)
        return float((weights * values).sum() / weights.sum())

    def fold_weights(self, held: list[Array]) -> tuple[Array, Array]:
        """Each fold's row weights for training, and for validation on its `held` rows."""
        validation = self.weights * rowwise(lambda *masks: namespace(masks[0]).stack(masks), *held)
        return self.weights - validation, validation


def canonical_sample(sample: Sample, groups: Array | None, seed: int) -> Sample:
    """The distinct rows of positive weight, in hash order. Units are numbered in that order."""
    inputs, targets, weights = sample.inputs, sample.targets, sample.weights
    if isinstance(inputs, Table):
        return _numbered_in_place(sample, groups, seed)
    xp = namespace(inputs)
    if sample.known is not None:
        targets = xp.concatenate([targets, sample.known], axis=1)
    input_hashes = _hash_rows(inputs, seed)
    unit_hashes = input_hashes if groups is None else _hash_rows(groups[:, None], seed)
    row_hashes = mix(input_hashes + _hash_rows(targets, seed + 1))
    keys = (unit_hashes >> HALF << HALF) | (row_hashes >> HALF)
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
    unit_hashes, units = keys >> HALF, xp.zeros(len(order), np.int64)
    units[1:] = xp.cumsum(unit_hashes[1:] != unit_hashes[:-1])
    rows = {
        name: None if column is None else _take(column, order)
        for name, column in vars(sample).items()
        if name not in ("weights", "units")
    }
    return Sample(**rows, weights=weights, units=units)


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


def _numbered_in_place(sample: Sample, groups: Table | None, seed: int) -> Sample:
    keys = sample.inputs if groups is None else groups[:, None]
    sample = replace(sample, units=rowwise(_hash_rows, keys, seed) >> HALF)
    if not (positive := sample.weights > 0).all():
        sample = sample[positive]
    least = map_reduce(_least_distinct, _least_distinct, sample.units)
    if len(least) < MOST_COUNTED:
        return replace(sample, units=rowwise(partial(np.searchsorted, least), sample.units))
    # Hashes are uniform, so the units lie as densely above these as among them.
    return replace(sample, units=(sample.units * (len(least) / float(least[-1]))).astype(np.int64))


def _least_distinct(*hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(np.concatenate(hashes))
    return ordered[np.append(True, ordered[1:] != ordered[:-1])][:MOST_COUNTED]


def held_rows(sample: Sample, fraction: float, fold: int) -> Array:
    """Which rows make up the `fold`th run of about `fraction` of the units.

    Every class keeps at least one unit out of them.
    """
    units, classes = sample.units, sample.classes
    n_held = min(max(round(fraction * sample.n_units), 1), sample.n_units - 1)
    held = stored((units >= fold * n_held) & (units < (fold + 1) * n_held))
    if classes is not None:
        for label in np.setdiff1d(distinct(classes[held]), distinct(classes[~held])).tolist():
            held = stored(held & (units != units[classes == label].max()))
    return held


def split_off(sample: Sample, held: Array) -> tuple[Sample, Sample | None]:
    """The other rows, and the `held` ones if there are any."""
    n_rows = int(held.sum())
    if n_rows == 0:
        return sample, None
    if not isinstance(held, Table) and held[:n_rows].all():
        return sample[n_rows:], sample[:n_rows]  # The usual case, in which views will do.
    return sample[~held], sample[held]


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
