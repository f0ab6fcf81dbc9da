"""A .m file from `genFunction`, as a `Blueprint`. It is read as data, and never run.

Every statement of its first function must be one that `genFunction` writes, so that an edit
which changes the result is refused rather than passed over.
"""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

import numpy as np

from gpu_mlp.io.matlab.blueprint import Blueprint, Connection, Layer, activation_of
from gpu_mlp.io.matlab.processing import Port, Step, read_port
from gpu_mlp.io.matlab.reading import Struct
from gpu_mlp.io.matlab.statements import literal, statements

HEADER = re.compile(r"function ?\[? ?(?P<result>\w+)[^=]*= ?\w+ ?\((?P<arguments>[^)]*)\)")
INPUT_SIZE = re.compile(r"= (?:Qx(\d{1,6})|(\d{1,6})x(?:Q|TS)) matrix, input #(\d+)")

# Constants. Before R2016a, a step's settings were separate variables.
WEIGHTS = re.compile(r"b\d+|[IL]W\d+_\d+")
SETTING = re.compile(r"(?P<step>[xy]\d+_step\d+)[._](?P<field>\w+)")

# The other statements, once the spaces around their punctuation are gone.
SAMPLE = r"(?:\(:,(?:ts|xdts|adts)\)|\{(?:\d+,)?(?:ts|xdts|adts)\})?"
VARIABLE = re.compile(rf"(?P<name>[a-zA-Z]\w*){SAMPLE}'?")
LAYER_VARIABLE = re.compile(r"(?:a|ad|Ad)(\d+)")
PROCESSING = re.compile(
    r"(?P<function>\w+)_(?P<way>apply|reverse)"
    r"\((?P<source>.+?),(?P<step>[xy]\d+_step\d+)(?:_\w+(?:,(?P=step)_\w+)*)?\)"
)
TAPS = re.compile(
    r"(?:cat\(1,|reshape\()(?P<name>\w+)(?:\{|\(:,)"
    r"mod\([xa]dts-\[?(?P<delays>\d[\d ]*)\]?-1,\d+\)\+1(?:\}|\),\d+,1)\)"
)
TRANSFER = re.compile(r"(?P<function>\w+)_apply\((?P<sum>.+)\)")
BIASES = re.compile(r"(?:repmat\()?(?P<name>b\d+)(?:,1,Q\))?")
PRODUCT = re.compile(r"(?P<name>(?P<kind>[IL])W(?P<target>\d+)_(?P<source>\d+))\*(?P<factor>.+)")
BOOKKEEPING = re.compile(
    r"""
    end | else | for\ ts=1:\w+ | error\(.* | (if|elseif)\ ?~?(isCellX|isempty\(.*|\(nargin<\d\))
    | (isCellX|Q|TS|[xa]dts|final[xa]ts|xits|[xa]ts|[xa]f\d+|[XA][fi](\(\d+,:\))?)=.*
    | X=\{X\} | Y=cell2mat\(Y\) | \w+=(cell|zeros)\([\w,]+\)
    | [xaA]d\d+=\[\w+(\(\d+,:\))?\ ?(cell|zeros)\(\d+,1\)\]
    """,
    re.VERBOSE,
)


class Signal(NamedTuple):
    """What a variable holds: an argument or a layer's output, processed, and perhaps delayed."""

    layer: int | None = None
    steps: tuple[tuple[str, str], ...] = ()  # Each one's function, and the name of its settings.
    delays: tuple[int, ...] = (0,)


class UnknownStatement(Exception):
    """It is none that `genFunction` writes, or it uses what no earlier one has set."""


def read_function(path: Path) -> Blueprint:
    text = path.read_text("utf-8-sig", errors="replace")
    first, *rest = [*statements(text)] or [""]
    if not (header := HEADER.fullmatch(first)):
        raise ValueError(f"{path} does not begin with a function, so genFunction did not write it.")
    reader = Reader(re.findall(r"\w+", header["arguments"]))
    for statement in takewhile(lambda each: not re.match(r"function\b", each), rest):
        try:
            reader.read(statement)
        except UnknownStatement:
            raise ValueError(
                f"{path} has the statement `{shorten(statement, 90, placeholder=' ...')}`, which "
                "is not as genFunction writes it. If the file was edited, undo that. Otherwise, "
                "import the network from a .mat file."
            ) from None
    sizes = {int(number) - 1: int(a or b) for a, b, number in INPUT_SIZE.findall(text)}
    return _with_feedback(reader.blueprint(path.name, header["result"], sizes))


class Reader:
    """Follows the signals from statement to statement, and notes the layers that they pass."""

    def __init__(self, arguments: list[str]) -> None:
        self.signals = dict.fromkeys(arguments, Signal())
        self.weights: dict[str, np.ndarray] = {}
        self.settings: dict[str, dict[str, np.ndarray]] = {}
        self.layers: list[Layer] = []
        self.connections: dict[str, list[Connection]] = {"I": [], "L": []}
        self.input_steps: dict[int, tuple[tuple[str, str], ...]] = {}

    def read(self, statement: str) -> None:
        name, _, expression = (part.strip() for part in statement.partition("="))
        if WEIGHTS.fullmatch(name):
            _define(self.weights, name, expression)
        elif setting := SETTING.fullmatch(name):
            _define(self.settings.setdefault(setting["step"], {}), setting["field"], expression)
        elif not BOOKKEEPING.fullmatch(tight := re.sub(r" ?([^\w ]) ?", r"\1", statement)):
            target, _, expression = tight.partition("=")
            name = _matched(VARIABLE, target)["name"]
            if layer := LAYER_VARIABLE.fullmatch(name):
                self._add_layer(int(layer[1]) - 1, expression)
            else:
                self.signals[name] = self._signal(expression)

    def blueprint(self, name: str, result: str, sizes: dict[int, int]) -> Blueprint:
        """`sizes` has the inputs' numbers of columns, where the comments give them."""
        output, n_inputs = self.signals.get(result, Signal()), len(self.input_steps)
        if output.layer != len(self.layers) - 1 or set(self.input_steps) != set(range(n_inputs)):
            raise ValueError(
                f"{name} does not lead from each input to one output, at the last layer. It may "
                "be truncated, or have several outputs, which cannot be represented."
            )
        widths = {
            each.source: each.matrix.shape[1] // len(each.delays) for each in self.connections["I"]
        }
        inputs = [
            self._port(self.input_steps[index], widths[index], sizes.get(index))
            for index in range(n_inputs)
        ]
        port = self._port(output.steps[::-1], len(self.layers[-1].biases))
        return Blueprint(
            name, inputs, self.layers, self.connections["I"], self.connections["L"], port
        )

    def _signal(self, expression: str) -> Signal:
        if taps := TAPS.fullmatch(expression):
            delays = tuple(map(int, taps["delays"].split()))
            return self._signal(taps["name"])._replace(delays=delays)
        if call := PROCESSING.fullmatch(expression):
            source = self._signal(call["source"])
            way = "apply" if source.layer is None else "reverse"
            if call["way"] != way or call["step"] not in self.settings:
                raise UnknownStatement
            return source._replace(steps=(*source.steps, (call["function"], call["step"])))
        name = _matched(VARIABLE, expression)["name"]
        if layer := LAYER_VARIABLE.fullmatch(name):
            return Signal(int(layer[1]) - 1)
        if name not in self.signals:
            raise UnknownStatement
        return self.signals[name]

    def _add_layer(self, index: int, expression: str) -> None:
        call = TRANSFER.fullmatch(expression)
        terms = (call["sum"] if call else expression).split("+")
        biases = BIASES.fullmatch(terms[0])
        sizes = [self._connect(index, term) for term in terms[bool(biases) :]]
        if index != len(self.layers) or not sizes:
            raise UnknownStatement
        transfer = call["function"] if call else "purelin"
        activation = activation_of(transfer, f"The transfer function of layer {index + 1}")
        values = self._weights(biases["name"]).ravel() if biases else np.zeros(sizes[0])
        self.layers.append(Layer(activation, values))

    def _connect(self, target: int, term: str) -> int:
        """Note one product of a layer's sum, and return its number of rows."""
        product = _matched(PRODUCT, term)
        source, signal = int(product["source"]) - 1, self._signal(product["factor"])
        if product["kind"] == "I":
            expected = None, self.input_steps.setdefault(source, signal.steps)
            is_sound = (signal.layer, signal.steps) == expected
        else:
            is_sound = signal.layer == source and not signal.steps
        if not is_sound:
            raise UnknownStatement
        matrix = self._weights(product["name"])
        connection = Connection(product["name"], target, source, list(signal.delays), matrix)
        self.connections[product["kind"]].append(connection)
        return len(matrix)

    def _weights(self, name: str) -> np.ndarray:
        if name not in self.weights:
            raise UnknownStatement
        return self.weights[name]

    def _port(
        self, names: tuple[tuple[str, str], ...], n_kept: int, size: int | None = None
    ) -> Port:
        steps = [Step(function, Struct.of(self.settings[name], name)) for function, name in names]
        n_columns = n_kept
        for function, settings in steps[::-1]:
            if function == "removeconstantrows":
                n_columns = _size_before_removal(settings, size)
            elif "xoffset" in settings:
                n_columns = len(settings.numbers("xoffset"))
        port = read_port(steps, np.outer([-np.inf, np.inf], np.ones(n_columns)))
        if steps and steps[-1].function == "mapminmax" and steps[-1].settings.number("ymin") == -1:
            # It mapped the training range onto -1 to 1.
            port.ends[:, port.kept] = port.scaling.invert(np.array([[-1], [1]]))[:, port.kept]
        return port


def _define(constants: dict[str, np.ndarray], name: str, expression: str) -> None:
    if name in constants or (value := literal(expression)) is None:
        raise UnknownStatement
    constants[name] = value


def _matched(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if not (match := pattern.fullmatch(text)):
        raise UnknownStatement
    return match


def _size_before_removal(settings: Struct, commented: int | None) -> int:
    if "remove" in settings:
        return len(settings.numbers("keep")) + len(settings.numbers("remove"))
    if commented is None:
        raise ValueError(
            f"{settings.path} removes constant rows, and the comment that gives the input's size "
            "is gone. Restore it, as in `% x = 5xQ matrix, input #1`."
        )
    return commented


def _with_feedback(blueprint: Blueprint) -> Blueprint:
    """The file does not mark an open loop, but its last input is then scaled as the output is."""
    last = len(blueprint.inputs) - 1
    is_closed = any(each.source >= each.target for each in blueprint.layer_weights)
    if is_closed or last < 0 or not blueprint.has_delays:
        return blueprint
    ours, its = blueprint.output.scaling, blueprint.inputs[last].scaling
    is_alike = np.array_equal([ours.offset, ours.scale], [its.offset, its.scale])
    is_telling = last > 0 or ours.offset.any() or (ours.scale != 1).any()
    if not (is_alike and is_telling):
        return blueprint
    is_ahead = any(each.source == last and 0 in each.delays for each in blueprint.input_weights)
    return replace(blueprint, feedback=last, lead=int(is_ahead))
