"""`from_torch`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.data.arrays import as_array
from gpu_mlp.io.foreign import Dense, Estimator, Foreign, as_estimator
from gpu_mlp.model.transforms import Standardisation

if TYPE_CHECKING:
    from torch import Tensor, nn

# From here on, the straight line that PyTorch's Softplus switches to is within 2e-9 of it.
SOFTPLUS_THRESHOLD = 20


def from_torch(
    module: "nn.Module",
    *,
    classes: ArrayLike | None = None,
    input_mean: ArrayLike = 0.0,
    input_std: ArrayLike = 1.0,
    target_mean: ArrayLike = 0.0,
    target_std: ArrayLike = 1.0,
) -> Estimator:
    """Import a `torch.nn.Sequential`, as it computes in evaluation mode.

    The result is a classifier if the module ends in `Softmax`, `LogSoftmax` or `Sigmoid`, or if
    `classes` is given, and else a regressor. It has ``warm_start=True``, so that `fit` trains on.

    Parameters
    ----------
    module : torch.nn.Sequential
        Of `Linear`, `BatchNorm1d`, `Dropout` and `Flatten` layers, and the activations `Tanh`,
        `Sigmoid`, `ReLU`, `Softplus`, `GELU` and `SiLU`.
    classes : sequence, optional
        The outputs' labels, in order; two labels for one output. A last linear layer then gives
        logits.
    input_mean, input_std, target_mean, target_std : float or array, optional
        The module works on (raw - mean) / std, and the result on raw data.
    """
    layers = _layers(module)
    n_inputs, n_outputs = layers[0].matrix.shape[1], len(layers[-1].biases)
    if classes is not None and layers[-1].activation == "identity":
        layers[-1] = layers[-1]._replace(activation="softmax" if n_outputs > 1 else "logistic")
    inputs = Standardisation(
        _per_column("input_mean", input_mean, n_inputs),
        _per_column("input_std", input_std, n_inputs),
    )
    targets = Standardisation(
        _per_column("target_mean", target_mean, n_outputs),
        _per_column("target_std", target_std, n_outputs),
    )
    return as_estimator(Foreign(layers, inputs, targets), classes)


def _layers(module: "nn.Module") -> list[Dense]:
    """Affine modules with no activation between them are multiplied into one layer."""
    layers: list[Dense] = []
    for leaf in _leaves(module):
        step, last = _translate(leaf), layers[-1] if layers else None
        if isinstance(step, str):
            if last is None or last.activation != "identity":
                raise ValueError(
                    f"{leaf!r} cannot be represented where it stands. "
                    "Each activation must follow a linear layer of its own."
                )
            layers[-1] = last._replace(activation=step)
        elif last is not None and len(last.biases) != step.matrix.shape[1]:
            raise ValueError(
                f"{leaf!r} follows a layer of {len(last.biases)} units. Make their sizes agree."
            )
        elif last is not None and last.activation == "identity":
            layers[-1] = Dense(step.matrix @ last.matrix, step.matrix @ last.biases + step.biases)
        else:
            layers.append(step)
    if not layers:
        raise ValueError(f"{module!r} has no weights. Pass a module with a Linear layer.")
    return layers


def _leaves(module: "nn.Module") -> Iterator["nn.Module"]:
    """The modules that do something to a table in evaluation mode, in order."""
    from torch import nn

    if not isinstance(module, nn.Module):
        raise TypeError(
            f"Cannot import a {type(module).__name__}. Pass a torch.nn.Sequential; "
            "load a state_dict into one first."
        )
    if module._forward_hooks or module._forward_pre_hooks:
        raise ValueError(
            f"A {type(module).__name__} has forward hooks, which cannot be represented. "
            "Remove them; after pruning, torch.nn.utils.prune.remove does so."
        )
    kind = type(module)
    flattens_rows = kind is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1)
    if kind.forward is nn.Sequential.forward:
        for child in module._modules.values():  # `children` would skip a module's second use.
            yield from _leaves(child)
    elif kind not in (nn.Identity, nn.Dropout, nn.AlphaDropout) and not flattens_rows:
        yield module


def _translate(leaf: "nn.Module") -> Dense | str:
    """An affine map, or an activation's name."""
    from torch import nn

    plain = {nn.Tanh: "tanh", nn.Sigmoid: "logistic", nn.ReLU: "relu", nn.SiLU: "silu"}
    kind = type(leaf)  # Not `isinstance`, since a subclass may compute anything.
    if kind in plain:
        return plain[kind]
    if kind is nn.GELU and leaf.approximate == "none":
        return "gelu"
    if kind is nn.Softplus and leaf.beta == 1 and leaf.threshold >= SOFTPLUS_THRESHOLD:
        return "softplus"
    if kind in (nn.Softmax, nn.LogSoftmax) and leaf.dim in (None, 1, -1):
        return "softmax"
    if kind is nn.Linear:
        biases = np.zeros(leaf.out_features) if leaf.bias is None else _numbers(leaf.bias)
        return Dense(_numbers(leaf.weight), biases)
    if kind is nn.BatchNorm1d and leaf.running_mean is not None:
        gain = 1 if leaf.weight is None else _numbers(leaf.weight)
        shift = 0 if leaf.bias is None else _numbers(leaf.bias)
        factor = gain / np.sqrt(_numbers(leaf.running_var) + leaf.eps)
        return Dense(np.diag(factor), shift - factor * _numbers(leaf.running_mean))
    raise ValueError(
        f"{kind.__name__}({leaf.extra_repr()}) cannot be represented. Pass a torch.nn.Sequential "
        "of Linear, BatchNorm1d, Dropout, Tanh, Sigmoid, ReLU, Softplus, GELU, SiLU and Softmax "
        "layers, the activations at their defaults. A custom forward method cannot be read: "
        "list its layers in a Sequential."
    )


def _numbers(tensor: "Tensor") -> np.ndarray:
    if tensor.is_complex():
        raise ValueError("Complex weights cannot be represented. Pass a real-valued module.")
    return tensor.detach().cpu().double().numpy()


def _per_column(name: str, values: ArrayLike, n_columns: int) -> np.ndarray:
    array = (_numbers(values) if hasattr(values, "detach") else as_array(name, values)).ravel()
    if len(array) not in (1, n_columns):
        raise ValueError(f"{name} has {len(array)} values. Pass one, or {n_columns}.")
    return np.full(n_columns, array, np.float64)
