"""From the user's columns, with their categories and gaps, to finite features.

A row has a number for each column: its value, a category's index, or NaN for a gap. Each column's
first feature keeps the column's place, and its other features follow all of those. So a column of
numbers has one position, before the encoding and after.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.data.cells import Kind
from gpu_mlp.storage import Storable, require, require_array


@dataclass(frozen=True, eq=False)
class Categories(Storable):
    """A column's categories, and the features that stand for them: `effects`, then indicators.

    Arrays have a slot for each label, one for a gap, and a last one for an unseen category. A slot
    that had no rows is unknown, and gets the features' means.
    """

    column: int
    labels: np.ndarray
    counts: np.ndarray  # (n_slots,): of training rows.
    indicated: np.ndarray  # The slots that have a feature of their own, which is 1 there, or 0.
    effects: np.ndarray  # (n_slots, any): how far each slot moves the targets.
    # (n_folds, n_slots, any): the same without each fold, so that no row's feature has its target.
    fold_effects: np.ndarray

    @property
    def n_effects(self) -> int:
        return self.effects.shape[1]

    @property
    def n_features(self) -> int:
        return self.n_effects + len(self.indicated)

    @property
    def shares(self) -> np.ndarray:
        """The indicators' means."""
        return self.counts[self.indicated] / self.counts.sum()

    def slots(self, indices: Array) -> Array:
        xp, n_labels = namespace(indices), len(self.labels)
        is_label = (indices >= 0) & (indices < n_labels)
        others = xp.where(xp.isnan(indices), n_labels, n_labels + 1)
        return xp.where(is_label, indices, others).astype(np.int64)

    def features(self, indices: Array, folds: Array | None) -> Array:
        xp, slots = namespace(indices), self.slots(indices)
        if folds is None or not self.n_effects:
            effects = xp.asarray(self.effects)[slots]
        else:
            effects = xp.asarray(self.fold_effects)[folds, slots]
        is_known = xp.asarray(self.counts > 0)[slots][:, None]
        matches = slots[:, None] == xp.asarray(self.indicated)
        return xp.concatenate([effects, xp.where(is_known, matches, xp.asarray(self.shares))], 1)

    def slot_name(self, slot: int) -> str:
        return str(self.labels[slot]) if slot < len(self.labels) else "gap"

    def check_loaded(self) -> None:
        require_array("a column's categories", self.labels, (None,), np.generic)
        n_slots = len(self.labels) + 2
        require_array("the categories' counts", self.counts, (n_slots,))
        require_array("the indicated categories", self.indicated, (None,), np.integer)
        require_array("the categories' effects", self.effects, (n_slots, None))
        require_array("the folds' effects", self.fold_effects, (None, *self.effects.shape))
        is_within = np.isin(self.indicated, range(n_slots)).all()
        require(bool(is_within and self.n_features), "a column's features do not fit it")


@dataclass(frozen=True, eq=False)
class Encoding(Storable):
    """A gap among numbers takes its column's fill; in a `marked` column it sets an indicator too.

    The features are the columns' first ones; those indicators; and the categories' other features.
    """

    fills: np.ndarray  # (n_columns,): the medians.
    booleans: np.ndarray  # (n_columns,)
    gap_counts: np.ndarray  # (n_columns,): of training rows, in columns of numbers.
    marked: np.ndarray  # The numbers of some columns.
    categories: tuple[Categories, ...]
    least_count: float  # A category or a gap with fewer rows is rare.
    typical: np.ndarray  # (any, n_columns): evenly spaced quantiles of each column, shuffled.
    block_rows: int | None = None  # Of a typical category, if the rows came sorted by a column.

    @property
    def n_columns(self) -> int:
        return len(self.fills)

    @property
    def n_features(self) -> int:
        return len(self.sources)

    @cached_property
    def is_plain(self) -> bool:
        """Whether rows without gaps are their own features."""
        return not self.categories and not len(self.marked)

    @cached_property
    def sources(self) -> np.ndarray:
        """Each feature's column."""
        more = [np.full(each.n_features - 1, each.column) for each in self.categories]
        return np.concatenate([np.arange(self.n_columns), self.marked, *more])

    @cached_property
    def measured(self) -> np.ndarray:
        """Which features are the user's own numbers."""
        measured = np.arange(self.n_features) < self.n_columns
        measured[[each.column for each in self.categories]] = False
        return measured

    @cached_property
    def indicators(self) -> np.ndarray:
        """Which features are 1 for a category or a gap."""
        indicators = ~self.measured
        for each, places in self.placed():
            indicators[places[: each.n_effects]] = False
        return indicators

    def placed(self) -> Iterator[tuple[Categories, np.ndarray]]:
        """Each column of categories, with the places of its features."""
        return zip(self.categories, self._places, strict=True)

    def categories_of(self, column: int) -> Categories | None:
        return next((each for each in self.categories if each.column == column), None)

    def kind_of(self, column: int) -> Kind:
        if not self.measured[column]:
            return "category"
        return "boolean" if self.booleans[column] else "number"

    def apply(self, rows: Array, folds: Array | None = None) -> Array:
        """The features. Training rows come with their `folds`."""
        xp = namespace(rows)
        gaps = xp.isnan(rows)
        filled = xp.where(gaps, xp.asarray(self.fills.astype(rows.dtype)), rows)
        if self.is_plain:
            return filled
        features, n_columns = xp.empty((len(rows), self.n_features), rows.dtype), self.n_columns
        features[:, :n_columns] = filled
        features[:, n_columns : n_columns + len(self.marked)] = gaps[:, xp.asarray(self.marked)]
        for each, places in self.placed():
            features[:, xp.asarray(places)] = each.features(rows[:, each.column], folds)
        return features

    def pull_back(self, slopes: Array, rows: Array) -> Array:
        """Derivatives by the features, as those by the columns: 0 for a category or a gap."""
        xp = namespace(rows)
        varies = ~xp.isnan(rows) & xp.asarray(self.measured[: self.n_columns])
        return xp.where(varies[:, None], slopes[..., : self.n_columns], 0.0)

    def counts_at(self, rows: Array) -> Array:
        """For each cell, the training rows that had its category or gap; infinity for a number."""
        xp = namespace(rows)
        counts = xp.where(xp.isnan(rows), xp.asarray(self.gap_counts), np.inf)
        for each in self.categories:
            counts[:, each.column] = xp.asarray(each.counts)[each.slots(rows[:, each.column])]
        return counts

    def feature_names(self, names: list[str]) -> list[str]:
        """From those of the columns."""
        features = np.array(names, object)[self.sources]
        features[self.n_columns : self.n_columns + len(self.marked)] += ": gap"
        for each, places in self.placed():
            effects = [f"effect {k}" for k in range(each.n_effects)]
            parts = [*effects, *map(each.slot_name, each.indicated)]
            features[places] = [f"{names[each.column]}: {part}" for part in parts]
        return features.tolist()

    def check_sizes(self, n_columns: int) -> None:
        require_array("the gaps' fills", self.fills, (n_columns,))
        require_array("the boolean columns", self.booleans, (n_columns,), np.bool_)
        require_array("the gaps' counts", self.gap_counts, (n_columns,))
        require_array("the marked columns", self.marked, (None,), np.integer)
        require_array("the typical rows", self.typical, (None, n_columns))
        special = [*self.marked, *(each.column for each in self.categories)]
        is_within = len(set(special) & set(range(n_columns))) == len(special)
        require(is_within, "the encoding does not fit the columns")
        for each in self.categories:
            each.check_loaded()

    @cached_property
    def _places(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.sources == each.column) for each in self.categories]
