"""A `Blueprint`, as layers in a row that read lagged columns."""

from typing import NamedTuple

import numpy as np

from gpu_mlp.estimators.dynamic.lags import Lags
from gpu_mlp.io.foreign import Dense, Foreign
from gpu_mlp.io.matlab.blueprint import Blueprint, Connection
from gpu_mlp.io.matlab.processing import Port
from gpu_mlp.model.transforms import Standardisation


class Tap(NamedTuple):
    """A connection from the data: the outputs' past, or the inputs."""

    connection: Connection
    port: Port  # The processing that its weights expect.
    is_output: bool
    first_channel: int
    lags: list[int]


def translate(net: Blueprint) -> tuple[Foreign, Lags]:
    """The network, and each of its columns' channel and lag. Without delays, every lag is 0.

    Several inputs are stacked in order. Columns that MATLAB removes stay, with weights of zero.
    """
    ports = {index: port for index, port in enumerate(net.inputs) if index != net.feedback}
    taps, forward = _wiring(net, ports)
    _check_outputs(net)
    inputs, outputs = _stacked(list(ports.values())), net.output
    lags = Lags(_table(taps, is_output=True), _table(taps, is_output=False))
    scaling = lags.scaling(inputs.scaling, outputs.scaling)

    layers: list[Dense] = []
    direct = []  # Each layer's weights on the columns.
    for index, (activation, biases) in enumerate(net.layers):
        matrix = np.zeros((len(biases), scaling.n_in))
        for tap in (each for each in taps if each.connection.target == index):
            weights, shift = _weights(tap, lags, scaling, len(biases))
            matrix, biases = matrix + weights, biases + shift
        direct.append(matrix)
        if index:
            matrix = forward[index].by_delay(len(layers[-1].biases), len(biases))[:, 0]
        layers.append(Dense(matrix, biases, activation))

    writing = np.eye(outputs.n_columns)[:, outputs.kept]
    matrix, biases, activation = layers[-1]
    layers[-1] = Dense(writing @ matrix, writing @ biases, activation)
    shortcut = writing @ direct[-1] if any(tap.connection.target for tap in taps) else None
    ends = lags.per_regressor(inputs.ends, outputs.ends)
    input_range = ends if np.isfinite(ends).all() else None
    return Foreign(layers, scaling, outputs.scaling, shortcut, input_range, flat=True), lags


def _wiring(net: Blueprint, ports: dict[int, Port]) -> tuple[list[Tap], dict[int, Connection]]:
    """The connections from the data, and that into each later layer from the one before it."""
    last, taps, forward = len(net.layers) - 1, [], {}
    for each in net.input_weights:
        first = sum(port.n_columns for index, port in ports.items() if index < each.source)
        is_output, lags = each.source == net.feedback, [d + net.lead for d in each.delays]
        taps.append(Tap(each, net.inputs[each.source], is_output, 0 if is_output else first, lags))
    for each in net.layer_weights:
        if each.source == last:
            taps.append(Tap(each, net.output, True, 0, each.delays))
        elif each.source == each.target - 1 and each.delays == [0] and each.target not in forward:
            forward[each.target] = each
        else:
            raise _miswired(each.path)
    for tap in taps:
        is_fed_back_at_once = tap.is_output and 0 in tap.lags
        is_misfit = tap.is_output and tap.port.n_columns != net.output.n_columns
        if tap.connection.target not in (0, last) or is_fed_back_at_once or is_misfit:
            raise _miswired(tap.connection.path)
    if len(forward) < last or all(tap.connection.target for tap in taps):
        raise _miswired(f"A layer of {net.name} that nothing feeds")
    return taps, forward


def _miswired(what: str) -> ValueError:
    return ValueError(
        f"{what} cannot be represented. Each layer must feed only the next, without delay. The "
        "inputs, and the output's own past, may feed the first layer and the last."
    )


def _stacked(ports: list[Port]) -> Port:
    def joined(parts: list[np.ndarray]) -> np.ndarray:
        return np.hstack([np.empty((2, 0)), *parts])

    scaling = Standardisation(*joined([np.array([s.offset, s.scale]) for s, _, _ in ports]))
    return Port(scaling, np.arange(scaling.n_in), joined([port.ends for port in ports]))


def _table(taps: list[Tap], *, is_output: bool) -> np.ndarray:
    rows = {
        (tap.first_channel + column, lag)
        for tap in taps
        if tap.is_output == is_output
        for column in range(tap.port.n_columns)
        for lag in tap.lags
    }
    return np.array(sorted(rows), np.int64).reshape(-1, 2)


def _weights(
    tap: Tap, lags: Lags, scaling: Standardisation, n_units: int
) -> tuple[np.ndarray, np.ndarray]:
    """The tap's weights on all the columns under `scaling`, and what that adds to the biases."""
    table, start = (lags.outputs, 0) if tap.is_output else (lags.inputs, len(lags.outputs))
    places = {(channel, lag): at for at, (channel, lag) in enumerate(table.tolist(), start)}
    expected, kept, _ = tap.port
    blocks = tap.connection.by_delay(len(kept), n_units)
    matrix, shift = np.zeros((n_units, scaling.n_in)), np.zeros(n_units)
    for position, lag in enumerate(tap.lags):
        columns = [places[tap.first_channel + column, lag] for column in kept.tolist()]
        block, scale = blocks[:, position], expected.scale[kept]
        matrix[:, columns] += block * (scaling.scale[columns] / scale)
        shift += block @ ((scaling.offset[columns] - expected.offset[kept]) / scale)
    return matrix, shift


def _check_outputs(net: Blueprint) -> None:
    (activation, biases), n_kept = net.layers[-1], len(net.output.kept)
    if len(biases) != n_kept:
        raise ValueError(
            f"The last layer of {net.name} has {len(biases)} units, for {n_kept} outputs. "
            "Train the network before saving it."
        )
    # Weights of zero give a removed output its constant only if the activation keeps zero.
    if n_kept < net.output.n_columns and activation not in ("identity", "tanh", "relu"):
        raise ValueError(
            f"removeconstantrows after {activation!r} outputs cannot be represented. "
            "Drop the constant rows of the targets, and train again."
        )
