"""A chain in C: its tables, its forward pass, its Jacobian and its Hessian."""

import numpy as np

from gpu_mlp.io.c.activations import activation_functions
from gpu_mlp.io.c.encoding import Encoder
from gpu_mlp.io.c.matrices import PRODUCTS, pack
from gpu_mlp.io.c.syntax import C_TYPES, loop, table
from gpu_mlp.io.chain import Chain, narrowed
from gpu_mlp.model.layers import IDENTITY


class Program:
    """The parts of a C file, for an exporter to wrap in functions of its own choosing.

    Source i of the chain is the array a<i>, its activation's slopes are s<i>, and one output's
    derivatives by it are d<i>. For the Hessian, b<i> are the activation's second derivatives; and
    along one input, a<i>, s<i> and d<i> change by t<i>, c<i> and e<i>.

    Every name outside a function is static and starts with `prefix`.
    """

    def __init__(self, chain: Chain, prefix: str, dtype: np.dtype) -> None:
        self.prefix, self.dtype, self.real = prefix, dtype, C_TYPES[dtype.name]
        self.sizes, self.index_dtype = chain.sizes, np.min_scalar_type(max(chain.sizes))
        self.n_inputs = chain.n_inputs
        self.encoder = None if chain.encoding is None else Encoder(chain.encoding, prefix, dtype)
        self.tables = {"offset": narrowed(chain.offset, dtype)}
        self.tables["scale"] = narrowed(chain.scale, dtype)
        if not self.tables["scale"].all():
            raise ValueError(
                f"An input's scale, {abs(chain.scale).min():g}, is zero in {dtype}. Export the "
                "model in float64, or fit it again in other units."
            )
        self.tables |= self.encoder.tables if self.encoder else {}
        self.layers = dict(enumerate(chain.recentred(dtype).layers, 1))
        for i, layer in self.layers.items():
            self.tables[f"biases{i}"] = narrowed(layer.biases, dtype)
            for source, matrix in layer.matrices.items():
                runs, weights = pack(matrix, dtype)
                self.tables[f"runs{i}_{source}"] = runs.astype(self.index_dtype)
                self.tables[f"weights{i}_{source}"] = weights
        self.activations = {
            layer.activation: f"{prefix}_activation{i}"
            for i, layer in reversed(self.layers.items())
            if layer.activation != IDENTITY
        }

    @property
    def table_bytes(self) -> int:
        return sum(values.nbytes for values in self.tables.values())

    @property
    def predict_stack_bytes(self) -> int:
        return sum(self.sizes) * self.dtype.itemsize

    @property
    def jacobian_stack_bytes(self) -> int:
        n_slopes = sum(self.sizes[i] for i in self.layers if self._has_slopes(i))
        return 2 * self.predict_stack_bytes + n_slopes * self.dtype.itemsize

    @property
    def hessian_stack_bytes(self) -> int:
        return 3 * self.jacobian_stack_bytes - 2 * self.predict_stack_bytes

    def definitions(self) -> list[str]:
        """The tables and the helpers that the bodies need, after math.h, stddef.h and stdint.h."""
        index = C_TYPES[self.index_dtype.name]
        return [
            *(f"static {table(f'{self.prefix}_{k}', v)}" for k, v in self.tables.items()),
            *(self.encoder.definitions() if self.encoder else []),
            PRODUCTS.format(prefix=self.prefix, real=self.real, index=index),
            *(activation_functions(v, k, self.dtype) for k, v in self.activations.items()),
        ]

    def predict_body(self) -> list[str]:
        """Statements that read the array `x` and write the array `y`."""
        last = len(self.layers)
        return [
            *self._forward(order=0),
            "",
            loop(self.sizes[last], f"y[i] = a{last}[i];"),
        ]

    def jacobian_body(self) -> list[str]:
        """Statements that read `x` and write `jacobian`, by one backward pass for each output."""
        n_inputs, last = self.n_inputs, len(self.layers)
        backward = [
            self._zeros("d"),
            f"d{last}[k] = 1;",
            *(statement for i in reversed(self.layers) for statement in self._backward(i)),
            loop(n_inputs, f"jacobian[k * {n_inputs} + i] = {self._by_input('d0[i]')};"),
        ]
        return [*self._forward(order=1), "", loop(self.sizes[last], *backward, index="k")]

    def hessian_body(self) -> list[str]:
        """Statements that write `hessian`: those of the Jacobian, differentiated by each input."""
        n_inputs, last = self.n_inputs, len(self.layers)
        entry = f"hessian[(k * {n_inputs} + j) * {n_inputs} + i]"
        backward = [
            self._zeros("d"),
            self._zeros("e"),
            f"d{last}[k] = 1;",
            *(each for i in reversed(self.layers) for each in self._backward_with_changes(i)),
            loop(n_inputs, f"{entry} = {self._by_input('e0[i]')};"),
        ]
        along_input = [
            self._zeros("t"),
            loop(n_inputs, f"t0[i] = {self._by_input(f'({self.real})(i == j)')};"),
            *(statement for i in self.layers for statement in self._changes(i)),
            loop(self.sizes[last], *backward, index="k"),
        ]
        return [*self._forward(order=2), "", loop(n_inputs, *along_input, index="j")]

    def _zeros(self, letter: str) -> str:
        arrays = (f"{letter}{i}[{size}] = {{0}}" for i, size in enumerate(self.sizes))
        return f"{self.real} {', '.join(arrays)};"

    def _by_input(self, by_source: str) -> str:
        """A derivative by source 0, as one by x[i]."""
        slope = f"{by_source} / {self.prefix}_scale[i]"
        return f"{self.encoder.is_measured} ? {slope} : 0" if self.encoder else slope

    def _changes(self, i: int) -> list[str]:
        layer, size = self.layers[i], self.sizes[i]
        statements = [
            f"{self.prefix}_multiply({self._matrix(i, j)}, t{j}, t{i});" for j in layer.matrices
        ]
        if layer.activation.normalised:  # Its Jacobian is symmetric.
            statements.append(f"{self.activations[layer.activation]}_backward({size}, a{i}, t{i});")
        elif self._has_slopes(i):
            statements.append(f"{self.real} c{i}[{size}];")
            statements.append(loop(size, f"c{i}[i] = b{i}[i] * t{i}[i];", f"t{i}[i] *= s{i}[i];"))
        return statements

    def _backward_with_changes(self, i: int) -> list[str]:
        layer, size, statements = self.layers[i], self.sizes[i], []
        if layer.activation.normalised:
            softmax = self.activations[layer.activation]
            statements.append(f"{softmax}_turn({size}, a{i}, t{i}, d{i}, e{i});")
        elif self._has_slopes(i):
            statements.append(loop(size, f"e{i}[i] = e{i}[i] * s{i}[i] + d{i}[i] * c{i}[i];"))
        return [*statements, *self._transposed(i, "e"), *self._backward(i)]

    def _transposed(self, i: int, letter: str) -> list[str]:
        return [
            f"{self.prefix}_multiply_transposed({self._matrix(i, j)}, {letter}{i}, {letter}{j});"
            for j in self.layers[i].matrices
        ]

    def _forward(self, *, order: int) -> list[str]:
        prefix, n_features, raw = self.prefix, self.sizes[0], "a0" if self.encoder else "x"
        statements = [
            f"{self.real} a0[{n_features}];",
            *([f"{prefix}_encode(x, a0);"] if self.encoder else []),
            loop(n_features, f"a0[i] = ({raw}[i] - {prefix}_offset[i]) / {prefix}_scale[i];"),
        ]
        for i, layer in self.layers.items():
            size, activation = self.sizes[i], self.activations.get(layer.activation)
            statements += [
                f"\n{self.real} a{i}[{size}]; /* {layer.role} */",
                loop(size, f"a{i}[i] = {prefix}_biases{i}[i];"),
                *(f"{prefix}_multiply({self._matrix(i, j)}, a{j}, a{i});" for j in layer.matrices),
            ]
            if order == 2 and self._has_slopes(i):
                statements.append(f"{self.real} s{i}[{size}], b{i}[{size}];")
                statements.append(f"{activation}_with_bend({size}, a{i}, s{i}, b{i});")
            elif order == 1 and self._has_slopes(i):
                statements.append(f"{self.real} s{i}[{size}];")
                statements.append(f"{activation}_with_slope({size}, a{i}, s{i});")
            elif activation is not None:
                statements.append(f"{activation}({size}, a{i});")
        return statements

    def _backward(self, i: int) -> list[str]:
        layer, size, products = self.layers[i], self.sizes[i], self._transposed(i, "d")
        if layer.activation.normalised:
            softmax = self.activations[layer.activation]
            return [f"{softmax}_backward({size}, a{i}, d{i});", *products]
        return [loop(size, f"d{i}[i] *= s{i}[i];"), *products] if self._has_slopes(i) else products

    def _has_slopes(self, i: int) -> bool:
        activation = self.layers[i].activation
        return activation != IDENTITY and not activation.normalised

    def _matrix(self, i: int, source: int) -> str:
        """The arguments that pass a matrix."""
        runs, weights = f"runs{i}_{source}", f"weights{i}_{source}"
        return f"{len(self.tables[runs])}, {self.prefix}_{runs}, {self.prefix}_{weights}"
