"""Losses, each in the form of a least-squares problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import exp, log, log1p, sqrt
from typing import Any, ClassVar, Literal

from gpu_mlp.checks import check_choice, check_fraction, check_number, warn
from gpu_mlp.formulas.activations import Activation, softplus
from gpu_mlp.storage import Storable

LossParts = tuple[float, float, float, float]
LossFormula = Callable[[float, float, float, float, float, float], LossParts]

# Keeps a residual finite where the network is sure and wrong. It cancels in gain * residual.
LEAST_VARIANCE = 1e-30


class Loss(Storable, ABC):
    """How an output is compared with its target. Subclass it as a dataclass of its parameters.

    Attributes
    ----------
    name : str
        For messages.
    link : {"identity", "log", "logit"}
        What the output layer's sums stand for: the target, its logarithm, or its log-odds.
    has_noise : bool
        Whether the errors have a size to be estimated. A count's or a label's mean fixes it.
    fits_centre : bool
        Whether the fit lies in the middle of the targets, so that error bars can lie about it.
    is_squares : bool
        Whether it is plain squared error, as geodesic steps and recursive least squares need.
    allows_shift, allows_scale : bool
        Whether an estimator may centre the targets, and whether it may divide them by a number.
    outlier_pull : {"growing", "bounded", "fading"}
        How a row's pull on the fit changes as its error grows without limit.
    """

    name: ClassVar[str]
    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    has_noise: ClassVar[bool] = True
    fits_centre: ClassVar[bool] = True
    is_squares: ClassVar[bool] = False
    allows_shift: ClassVar[bool] = True
    allows_scale: ClassVar[bool] = True
    outlier_pull: ClassVar[Literal["growing", "bounded", "fading"]] = "growing"

    @abstractmethod
    def formula(self, output_activation: Activation) -> LossFormula:
        """A function of one output of one row, which both backends compile.

        It takes ``v, y, slope, bend, target, weight``: the unit's sum, and the activation's value
        and two derivatives there. Under softmax, v is log y, and the kernels couple the outputs'
        gains. It may read numbers from its enclosing function, and returns

        - `loss`: twice the weighted loss, so that for squared error the sum over rows is S;
        - `residual` and `gain`, such that gain * residual is the weighted loss's derivative by v,
          and gain**2 its Gauss-Newton curvature. The gain seeds the Marquardt sensitivities;
        - `bend`, such that gain**2 + bend * residual is the exact curvature. For squared error it
          is the residual's second derivative, which geodesic acceleration needs.
        """

    def check_targets(self, name: str, targets: Any, output_activation: Activation) -> None:
        """Refuse a table of finite targets that this loss cannot take.

        It may be on a GPU, or streamed, so use only its arithmetic and its reductions.
        """


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error."""

    name = "squared_error"
    is_squares = True

    def formula(self, output_activation: Activation) -> LossFormula:
        return squared_error


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """The negative log-likelihood of labels, for logistic or softmax outputs."""

    name = "cross_entropy"
    link = "logit"
    has_noise = allows_shift = allows_scale = False

    def formula(self, output_activation: Activation) -> LossFormula:
        if not gives_probabilities(output_activation):
            raise ValueError(
                f"Cross-entropy needs probabilities, which {output_activation.name!r} outputs are "
                "not. Use output_activation='logistic' or 'softmax', or loss='squared_error'."
            )
        return CROSS_ENTROPIES[output_activation.name]

    def check_targets(self, name: str, targets: Any, output_activation: Activation) -> None:
        if targets.min() < 0 or targets.max() > 1:
            raise ValueError(
                f"Cross-entropy needs {name} between 0 and 1. Encode classes as 0 and 1, "
                "or use loss='squared_error'."
            )
        if output_activation.normalised and abs(targets.sum(axis=1) - 1).max() > 1e-5:
            raise ValueError(
                f"Softmax cross-entropy needs each row of {name} to sum to 1. Encode classes "
                "one-hot, or use output_activation='logistic' for labels that are not exclusive."
            )


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to `scale`, and linear beyond."""

    scale: float = 1.0
    name = "huber"
    outlier_pull = "bounded"

    def __post_init__(self) -> None:
        check_number("scale", self.scale, positive=True)

    def formula(self, output_activation: Activation) -> LossFormula:
        return _huber(float(self.scale), float(self.scale), 1.0)


@dataclass(frozen=True)
class Cauchy(Loss):
    """scale^2 / 2 times log(1 + (error / scale)^2)."""

    scale: float = 1.0
    name = "cauchy"
    outlier_pull = "fading"

    def __post_init__(self) -> None:
        check_number("scale", self.scale, positive=True)

    def formula(self, output_activation: Activation) -> LossFormula:
        return _cauchy(float(self.scale))


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, for counts and rates. The outputs are the means' logarithms."""

    name = "poisson"
    link = "log"
    has_noise = allows_shift = allows_scale = False

    def formula(self, output_activation: Activation) -> LossFormula:
        return poisson

    def check_targets(self, name: str, targets: Any, output_activation: Activation) -> None:
        if targets.min() < 0:
            raise ValueError(
                f"The Poisson loss needs counts or rates, but {name} has negative entries. "
                "Drop those rows, or use loss='squared_error'."
            )


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, with its corner rounded so that it has a curvature.

    Parameters
    ----------
    quantile : float, default=0.5
        The share of the targets that is to lie under the outputs.
    smoothing : float, default=0.01
        The width of the quadratic part. It moves the fit towards the median by under half of that.
    """

    quantile: float = 0.5
    smoothing: float = 0.01
    name = "quantile"
    fits_centre = False
    outlier_pull = "bounded"

    def __post_init__(self) -> None:
        check_number("quantile", self.quantile, positive=True)
        check_fraction("quantile", self.quantile)
        check_number("smoothing", self.smoothing, positive=True)

    def formula(self, output_activation: Activation) -> LossFormula:
        share, width = float(self.quantile), float(self.smoothing)
        return _huber(share * width, (1 - share) * width, 1 / width)


LOSSES: dict[str, type[Loss]] = {
    kind.name: kind for kind in (SquaredError, CrossEntropy, Huber, Cauchy, Poisson, Quantile)
}


def find_loss(
    loss: str | Loss, output_activation: Activation, scale: float = 1.0, usual_scale: float = 1.0
) -> Loss:
    """Look a name up, for a network that ends in `output_activation`; pass a `Loss` through."""
    check_number("loss_scale", scale, positive=True)
    if not isinstance(loss, Loss):
        check_choice("loss", loss, ("auto", *LOSSES))
        natural = CrossEntropy if gives_probabilities(output_activation) else SquaredError
        loss = LOSSES.get(loss, natural)()
        if isinstance(loss, Huber | Cauchy):
            return replace(loss, scale=scale)
        if scale != usual_scale:
            message = f"loss_scale does nothing under {loss.name!r}. Pass loss='huber' or 'cauchy'."
            warn(message)
    elif scale != usual_scale:
        raise ValueError(
            f"loss_scale is for a loss given by name, and {loss!r} has its own parameters. "
            "Set those, and leave loss_scale out."
        )
    loss.formula(output_activation)  # It refuses outputs that it cannot take.
    return loss


def gives_probabilities(output_activation: Activation) -> bool:
    return output_activation.name in CROSS_ENTROPIES


_FORMULAS: dict[tuple[type, str, Activation], LossFormula] = {}


def formula_of(loss: Loss, output_activation: Activation) -> LossFormula:
    """The same function for equal losses, so that the backends compile it once."""
    key = type(loss), repr(vars(loss)), output_activation
    return _FORMULAS.setdefault(key, loss.formula(output_activation))


def squared_error(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> LossParts:
    root = sqrt(weight)
    residual = root * (y - target)
    return residual * residual, residual, root * slope, root * bend


def likelihood(surprise: float, error: float, variance: float, weight: float) -> LossParts:
    """A negative log-likelihood, as a function of its natural parameter."""
    root = sqrt(weight)
    spread = sqrt(LEAST_VARIANCE if variance < LEAST_VARIANCE else variance)
    return 2 * weight * surprise, root * error / spread, root * spread, 0.0


def logistic_cross_entropy(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> LossParts:
    # Equal to softplus(v) - target * v, which would cancel to nothing on well-fitted rows.
    tail, _slope, _bend = softplus(-abs(v))
    surprise = tail + v * (-target if v < 0 else 1 - target)
    return likelihood(surprise, y - target, slope, weight)


def softmax_cross_entropy(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> LossParts:
    return likelihood(-target * v, y - target, y, weight)


CROSS_ENTROPIES = {"logistic": logistic_cross_entropy, "softmax": softmax_cross_entropy}


def reweighted(
    loss: float,
    share: float,
    log_change: float,
    error: float,
    slope: float,
    bend: float,
    weight: float,
) -> LossParts:
    """Squared error times a `share`, whose logarithm has the slope `log_change`."""
    root = sqrt(weight * share)
    return weight * loss, root * error, root * slope, root * (bend + slope * slope * log_change)


def _huber(below: float, above: float, factor: float) -> LossFormula:
    """`factor` times a loss that is squared error from -`below` to `above`, and linear beyond."""

    def huber(
        v: float, y: float, slope: float, bend: float, target: float, weight: float
    ) -> LossParts:
        error = y - target
        reach = below if error < 0 else above
        if abs(error) <= reach:
            return squared_error(v, y, slope, bend, target, factor * weight)
        loss = reach * (2 * abs(error) - reach)
        return reweighted(loss, reach / abs(error), -1 / error, error, slope, bend, factor * weight)

    return huber


def _cauchy(scale: float) -> LossFormula:
    def cauchy(
        v: float, y: float, slope: float, bend: float, target: float, weight: float
    ) -> LossParts:
        error = y - target
        ratio = error / scale
        share = 1 / (1 + ratio * ratio)
        loss = scale * scale * log1p(ratio * ratio)
        return reweighted(loss, share, -2 * share * ratio / scale, error, slope, bend, weight)

    return cauchy


def poisson(
    v: float, y: float, slope: float, bend: float, target: float, weight: float
) -> LossParts:
    mean = exp(y if weight > 0 else 0.0)  # A row that is left out must not overflow.
    surprise = mean - target + target * (log(target if target > 0 else 1.0) - y)
    loss, residual, gain, _bend = likelihood(surprise, mean - target, mean, weight)
    return loss, residual, gain * slope, gain * bend
