"""What saving is for every estimator: its parameters, less any that are code."""

from sklearn.base import BaseEstimator

from gpu_mlp import storage
from gpu_mlp.backends.dispatch import is_usable
from gpu_mlp.checks import warn


def save(estimator: BaseEstimator, path: storage.FilePath) -> None:
    given = estimator.get_params()
    code = {name for name, value in given.items() if not storage.can_store(value)}
    if left_out := sorted(name for name in code if name.rpartition("__")[0] not in code):
        warn(
            f"A file holds no code, so it leaves out {' and '.join(left_out)}. The loaded "
            "model predicts the same; set them again before it trains on.",
        )
    storage.write(path, "model", estimator)


def storable_parameters(estimator: BaseEstimator) -> storage.Record:
    given = estimator.get_params(deep=False)
    return {name: value for name, value in given.items() if storage.can_store(value)}


def usable_parameters(saved: storage.Record) -> storage.Record:
    """The same, but for a device that this machine lacks."""
    return saved if is_usable(saved.get("device", "auto")) else saved | {"device": "auto"}
