"""Where a model's training inputs lay: a few Gaussian cells, from which points can be drawn."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpu_mlp.storage import Storable, require_array

SPLITS, MOST_CELLS = 3, 16
LEAST_ROWS = 8  # In a cell, so that none gives a row away.
MOST_AXES = 16


class Cell(NamedTuple):
    n_rows: float
    weight: float
    mean: np.ndarray
    axes: np.ndarray  # The covariance is axes^T axes.
    box: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, weights: np.ndarray) -> Self:
        shares = weights / weights.sum()
        mean, box = shares @ points, np.stack([points.min(axis=0), points.max(axis=0)])
        axes = _few_axes(np.sqrt(shares)[:, None] * (points - mean), box)
        return cls(len(points), weights.sum(), mean, axes, box)

    def joined(self, other: "Cell") -> "Cell":
        weight = self.weight + other.weight
        mine, theirs, gap = self.weight / weight, other.weight / weight, other.mean - self.mean
        axes = [mine**0.5 * self.axes, theirs**0.5 * other.axes, (mine * theirs) ** 0.5 * gap]
        box = np.sort(np.vstack([self.box, other.box]), axis=0)[[0, -1]]
        n_rows, mean = self.n_rows + other.n_rows, self.mean + theirs * gap
        return Cell(n_rows, weight, mean, _few_axes(np.vstack(axes), box), box)


@dataclass(frozen=True, eq=False)
class Density(Storable):
    """The fields of its `Cell`s, stacked. It is in the user's units."""

    counts: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    boxes: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, weights: np.ndarray) -> Self:
        parts, unit = [np.arange(len(points))], _in_unit_box(points, points)
        for _ in range(SPLITS):
            parts = [half for part in parts for half in _halves(unit, part)]
        return cls._stacked([Cell.of(points[part], weights[part]) for part in parts])

    @property
    def weight(self) -> float:
        return float(self.weights.sum())

    def joined(self, other: "Density", share: float = 1) -> Self:
        """Both, with this one's weights times `share`. The cells that lose least by it merge."""
        cells = [each._replace(weight=share * each.weight) for each in self._cells] + other._cells
        while len(cells) > 1:
            both = self._stacked(cells)
            is_small = both.counts < LEAST_ROWS
            if len(cells) <= MOST_CELLS and not is_small.any():
                break
            means = _in_unit_box(both.means, both.boxes.reshape(-1, both.means.shape[1]))
            costs = ((means[:, None] - means) ** 2).sum(axis=2) + np.diag([np.inf] * len(cells))
            if is_small.any():
                costs[~is_small] = np.inf
            first, second = sorted(divmod(int(costs.argmin()), len(cells)))
            cells[first] = cells[first].joined(cells.pop(second))
        return self._stacked(cells)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """About so many points, and their weights. A light cell gets more than its share."""
        shares = (self.weights / self.weight + 1 / len(self.weights)) / 2
        points, weights = [], []
        for cell, size in zip(self._cells, np.ceil(count * shares).astype(int), strict=True):
            # Even steps reach the corners that designs fill, and stray less than normal ones.
            steps = rng.uniform(-(3**0.5), 3**0.5, (size, len(cell.axes)))
            points.append((cell.mean + steps @ cell.axes).clip(*cell.box))
            weights.append(np.full(size, cell.weight / size))
        return np.concatenate(points), np.concatenate(weights)

    def check_sizes(self, n_inputs: int) -> None:
        require_array("the density's counts", self.counts, (None,))
        shapes = {
            "weights": (),
            "means": (n_inputs,),
            "axes": (min(n_inputs, MOST_AXES), n_inputs),
            "boxes": (2, n_inputs),
        }
        for name, shape in shapes.items():
            require_array(f"the density's {name}", getattr(self, name), (len(self.counts), *shape))

    @property
    def _cells(self) -> list[Cell]:
        return list(map(Cell, self.counts, self.weights, self.means, self.axes, self.boxes))

    @classmethod
    def _stacked(cls, cells: list[Cell]) -> Self:
        return cls(*(np.array(field, np.float64) for field in zip(*cells, strict=True)))


def _widths(points: np.ndarray) -> np.ndarray:
    widths = np.ptp(points, axis=0)
    return np.where(widths > 0, widths, 1)


def _in_unit_box(points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return (points - bounds.min(axis=0)) / _widths(bounds)


def _halves(points: np.ndarray, part: np.ndarray) -> list[np.ndarray]:
    """The part, cut through its mean across a long direction, if both sides have enough rows."""
    if len(part) < 2 * LEAST_ROWS:
        return [part]
    centred = points[part] - points[part].mean(axis=0)
    along = centred[:, (centred**2).sum(axis=0).argmax()]
    side = centred @ (along @ centred) > 0
    is_even = LEAST_ROWS <= side.sum() <= len(part) - LEAST_ROWS
    return [part[side], part[~side]] if is_even else [part]


def _few_axes(deviations: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The main axes of deviations^T deviations, whatever the columns' units."""
    (n_rows, n_inputs), widths = deviations.shape, _widths(box)
    if min(n_rows, n_inputs) > (enough := 4 * MOST_AXES):  # Random sums keep the covariance.
        mixing = np.random.default_rng(0).normal(size=(enough, n_rows))
        deviations = mixing @ deviations / enough**0.5
    _, lengths, directions = np.linalg.svd(deviations / widths, full_matrices=False)
    axes = np.zeros((min(n_inputs, MOST_AXES), n_inputs))
    axes[: len(lengths)] = (lengths[:, None] * directions * widths)[: len(axes)]
    return axes
