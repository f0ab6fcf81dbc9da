"""`load`."""

from collections.abc import Iterable
from typing import Any

from gpu_mlp import storage
from gpu_mlp.estimators import format_1
from gpu_mlp.formulas.activations import Activation


def load(path: storage.FilePath, *, activations: Iterable[Activation] = ()) -> Any:
    """Open an estimator or a `Network` that `save` wrote, on any machine. It runs no code.

    A checkpoint opens as the model so far.
    A model with an `Activation` of your own needs that among `activations`.
    """
    supplied = {activation.name: activation for activation in activations}
    return storage.read(path, "model", supplied, {1: format_1.READERS})
