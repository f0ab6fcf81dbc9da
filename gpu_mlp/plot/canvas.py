"""What every picture needs."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Predictor: TypeAlias = Any  # Whatever has a `predict`: ours, a pipeline, or another library's.

# For users' text, in which a dollar sign is just that.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def input_names(model: Predictor, n_inputs: int) -> list[str]:
    return list(getattr(model, "feature_names_in_", (f"x{i}" for i in range(n_inputs))))
