"""Checking what the user stated, and making a `System` of it."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite, nan

import numpy as np
import sympy
from sklearn.utils import check_consistent_length
from sympy.core.function import AppliedUndef

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.checks import check_choice, check_kind, check_number
from gpu_mlp.data.arrays import as_table, check_finite, move, place
from gpu_mlp.data.labels import columns_by_label, rows_by_label
from gpu_mlp.data.streaming.layout import UserData
from gpu_mlp.fitting.equations.statement import Equation, Statement, Symbolic
from gpu_mlp.fitting.equations.system import Constraint, System
from gpu_mlp.fitting.equations.translation import Vocabulary
from gpu_mlp.fitting.equations.writing import revived

SLACK = 1e-9  # Of a side of the box, by which rounding may put a point outside it.


class SystemReader:
    def __init__(self, statement: Statement) -> None:
        unknowns, box, self._equations, parameters = revived(list(vars(statement).values()))
        check_kind("box", box, Mapping, "a dict from each variable to its (low, high)")
        check_kind("parameters", parameters, Mapping, "a dict from each symbol to its first guess")
        self._equations, unknowns = _listed(self._equations), _listed(unknowns)
        for name, given in (("unknowns", unknowns), ("box", box), ("equations", self._equations)):
            if not given:
                raise ValueError(f"{name} is empty. Give at least one.")
        for each in (*box, *parameters):
            check_kind("The keys of box and of parameters", each, sympy.Symbol, "SymPy symbols")
        for each in unknowns:
            check_kind("unknowns", each, AppliedUndef, "functions such as Function('u')(x, t)")
            if not set(each.args) <= set(box):
                raise ValueError(f"{each} must be a function of the box's variables, {list(box)}.")
        self.variables = tuple(each.name for each in box)
        self.unknowns = tuple(each.name for each in unknowns)
        names = [*self.variables, *self.unknowns, *(each.name for each in parameters)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"{repeated[0]} comes twice among the variables, unknowns and parameters. "
                "Give each a name of its own."
            )
        self._vocabulary = Vocabulary(unknowns, list(box), list(parameters))
        self._box = np.array([_ends(*item) for item in box.items()]).T
        self._guesses = np.array([_guess(*item) for item in parameters.items()])

    def system(self, X: UserData, y: UserData) -> System:
        """`y` has a column for each unknown, with NaN where it was not read."""
        if (X is None) != (y is None):
            raise ValueError("Pass readings as X and y together, or pass neither.")
        if X is not None:
            X, y = rows_by_label(X=X, y=y)
            X = _columns("X", X, self.variables, "inputs")
            y = _columns("y", y, self.unknowns, "outputs")
            check_consistent_length(X, y)
            check_finite("X", X, CPU)
            check_finite("y", np.where(np.isnan(y), 0, y), CPU)
        vocabulary, constraints = self._vocabulary, list(map(self._constraint, self._equations))
        for output, unknown in enumerate(vocabulary.unknowns):
            absent = (each for each in vocabulary.variables if each not in unknown.args)
            constraints += (
                self._constraint(Equation(sympy.Derivative(unknown, each))) for each in absent
            )
            if X is not None and (known := ~np.isnan(y[:, output])).any():
                reading = sympy.Dummy()
                values = {reading: y[known, output]}
                equation = Equation(unknown - reading, points=X[known], values=values, noisy=True)
                found = self._constraint(equation, "X")
                constraints.append(replace(found, name=f"the readings of {unknown.name}"))
        outputs = {output for each in constraints for output, _ in each.formula.reads}
        numbers = {number for each in constraints for number in each.formula.parameters}
        for symbols, used in ((vocabulary.unknowns, outputs), (vocabulary.parameters, numbers)):
            for each in (each for k, each in enumerate(symbols) if k not in used):
                raise ValueError(f"{each} is in no equation, so nothing decides it. Leave it out.")
        if all(each.noisy for each in constraints):
            raise ValueError(
                "Every equation is noisy, so the network could fit the noise exactly. Add one "
                "that holds exactly, or use MLPRegressor."
            )
        positive = np.array([bool(each.is_positive) for each in vocabulary.parameters], bool)
        names = self.unknowns, self.variables, tuple(each.name for each in vocabulary.parameters)
        n_equations = len(self._equations)
        return System(*names, self._box, tuple(constraints), n_equations, self._guesses, positive)

    def _constraint(self, equation: Equation, points_name: str = "points") -> Constraint:
        check_kind("equations", equation, Equation, "objects such as Equation(u.diff(x) - u)")
        check_kind("Equation", equation.expression, sympy.Basic, "a SymPy expression")
        check_number("An equation's weight", equation.weight, positive=True)
        variables, box, periodic = list(self._vocabulary.variables), self._box.copy(), None
        at, values = equation.at or {}, equation.values or {}
        check_kind("at", at, Mapping, "a dict from variables to their values")
        check_kind("values", values, Mapping, "a dict from symbols to arrays")
        if equation.points is None and (values or equation.noisy):
            raise ValueError(f"{equation} has values or noise, but no points. Pass those too.")
        if equation.points is not None and (at or equation.periodic is not None):
            raise ValueError(f"{equation.expression} has points, so drop its `at` or `periodic`.")
        for variable, value in at.items():
            check_choice("variable in `at`", variable, variables)
            box[:, variables.index(variable)] = _number(f"{variable} in `at`", value)
        self._check_inside(f"The place of {equation}", box)
        if equation.periodic is not None:
            choices = [each for each in variables if each not in at]
            check_choice("periodic variable", equation.periodic, choices)
            axis = variables.index(equation.periodic)
            periodic, box[1, axis] = (axis, box[1, axis]), box[0, axis]
        table = None if equation.points is None else self._table(equation, points_name)
        formula, fields = self._vocabulary.translate(equation.expression, list(values))
        return Constraint(
            str(equation), formula, fields, box, table,
            periodic=periodic, noisy=equation.noisy, weight=equation.weight,
        )  # fmt: skip

    def _table(self, equation: Equation, name: str) -> np.ndarray:
        points = place(name, _columns(name, equation.points, self.variables, "inputs"), CPU, float)
        self._check_inside(name, points)
        columns, taken = [points], {*self._vocabulary.variables, *self._vocabulary.parameters}
        for symbol, values in (equation.values or {}).items():
            if not isinstance(symbol, sympy.Symbol) or symbol in taken:
                raise ValueError(f"{symbol} cannot take `values`. Use a symbol of its own.")
            name = f"values[{symbol}]"
            columns.append(place(name, as_table(name, values, 1, "columns"), CPU, float))
            if len(columns[-1]) != len(points):
                raise ValueError(f"{name} must have a number for each of {len(points):,} points.")
        return np.hstack(columns)

    def _check_inside(self, name: str, points: np.ndarray) -> None:
        (low, high), slack = self._box, SLACK * np.ptp(self._box, axis=0)
        for row, axis in np.argwhere((points < low - slack) | (points > high + slack))[:1]:
            raise ValueError(
                f"{name} has {self.variables[axis]} = {points[row, axis]:g}, outside the box's "
                f"{low[axis]:g} to {high[axis]:g}. Widen the box, or leave that out."
            )


def _columns(name: str, table: UserData, names: tuple[str, ...], what: str) -> np.ndarray:
    """On the host, and in the order of `names` if it has them."""
    table = as_table(name, columns_by_label(name, table, np.array(names, object)), len(names), what)
    return move(table, CPU).astype(np.float64)


def _listed(given: Symbolic) -> list[Symbolic]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _number(name: str, value: Symbolic) -> float:
    try:
        number = nan if isinstance(value, str) else float(value)
    except TypeError:
        number = nan
    if not isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    return number


def _ends(variable: sympy.Symbol, given: Symbolic) -> list[float]:
    ends = [_number(f"An end of {variable}", each) for each in np.ravel(given).tolist()]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError(f"The range of {variable} must be (low, high), not {given!r}.")
    return ends


def _guess(parameter: sympy.Symbol, given: Symbolic) -> float:
    guess = _number(f"The first guess of {parameter}", given)
    if parameter.is_positive and guess <= 0:
        raise ValueError(f"{parameter} is a positive symbol, so its first guess must be over 0.")
    return guess
