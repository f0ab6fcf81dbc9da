"""The problems that are timed."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from gpu_mlp import Network


@dataclass(frozen=True)
class Case:
    name: str
    sizes: tuple[int, ...]
    n_rows: int
    dtype: str = "float64"

    def __str__(self):
        return f"{self.name}-{self.dtype}".replace(" ", "_")

    def network(self, device, seed=0):
        return Network(self.sizes, dtype=self.dtype, device=device, random_state=seed)

    def data(self):
        """A smooth random function, with a little noise."""
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.n_rows, self.sizes[0]))
        features = np.sin(X @ rng.normal(size=(self.sizes[0], 40)) * 2 / np.sqrt(self.sizes[0]))
        Y = features @ rng.normal(size=(40, self.sizes[-1])) / 4.5
        return X.astype(self.dtype), (Y + 0.01 * rng.normal(size=Y.shape)).astype(self.dtype)

    @property
    def label(self):
        narrow = ", float32" if self.dtype == "float32" else ""
        return f"{self.name}: {'-'.join(map(str, self.sizes))}, {self.n_rows:,}{narrow}"

    def flops(self):
        """The least that our iteration needs: its matrix, one factorisation, and nine passes."""
        architecture, n_rows = self.network("cpu").architecture, self.n_rows
        size = min(n_rows * self.sizes[-1], architecture.n_weights)
        if size < architecture.n_weights:
            products = size**2 / 2 * sum(link.n_in + link.n_out for link in architecture.links)
        else:  # Within a layer, symmetry spares half of the lower triangle.
            within = sum((link.n_out * link.fan_in) ** 2 for link in architecture.links)
            products = n_rows * (size**2 / 2 - within / 4)
        return 2 * (products + size**3 / 6 + 9 * n_rows * architecture.n_weights)


SMALL = Case("small", (8, 20, 1), 1030)
TALL = [
    Case("shallow", (20, 50, 1), 20_000),
    Case("deep", (8, 32, 32, 1), 20_000),
    Case("many outputs", (14, 32, 32, 8), 5000),
]
ITERATION_CASES = [SMALL, *TALL, Case("wide", (32, 256, 256, 1), 1000)]
GPU_ITERATION_CASES = [
    replace(case, name=f"{case.name} x50", n_rows=50 * case.n_rows, dtype=dtype)
    for dtype in ("float64", "float32")
    for case in TALL
]

FITS = {"sinc": (20,), "analytic": (14, 14), "naval": (30,), "kin8nm": (30,), "power": (30,)}
MANY_ROWS = {  # The rows and the noise, for the analytic function. Sampled LM takes these.
    "smooth 200k": (200_000, 0), "noisy 200k": (200_000, 0.1),
    "smooth 1M": (10**6, 0), "noisy 1M": (10**6, 0.1),
}  # fmt: skip
FITS |= dict.fromkeys(MANY_ROWS, FITS["analytic"])


def uci_table(name):
    """Its inputs and its target, as published."""
    path = Path(os.environ.get("GPU_MLP_DATA", ""), "uci", f"{name}.csv")
    if not path.is_file():
        pytest.skip(f"set GPU_MLP_DATA to a folder that holds uci/{name}.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def fit_problem(name):
    """A case, and its inputs and targets. The tables are standardised."""
    if name == "sinc":
        X = np.linspace(-1, 1, 3000)[:, None]
        Y = np.sinc(10 * X)
    elif name == "analytic" or name in MANY_ROWS:
        rng, (n_rows, noise) = np.random.default_rng(0), MANY_ROWS.get(name, (3000, 0))
        X = rng.uniform(-1, 1, (n_rows, 4))
        Y = (np.sin(2 * X[:, 0]) * X[:, 1] + np.exp(-(X[:, 2] ** 2)) * np.cos(2 * X[:, 3]))[:, None]
        Y += noise * rng.normal(size=Y.shape)
    else:
        table = np.column_stack(uci_table(name))
        table = (table - table.mean(axis=0)) / np.where(np.ptp(table, axis=0), table.std(axis=0), 1)
        X, Y = table[:, :-1].copy(), table[:, -1:].copy()
    return Case(name, (X.shape[1], *FITS[name], 1), len(X)), X, Y
