"""A chain as ONNX nodes. This is the only module that needs the `onnx` package."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from scipy.sparse import coo_array

from gpu_mlp.formulas.activations import ACTIVATIONS, Activation
from gpu_mlp.formulas.tracing import Term, trace, translator
from gpu_mlp.io.chain import Chain, narrowed
from gpu_mlp.io.onnx.encoding import encoded
from gpu_mlp.model.layers import Layer, Matrix

OPSET = 17
SINGLE: np.dtype = np.dtype(np.float32)
DOUBLE: np.dtype = np.dtype(np.float64)

# Converters and accelerators recognise these, but would not recognise their formulas.
NATIVE = {ACTIVATIONS["relu"]: "Relu", ACTIVATIONS["logistic"]: "Sigmoid"}

OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater",
    "greater_equal": "GreaterOrEqual", "equal": "Equal", "where": "Where",
    "logical_and": "And", "logical_or": "Or", "logical_not": "Not",
    "abs": "Abs", "cos": "Cos", "exp": "Exp", "log": "Log", "sin": "Sin", "sqrt": "Sqrt",
    "tanh": "Tanh", "power": "Pow",
}  # fmt: skip


class Graph:
    """A graph under construction. Each method adds to it, and returns the name of a new tensor."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []

    def input(self, name: str, n_columns: int) -> str:
        self.inputs.append(_batch(name, DOUBLE, [n_columns]))
        return name

    def output(self, name: str, tensor: str, dtype: DTypeLike, row_shape: list[int]) -> str:
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(_batch(name, np.dtype(dtype), row_shape))
        return name

    def node(self, operator: str, *operands: str, **attributes: int) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, [name], **attributes))
        return name

    def constant(self, values: ArrayLike) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def chain(self, chain: Chain, inputs: str) -> str:
        """The network's layers are in float32, and those around it in float64."""
        if chain.encoding is not None:
            inputs = encoded(self, chain.encoding, inputs)
        centred = self.node("Sub", inputs, self.constant(chain.offset))
        sources = [(self.node("Div", centred, self.constant(chain.scale)), DOUBLE)]
        for layer in chain.layers:
            dtype = SINGLE if layer.in_network else DOUBLE
            operands = [self._in_dtype(*sources[source], dtype) for source in layer.matrices]
            sources.append((self._layer(layer, operands, dtype), dtype))
        return self._in_dtype(*sources[-1], DOUBLE)

    def model(self, metadata: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self.nodes, "gpu_mlp", self.inputs, self.outputs, self.constants)
        # The oldest format that holds the opset, so that older runtimes open the file.
        model = helper.make_model_gen_version(
            graph, producer_name="gpu_mlp", opset_imports=[helper.make_opsetid("", OPSET)]
        )
        helper.set_model_props(model, metadata)
        return model

    def _in_dtype(self, tensor: str, held: np.dtype, wanted: np.dtype) -> str:
        return tensor if held == wanted else self.cast(tensor, wanted)

    def _layer(self, layer: Layer, operands: list[str], dtype: np.dtype) -> str:
        v = self.constant(narrowed(layer.biases, dtype))
        for operand, matrix in zip(operands, layer.matrices.values(), strict=True):
            if isinstance(matrix, np.ndarray):
                v = self._add_product(v, operand, narrowed(matrix, dtype), layer.n_blocks)
            else:
                v = self.node("Add", self._picked(operand, matrix, dtype), v)
        return self._activation(layer.activation, v, dtype)

    def _picked(self, operand: str, matrix: Matrix, dtype: np.dtype) -> str:
        """operand @ matrix.T, where each row of the matrix has at most one entry."""
        entries, columns = coo_array(matrix), np.zeros(matrix.shape[0], np.int64)
        columns[entries.row] = entries.col
        factors = self.constant(narrowed(entries.sum(axis=1), dtype))
        return self.node(
            "Mul", self.node("Gather", operand, self.constant(columns), axis=1), factors
        )

    def _add_product(self, v: str, operand: str, matrix: np.ndarray, n_blocks: int) -> str:
        """v + operand @ matrix.T, in which only the blocks of the diagonal are stored or used."""
        if n_blocks == 1:
            return self.node("Gemm", operand, self.constant(matrix), v, transB=1)
        products = [
            self.node("MatMul", part, self.constant(np.hsplit(rows, n_blocks)[k].T))
            for k, (part, rows) in enumerate(
                zip(self._split(operand, n_blocks), np.vsplit(matrix, n_blocks), strict=True)
            )
        ]
        return self.node("Add", self.node("Concat", *products, axis=1), v)

    def _split(self, tensor: str, n_parts: int) -> list[str]:
        parts = [f"Split_{len(self.nodes)}_{k}" for k in range(n_parts)]
        self.nodes.append(helper.make_node("Split", [tensor], parts, axis=1))
        return parts

    def _activation(self, activation: Activation, v: str, dtype: np.dtype) -> str:
        def number(value: float) -> str:
            return self.constant(narrowed(value, dtype))

        def add_term(term: Term, operands: list[str]) -> str:
            match term.operation:
                case "argument":
                    return v
                case "constant":
                    return number(term.value)
                case "not_equal":
                    return self.node("Not", self.node("Equal", *operands))
                case "log1p":
                    return self.node("Log", self.node("Add", number(1), *operands))
                case "erfc":
                    return self.node("Sub", number(1), self.node("Erf", *operands))
            return self.node(OPERATORS[term.operation], *operands)

        if activation.normalised:
            return self.node("Softmax", v, axis=1)
        if activation in NATIVE:
            return self.node(NATIVE[activation], v)
        return translator(add_term)(trace(activation.formula)[0])


def _batch(name: str, dtype: np.dtype, row_shape: list[int]) -> ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, ["n_rows", *row_shape])
