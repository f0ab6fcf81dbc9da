"""One step of a dynamic model in C, around the static functions of its network."""

import numpy as np

from gpu_mlp.estimators.dynamic.system import DynamicSystem
from gpu_mlp.estimators.state_space.system import StateSpace
from gpu_mlp.io.c.interface import Public, public_function
from gpu_mlp.io.c.syntax import C_TYPES, function, loop, table


class Dynamics:
    """The state is the last samples, newest first; each is any hidden states, its y, then its u."""

    def __init__(self, system: DynamicSystem, name: str, dtype: np.dtype) -> None:
        self._name, self._real = name, C_TYPES[dtype.name]
        lags, self._n_inputs, self._n_hidden = system.lags, system.inputs.count, system.n_hidden
        self._n_outputs = system.n_hidden + system.outputs.count  # Of the network.
        self._gain = system.gain.astype(dtype) if isinstance(system, StateSpace) else None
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
        sizes = {"N_STATE": self._size, "N_CONTROLS": self._n_inputs}
        return sizes | {"N_HIDDEN": self._n_hidden, "N_MEASURED": self._n_outputs - self._n_hidden}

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
            self._push(),
            *([] if self._gain is None else [f"static {table(f'{name}_gain', self._gain)}"]),
        ]

    def functions(self) -> list[Public]:
        return [self._observe(), self._step(), self._step_jacobian()]

    def _push(self) -> str:
        size, width, real = self._size, self._width, self._real
        moves = [
            (size - width, f"state[{size - 1} - i] = state[{size - width - 1} - i];"),
            (self._n_outputs, "state[i] = y[i];"),
            (self._n_inputs, f"state[{self._n_outputs} + i] = u[i];"),
        ]
        return function(
            f"static void {self._name}_push({real} *state, const {real} *u, const {real} *y)",
            [
                "(void)state, (void)u, (void)y;",
                *(loop(*move) for move in moves if size and move[0]),
            ],
        )

    def _observe(self) -> Public:
        name, real, n_hidden = self._name, self._real, self._n_hidden
        n_measured = self._n_outputs - n_hidden
        comment = [
            f"Add a measured sample, u[{self._n_inputs}] and y[{n_measured}], to "
            f"state[{self._size}]."
        ]
        if self._gain is None:
            comment[0] += f" Start with {self._size // self._width} of them."
            comment += ["The state is those last samples, newest first; each is its y, then its u."]
            statements = [f"{name}_push(state, u, y);"]
        else:
            comment += [
                f"It corrects the {n_hidden} hidden states, which come first. NAN in y is a gap.",
                "Start from the model's initial_state; or from zeros, and let it settle.",
            ]
            correction = loop(n_hidden, f"next[i] += {name}_gain[i * {n_measured} + k] * error;")
            error = f"const {real} error = isnan(y[k]) ? 0 : y[k] - next[{n_hidden} + k];"
            statements = [
                *self._predicted(),
                loop(n_measured, error, correction, index="k"),
                f"{name}_push(state, u, next);",
            ]
        signature = f"void {name}_observe({real} *state, const {real} *u, const {real} *y)"
        return public_function(comment, signature, statements)

    def _step(self) -> Public:
        name, real, n_hidden = self._name, self._real, self._n_hidden
        return public_function(
            ["One step of a free run: write y for the present u, and add both to the state."],
            f"void {name}_step({real} *state, const {real} *u, {real} *y)",
            [
                *self._predicted(),
                f"{name}_push(state, u, next);",
                loop(self._n_outputs - n_hidden, f"y[i] = next[{n_hidden} + i];"),
            ],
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
                *["The rows of the next hidden states come first."] * bool(self._n_hidden),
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

    def _predicted(self) -> list[str]:
        outputs = f"{self._real} next[{self._n_outputs}];"
        return [outputs, *self._gathered(), f"{self._name}_predict(x, next);"]

    def _gathered(self) -> list[str]:
        return [f"{self._real} x[{len(self._places)}];", f"{self._name}_gather(state, u, x);"]
