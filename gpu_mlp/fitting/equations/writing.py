"""SymPy expressions to and from inert trees. No text is ever parsed or run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from sympy.core.function import Application, AppliedUndef
from sympy.core.relational import Relational
from sympy.functions.elementary.piecewise import ExprCondPair

from gpu_mlp.fitting.equations.statement import Equation, Symbolic, Written

Tree = tuple[Any, ...]

OPERATIONS = (
    Application, Relational, sympy.Add, sympy.Mul, sympy.Pow, sympy.Derivative, sympy.Sum,
    sympy.Tuple,
)  # fmt: skip
CLASSES = {
    each.__name__: each
    for each in (*vars(sympy).values(), ExprCondPair)
    if isinstance(each, type) and issubclass(each, OPERATIONS)
}
CONSTANTS = {
    type(each).__name__: each
    for each in (sympy.pi, sympy.E, sympy.EulerGamma, sympy.GoldenRatio, sympy.true, sympy.false)
}


def written(value: object) -> Symbolic:
    """`value`, with every SymPy expression in it as inert data."""
    return _converted(value, sympy.Basic, lambda each: Written(str(each), tree_of(each)))


def revived(value: object) -> Symbolic:
    """The reverse of `written`."""
    return _converted(value, Written, lambda each: _expression(each.tree))


def tree_of(node: sympy.Basic) -> Tree:
    """It refuses, by name, whatever an equation cannot hold."""
    name = type(node).__name__
    if isinstance(node, sympy.Symbol):
        return "Symbol", node.name, tuple(node.assumptions0.items())
    if isinstance(node, sympy.Rational):
        return "Rational", node.p, node.q
    if isinstance(node, sympy.Float):
        return "Float", float(node)
    if isinstance(node, AppliedUndef):
        return "Unknown", name, *map(tree_of, node.args)
    if name in CONSTANTS or CLASSES.get(name) is type(node):
        return name, *map(tree_of, node.args)
    raise ValueError(
        f"An equation cannot hold {name}, as in {node}. Write it with real numbers, SymPy's own "
        "functions, and derivatives; for a value on a face, use Equation(..., at={x: 0})."
    )


def _expression(tree: Tree) -> sympy.Basic:
    match tree:
        case ("Symbol", str(name), assumptions):
            return sympy.Symbol(name, **dict(assumptions))
        case ("Rational", int(numerator), int(denominator)):
            return sympy.Rational(numerator, denominator)
        case ("Float", float(number)):
            return sympy.Float(number)
        case ("Unknown", str(name), *arguments):
            return sympy.Function(name)(*map(_expression, arguments))
        case (name,) if name in CONSTANTS:
            return CONSTANTS[name]
        case (name, *arguments) if name in CLASSES:
            return CLASSES[name](*map(_expression, arguments))
    raise ValueError(f"The saved equations hold {tree!r}, which is not an expression.")


def _converted(value: object, kind: type, convert: Callable[[Any], object]) -> Symbolic:
    def within(part: object) -> Symbolic:
        return _converted(part, kind, convert)

    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, Equation):
        return replace(value, **within(vars(value)))
    if isinstance(value, Mapping):
        return {within(key): within(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(within, value)) if isinstance(value, tuple) else list(map(within, value))
    return np.asarray(value) if hasattr(value, "to_numpy") else value
