"""A multilayer perceptron: its architecture, its weights, and its derivatives."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpu_mlp.backends.architecture import Architecture
from gpu_mlp.backends.dispatch import CPU, gpu_holding, is_usable, select_backend
from gpu_mlp.backends.protocol import Array, Rows, Sweep, SweepSetup
from gpu_mlp.checks import check_choice, check_count
from gpu_mlp.data.arrays import as_array, move, place
from gpu_mlp.data.data import Data
from gpu_mlp.data.memory import require_memory, tape_budget
from gpu_mlp.data.placement import Placement, read_inputs
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import by_blocks, refuse_dask
from gpu_mlp.formulas.activations import (
    Activation,
    HiddenActivations,
    condensed,
    find_activation,
    find_hidden_activations,
)
from gpu_mlp.formulas.losses import find_loss
from gpu_mlp.network.hessians import second_order
from gpu_mlp.network.initial_weights import Seed, initial_weights
from gpu_mlp.objective.evaluation import (
    mean_loss,
    mean_loss_and_gradient,
    normal_equations,
    objective_at,
)
from gpu_mlp.objective.keywords import LossKeywords, read_objective
from gpu_mlp.objective.spec import ObjectiveSpec
from gpu_mlp.steps.objective_function import ObjectiveFunction, hessian_objection
from gpu_mlp.storage import FilePath, Storable, write

MOST_WEIGHTS = 2**31 - 1  # The kernels index weights with 32 bits.
MOST_LAYERS = 256  # The plan of products grows with their square.


class Network(Storable):
    """A multilayer perceptron. It does nothing implicit: no scaling, hold-out or penalty.

    Host data gives NumPy results on either device. Data on a GPU (CuPy, or any CUDA array with
    DLPack) stays there and gives CuPy results. Dask data stays on its workers; `predict` and
    `input_jacobian` then give Dask arrays.

    Parameters
    ----------
    layer_sizes : sequence of int
        The inputs, each hidden layer, and the outputs.
    activation : str or Activation, or a sequence with one for each hidden layer, default="tanh"
        "tanh", "logistic", "lecun_tanh", "identity", "relu", "softplus", "gelu", "silu" or "sine";
        "sign" and "step" can only predict.
    output_activation : str or Activation, default="identity"
        Any of those, or "softmax".
    shortcut : bool, default=False
        Add a linear map from the inputs straight to the output layer.
    init : {"fan_in", "nguyen_widrow"}, default="fan_in"
    dtype : {"float64", "float32"}, default="float64"
    device : str, default="auto"
        "cpu", "cuda", "cuda:1", or "auto" to choose for each call by its size.
    random_state : int, Generator or RandomState, optional
    """

    def __init__(
        self,
        layer_sizes: Iterable[int],
        activation: HiddenActivations = "tanh",
        output_activation: str | Activation = "identity",
        *,
        shortcut: bool = False,
        init: str = "fan_in",
        dtype: DTypeLike = "float64",
        device: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.architecture = _architecture(
            layer_sizes, activation, output_activation, shortcut, dtype
        )
        select_backend(device)
        self.device = device
        what, way_out = f"A network of {self.n_weights:,} weights", "Use narrower layers."
        require_memory(16 * self.n_weights, CPU.free_bytes(), CPU, what, way_out)
        if self.n_weights > MOST_WEIGHTS:
            raise ValueError(f"{what} is over the limit of {MOST_WEIGHTS:,}. {way_out}")
        self._weights = initial_weights(
            self.architecture, init, np.random.default_rng(random_state)
        )

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        return self.architecture.sizes

    @property
    def activations(self) -> tuple[Activation, ...]:
        """One for each hidden layer."""
        return self.architecture.activations

    @property
    def activation(self) -> Activation | tuple[Activation, ...]:
        """The hidden layers' one activation if they share it, and else `activations`."""
        return condensed(self.activations)

    @property
    def n_weights(self) -> int:
        return self.architecture.n_weights

    @property
    def weights(self) -> np.ndarray:
        """The flat parameter vector: each layer's matrix, a unit's row at a time, then its biases.

        The shortcut's matrix comes last. Assigning copies the values.
        """
        return self._weights

    @weights.setter
    def weights(self, values: UserData) -> None:
        vector = self._as_vector("weights", values)
        self._weights = place("weights", vector, CPU, self.architecture.dtype).copy()

    @by_blocks
    def predict(self, X: UserData) -> Array:
        """The outputs, of shape (n_rows, n_outputs)."""
        return self._sweep_inputs(X, "outputs", self.architecture.n_outputs)

    def jacobian(self, X: UserData) -> Array:
        """The outputs' derivatives by the weights, of shape (n_rows * n_outputs, n_weights)."""
        refuse_dask(X, "jacobian")
        return self._sweep_inputs(X, "jacobian", self.n_weights)

    @by_blocks
    def input_jacobian(self, X: UserData) -> Array:
        """The outputs' derivatives by the inputs, of shape (n_rows, n_outputs, n_inputs)."""
        n_inputs, n_outputs = self.architecture.n_inputs, self.architecture.n_outputs
        return self._sweep_inputs(X, "input_jacobian", n_inputs).reshape(-1, n_outputs, n_inputs)

    @by_blocks
    def input_hessian(self, X: UserData) -> Array:
        """Their second derivatives, in float64: (n_rows, n_outputs, n_inputs, n_inputs)."""
        inputs, placement = self._placed(X, self.n_weights * self.architecture.n_inputs**2 / 2)
        with (backend := placement.backend).activate():
            points = place("X", inputs, backend, np.float64)
            axes = backend.xp.eye(points.shape[1])[None]
            found = second_order(backend, self.architecture, self._weights[None], points, axes)
            return _beside(X, found.hessians)

    def loss(self, X: UserData, Y: UserData, **keywords: Unpack[LossKeywords]) -> float:
        """The loss E. The keywords are those of `train` that define it."""
        return mean_loss(self, *self._read(X, Y, keywords, self.n_weights))

    def loss_and_gradient(
        self, X: UserData, Y: UserData, **keywords: Unpack[LossKeywords]
    ) -> tuple[float, Array]:
        """The loss E and its float64 gradient."""
        data, spec = self._read(X, Y, keywords, 3 * self.n_weights)
        with data.backend.activate():
            loss, gradient = mean_loss_and_gradient(self, data, spec)
            return loss, _beside(X, gradient)

    def normal_equations(
        self, X: UserData, Y: UserData, **keywords: Unpack[LossKeywords]
    ) -> tuple[Array, Array]:
        """The Gauss-Newton matrix A = J^T J and r = J^T e, in float64.

        Both are sums over rows, so r is N times the gradient; they include any penalties, and
        are zero for masked weights.
        """
        data, spec = self._read(X, Y, keywords, self.n_weights**2 / 4)
        with data.backend.activate():
            matrix, gradient = normal_equations(self, data, spec)
            return _beside(X, matrix), _beside(X, gradient)

    def hessian_product(
        self, X: UserData, Y: UserData, direction: ArrayLike, **keywords: Unpack[LossKeywords]
    ) -> Array:
        """The exact Hessian of E times a vector."""
        data, spec = self._read(X, Y, keywords, 8 * self.n_weights)
        if spec.penalties:
            raise ValueError("The Hessian is not available with penalties. Leave them out.")
        with objective_at(self, data, spec) as (objective, weights):
            if (objection := hessian_objection(objective.problem)) is not None:
                raise ValueError(
                    f"The Hessian is not available for {objection}. Use cross-entropy."
                )
            vector = place(
                "direction", self._as_vector("direction", direction), objective.backend, np.float64
            )
            return _beside(X, ObjectiveFunction(objective).hessian_product(weights[0], vector))

    def save(self, path: FilePath) -> None:
        """Write one .npz file for `gpu_mlp.load`. If that fails, an earlier file is left whole."""
        write(path, "model", self)

    def _to_record(self) -> dict[str, Any]:
        architecture = self.architecture
        return {
            "sizes": architecture.sizes,
            "activation": self.activation,
            "output_activation": architecture.output_activation,
            "shortcut": architecture.shortcut,
            "dtype": architecture.dtype,
            "weights": self._weights,
            "device": self.device,
        }

    @classmethod
    def _from_record(cls, record: dict[str, Any], supplied: Mapping[str, Any]) -> Self:
        network = cls.__new__(cls)
        names = "sizes", "activation", "output_activation", "shortcut", "dtype"
        architecture = _architecture(*(record[name] for name in names))
        network.__setstate__({"architecture": architecture, "device": record["device"]})
        network.weights = record["weights"]
        return network

    def __repr__(self) -> str:
        architecture, hidden = self.architecture, self.activation
        names = hidden.name if isinstance(hidden, Activation) else [each.name for each in hidden]
        return (
            f"Network({list(architecture.sizes)}, {names!r}, "
            f"{architecture.output_activation.name!r}, shortcut={architecture.shortcut}, "
            f"dtype={architecture.dtype.name!r}, device={self.device!r})"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not is_usable(self.device):  # It was pickled on a machine with a GPU.
            self.device = "auto"

    def _as_vector(self, name: str, values: UserData) -> Array:
        array = as_array(name, values)
        if array.shape != (self.n_weights,):
            raise ValueError(
                f"{name} has shape {array.shape}, but the network has {self.n_weights:,} weights. "
                "Pass one flat vector."
            )
        return array

    def _placed(self, X: UserData, work_per_row: float) -> tuple[Array, Placement]:
        inputs = read_inputs("X", X, self.architecture.n_inputs)
        return inputs, Placement.choose(self.device, inputs, len(inputs) * work_per_row)

    def _read(
        self, X: UserData, Y: UserData, keywords: LossKeywords, work_per_row: float
    ) -> tuple[Data, ObjectiveSpec]:
        inputs, placement = self._placed(X, work_per_row)
        return read_objective(self.architecture, inputs, Y, placement, keywords)

    def _sweep_inputs(self, X: UserData, result: str, n_columns: int) -> Array:
        """Run a sweep that needs no targets, for the `result` named as in `Sweep`."""
        architecture, dtype = self.architecture, self.architecture.dtype
        curvature = result != "outputs"
        inputs, placement = self._placed(X, self.n_weights)
        with (backend := placement.backend).activate():
            weights = backend.xp.asarray(self._weights[None])
            n_rows = len(inputs) * (architecture.n_outputs if curvature else 1)
            free, needed = backend.free_bytes(), n_rows * n_columns * dtype.itemsize
            require_memory(needed, free, backend, f"The {result}", "Pass fewer rows at a time.")
            rows = Rows(place("X", inputs, backend, dtype))
            loss = find_loss("auto", architecture.output_activation)
            setup = SweepSetup(architecture, rows, loss, 1, tape_budget(free - needed), curvature)
            out = backend.xp.empty((1, n_rows, n_columns), dtype)
            backend.sweeper(setup).run(Sweep(weights, **{result: out}))
            return _beside(X, out[0])


def _architecture(
    layer_sizes: Iterable[int],
    activation: HiddenActivations,
    output_activation: str | Activation,
    shortcut: bool,
    dtype: DTypeLike,
) -> Architecture:
    sizes = _check_sizes(layer_sizes)
    hidden = find_hidden_activations(activation, len(sizes) - 2)
    output = find_activation(output_activation)
    return Architecture(sizes, hidden, output, bool(shortcut), check_dtype(dtype))


def check_dtype(dtype: DTypeLike) -> np.dtype:
    name = getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", "float64" if dtype is float else name, ("float64", "float32"))
    return np.dtype(dtype)


def _check_sizes(layer_sizes: Iterable[int]) -> tuple[int, ...]:
    sizes = tuple(layer_sizes)
    if len(sizes) < 2:
        raise ValueError(f"layer_sizes must list the inputs and the outputs at least, not {sizes}.")
    if len(sizes) - 1 > MOST_LAYERS:
        raise ValueError(
            f"{len(sizes) - 1:,} layers is over the limit of {MOST_LAYERS}. Use fewer."
        )
    for size in sizes:
        check_count("Each layer's size", size)
    return tuple(map(int, sizes))


def _beside(data: UserData, result: Array) -> Array:
    """The result on the host, unless the user's data is on a GPU."""
    return move(result, CPU) if gpu_holding(data) is None else result
