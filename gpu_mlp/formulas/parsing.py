"""Reading a formula's source. What is accepted here, every backend and exporter can translate.

A formula is a function of floats that returns a float or a tuple of floats. It may use `+ - * /`
and `**`, comparisons, `if`, local variables, numeric constants, other formulas, `min`, `max` and
the functions in `MATH`. It has no loops. A parameter annotated with a dataclass is a record, whose
fields the formula may read and write.
"""

import ast
import builtins
import inspect
import math
import textwrap
from collections.abc import Callable
from copy import deepcopy
from functools import partial, reduce
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

Formula = Callable[..., Any]

MATH: frozenset[Formula] = frozenset(
    {abs, math.cos, math.erfc, math.exp, math.log, math.log1p, math.sin, math.sqrt, math.tanh}
)
# Each function of `MATH`, by itself and by NumPy's name for it.
SPELLINGS = {
    spelling: each for each in MATH for spelling in (each, getattr(np, each.__name__, each))
}
ARITHMETIC = ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow
COMPARISONS = ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq


def parse(formula: Formula) -> tuple[ast.FunctionDef, dict[str, Formula]]:
    """Return the syntax tree, and the functions that it calls, by name.

    Constants are filled in, and `min`, `max` and chains of comparisons are spelt out.
    """
    reader = _Reader(formula)
    return reader.tree, reader.callees


def n_results(formula: Formula) -> int:
    """How many numbers the formula returns."""
    return _Reader(formula).n_results


def refusal(formula: Formula, node: ast.AST) -> TypeError:
    """The error for a `node` that is outside the subset."""
    return TypeError(
        f"The formula {formula.__name__} cannot be compiled: {ast.unparse(node)!r}. Use numbers, "
        "one to a variable, with + - * / **, comparisons, `if`, other formulas, min, max, "
        f"{', '.join(sorted(function.__name__ for function in MATH))}."
    )


def _definition(formula: Formula) -> ast.FunctionDef:
    if not inspect.isfunction(formula) or formula.__name__ == "<lambda>":
        raise TypeError(f"{formula!r} cannot be compiled. Write the formula with `def`.")
    try:
        source = inspect.getsource(formula)
    except OSError:
        raise TypeError(
            f"The formula {formula.__name__} is compiled from its source, which Python has not "
            "kept. Define it in a file or a notebook cell."
        ) from None
    return ast.parse(textwrap.dedent(source)).body[0]  # type: ignore[return-value]


class _Reader:
    """Rebuilds a formula's tree from the few kinds of node that the translators know."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self.tree = formula, _definition(formula)
        self.callees: dict[str, Formula] = {}
        self._counts: set[int] = set()  # Of the numbers that each `return` gives.
        self._scope = {
            **vars(builtins),
            **formula.__globals__,
            **inspect.getclosurevars(formula).nonlocals,
        }
        tree = self.tree
        tree.body = self.block(tree.body[1:] if ast.get_docstring(tree) else tree.body)
        if not _always_returns(tree.body):
            self._counts.add(0)
        if len(self._counts) > 1:
            raise TypeError(
                f"The formula {formula.__name__} must return as many numbers on every path."
            )
        (self.n_results,) = self._counts

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return list(map(self.statement, statements))

    def statement(self, node: ast.stmt) -> ast.stmt:
        match node:
            case ast.Assign([ast.Tuple(targets)], value):
                node.value, count = self.values(value)
                if count == len(targets) > 1 and all(map(self.is_variable, targets)):
                    return node
            case ast.Assign([target], value) if self.is_variable(target):
                node.value = self.number(value)
                return node
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self.statement(ast.copy_location(ast.Assign([target], value), node))
            case ast.AugAssign(target, operator, value):
                result = ast.BinOp(target, operator, value)
                return self.statement(ast.copy_location(ast.Assign([target], result), node))
            case ast.If(test, then, otherwise):
                return ast.If(self.test(test), self.block(then), self.block(otherwise))
            case ast.Expr(ast.Call() as call):
                return ast.Expr(self.values(call)[0])
            case ast.Return(value):
                node.value, count = (None, 0) if value is None else self.values(value)
                self._counts.add(count)
                return node
        raise refusal(self.formula, node)

    def values(self, node: ast.expr) -> tuple[ast.expr, int]:
        """An expression, and how many numbers it gives."""
        match node:
            case ast.Tuple([_, _, *_] as items):
                return ast.Tuple(list(map(self.number, items)), ast.Load()), len(items)
            case ast.IfExp(test, then, otherwise):
                (first, count), (second, other_count) = self.values(then), self.values(otherwise)
                if count == other_count:
                    return ast.IfExp(self.test(test), first, second), count
            case ast.Call(name, arguments, []) if inspect.isfunction(callee := self.outer(name)):
                if len(arguments) == len(inspect.signature(callee).parameters):
                    return self.call(name, callee, arguments), n_results(callee)
        return self.operation(node), 1

    def number(self, node: ast.expr) -> ast.expr:
        value, count = self.values(node)
        if count != 1:
            raise refusal(self.formula, node)
        return value

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return ast.BoolOp(node.op, list(map(self.test, node.values)))
        return self.number(node)

    def operation(self, node: ast.expr) -> ast.expr:
        number = self.number
        if self.is_variable(node):
            return node
        if isinstance(constant := self.outer(node), Real):
            return ast.Constant(float(constant))
        match node:
            case ast.Constant(int() | float()):
                return node
            case ast.BinOp(left, operator, right) if isinstance(operator, ARITHMETIC):
                return ast.BinOp(number(left), operator, number(right))
            case ast.UnaryOp(ast.UAdd(), operand):
                return number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return ast.UnaryOp(node.op, number(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return ast.UnaryOp(node.op, self.test(operand))
            case ast.Compare(left, [comparison], [right]) if isinstance(comparison, COMPARISONS):
                return ast.Compare(number(left), [comparison], [number(right)])
            case ast.Compare(left, [comparison, *later], [middle, *rest]) if later:
                first = ast.Compare(left, [comparison], [middle])
                return self.test(ast.BoolOp(ast.And(), [first, ast.Compare(middle, later, rest)]))
            case ast.BoolOp(_, operands) if all(map(_is_truth, operands)):
                return self.test(node)  # Of other numbers, Python gives one, and C a truth.
            case ast.Call(name, [argument], []) if self.outer(name) in list(SPELLINGS):
                return self.call(name, SPELLINGS[self.outer(name)], [argument])
            case ast.Call(name, [_, _, *_] as arguments, []) if self.outer(name) in (min, max):
                beats = ast.Lt() if self.outer(name) is min else ast.Gt()
                return reduce(partial(_better, beats), map(number, arguments))
        raise refusal(self.formula, node)

    def call(self, name: ast.expr, callee: Formula, arguments: list[ast.expr]) -> ast.Call:
        plain_name = ast.unparse(name).replace(".", "_")
        self.callees[plain_name] = callee
        return ast.Call(ast.Name(plain_name, ast.Load()), list(map(self.number, arguments)), [])

    def is_variable(self, node: ast.expr) -> bool:
        """Whether it is a local name, or a record's field."""
        name = node.value if isinstance(node, ast.Attribute) else node
        return isinstance(name, ast.Name) and name.id in self.formula.__code__.co_varnames

    def outer(self, node: ast.expr) -> Any:
        """What a name from outside the formula, such as `math.pi`, stands for; or None."""
        match node:
            case ast.Name(name) if not self.is_variable(node):
                return self._scope.get(name)
            case ast.Attribute(owner, name) if isinstance(module := self.outer(owner), ModuleType):
                return getattr(module, name, None)
        return None


def _better(beats: ast.cmpop, best: ast.expr, other: ast.expr) -> ast.expr:
    """The test has copies, since a translator may change each node in place."""
    return ast.IfExp(deepcopy(ast.Compare(other, [beats], [best])), other, best)


def _is_truth(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_truth, node.values))
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def _always_returns(statements: list[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Return)
        or (isinstance(node, ast.If) and all(map(_always_returns, (node.body, node.orelse))))
        for node in statements
    )
