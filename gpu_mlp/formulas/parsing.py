"""Reading a formula's source, and the subset of Python that a formula may use.

A formula is a function of floats that returns a float or a tuple of floats. It may use arithmetic
(without `**`), comparisons, `if`, local variables, numeric constants of its module, other formulas,
and the functions in `MATH`, imported by name. It has no loops. A parameter annotated with a
dataclass is a record, whose fields the formula may read and write.
"""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable
from typing import Any

Formula = Callable[..., Any]

MATH: frozenset[Formula] = frozenset(
    {abs, math.cos, math.erfc, math.exp, math.log, math.log1p, math.sin, math.sqrt, math.tanh}
)


def parse(formula: Formula) -> tuple[ast.FunctionDef, dict[str, Formula]]:
    """Return the syntax tree, with constants filled in, and the functions it calls, by name."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(formula))).body[0]
    if not isinstance(tree, ast.FunctionDef):
        raise TypeError(f"{formula!r} cannot be compiled. Write the formula with `def`.")
    variables = inspect.getclosurevars(formula)
    scope = {**variables.builtins, **variables.globals, **variables.nonlocals}

    class FillConstants(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            value = scope.get(node.id)
            return ast.Constant(float(value)) if isinstance(value, int | float) else node

    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    tree.body = [FillConstants().visit(statement) for statement in statements]
    return tree, {name: value for name, value in scope.items() if callable(value)}


def refusal(formula: Formula, node: ast.AST, purpose: str) -> TypeError:
    """The error for a `node` that is outside the subset."""
    return TypeError(
        f"The formula {formula.__name__} cannot {purpose}: {ast.unparse(node)!r}. "
        "Use arithmetic without `**`, comparisons, `if`, other formulas and "
        f"{', '.join(sorted(function.__name__ for function in MATH))}, imported by name."
    )
