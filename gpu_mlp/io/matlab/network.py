"""`from_matlab`."""

from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from gpu_mlp.io.foreign import Dense, Estimator, Foreign, as_estimator
from gpu_mlp.io.matlab.processing import read_processing
from gpu_mlp.io.matlab.reading import Struct, read_network

TRANSFER_FUNCTIONS = {
    "tansig": "tanh", "logsig": "logistic", "poslin": "relu", "purelin": "identity",
    "softmax": "softmax", "hardlim": "step", "hardlims": "sign",
}  # fmt: skip


def from_matlab(
    path: str | PathLike[str], variable: str | None = None, *, classes: ArrayLike | None = None
) -> Estimator:
    """Import a `network` object from a .mat file, with its input and output processing.

    The result is a classifier if the outputs are probabilities, and else a regressor. It takes raw
    data with one *row* per example, and has ``warm_start=True``, so that `fit` trains on.

    Parameters
    ----------
    path : path
        A file saved with ``-v7``, which is MATLAB's default, or with ``-v6``.
    variable : str, optional
        Which network, if there are several: "net", "results.net" or "nets{2}".
    classes : sequence, optional
        A classifier's labels, in the order of its outputs. By default they count from 1, as in
        `vec2ind`; a single output stands for the classes 0 and 1.
    """
    with np.errstate(all="ignore"):  # What is not finite is refused afterwards, by name.
        foreign = _translate(read_network(path, variable))
    if classes is None and foreign.layers[-1].activation == "softmax":
        classes = np.arange(1, foreign.n_outputs + 1) if foreign.gives_probabilities else None
    return as_estimator(foreign, classes)


def _translate(net: Struct) -> Foreign:
    _check_version(net)
    last = _count_layers(net) - 1
    port = net.struct("inputs", 0)
    inputs, kept_inputs = read_processing(port)
    targets, kept_outputs = read_processing(net.struct("outputs", last))
    layers = [_layer(net, 0, len(kept_inputs))]
    for index in range(1, last + 1):
        layers.append(_layer(net, index, len(layers[-1].biases)))
    _check_outputs(net, layers[-1], len(kept_outputs), len(targets.offset))

    # Columns that MATLAB removes stay in the model, with weights of zero.
    reading = np.eye(len(inputs.offset))[kept_inputs]
    writing = np.eye(len(targets.offset))[:, kept_outputs]
    shortcut = None
    if last > 0 and net.numbers("inputConnect")[last]:
        shape = len(kept_outputs), len(kept_inputs)
        shortcut = writing @ _matrix(net, "IW", (last, 0), shape) @ reading
    layers[0] = layers[0]._replace(matrix=layers[0].matrix @ reading)
    matrix, biases, activation = layers[-1]
    layers[-1] = Dense(writing @ matrix, writing @ biases, activation)
    ends = port.numbers("range", shape=(len(inputs.offset), 2)).T
    input_range = ends if np.isfinite(ends).all() else None
    return Foreign(layers, inputs, targets, shortcut, input_range, flat=True)


def _check_version(net: Struct) -> None:
    if "version" not in net or net.text("version") != "8":
        raise ValueError(
            f"{net.path} is not a network object of version 8. Load it in a current MATLAB, which "
            "updates it, and save it again."
        )


def _count_layers(net: Struct) -> int:
    """Refuse any wiring but one layer after another, with or without a shortcut."""
    if any(net.number(f"num{kind}Delays") for kind in ("Input", "Layer", "Feedback")):
        raise ValueError(
            f"{net.path} has delays, as from narxnet or timedelaynet, which cannot be represented. "
            "Only a static network can be imported."
        )
    if net.number("numInputs") != 1:
        raise ValueError(
            f"{net.path}.numInputs is {net.number('numInputs'):g}, which cannot be represented. "
            "Stack the inputs into one, and train again."
        )
    n_layers = max(len(net.numbers("biasConnect")), 1)
    first, last = (np.arange(n_layers) == index for index in (0, n_layers - 1))
    wirings = {
        "inputConnect": [first, first | last],
        "layerConnect": [np.eye(n_layers, k=-1).ravel()],
        "outputConnect": [last],
    }
    for field, allowed in wirings.items():
        if not any(np.array_equal(net.numbers(field), wiring) for wiring in allowed):
            raise ValueError(
                f"{net.path}.{field} cannot be represented. Each layer must feed only the next, "
                "and the input only the first layer, or the first and the last."
            )
    return n_layers


def _layer(net: Struct, index: int, n_in: int) -> Dense:
    layer = net.struct("layers", index)
    _require(layer, "netInputFcn", ["netsum"])
    _require(layer, "transferFcn", list(TRANSFER_FUNCTIONS))
    size = layer.number("size")
    if not (size >= 1 and size.is_integer() and n_in):
        raise ValueError(f"{layer.path} has no weights. Train the network before saving it.")
    field, cell = ("IW", (0, 0)) if index == 0 else ("LW", (index, index - 1))
    matrix = _matrix(net, field, cell, (int(size), n_in))
    biases = np.zeros(len(matrix))
    if net.numbers("biasConnect")[index]:
        biases = net.numbers("b", index, shape=biases.shape)
    return Dense(matrix, biases, TRANSFER_FUNCTIONS[layer.text("transferFcn")])


def _matrix(net: Struct, field: str, cell: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    connection = net.struct("inputWeights" if field == "IW" else "layerWeights", *cell)
    _require(connection, "weightFcn", ["dotprod"])
    return net.numbers(field, *cell, shape=shape)


def _require(struct: Struct, field: str, choices: list[str]) -> None:
    if struct.text(field) not in choices:
        raise ValueError(
            f"{struct.path}.{field} is {struct.text(field)!r}, which cannot be represented. "
            f"Train the network with one of: {', '.join(choices)}."
        )


def _check_outputs(net: Struct, last: Dense, n_kept: int, n_outputs: int) -> None:
    if len(last.biases) != n_kept:
        raise ValueError(
            f"The last layer of {net.path} has {len(last.biases)} units, for {n_kept} outputs. "
            "Train the network before saving it."
        )
    # Weights of zero give a removed output its constant only if the activation keeps zero.
    if n_kept < n_outputs and last.activation not in ("identity", "tanh", "relu"):
        raise ValueError(
            f"removeconstantrows after {last.activation!r} outputs cannot be represented. "
            "Drop the constant rows of the targets, and train again."
        )
