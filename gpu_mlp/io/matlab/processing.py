"""MATLAB's `processFcns`, as one scaling."""

import numpy as np

from gpu_mlp.io.matlab.reading import Struct
from gpu_mlp.model.transforms import Standardisation

# Each computes (x - xoffset) * gain, plus the setting named here.
AFFINE = {"mapminmax": "ymin", "mapstd": "ymean"}


def read_processing(port: Struct) -> tuple[Standardisation, np.ndarray]:
    """An input's or an output's scaling, and the columns that reach the network.

    A constant column that MATLAB removes has its constant as its offset, so it scales to zero.
    """
    n_columns = len(port.numbers("range")) // 2
    offset, scale, kept = np.zeros(n_columns), np.ones(n_columns), np.arange(n_columns)
    for position, name in enumerate(port.texts("processFcns")):
        settings = port.struct("processSettings", position)
        if "no_change" in settings and settings.number("no_change"):
            continue
        if name in AFFINE:
            shape = (len(kept),)
            offset[kept] += scale[kept] * settings.numbers("xoffset", shape=shape)
            scale[kept] /= settings.numbers("gain", shape=shape)
            offset[kept] -= scale[kept] * settings.number(AFFINE[name])
        elif name == "removeconstantrows":
            stays = np.isin(np.arange(1, len(kept) + 1), settings.numbers("keep"))
            removed, kept = kept[~stays], kept[stays]
            field = "value" if "value" in settings else "constants"  # Releases differ.
            offset[removed] += scale[removed] * settings.numbers(field, shape=(len(removed),))
        else:
            raise ValueError(
                f"{name!r}, in {port.path}.processFcns, cannot be represented: only mapminmax, "
                "mapstd and removeconstantrows can. Apply it to the data, and train without it."
            )
    return Standardisation(offset, scale), kept
