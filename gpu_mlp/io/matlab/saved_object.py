"""The fields of a `network` object, as a `Blueprint`."""

import numpy as np

from gpu_mlp.io.matlab.blueprint import Blueprint, Connection, Layer, activation_of
from gpu_mlp.io.matlab.processing import Port, Step, read_port
from gpu_mlp.io.matlab.reading import Struct

LONGEST_DELAY = 100_000


def read_object(net: Struct) -> Blueprint:
    if "version" not in net or net.text("version") != "8":
        raise ValueError(
            f"{net.path} is not a network object of version 8. Load it in a current MATLAB, which "
            "updates it, and save it again."
        )
    n_layers = max(len(net.numbers("biasConnect")), 1)
    if not np.array_equal(net.numbers("outputConnect"), np.arange(n_layers) == n_layers - 1):
        raise ValueError(
            f"{net.path}.outputConnect cannot be represented. "
            "The last layer must give the only output."
        )
    n_inputs = len(net.numbers("inputConnect")) // n_layers
    output = net.struct("outputs", n_layers - 1)
    is_open = "feedbackMode" in output and output.text("feedbackMode") == "open"
    return Blueprint(
        net.path,
        [_port(net.struct("inputs", index)) for index in range(n_inputs)],
        [_layer(net, index) for index in range(n_layers)],
        _connections(net, "input", "IW", (n_layers, n_inputs)),
        _connections(net, "layer", "LW", (n_layers, n_layers)),
        _port(output),
        feedback=_counts(output, "feedbackInput", n_inputs)[0] - 1 if is_open else None,
        lead=_counts(output, "feedbackDelay", LONGEST_DELAY)[0] if is_open else 0,
    )


def _port(port: Struct) -> Port:
    steps = [
        Step(function, port.struct("processSettings", position))
        for position, function in enumerate(port.texts("processFcns"))
    ]
    n_columns = len(port.numbers("range")) // 2
    return read_port(steps, port.numbers("range", shape=(n_columns, 2)).T)


def _layer(net: Struct, index: int) -> Layer:
    layer = net.struct("layers", index)
    _require(layer, "netInputFcn", "netsum")
    activation = activation_of(layer.text("transferFcn"), f"{layer.path}.transferFcn")
    size = layer.number("size")
    if not (1 <= size <= 2**24 and size.is_integer()):
        raise ValueError(f"{layer.path} has no weights. Train the network before saving it.")
    has_biases, shape = net.numbers("biasConnect")[index], (int(size),)
    return Layer(
        activation, net.numbers("b", index, shape=shape) if has_biases else np.zeros(shape)
    )


def _connections(net: Struct, kind: str, field: str, shape: tuple[int, int]) -> list[Connection]:
    connected = net.numbers(f"{kind}Connect", shape=(shape[0] * shape[1],)).reshape(shape)
    connections = []
    for cell in np.argwhere(connected).tolist():
        settings = net.struct(f"{kind}Weights", *cell)
        _require(settings, "weightFcn", "dotprod")
        delays, matrix = _counts(settings, "delays", LONGEST_DELAY), net.matrix(field, *cell)
        connections.append(Connection(net.path_to(field, *cell), cell[0], cell[1], delays, matrix))
    return connections


def _counts(struct: Struct, field: str, most: int) -> list[int]:
    values = struct.numbers(field)
    if not (len(values) and ((values >= 0) & (values <= most) & (values % 1 == 0)).all()):
        raise ValueError(
            f"{struct.path}.{field} is {values}, but should be whole numbers from 0 to {most:,}."
        )
    return values.astype(int).tolist()


def _require(struct: Struct, field: str, value: str) -> None:
    if struct.text(field) != value:
        raise ValueError(
            f"{struct.path}.{field} is {struct.text(field)!r}, which cannot be represented. "
            f"Train the network with {value}."
        )
