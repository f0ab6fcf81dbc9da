"""`from_matlab`."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.estimators.narx import NARXRegressor
from gpu_mlp.io.foreign import Estimator, Foreign, as_dynamic, as_estimator
from gpu_mlp.io.matlab.blueprint import Blueprint
from gpu_mlp.io.matlab.generated_function import read_function
from gpu_mlp.io.matlab.reading import read_network
from gpu_mlp.io.matlab.saved_object import read_object
from gpu_mlp.io.matlab.translation import translate
from gpu_mlp.model.transforms import Standardisation


def from_matlab(
    path: str | PathLike[str], variable: str | None = None, *, classes: ArrayLike | None = None
) -> Estimator | NARXRegressor:
    """Import a network, with its input and output processing.

    The result is a `NARXRegressor` if the network has delays, a classifier if its outputs are
    probabilities, and else a regressor. It takes raw data with one *row* per example. The last two
    have ``warm_start=True``, so that `fit` trains on.

    Parameters
    ----------
    path : path
        A .mat file with a `network` object, saved with ``-v7``, which is MATLAB's default, or with
        ``-v6``. Or a .m file from `genFunction`, which is read as data and never run.
    variable : str, optional
        Which network, if a .mat file has several: "net", "results.net" or "nets{2}".
    classes : sequence, optional
        A classifier's labels, in the order of its outputs. By default they count from 1, as in
        `vec2ind`; a single output stands for the classes 0 and 1. Given these, a softmax whose
        outputs were then scaled becomes a classifier too.
    """
    with np.errstate(all="ignore"):  # What is not finite is refused afterwards, by name.
        blueprint = _read(Path(path), variable)
        foreign, lags = translate(blueprint)
    if lags.longest:
        if classes is not None:
            raise ValueError("A network with delays becomes a NARXRegressor. Drop `classes`.")
        return as_dynamic(foreign, lags, blueprint.output.ends)
    if foreign.layers[-1].activation == "softmax":
        if classes is not None:
            foreign = _unscaled(foreign)
        elif foreign.gives_probabilities:
            classes = np.arange(1, foreign.n_outputs + 1)
    return as_estimator(foreign, classes)


def _read(path: Path, variable: str | None) -> Blueprint:
    if path.suffix.lower() != ".m":
        return read_object(read_network(path, variable))
    if variable is not None:
        raise ValueError(f"{path} holds one function, and no variables. Drop `variable`.")
    return read_function(path)


def _unscaled(foreign: Foreign) -> Foreign:
    """Without the outputs' scaling, if that cannot change which of them is the greatest."""
    offset, scale = foreign.targets.offset, foreign.targets.scale
    if np.ptp(offset) or np.ptp(scale) or scale[0] < 0:
        return foreign
    return replace(foreign, targets=Standardisation.identity(foreign.n_outputs))
