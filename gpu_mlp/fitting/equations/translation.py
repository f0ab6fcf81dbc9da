"""From a SymPy expression to the formulas of its residual and of that residual's derivatives.

Each part that holds no unknown becomes a *field*, which NumPy and SciPy evaluate once for each draw
of points. So those parts may use any function, and only the rest is compiled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from gpu_mlp.backends.jets import Bend, BendTerm, Channels
from gpu_mlp.fitting.equations.writing import tree_of
from gpu_mlp.formulas.generating import generated
from gpu_mlp.objective.conditions import Pointwise

Fields = Callable[[np.ndarray], np.ndarray]  # From a table of known columns to (n_fields, N).
Jet = tuple[int, tuple[int, ...]]  # An output, and the inputs that it is differentiated by.

FUNCTIONS = {
    sympy.sin: "sin({})", sympy.cos: "cos({})", sympy.exp: "exp({})", sympy.log: "log({})",
    sympy.tanh: "tanh({})", sympy.Abs: "abs({})", sympy.tan: "(sin({0}) / cos({0}))",
    sympy.sinh: "((exp({0}) - exp(-{0})) / 2)", sympy.cosh: "((exp({0}) + exp(-{0})) / 2)",
    sympy.sign: "(1.0 * ({0} > 0) - 1.0 * ({0} < 0))", sympy.Heaviside: "(1.0 * ({} > 0))",
}  # fmt: skip


@dataclass(frozen=True)
class Vocabulary:
    """The symbols that every equation of a problem may use."""

    unknowns: Sequence[sympy.Expr]
    variables: Sequence[sympy.Symbol]
    parameters: Sequence[sympy.Symbol]

    def translate(
        self, expression: sympy.Basic, given: Sequence[sympy.Symbol] = ()
    ) -> tuple[Pointwise, Fields]:
        """The fields are functions of the variables, and then of the `given` symbols."""
        known = [*self.variables, *given]
        jets, residual = self._with_jets(expression)
        if strangers := residual.free_symbols - {*known, *self.parameters, *jets}:
            raise ValueError(
                f"The symbol {min(map(str, strangers))} in {expression} is neither a variable of "
                "the box nor a parameter. Substitute its value, or add it to `parameters`."
            )
        numbers = [k for k, each in enumerate(self.parameters) if residual.has(each)]
        reals = {self.parameters[k]: sympy.Dummy(real=True) for k in numbers}
        fields: dict[sympy.Expr, sympy.Dummy] = {}
        residual = _with_fields(residual.xreplace(reals), {*jets, *reals.values()}, fields)
        residual = residual.replace(sympy.Max, _larger).replace(sympy.Min, _smaller)
        residual, channels, axes, reads = _in_channels(residual, jets)
        if not reads and not numbers:
            raise ValueError(f"{expression} holds no unknown and no parameter. Leave it out.")

        free = [*reads, *reals.values()]
        names = {each: f"a{k}" for k, each in enumerate([*free, *fields.values()])}
        # A jump's derivative is zero wherever it has one.
        partials = [residual.diff(each).replace(sympy.DiracDelta, lambda *_: 0) for each in free]
        first, *rest = (
            generated(list(names.values()), _printed(each, names)) for each in (residual, *partials)
        )
        formula = Pointwise(channels, axes, tuple(reads.values()), tuple(numbers), first, (*rest,))
        return formula, _evaluator(list(fields), known)

    def _with_jets(self, expression: sympy.Basic) -> tuple[dict[sympy.Dummy, Jet], sympy.Expr]:
        """The expression, with a symbol in the place of each unknown and of each derivative."""
        tree_of(expression)
        if isinstance(expression, sympy.Eq):
            expression = expression.lhs - expression.rhs
        if not isinstance(expression, sympy.Expr):
            raise TypeError(f"{expression} is not an equation. Pass an expression, or a sympy.Eq.")
        expression = expression.replace(
            lambda each: isinstance(each, sympy.Derivative) and each.expr not in self.unknowns,
            lambda each: each.doit(),
        )
        for call in expression.atoms(AppliedUndef) - set(self.unknowns):
            raise ValueError(
                f"The function {call} is not one of the unknowns, {list(self.unknowns)}. For an "
                "unknown's value on a face, use Equation(..., at={x: 0})."
            )
        found = {each: (k, ()) for k, each in enumerate(self.unknowns)}
        jets: dict[sympy.Expr, Jet] = dict(found)
        for each in expression.atoms(sympy.Derivative):
            if each.expr not in found or not set(each.variables) <= set(self.variables):
                raise ValueError(f"{each} is not an unknown's derivative by the box's variables.")
            if each.derivative_count > 2:
                raise ValueError(
                    f"{each} is of order {each.derivative_count}, and 2 is the most. Add an "
                    "unknown for a lower derivative, and an equation that defines it."
                )
            by = sorted(map(list(self.variables).index, each.variables))
            jets[each] = found[each.expr][0], tuple(by)
        symbols = {jet: sympy.Dummy(real=True) for jet in sorted(set(jets.values()))}
        residual = expression.xreplace({each: symbols[jet] for each, jet in jets.items()})
        return {each: jet for jet, each in symbols.items() if residual.has(each)}, residual


def _with_fields(
    node: sympy.Expr, free: set[sympy.Dummy], fields: dict[sympy.Expr, sympy.Dummy]
) -> sympy.Expr:
    """The same, with a symbol from `fields` for each part that holds none of the `free` ones."""
    if node.is_Number or node in free:
        return node
    if not node.free_symbols & free:
        factor, rest = node.as_coeff_Mul()
        return factor * fields.setdefault(rest, sympy.Dummy(real=True))
    parts = node.args
    if isinstance(node, sympy.Add | sympy.Mul):
        known, rest = node.as_independent(*free, as_Add=node.is_Add)
        parts = known, *node.make_args(rest)
    elif node.func not in (*FUNCTIONS, sympy.Pow, sympy.Max, sympy.Min):
        raise ValueError(
            f"An equation cannot take {node.func.__name__} of an unknown or a parameter. It can "
            f"take powers, Max, Min, {', '.join(each.__name__ for each in FUNCTIONS)}."
        )
    return node.func(*(_with_fields(each, free, fields) for each in parts))


def _larger(first: sympy.Expr, *others: sympy.Expr) -> sympy.Expr:
    if not others:
        return first
    other = _larger(*others)
    return other + (first - other) * sympy.Heaviside(first - other)


def _smaller(*arguments: sympy.Expr) -> sympy.Expr:
    return -_larger(*(-each for each in arguments))


def _in_channels(
    residual: sympy.Expr, jets: dict[sympy.Dummy, Jet]
) -> tuple[sympy.Expr, Channels, tuple[int, ...], dict[sympy.Dummy, tuple[int, int]]]:
    """The residual, its channels, their axes, and the output and channel of each symbol left.

    Second derivatives by which its own derivatives are in a fixed ratio enter it only as one sum,
    such as a Laplacian. The first one's symbol then stands for that sum.
    """
    axes = tuple(sorted({axis for _, by in jets.values() for axis in by}))
    reads: dict[sympy.Dummy, tuple[int, int]] = {}
    sums: dict[tuple[int, sympy.Expr], list[tuple[sympy.Dummy, list[int], sympy.Number]]] = {}
    for symbol, (output, by) in jets.items():
        slopes = list(map(axes.index, by))
        if len(by) < 2:
            reads[symbol] = output, 1 + slopes[0] if by else 0
            continue
        factor, rest = sympy.factor_terms(residual.diff(symbol)).as_coeff_Mul()
        if factor:
            sums.setdefault((output, rest), []).append((symbol, slopes, factor))
        else:
            residual = residual.xreplace({symbol: sympy.S.Zero})
    bends: dict[Bend, int] = {}
    for (output, _), terms in sums.items():
        (leader, _, unit), *others = terms
        bend = tuple(BendTerm(i, j, float(factor / unit)) for _, (i, j), factor in terms)
        reads[leader] = output, 1 + len(axes) + bends.setdefault(bend, len(bends))
        residual = residual.xreplace({symbol: sympy.S.Zero for symbol, _, _ in others})
    return residual, Channels(len(axes), tuple(bends)), axes, reads


def _printed(node: sympy.Expr, names: dict[sympy.Dummy, str]) -> str:
    """In the subset of Python that formulas use. None of the user's names reaches it."""
    if node in names:
        return names[node]
    if node.is_number:
        return f"({float(node)!r})"
    parts = [_printed(each, names) for each in node.args]
    if node.func in FUNCTIONS:
        return FUNCTIONS[node.func].format(*parts)
    if isinstance(node, sympy.Add | sympy.Mul | sympy.Pow):
        return f"({(' + ' if node.is_Add else ' * ' if node.is_Mul else ' ** ').join(parts)})"
    raise ValueError(
        f"An equation's derivative holds {node.func.__name__}, which cannot be compiled. "
        "Take Abs, Max and Min only of parts that are plainly real."
    )


def _evaluator(fields: list[sympy.Expr], known: list[sympy.Symbol]) -> Fields:
    renaming = {each: sympy.Dummy(real=True) for each in known}
    indices = {each for field in fields for each in field.atoms(sympy.Symbol)} - set(known)
    renaming |= {each: sympy.Dummy(integer=True) for each in indices}  # Those of sums.
    arguments = [renaming[each] for each in known]
    functions = [sympy.lambdify(arguments, each.xreplace(renaming), "scipy") for each in fields]

    def evaluate(table: np.ndarray) -> np.ndarray:
        out = np.empty((len(fields), len(table)))
        for field, function, row in zip(fields, functions, out, strict=True):
            try:
                with np.errstate(all="ignore"):
                    values = np.real_if_close(function(*table.T))
            except (NameError, TypeError) as error:
                raise ValueError(f"NumPy and SciPy cannot evaluate {field}: {error}.") from None
            row[:] = np.where(np.isreal(values), values.real, np.nan)
            if not np.isfinite(row).all():
                where = dict(zip(known, table[np.isfinite(row).argmin()].tolist(), strict=True))
                raise ValueError(
                    f"{field} has no finite real value at {where}. Multiply the equation through, "
                    "or keep that point out of it."
                )
        return out

    return evaluate
