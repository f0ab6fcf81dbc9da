"""MATLAB's `processFcns`, as one scaling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_mlp.io.matlab.reading import Struct
from gpu_mlp.model.transforms import Standardisation

# Each computes (x - xoffset) * gain, plus the setting named here.
AFFINE = {"mapminmax": "ymin", "mapstd": "ymean"}


class Step(NamedTuple):
    function: str
    settings: Struct


class Port(NamedTuple):
    """An input or the output.

    A constant column that MATLAB removes has its constant as its offset, so it scales to zero.
    """

    scaling: Standardisation
    kept: np.ndarray  # The columns that meet the network.
    ends: np.ndarray  # (2, n_columns): the range in training, or infinities.

    @property
    def n_columns(self) -> int:
        return self.scaling.n_in


def read_port(steps: Sequence[Step], ends: np.ndarray) -> Port:
    n_columns = ends.shape[1]
    offset, scale, kept = np.zeros(n_columns), np.ones(n_columns), np.arange(n_columns)
    for function, settings in steps:
        if "no_change" in settings and settings.number("no_change"):
            continue
        if function in AFFINE:
            shape = (len(kept),)
            offset[kept] += scale[kept] * settings.numbers("xoffset", shape=shape)
            scale[kept] /= settings.numbers("gain", shape=shape)
            offset[kept] -= scale[kept] * settings.number(AFFINE[function])
        elif function == "removeconstantrows":
            stays = np.isin(np.arange(1, len(kept) + 1), settings.numbers("keep"))
            removed, kept = kept[~stays], kept[stays]
            # Releases differ in the name, and genFunction leaves out an input's constants.
            if field := next((name for name in ("value", "constants") if name in settings), None):
                offset[removed] += scale[removed] * settings.numbers(field, shape=(len(removed),))
        else:
            raise ValueError(
                f"{function!r}, in {settings.path}, cannot be represented: only mapminmax, "
                "mapstd and removeconstantrows can. Apply it to the data, and train without it."
            )
    return Port(Standardisation(offset, scale), kept, ends)
