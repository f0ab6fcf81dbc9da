"""Small tables, each of which makes the default fit put several features into one model."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpu_mlp import MLPClassifier, MLPRegressor

WOODS = np.array(["ash", "oak", "pine"])  # Sorted, so that a place here is an index in C.


@dataclass
class Table:
    """`numbers` are the inputs as exports take them; `woods` is the column of indices, if any."""

    numbers: np.ndarray
    y: np.ndarray
    woods: int | None = None
    kind: type = MLPRegressor
    settings: dict = field(default_factory=dict)
    slopes: np.ndarray | None = None

    def typed(self, numbers=None):
        """As a user holds them."""
        numbers = self.numbers if numbers is None else numbers
        if self.woods is None:
            return numbers
        frame = pd.DataFrame(numbers).add_prefix("x")
        frame[f"x{self.woods}"] = WOODS[numbers[:, self.woods].astype(int)]
        return frame

    def fit(self):
        model = self.kind(max_iter=20, random_state=0, **self.settings)
        given = {} if self.slopes is None else {"slopes": self.slopes}
        return model.fit(self.typed(), self.y, **given)


def beams(rng, n_rows):
    """A load over four decades, a span and a wood; and the sag, which is a power law."""
    load, span = 10 ** rng.uniform(0, 4, n_rows), rng.uniform(1, 2, n_rows)
    wood = rng.integers(3, size=n_rows)
    return np.column_stack([load, span, wood]), load**0.8 * span**2 / (1 + wood)


def decades_with_categories_and_gaps(rng):
    X, sag = beams(rng, 80)
    X[9::9, 1] = np.nan
    return Table(X, sag * np.exp(0.02 * rng.normal(size=80)), woods=2)


def decades_with_categories_and_slopes(rng):
    X, sag = beams(rng, 30)
    slopes = np.column_stack([0.8 * sag / X[:, 0], 2 * sag / X[:, 1], np.full(30, np.nan)])
    return Table(X, sag, woods=2, slopes=slopes)


def curves_with_categories(rng):
    X, _ = beams(rng, 60)
    curves = np.sin(X[:, [1]] + np.linspace(0, 2, 20)) * (1 + X[:, [2]]) + np.log(X[:, [0]])
    return Table(X, curves + 0.01 * rng.normal(size=curves.shape), woods=2)


def committee_of_classifiers_with_gaps(rng):
    X, sag = beams(rng, 90)
    X[9::9, 1] = np.nan
    grades = np.array(["stiff", "fair", "weak"])[np.digitize(sag, np.quantile(sag, [0.33, 0.67]))]
    return Table(X, grades, woods=2, kind=MLPClassifier, settings={"n_networks": 2})


def spectra(rng):
    amounts, axis = rng.uniform(1, 2, (120, 2)), np.linspace(0, 3, 105)
    X = amounts @ np.exp(-((axis - [[1], [2]]) ** 2)) + 0.01 * rng.normal(size=(120, 105))
    return Table(X, amounts[:, 0] / amounts[:, 1])


KINDS = (
    decades_with_categories_and_gaps,
    decades_with_categories_and_slopes,
    curves_with_categories,
    committee_of_classifiers_with_gaps,
    spectra,
)
