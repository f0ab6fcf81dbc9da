"""Scaled rows in the order of time, and the ways to cut them into free runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral

import numpy as np

Windows = Sequence[int | None] | str

OPEN_LOOP = 1  # A window of one step feeds nothing back.
DRIVEN_WINDOWS = 32, 128, 1024
UNDRIVEN_WINDOWS = (8,)  # A series with no inputs forgets its start, so long runs teach nothing.
LEAST_HELD_ROWS = 16


@dataclass(frozen=True)
class Record:
    """Unbroken runs, one after another. The first row of each holds its initial state."""

    X: np.ndarray
    Y: np.ndarray  # The measured outputs, with NaN for a gap.
    lengths: list[int]
    lead: int = 0  # So many rows of each run only settle its state, and their errors do not count.

    def __len__(self) -> int:
        return len(self.X)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *self.lengths[:-1]])

    @property
    def ages(self) -> np.ndarray:
        return np.arange(len(self)) - self.starts.repeat(self.lengths)

    @cached_property
    def counted(self) -> np.ndarray:
        """Which entries of Y are targets."""
        return ~np.isnan(self.Y) & (self.ages >= self.lead)[:, None]

    def errors(self, outputs: np.ndarray) -> np.ndarray:
        """Those of the measured outputs, which come last; 0 where there is no target."""
        return np.where(self.counted, outputs[:, -self.Y.shape[1] :] - self.Y, 0)

    def rms(self, errors: np.ndarray) -> float:
        """Over all the targets. It is infinite for a run that has overflowed."""
        with np.errstate(all="ignore"):
            square = np.sum(np.square(errors, dtype=np.float64)) / self.counted.sum()
        return float(np.sqrt(square)) if np.isfinite(square) else np.inf

    def split(self, n_held: int, lead: int = 0, fold: int = 0) -> tuple["Record", "Record"]:
        """The other rows, and the held ones after a `lead`; or if too few, all rows twice.

        Those are the last rows, or the block that is `fold` before them.
        """
        end, edges = len(self) - fold * n_held, np.cumsum([0, *self.lengths])
        begin = max(end - n_held, 0)
        if min(len(self) - n_held - lead, end - begin) < LEAST_HELD_ROWS:
            return self, self
        rest, held = np.union1d(edges, [begin, end]), np.unique(edges.clip(begin - lead, end))
        is_other = (rest[:-1] < begin) | (rest[:-1] >= end)
        training = self.runs(rest[:-1][is_other], rest[1:][is_other])
        parts = training, self.runs(held[:-1], held[1:], lead)
        return parts if all(each.counted.any(axis=0).all() for each in parts) else (self, self)

    def cut(self, window: int | None, lead: int = 0, most_rows: float = np.inf) -> "Record":
        """Even runs of at most `window` rows, each after a `lead`. A surplus is dropped evenly."""
        begins, ends = [], []
        for start, length in zip(self.starts, self.lengths, strict=True):
            if (n_rows := length - lead) > 0:
                n_runs = -(-n_rows // (window or n_rows))
                edges = start + np.arange(n_runs + 1) * n_rows // n_runs
                begins.append(edges[:-1])
                ends.append(edges[1:] + lead)
        first, last = np.concatenate(begins), np.concatenate(ends)
        n_kept = int(np.ceil(len(first) * min(most_rows / (last - first - lead).sum(), 1)))
        kept = ((np.arange(n_kept) + 0.5) * len(first) / n_kept).astype(int)
        return self.runs(first[kept], last[kept], lead)

    def runs(self, begins: np.ndarray, ends: np.ndarray, lead: int = 0) -> "Record":
        """Copies of these spans of rows, which may overlap."""
        lengths = ends - begins
        rows = np.arange(lengths.sum()) + (ends - lengths.cumsum()).repeat(lengths)
        return replace(self, X=self.X[rows], Y=self.Y[rows], lengths=lengths.tolist(), lead=lead)


def check_windows(windows: Windows) -> tuple[int | None, ...]:
    """The windows as a tuple, once they are known to grow."""
    if isinstance(windows, Sequence | np.ndarray) and not isinstance(windows, str):
        lengths = [OPEN_LOOP, *(np.inf if each is None else each for each in windows)]
        whole = all(each is None or isinstance(each, Integral) for each in windows)
        if whole and all(short < long for short, long in pairwise(lengths)):
            return tuple(each and int(each) for each in windows)
    raise ValueError(
        "windows must be 'auto', or growing integers from 2 on, perhaps ending in None for "
        f"whole experiments, such as (32, 128, None); not {windows!r}."
    )


def plan_windows(windows: Windows, is_driven: bool, longest: int) -> list[int | None]:
    """The `windows`, up to the first that spans the `longest` experiment."""
    if isinstance(windows, str) and windows == "auto":
        windows = DRIVEN_WINDOWS if is_driven else UNDRIVEN_WINDOWS
    given = check_windows(windows)
    return [each for before, each in pairwise((OPEN_LOOP, *given)) if (before or np.inf) < longest]
