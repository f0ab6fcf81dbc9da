"""Losses, each in the form of a least-squares problem.

A formula sees one output of one row: v and the activation's y, slope and bend there, the target,
and a weight. It returns

- `loss`: twice the weighted loss, so that for squared error the sum over rows is S;
- `residual` and `gain`, such that gain * residual is the loss's derivative by v and gain**2 its
  Gauss-Newton curvature. The gain seeds the Marquardt sensitivities in place of the slope;
- `bend`, such that gain**2 + bend * residual is the exact curvature. For squared error it is the
  residual's second derivative, which geodesic acceleration needs.

Under softmax, v is log y, and the kernels couple the outputs' gains.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import log1p, sqrt

from gpu_mlp.checks import check_choice, check_number
from gpu_mlp.formulas.activations import Activation, softplus

Terms = tuple[float, float, float, float]

# Keeps a residual finite where the network is sure and wrong. It cancels in gain * residual.
LEAST_VARIANCE = 1e-30


@dataclass(frozen=True)
class Loss:
    """A loss's name, and its formula under one output activation."""

    name: str
    formula: Callable[[float, float, float, float, float, float], Terms]


def squared_error(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> Terms:
    root = sqrt(weight)
    residual = root * (y - target)
    return residual * residual, residual, root * slope, root * bend


def cross_entropy(surprise: float, error: float, variance: float, weight: float) -> Terms:
    root = sqrt(weight)
    spread = sqrt(LEAST_VARIANCE if variance < LEAST_VARIANCE else variance)
    return 2 * weight * surprise, root * error / spread, root * spread, 0.0


def logistic_cross_entropy(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> Terms:
    # Equal to softplus(v) - target * v, which would cancel to nothing on well-fitted rows.
    tail, _slope, _bend = softplus(-abs(v))
    surprise = tail + v * (-target if v < 0 else 1 - target)
    return cross_entropy(surprise, y - target, slope, weight)


def softmax_cross_entropy(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> Terms:
    return cross_entropy(-target * v, y - target, y, weight)


CROSS_ENTROPIES = {"logistic": logistic_cross_entropy, "softmax": softmax_cross_entropy}


def reweighted(
    loss: float,
    share: float,
    log_change: float,
    error: float,
    slope: float,
    bend: float,
    weight: float,
) -> Terms:
    """Squared error times a `share`, whose logarithm has the slope `log_change`."""
    root = sqrt(weight * share)
    return weight * loss, root * error, root * slope, root * (bend + slope * slope * log_change)


@cache
def robust_losses(scale: float) -> dict[str, Callable[..., Terms]]:
    """Losses that are squared error for errors well under `scale`, and grow more slowly beyond."""

    def huber(v: float, y: float, slope: float, bend: float, target: float, weight: float) -> Terms:
        error = y - target
        if abs(error) <= scale:
            return squared_error(v, y, slope, bend, target, weight)
        loss = scale * (2 * abs(error) - scale)
        return reweighted(loss, scale / abs(error), -1 / error, error, slope, bend, weight)

    def cauchy(
        v: float, y: float, slope: float, bend: float, target: float, weight: float
    ) -> Terms:
        error = y - target
        ratio = error / scale
        share = 1 / (1 + ratio * ratio)
        loss = scale * scale * log1p(ratio * ratio)
        return reweighted(loss, share, -2 * share * ratio / scale, error, slope, bend, weight)

    return {"huber": huber, "cauchy": cauchy}


def find_loss(name: str, output_activation: Activation, scale: float = 1.0) -> Loss:
    """Return the named loss for a network that ends in `output_activation`."""
    check_choice("loss", name, ("auto", "squared_error", "cross_entropy", "huber", "cauchy"))
    check_number("loss_scale", scale, positive=True)
    if name in ("huber", "cauchy"):
        return Loss(name, robust_losses(float(scale))[name])
    formula = CROSS_ENTROPIES.get(output_activation.name)
    if name == "squared_error" or (name == "auto" and formula is None):
        return Loss("squared_error", squared_error)
    if formula is None:
        raise ValueError(
            f"Cross-entropy needs probabilities, which {output_activation.name!r} outputs are not. "
            "Use output_activation='logistic' or 'softmax', or loss='squared_error'."
        )
    return Loss("cross_entropy", formula)
