"""A formula as a graph of single operations, for targets that have no tuples or no branches.

Calls to other formulas are inlined, and each `if` becomes a choice between two values. Whoever
reads the graph from one result meets only the operations that this result needs.
"""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

from gpu_mlp.formulas.parsing import Formula, parse, refusal

ARITHMETIC: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.Pow: "power",
}  # fmt: skip
COMPARISONS: dict[type[ast.AST], str] = {
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
    ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
CONNECTIVES: dict[type[ast.AST], str] = {ast.And: "logical_and", ast.Or: "logical_or"}
TRUTHS = {*COMPARISONS.values(), *CONNECTIVES.values(), "logical_not"}


@dataclass(frozen=True, eq=False)
class Term:
    """The "argument", a "constant", or an operation, named as in NumPy, on other terms.

    Truths and numbers never mix: only the logical operations and "where" read truths.
    """

    operation: str
    operands: tuple["Term", ...] = ()
    value: float = 0.0

    @property
    def is_truth(self) -> bool:
        return self.operation in TRUTHS


Terms = tuple[Term, ...]
ZERO, ONE = Term("constant", value=0.0), Term("constant", value=1.0)


@cache
def trace(formula: Formula) -> Terms:
    """The results of a formula of one argument."""
    return tuple(map(_as_number, _Tracer(formula).call([(Term("argument"),)])))


def translator[T](visit: Callable[[Term, list[T]], T]) -> Callable[[Term], T]:
    """A function that visits each term once, given what the visits of its operands returned."""

    @cache
    def translate(term: Term) -> T:
        return visit(term, [translate(operand) for operand in term.operands])

    return translate


class _Tracer:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.tree, self.callees = parse(formula)

    def call(self, arguments: list[Terms]) -> Terms:
        names = [parameter.arg for parameter in self.tree.args.args]
        return self.run(self.tree.body, dict(zip(names, arguments, strict=True)))

    def run(self, statements: list[ast.stmt], known: dict[str, Terms]) -> Terms:
        """What the statements return, given the variables known so far."""
        for position, node in enumerate(statements):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    known[name] = self.values(value, known)
                case ast.Assign([ast.Tuple(targets)], value):
                    for target, term in zip(targets, self.values(value, known), strict=True):
                        known[ast.unparse(target)] = (term,)
                case ast.If(test, then, otherwise):
                    # Each branch runs to the formula's end, which covers an early return.
                    rest = statements[position + 1 :]
                    ends = (self.run(branch + rest, dict(known)) for branch in (then, otherwise))
                    return _choose(self.truth(test, known), *ends)
                case ast.Return(ast.expr() as value):
                    return self.values(value, known)
        return ()

    def values(self, node: ast.expr, known: dict[str, Terms]) -> Terms:
        match node:
            case ast.Name(name) if name in known:
                return known[name]
            case ast.Tuple(items):
                return tuple(term for item in items for term in self.values(item, known))
            case ast.IfExp(test, then, otherwise):
                ends = self.values(then, known), self.values(otherwise, known)
                return _choose(self.truth(test, known), *ends)
            case ast.Call(ast.Name(name), arguments, []) if inspect.isfunction(
                callee := self.callees.get(name)
            ):
                return _Tracer(callee).call([self.values(each, known) for each in arguments])
        return (self.operation(node, known),)

    def operation(self, node: ast.expr, known: dict[str, Terms]) -> Term:
        def on_numbers(operation: str, *operands: ast.expr) -> Term:
            terms = (term for each in operands for term in self.values(each, known))
            return Term(operation, tuple(map(_as_number, terms)))

        match node:
            case ast.Constant(int(value) | float(value)):
                return Term("constant", value=float(value))
            case ast.BinOp(left, operator, right):
                return on_numbers(ARITHMETIC[type(operator)], left, right)
            case ast.Compare(left, [comparison], [right]):
                return on_numbers(COMPARISONS[type(comparison)], left, right)
            case ast.UnaryOp(ast.USub(), operand):
                return on_numbers("negative", operand)
            case ast.UnaryOp(ast.Not(), operand):
                return Term("logical_not", (self.truth(operand, known),))
            case ast.BoolOp(connective, operands):
                truths = (self.truth(each, known) for each in operands)
                return reduce(lambda a, b: Term(CONNECTIVES[type(connective)], (a, b)), truths)
            case ast.Call(ast.Name(name), [argument], []):
                return on_numbers(self.callees[name].__name__, argument)
        raise refusal(self.formula, node)

    def truth(self, node: ast.expr, known: dict[str, Terms]) -> Term:
        (term,) = self.values(node, known)
        return term if term.is_truth else Term("not_equal", (term, ZERO))


def _as_number(term: Term) -> Term:
    return Term("where", (term, ONE, ZERO)) if term.is_truth else term


def _choose(test: Term, then: Terms, otherwise: Terms) -> Terms:
    return tuple(
        a if a is b else Term("where", (test, _as_number(a), _as_number(b)))
        for a, b in zip(then, otherwise, strict=True)
    )
