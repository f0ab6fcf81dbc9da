"""One step of a NARX model in C, around the static functions of its network."""

import numpy as np

from gpu_mlp.estimators.narx.system import System
from gpu_mlp.io.c.interface import Public, public_function
from gpu_mlp.io.c.syntax import C_TYPES, function, loop, table


class Dynamics:
    """The state is the last `max_lag_` samples, newest first; each is its y, then its u."""

    def __init__(self, system: System, name: str, dtype: np.dtype) -> None:
        self._name, self._real = name, C_TYPES[dtype.name]
        lags, self._n_inputs, self._n_outputs = (
            system.lags,
            system.inputs.count,
            system.outputs.count,
        )
        self._width = self._n_outputs + self._n_inputs
        self._size = lags.longest * self._width
        channel, lag = np.vstack([lags.outputs, lags.inputs]).T
        channel[len(lags.outputs) :] += self._n_outputs
        # Where each regressor is: in the state, or past its end in the present inputs.
        present = self._size + channel - self._n_outputs
        self._places = np.where(lag > 0, (lag - 1) * self._width + channel, present).astype(
            np.uint32
        )

    @property
    def sizes(self) -> dict[str, int]:
        return {"N_STATE": self._size, "N_CONTROLS": self._n_inputs}

    def definitions(self) -> list[str]:
        name, real, size = self._name, self._real, self._size
        statements = [
            f"const size_t place = {name}_places[i], size = {size};",
            "x[i] = place < size ? state[place] : u[place - size];",
        ]
        signature = f"static void {name}_gather(const {real} *state, const {real} *u, {real} *x)"
        return [
            f"static {table(f'{name}_places', self._places)}",
            function(signature, [loop(len(self._places), *statements)]),
        ]

    def functions(self) -> list[Public]:
        return [self._observe(), self._step(), self._step_jacobian()]

    def _observe(self) -> Public:
        size, width, real = self._size, self._width, self._real
        moves = [
            (size - width, f"state[{size - 1} - i] = state[{size - width - 1} - i];"),
            (self._n_outputs, "state[i] = y[i];"),
            (self._n_inputs, f"state[{self._n_outputs} + i] = u[i];"),
        ]
        return public_function(
            [
                f"Add a measured sample, u[{self._n_inputs}] and y[{self._n_outputs}], to "
                f"state[{size}]. Start with {size // width} of them.",
                "The state is those last samples, newest first; each is its y, then its u.",
            ],
            f"void {self._name}_observe({real} *state, const {real} *u, const {real} *y)",
            [
                "(void)state, (void)u, (void)y;",
                *(loop(*move) for move in moves if size and move[0]),
            ],
        )

    def _step(self) -> Public:
        name, real = self._name, self._real
        return public_function(
            ["One step of a free run: write y for the present u, and add both to the state."],
            f"void {name}_step({real} *state, const {real} *u, {real} *y)",
            [*self._gathered(), f"{name}_predict(x, y);", f"{name}_observe(state, u, y);"],
        )

    def _step_jacobian(self) -> Public:
        name, real, n_regressors = self._name, self._real, len(self._places)
        size, n_columns = self._size, self._size + self._n_inputs
        entry = f"jacobian[k * {n_columns} + {name}_places[i]] = slopes[k * {n_regressors} + i];"
        return public_function(
            [
                f"jacobian[k * {n_columns} + i] becomes the derivative of that step's y[k] by "
                "state[i],",
                f"or from i = {size} on by u[i - {size}].",
            ],
            f"void {name}_step_jacobian(const {real} *state, const {real} *u, {real} *jacobian)",
            [
                *self._gathered(),
                f"{real} slopes[{self._n_outputs * n_regressors}];",
                f"{name}_jacobian(x, slopes);",
                loop(self._n_outputs * n_columns, "jacobian[i] = 0;"),
                loop(self._n_outputs, loop(n_regressors, entry), index="k"),
            ],
        )

    def _gathered(self) -> list[str]:
        return [f"{self._real} x[{len(self._places)}];", f"{self._name}_gather(state, u, x);"]
