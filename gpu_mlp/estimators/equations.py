"""`EquationRegressor`."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gpu_mlp import storage
from gpu_mlp.backends.dispatch import select_backend
from gpu_mlp.backends.protocol import Array
from gpu_mlp.checks import check_count, check_number, warn
from gpu_mlp.data.arrays import as_array, as_table
from gpu_mlp.data.labels import columns_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.data.streaming.opening import by_blocks, refuse_dask
from gpu_mlp.estimators.attributes import FittedAttribute
from gpu_mlp.estimators.base import as_layers
from gpu_mlp.estimators.holder import ModelHolder
from gpu_mlp.estimators.inputs import read_raw_rows
from gpu_mlp.estimators.reading import matched
from gpu_mlp.estimators.scoring import r_squared
from gpu_mlp.fitting.equations.outcome import Solution
from gpu_mlp.fitting.equations.solving import SolutionSearch, SolveSpec
from gpu_mlp.fitting.equations.statement import Equation, Statement, Symbolic
from gpu_mlp.fitting.spec import RandomState, is_auto
from gpu_mlp.formulas.activations import HiddenActivations
from gpu_mlp.model.summary import describe_networks, describe_training, labelled
from gpu_mlp.solvers import LM
from gpu_mlp.training.history import Iteration
from gpu_mlp.training.progress_bar import ProgressBar
from gpu_mlp.training.spec import RunSpec, deadline_after

STATED = "unknowns", "box", "equations", "parameters"
MOST_COLUMNS = 100  # Unknowns and variables. 32 units then have more weights than a fit widens to.
MOST_READINGS = 10**6  # Every step takes them all, so more would spend the budget in a few legs.


class BySymbol(dict[Symbolic, float]):
    """It also finds a symbol by its name, and a loaded model's symbols by SymPy's."""

    def __missing__(self, key: object) -> float:
        for symbol, value in self.items():
            if str(symbol) == str(key):
                return value
        raise KeyError(key)


@dataclass(eq=False, repr=False)
class EquationRegressor(RegressorMixin, ModelHolder):
    """A network that solves equations, differential or not, and can find their parameters.

    Parameters
    ----------
    unknowns : list of SymPy functions, such as ``Function("u")(x, t)``
        The network's outputs.
    box : dict of symbol to (low, high)
        The variables, in the order of X's columns.
    equations : list of `Equation`
    parameters : dict of symbol to number, optional
        Constants to estimate, with first guesses. A symbol declared `positive` stays so.
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        "auto" races a few networks, and widens the best for as long as that helps.
    activation : str, Activation, a sequence of them, or "auto", default="auto"
        With named layers, "auto" is "tanh".
    tol : float, default=1e-8
        Stop at this residual, on fresh points and beside the size of each equation's terms.
    max_iter : int or "auto", default="auto"
        Steps in all. "auto" allows a fixed amount of arithmetic.
    max_time : float, optional
        Seconds.
    device : str, default="auto"
    callback : callable, optional
        Takes an `Iteration` after each step, and stops the fit by returning True.
    random_state : int or RandomState, optional
    verbose : bool or "auto", default="auto"

    Attributes
    ----------
    solved_ : bool
        Whether every equation holds to 1e-4, and any readings are explained. If not, `fit` warns.
    residuals_ : ndarray of shape (n_equations,)
        Each one's root mean square on fresh points, beside the size of its terms.
    parameters_, parameter_std_ : dict of symbol to float
        The estimates, and their standard errors.
    stop_reason_ : str
        "tol", "stalled", "max_iter", "max_time", "callback" or "interrupted".
    """

    unknowns: Sequence[Symbolic]
    box: Mapping[Symbolic, tuple[float, float]]
    equations: Sequence[Equation]
    parameters: Mapping[Symbolic, float] | None = None
    _: KW_ONLY
    hidden_layer_sizes: int | Iterable[int] | str = "auto"
    activation: HiddenActivations = "auto"
    tol: float = 1e-8
    max_iter: int | str = "auto"
    max_time: float | None = None
    device: str = "auto"
    callback: Callable[[Iteration], object] | None = None
    random_state: RandomState = None
    verbose: bool | str = "auto"

    n_outputs_ = FittedAttribute("model.columns.n_outputs")

    def fit(self, X: UserData = None, y: UserData = None) -> Self:
        """Solve the equations, beside any readings. After Ctrl-C, it has the best network so far.

        Parameters
        ----------
        X : array or DataFrame of shape (n_readings, n_variables), optional
        y : array of shape (n_readings,) or (n_readings, n_unknowns), optional
            NaN where an unknown was not read.
        """
        started = time.perf_counter()
        statement = Statement(self.unknowns, self.box, self.equations, self.parameters or {})
        reader = _with_sympy("reading").SystemReader(statement)
        _check_size(len(reader.unknowns) + len(reader.variables), X, y)
        system = reader.system(X, y)
        with ProgressBar(type(self).__name__, self.verbose) as bar:
            search = SolutionSearch(system, self._spec(started, bar))
            try:
                search.run()
            except KeyboardInterrupt:
                self._fitted = Solution.of(search)
                raise
            self._fitted, bar.stop_reason = Solution.of(search), search.stop_reason
        self._warn()
        return self

    @by_blocks
    def predict(self, X: UserData) -> Array:
        """The unknowns: of shape (n_rows,) if there is one, and else (n_rows, n_unknowns)."""
        with select_backend("auto", data=X).activate():
            return self.model_.columns.shaped(self.model_.predict(self._rows_to_predict(X)))

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """R², as a mean over the unknowns. A NaN in y is left out."""
        y, sample_weight = matched(self.model_.columns, X, y, sample_weight)
        return r_squared(y, self.predict(X), sample_weight, allow_missing=True)

    @property
    def solved_(self) -> bool:
        return not self._solution.failures

    @property
    def residuals_(self) -> np.ndarray:
        return self._solution.residuals[: self._solution.n_equations]

    @property
    def parameters_(self) -> dict[Symbolic, float]:
        return self._by_symbol(self._solution.estimates)

    @property
    def parameter_std_(self) -> dict[Symbolic, float]:
        return self._by_symbol(self._solution.standard_errors)

    @property
    def _solution(self) -> Solution:
        check_is_fitted(self)
        return self._fitted

    def _by_symbol(self, values: np.ndarray) -> BySymbol:
        symbols = {str(each): each for each in self.parameters or ()}
        keys = [symbols.get(name, name) for name in self._solution.parameter_names]
        return BySymbol(zip(keys, values.tolist(), strict=True))

    def _spec(self, started: float, bar: ProgressBar) -> SolveSpec:
        check_number("tol", self.tol)
        if not is_auto(self.max_iter):
            check_count("max_iter", self.max_iter)
        run = RunSpec(
            LM(), tol=0, gradient_tol=0, deadline=deadline_after(started, self.max_time),
            started=started, callback=self.callback, progress_bar=bar,
        )  # fmt: skip
        return SolveSpec(
            None if is_auto(self.hidden_layer_sizes) else as_layers(self.hidden_layer_sizes),
            None if is_auto(self.activation) else self.activation,
            None if is_auto(self.max_iter) else int(self.max_iter),
            self.tol,
            self.device,
            int(check_random_state(self.random_state).randint(2**31)),
            run,
            lambda attempt: self._holding(Solution.so_far(attempt)),
        )

    def _warn(self) -> None:
        solution = self._solution
        if failures := solution.failures:
            is_cut_short = self.stop_reason_ in ("max_iter", "max_time", "callback")
            warn(
                f"The equations are not solved: {'; '.join(failures)}. "
                + f"The fit was stopped by {self.stop_reason_}. " * is_cut_short
                + "Check that they agree with one another and with any readings. If they do, try "
                "a smaller box, better first guesses, or another random_state.",
                ConvergenceWarning,
            )
        elif solution.undetermined:
            warn(
                f"The equations do not decide {' or '.join(solution.undetermined)}: two starts "
                "reached different solutions. Add the condition that is missing.",
                ConvergenceWarning,
            )

    def _rows_to_predict(self, X: UserData, *, checked: bool = False) -> Array:
        """A frame's columns go by the variables' names, and an array's by their order."""
        columns = self.model_.columns
        X = columns_by_label("X", X, columns.input_names)
        table = as_table("X", X, columns.n_inputs, "inputs")
        unnamed = replace(columns, input_names=None)
        return read_raw_rows(type(self).__name__, table, unnamed, checked=checked)

    def _summary(self) -> str:
        solution, verdict = self._solution, "solved" if self.solved_ else "not solved"
        if solution.undetermined:
            verdict += f", but {' and '.join(solution.undetermined)} could be otherwise"
        estimates = zip(
            solution.parameter_names, solution.estimates, solution.standard_errors, strict=True
        )
        lines = {
            "Model": describe_networks(solution.model),
            "Training": describe_training(solution.history),
            "Equations": verdict,
            "Parameters": ", ".join(f"{name} = {x:.6g} +- {dx:.2g}" for name, x, dx in estimates),
        }
        residuals = zip(solution.residuals, solution.names, strict=True)
        table = [f"  {residual:.1e}  {name}" for residual, name in residuals]
        return "\n".join([*labelled(lines), "Residuals, beside the size of the terms:", *table])

    def _for_file(self, *, error_bars: bool) -> Self:
        """With the equations as inert data."""
        inert = _with_sympy("writing").written({name: getattr(self, name) for name in STATED})
        return copy(self).set_params(**inert)

    @staticmethod
    def _fit_from_record(record: storage.Record) -> Solution:
        return Solution(**record)


def _check_size(n_columns: int, X: UserData, y: UserData) -> None:
    if n_columns > MOST_COLUMNS:
        raise ValueError(
            f"{n_columns:,} unknowns and variables are over the limit of {MOST_COLUMNS}. Solve "
            "smaller systems in turn; for values on a grid, state the equation of their field."
        )
    for each in (X, y):
        refuse_dask(each, "EquationRegressor.fit")
    if y is not None and (n_readings := as_array("y", y).size) > MOST_READINGS:
        raise ValueError(
            f"{n_readings:,} readings are over the limit of {MOST_READINGS:,}. Pass a random "
            "sample of them, or means of neighbours."
        )


def _with_sympy(module: str) -> ModuleType:
    """SymPy is an extra, and slow to import. Whoever has written an equation has it already."""
    return import_module(f"gpu_mlp.fitting.equations.{module}")
