"""What a model's inputs and outputs stand for."""

from dataclasses import dataclass
from math import log

import numpy as np

from gpu_mlp.backends.protocol import Array
from gpu_mlp.data.arrays import namespace
from gpu_mlp.formulas.activations import Activation, Derivatives
from gpu_mlp.formulas.arithmetic import clip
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


@dataclass(frozen=True, eq=False)
class Columns(Storable):
    """The names and the form that the training data had."""

    n_inputs: int
    n_outputs: int  # Of the networks: two classes have one.
    input_names: np.ndarray | None = None
    flat: bool = False  # The one output came without an axis of its own.
    classes: Classes | None = None
    output_names: np.ndarray | None = None  # y's columns. One column of classes has none.

    def shaped(self, outputs: Array) -> Array:
        """A table with a column for each output, in the shape that the targets had."""
        return outputs[:, 0] if self.flat else outputs

    def check_sizes(self, n_inputs: int, n_outputs: int) -> None:
        fit = (self.n_inputs, self.n_outputs) == (n_inputs, n_outputs)
        require(fit, "the columns do not fit the transforms")
        if self.input_names is not None:
            require_array("the inputs' names", self.input_names, (n_inputs,), np.generic)
        if self.output_names is not None:
            require_array("the outputs' names", self.output_names, (n_outputs,), np.generic)
        if self.classes is not None:
            require_array("the classes", self.classes.labels, (None,), np.generic)
            require(self.classes.n_outputs == n_outputs, "the classes do not fit the network")
        require(n_outputs == 1 or not self.flat, "several outputs cannot be flat")
