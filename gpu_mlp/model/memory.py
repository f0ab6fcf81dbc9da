"""What a model remembers of its training rows, none of which it keeps."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_mlp.model.density import Density
from gpu_mlp.model.model import Model
from gpu_mlp.storage import Storable, require, require_array


@dataclass(frozen=True, eq=False)
class Memory(Storable):
    n_rows: float  # Distinct ones. Those that later rows overruled count in part.
    n_chosen_on: float  # How many there were when the layers and the scaling were chosen.
    hashes: np.ndarray  # The least of the rows', in order: a fair sample by which to know them.
    density: Density
    is_learnt: bool = False  # Training on them was not cut short.
    # For each network, F with F^T F the curvature of the rows' loss; None if error bars hold it.
    factors: tuple[np.ndarray | None, ...] = ()

    def without_curvature(self) -> Self:
        return replace(self, factors=())

    def check_sizes(self, model: Model) -> None:
        require_array("the rows' hashes", self.hashes, (None,), np.uint64)
        self.density.check_sizes(model.columns.n_features)
        require(len(self.factors) in (0, len(model.networks)), "a network's curvature is missing")
        for factor in (each for each in self.factors if each is not None):
            shape = None, model.architecture.n_weights
            require_array("a network's curvature", factor, shape, np.float32)
