"""Choosing the `Encoding` that suits the training rows, and giving rows their features."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import move, namespace
from gpu_mlp.data.cells import UNSEEN
from gpu_mlp.data.data import Data
from gpu_mlp.fitting.effects import category_effects, folds_of, n_effects, scaled_targets
from gpu_mlp.model.columns import Columns
from gpu_mlp.model.encoding import Categories, Encoding
from gpu_mlp.objective.penalties import some_rows

N_TYPICAL, SAMPLE_ENTRIES, LEAST_SAMPLE, MOST_SAMPLE = 12, 2**15, 64, 1000
RARE_COUNT, RARE_SHARE = 5, 0.05  # A rare category is under both.
# LM's cost grows with the square of the features, so indicators are rationed.
MOST_FEATURES, LEAST_SPARE = 64, 8  # However many the columns, there may be so many more.
TELLING = 3  # Standard errors between the targets with a gap and those without.
FEW_CATEGORIES, LEAST_MEAN_COUNT = 12, 8  # More, with fewer rows each, are mostly noise.
LEAST_BLOCK = 5  # Rows. Shorter runs are what identifiers have, in any order.


def plain_encoding(inputs: Array, booleans: np.ndarray | bool) -> Encoding:
    """For numbers with no gaps, which may be streamed. A sample gives fills for later gaps."""
    n_columns = inputs.shape[1]
    sample = some_rows(inputs, int(np.clip(SAMPLE_ENTRIES // n_columns, LEAST_SAMPLE, MOST_SAMPLE)))
    ordered = np.sort(sample, axis=0)
    return Encoding(
        fills=ordered[len(sample) // 2],
        booleans=np.full(n_columns, booleans),
        gap_counts=np.zeros(n_columns),
        marked=np.zeros(0, np.int64),
        categories=(),
        least_count=1.0,
        typical=_shuffled(ordered[(_typical_shares() * len(sample)).astype(int)]),
    )


def choose_encoding(
    given: Data, labels: Mapping[int, np.ndarray], booleans: np.ndarray | bool
) -> Encoding:
    """For rows in memory. `labels` has those of each column of categories."""
    rows = given.on_host()
    rows = rows[rows.weights > 0]
    counts = rows.weights / min(rows.weights.mean(), 1)
    rows, gaps = replace(rows, row_weights=counts), np.isnan(rows.inputs)
    if gaps.all():
        raise ValueError("X contains NaN or an empty cell everywhere. Pass some values.")
    # An empty column says nothing of its kind, and any later value is as unseen as a category.
    empty = dict.fromkeys(np.flatnonzero(gaps.all(axis=0)).tolist(), np.zeros(0, object))
    categories = [_indicated(rows, *each) for each in sorted({**empty, **labels}.items())]
    gap_counts = counts @ gaps
    gap_counts[[each.column for each in categories]] = 0
    shares = np.append(0.5, _typical_shares())
    quantiles = np.column_stack([_quantiles(each, counts, shares) for each in rows.inputs.T])
    encoding = Encoding(
        fills=np.nan_to_num(quantiles[0]),
        booleans=np.full(gaps.shape[1], booleans),
        gap_counts=gap_counts,
        marked=np.flatnonzero(gap_counts),
        categories=tuple(categories),
        least_count=float(min(RARE_COUNT, RARE_SHARE * counts.sum())),
        typical=_shuffled(quantiles[1:]),
        block_rows=_block_rows(rows.inputs[:, list(labels)]),
    )
    return _rationed(encoding, rows)


def with_features(rows: Data, columns: Columns, *, are_held: bool) -> Data:
    """Unless they `are_held` out of training, no row's features come from its own fold."""
    encoding, folds = columns.encoding, None
    assert encoding is not None
    if not are_held and any(each.n_effects for each in encoding.categories):
        folds = namespace(rows.inputs).asarray(folds_of(rows.on_host(), encoding))
    return replace(rows, inputs=encoding.apply(rows.inputs, folds))


def refuse_unlearnable(rows: Data, columns: Columns) -> None:
    """Refuse further training on a category or a gap for which the model has no feature."""
    encoding = columns.encoding
    assert encoding is not None
    is_new = move((encoding.counts_at(rows.inputs) == 0) & (rows.weights > 0)[:, None], CPU)
    # Where effects stand for the categories, new ones are usual, and count as average.
    is_new[:, [each.column for each in encoding.categories if each.n_effects]] = False
    if is_new.any():
        row, column = np.argwhere(is_new)[0].tolist()
        found = "a gap (NaN)" if np.isnan(float(rows.inputs[row, column])) else "a category"
        raise ValueError(
            f"Row {row} has {found} in column {columns.input_title(column)} that the model's "
            "first rows did not have, so it has no weights to learn it with. Drop such rows, or "
            "fit afresh on all the rows with warm_start=False."
        )


def _indicated(rows: Data, column: int, labels: np.ndarray) -> Categories:
    """With an indicator for each slot that has rows; or where there are two, for the second."""
    n_slots = len(labels) + 2
    slots = np.nan_to_num(rows.inputs[:, column], nan=len(labels)).astype(np.int64)
    counts = np.bincount(slots, rows.weights, n_slots)
    present = np.flatnonzero(counts)
    indicated = present[1:] if len(present) == 2 else present
    none = np.zeros((n_slots, 0))
    return Categories(column, labels, counts, indicated, none, none[None])


def _rationed(encoding: Encoding, rows: Data) -> Encoding:
    """With too many features, gaps that tell nothing lose their indicators.

    Then the columns with the most categories take effects instead, until the features are few.
    """
    most = max(MOST_FEATURES, encoding.n_columns + LEAST_SPARE)
    if encoding.n_features > most:
        encoding = replace(encoding, marked=_telling_gaps(rows, encoding.marked))
    width, wide, excess = n_effects(rows), [], encoding.n_features - most
    for each in sorted(encoding.categories, key=lambda each: -each.n_features):
        is_thin = each.n_features > max(FEW_CATEGORIES, each.counts.sum() / LEAST_MEAN_COUNT)
        if is_thin or (excess > 0 and each.n_features > width):
            wide.append(each)
            excess -= each.n_features - width
    if not wide:
        return encoding
    emptied = {each.column: replace(each, indicated=each.indicated[:1]) for each in wide}
    narrow = _with_categories(encoding, emptied)
    others = narrow.apply(rows.inputs)[:, ~np.isin(narrow.sources, list(emptied))]
    found = category_effects(rows, folds_of(rows, encoding), wide, others)
    return _with_categories(
        encoding,
        {
            each.column: Categories(each.column, each.labels, each.counts, each.indicated[:0], *own)
            for each, own in zip(wide, found, strict=True)
        },
    )


def _telling_gaps(rows: Data, columns: np.ndarray) -> np.ndarray:
    weights, gaps = rows.weights, np.isnan(rows.inputs[:, columns])
    centred = gaps - weights @ gaps / weights.sum()
    sums = (centred.T * weights) @ scaled_targets(rows)
    return columns[(sums**2).max(axis=1) > TELLING**2 * (weights @ centred**2)]


def _with_categories(encoding: Encoding, changed: Mapping[int, Categories]) -> Encoding:
    categories = tuple(changed.get(each.column, each) for each in encoding.categories)
    return replace(encoding, categories=categories)


def _block_rows(indices: np.ndarray) -> int | None:
    """The shortest mean run of one category, among columns whose categories seldom come back."""
    columns = np.nan_to_num(indices.T, nan=UNSEEN)
    counts = [(np.count_nonzero(np.diff(each)) + 1, len(np.unique(each))) for each in columns]
    lengths = [len(indices) // int(n_runs) for n_runs, n_labels in counts if n_runs <= 2 * n_labels]
    return min((each for each in lengths if LEAST_BLOCK <= each < len(indices)), default=None)


def _quantiles(values: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Values that occur, or NaN if none does."""
    if not (known := ~np.isnan(values)).any():
        return np.full(len(shares), np.nan)
    found = np.quantile(values[known], shares, weights=counts[known], method="inverted_cdf")
    return found.astype(np.float64)


def _typical_shares() -> np.ndarray:
    return (np.arange(N_TYPICAL) + 0.5) / N_TYPICAL


def _shuffled(quantiles: np.ndarray) -> np.ndarray:
    """So that the columns do not all rise together."""
    return np.random.default_rng(0).permuted(quantiles, axis=0)
