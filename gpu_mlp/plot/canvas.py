"""What every picture needs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Predictor = Any  # Whatever has a `predict`: ours, a pipeline, or another library's.

# For users' text, in which a dollar sign is just that.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}
WIDE_RATIO = 300  # On a logarithmic axis that spans more, the powers of ten are ticks enough.


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def set_logarithmic(ax: "Axes", which: str) -> None:
    """For "x", "y" or "xy". The ticks read 2, 5 and 10, rather than as powers."""
    from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter

    for name in which:
        ax.set(**{f"{name}scale": "log"})
        axis = getattr(ax, f"{name}axis")
        low, high = sorted(axis.get_view_interval())
        if high < WIDE_RATIO * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 8 * low else AutoLocator())
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())


def shortened(text: str, most: int) -> str:
    """On one line, and without its middle if that would crowd the picture out."""
    line = "".join(letter if letter.isprintable() else " " for letter in text)
    return line if len(line) <= most else f"{line[: most - 6]}…{line[-5:]}"


def input_names(model: Predictor, n_inputs: int) -> list[str]:
    return list(getattr(model, "feature_names_in_", (f"x{i}" for i in range(n_inputs))))
