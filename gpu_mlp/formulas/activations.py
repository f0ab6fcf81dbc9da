"""Activations. Each formula maps v to f(v), f'(v) and f''(v), and another gives the third."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import cos, erfc, exp, log1p, pi, sin, sqrt, tanh
from typing import Any

from gpu_mlp.checks import check_choice
from gpu_mlp.formulas.parsing import Formula, n_results
from gpu_mlp.storage import FormatError, Storable

Derivatives = tuple[float, float, float]

LECUN_HEIGHT = 1.7159
LECUN_RATE = 2 / 3
ROOT_HALF = sqrt(0.5)
NORMAL_PEAK = 1 / sqrt(2 * pi)


@dataclass(frozen=True)
class Activation(Storable):
    """A named activation.

    Parameters
    ----------
    name : str
    formula : callable
        Maps a float v to ``f(v), f'(v), f''(v)``. See `gpu_mlp.formulas.parsing` for its limits.
    trainable : bool, default=True
        False where the derivative is zero almost everywhere.
    normalised : bool, default=False
        True for softmax: the kernels subtract the row's log-sum-exp from v first.
    third : callable, optional
        Maps v to the third derivative. Only training on second derivatives by the inputs needs it.
    """

    name: str
    formula: Callable[[float], Derivatives]
    trainable: bool = True
    normalised: bool = False
    third: Callable[[float], float] | None = None

    def _to_record(self) -> dict[str, Any]:
        return {"name": self.name, "own": self != ACTIVATIONS.get(self.name)}

    @classmethod
    def _from_record(cls, record: dict[str, Any], supplied: Mapping[str, Any]) -> Any:
        name = record["name"]
        if record["own"] and name not in supplied:
            raise FormatError(
                f"The model has an activation of your own, and a file holds no code. "
                f"Pass it: load(path, activations=[Activation({name!r}, ...)])."
            )
        return supplied[name] if record["own"] else ACTIVATIONS[name]


HiddenActivations = str | Activation | Sequence[str | Activation]


def identity(v: float) -> Derivatives:
    return v, 1.0, 0.0


def logistic(v: float) -> Derivatives:
    tail = exp(-abs(v))  # Never overflows, and keeps the slope accurate where y rounds to 1.
    large = 1 / (1 + tail)
    y = tail * large if v < 0 else large
    slope = tail * large * large
    return y, slope, slope * (1 - 2 * y)


def hyperbolic_tangent(v: float) -> Derivatives:
    y = tanh(v)
    slope = 1 - y * y
    return y, slope, -2 * y * slope


def lecun_tanh(v: float) -> Derivatives:
    y, slope, bend = hyperbolic_tangent(LECUN_RATE * v)
    gain = LECUN_HEIGHT * LECUN_RATE
    return LECUN_HEIGHT * y, gain * slope, gain * LECUN_RATE * bend


def relu(v: float) -> Derivatives:
    return (0.0 if v < 0 else v), (1.0 if v > 0 else 0.0), 0.0  # Written so that NaN survives.


def softplus(v: float) -> Derivatives:
    s, slope, _bend = logistic(v)
    return (0.0 if v < 0 else v) + log1p(exp(-abs(v))), s, slope


def gelu(v: float) -> Derivatives:
    below = 0.5 * erfc(-ROOT_HALF * v)
    density = NORMAL_PEAK * exp(-0.5 * v * v)
    return v * below, below + v * density, (2 - v * v) * density


def silu(v: float) -> Derivatives:
    s, slope, bend = logistic(v)
    return v * s, s + v * slope, 2 * slope + v * bend


def sine(v: float) -> Derivatives:
    y = sin(v)
    return y, cos(v), -y


def exponential(v: float) -> Derivatives:
    y = exp(v)
    return y, y, y


def sign(v: float) -> Derivatives:
    return (1.0 if v >= 0 else -1.0), 0.0, 0.0


def step(v: float) -> Derivatives:
    return (1.0 if v >= 0 else 0.0), 0.0, 0.0


def no_third(v: float) -> float:
    return 0.0


def logistic_third(v: float) -> float:
    _y, slope, _bend = logistic(v)
    return slope * (1 - 6 * slope)


def tanh_third(v: float) -> float:
    _y, slope, _bend = hyperbolic_tangent(v)
    return slope * (4 - 6 * slope)


def lecun_tanh_third(v: float) -> float:
    return LECUN_HEIGHT * LECUN_RATE * LECUN_RATE * LECUN_RATE * tanh_third(LECUN_RATE * v)


def softplus_third(v: float) -> float:
    _y, _slope, bend = logistic(v)
    return bend


def gelu_third(v: float) -> float:
    return v * (v * v - 4) * NORMAL_PEAK * exp(-0.5 * v * v)


def silu_third(v: float) -> float:
    return 3 * softplus_third(v) + v * logistic_third(v)


def sine_third(v: float) -> float:
    return -cos(v)


ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("tanh", hyperbolic_tangent, third=tanh_third),
        Activation("logistic", logistic, third=logistic_third),
        Activation("lecun_tanh", lecun_tanh, third=lecun_tanh_third),
        Activation("identity", identity, third=no_third),
        Activation("relu", relu),
        Activation("softplus", softplus, third=softplus_third),
        Activation("gelu", gelu, third=gelu_third),
        Activation("silu", silu, third=silu_third),
        Activation("sine", sine, third=sine_third),
        Activation("softmax", exponential, normalised=True),
        Activation("sign", sign, trainable=False),
        Activation("step", step, trainable=False),
    )
}


def find_activation(activation: str | Activation) -> Activation:
    """Look a name up; pass an `Activation` through."""
    if isinstance(activation, Activation):
        _check_formulas(activation.formula, activation.third)
        return activation
    check_choice("activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation]


def find_hidden_activations(activation: HiddenActivations, n_layers: int) -> tuple[Activation, ...]:
    """An activation for each hidden layer, from one for all or from a sequence."""
    if isinstance(activation, str) or not isinstance(activation, Sequence):
        return find_hidden_activations([activation], 1) * n_layers
    found = tuple(map(find_activation, activation))
    if any(each.normalised for each in found):
        raise ValueError("Softmax is for the output layer only. Pass it as output_activation.")
    return found


def condensed(activations: tuple[Activation, ...]) -> Activation | tuple[Activation, ...]:
    """The hidden layers' one activation if they share it, and else all of them."""
    return activations[0] if len(set(activations)) == 1 else activations


def require_thirds(activations: Sequence[Activation], what: str) -> None:
    """Refuse those that cannot be trained on second derivatives by the inputs, as `what` asks."""
    for each in activations:
        if each.third is None and each == ACTIVATIONS.get(each.name):
            raise ValueError(
                f"{what} needs second derivatives by the inputs, and {each.name!r} has none. "
                "Use a smooth activation, such as 'tanh' or 'softplus'."
            )
        if each.third is None:
            raise ValueError(
                f"{what} needs the third derivative of the activation {each.name!r}. Pass a "
                f"formula of v for it: Activation({each.name!r}, ..., third=...)."
            )


@cache
def _check_formulas(formula: Formula, third: Formula | None) -> None:
    if n_results(formula) != 3 or formula.__code__.co_argcount != 1:
        raise TypeError(
            f"The activation {formula.__name__} must take one number, v, and return three: "
            "f(v), f'(v) and f''(v). A third derivative goes in a formula of its own, as `third`."
        )
    if third is not None and (n_results(third) != 1 or third.__code__.co_argcount != 1):
        raise TypeError(f"The third derivative {third.__name__} must map one number, v, to one.")
