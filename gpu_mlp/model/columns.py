"""What a model's inputs and outputs stand for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import all_finite, namespace
from gpu_mlp.data.cells import Cells, Kind, Lookup, as_rows
from gpu_mlp.data.labels import column_title, entries_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.formulas.activations import Activation, Derivatives
from gpu_mlp.formulas.arithmetic import clip
from gpu_mlp.model.encoding import Encoding
from gpu_mlp.model.layers import SOFTMAX, Layer
from gpu_mlp.storage import Storable, require, require_array

LEAST_SHARE = 1e-6


def share(v: float) -> Derivatives:
    y = clip(v, LEAST_SHARE, 1 - LEAST_SHARE)
    return y, (1.0 if y == v else 0.0), 0.0


def log_share(v: float) -> Derivatives:
    y, slope, _bend = share(v)
    return log(y), slope / y, -slope / (y * y)


SHARE, LOG_SHARE = Activation("share", share), Activation("log_share", log_share)


@dataclass(frozen=True, eq=False)
class Classes(Storable):
    """A classifier's labels, and the way from its outputs to their probabilities.

    Outputs that were fitted by squared error may stray outside 0 to 1, and are `clipped`.
    """

    labels: np.ndarray
    multilabel: bool = False
    clipped: bool = False

    @property
    def is_binary(self) -> bool:
        """Two classes need only one logistic output."""
        return len(self.labels) == 2 and not self.multilabel

    @property
    def is_exclusive(self) -> bool:
        return len(self.labels) > 2 and not self.multilabel

    @property
    def n_outputs(self) -> int:
        return len(self.labels) - self.is_binary

    def probabilities(self, outputs: Array, slopes: Array | None) -> tuple[Array, Array]:
        """With a column for each class; and from any derivatives of the outputs, theirs."""
        xp = namespace(outputs)
        if self.clipped:
            shares = outputs.clip(LEAST_SHARE, 1 - LEAST_SHARE)
            if slopes is not None:
                slopes = slopes * (shares == outputs)[..., None]
            outputs = shares
        if self.clipped and self.is_exclusive:
            total = outputs.sum(axis=1)[:, None]
            outputs = outputs / total
            if slopes is not None:
                slopes = slopes - outputs[..., None] * slopes.sum(axis=1)[:, None]
                slopes = slopes / total[..., None]
        if self.is_binary:
            outputs = xp.concatenate([1 - outputs, outputs], axis=1)
            if slopes is not None:
                slopes = xp.concatenate([-slopes, slopes], axis=1)
        return outputs, slopes

    def layers(self, source: int) -> list[Layer]:
        """`probabilities`, as the layers that follow the one numbered `source`."""
        same, zeros = np.eye(self.n_outputs), np.zeros(self.n_outputs)
        layers = []
        if self.clipped and self.is_exclusive:  # The softmax of logarithms divides by the sum.
            layers.append(Layer("clipping", {source: same}, zeros, LOG_SHARE))
            layers.append(Layer("normalising", {source + 1: same}, zeros, SOFTMAX))
        elif self.clipped:
            layers.append(Layer("clipping", {source: same}, zeros, SHARE))
        if self.is_binary:
            both = {source + len(layers): np.array([[-1.0], [1.0]])}
            layers.append(Layer("both classes", both, np.array([1.0, 0.0])))
        return layers


class InputColumn(NamedTuple):
    """One of the user's columns, as training found it."""

    name: str  # Or x0, x1, ..., where the columns had none.
    kind: Kind
    categories: tuple[str, ...]  # In the order of the indices that C and ONNX take.
    has_gaps: bool
    typical: float | str | None  # The median, or the commonest category, if it is known.


@dataclass(frozen=True, eq=False)
class Columns(Storable):
    """The names and the form that the training data had."""

    n_inputs: int
    n_outputs: int  # Of the networks: two classes have one.
    input_names: np.ndarray | None = None
    flat: bool = False  # The one output came without an axis of its own.
    classes: Classes | None = None
    output_names: np.ndarray | None = None  # y's columns. One column of classes has none.
    encoding: Encoding | None = None  # Imports, and older files, take only finite numbers.

    @property
    def input_labels(self) -> list[str]:
        """The inputs' names, or else x0, x1, ..."""
        if self.input_names is not None:
            return list(map(str, self.input_names))
        return [f"x{k}" for k in range(self.n_inputs)]

    @property
    def output_labels(self) -> list[str]:
        """The outputs' names, or else y0, y1, ...; or just y."""
        if self.output_names is not None:
            return list(map(str, self.output_names))
        return ["y"] if self.n_outputs == 1 else [f"y{k}" for k in range(self.n_outputs)]

    @property
    def inputs(self) -> list[InputColumn]:
        return [self._input(k, name) for k, name in enumerate(self.input_labels)]

    @property
    def is_plain(self) -> bool:
        """Whether rows without gaps are their own features."""
        return self.encoding is None or self.encoding.is_plain

    @cached_property
    def has_categories(self) -> bool:
        categories = () if self.encoding is None else self.encoding.categories
        return any(len(each.labels) for each in categories)

    @property
    def n_features(self) -> int:
        return self.n_inputs if self.encoding is None else self.encoding.n_features

    @property
    def feature_names(self) -> list[str]:
        return (
            self.input_labels
            if self.encoding is None
            else self.encoding.feature_names(self.input_labels)
        )

    @property
    def measured(self) -> np.ndarray:
        """Which features are the user's own numbers."""
        return np.ones(self.n_inputs, bool) if self.encoding is None else self.encoding.measured

    def read(self, cells: Iterable[Cells]) -> np.ndarray:
        """The user's columns as a model's raw rows."""
        return as_rows(cells, self._lookups)

    def features(self, rows: Array) -> Array:
        return rows if (encoding := self.encoding_for(rows)) is None else encoding.apply(rows)

    def encoding_for(self, rows: Array) -> Encoding | None:
        """None if these raw rows are their own features."""
        is_idle = self.encoding is None or (self.encoding.is_plain and all_finite(rows))
        return None if is_idle else self.encoding

    def by_output(self, name: str, values: UserData) -> UserData:
        """A pandas Series in the order of the outputs; anything else as it is."""
        return entries_by_label(name, values, self.output_names)

    def input_title(self, column: int) -> str:
        """How a message speaks of it."""
        return column_title(self.input_names, column)

    def output_title(self, column: int) -> str:
        return "y" if self.flat else f"output {column_title(self.output_names, column)}"

    def shaped(self, outputs: Array) -> Array:
        """A table with a column for each output, in the shape that the targets had."""
        return outputs[:, 0] if self.flat else outputs

    def check_sizes(self, n_features: int, n_outputs: int) -> None:
        if self.encoding is not None:
            self.encoding.check_sizes(self.n_inputs)
        fit = (self.n_features, self.n_outputs) == (n_features, n_outputs)
        require(fit, "the columns do not fit the transforms")
        if self.input_names is not None:
            require_array("the inputs' names", self.input_names, (self.n_inputs,), np.generic)
        if self.output_names is not None:
            require_array("the outputs' names", self.output_names, (n_outputs,), np.generic)
        if self.classes is not None:
            require_array("the classes", self.classes.labels, (None,), np.generic)
            require(self.classes.n_outputs == n_outputs, "the classes do not fit the network")
        require(n_outputs == 1 or not self.flat, "several outputs cannot be flat")

    @cached_property
    def _lookups(self) -> dict[int, Lookup]:
        categories = () if self.encoding is None else self.encoding.categories
        return {each.column: Lookup(each.labels) for each in categories}

    def _input(self, column: int, name: str) -> InputColumn:
        if (encoding := self.encoding) is None:
            return InputColumn(name, "number", (), False, None)
        kind = encoding.kind_of(column)
        if (own := encoding.categories_of(column)) is None:
            has_gaps = bool(encoding.gap_counts[column])
            return InputColumn(name, kind, (), has_gaps, float(encoding.fills[column]))
        labels, counts = tuple(own.labels), own.counts[:-2]
        commonest = labels[counts.argmax()] if labels else None
        return InputColumn(name, kind, labels, bool(own.counts[-2]), commonest)
