"""Activations in C, printed from the formulas that the backends compile."""

from collections import Counter

import numpy as np

from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.tracing import Term, trace, translator
from gpu_mlp.io.c.syntax import C_TYPES, float_suffix, function, loop, number, string
from gpu_mlp.io.chain import narrowed

OPERATORS = {
    "add": "({} + {})", "subtract": "({} - {})", "multiply": "({} * {})", "divide": "({} / {})",
    "less": "({} < {})", "less_equal": "({} <= {})", "greater": "({} > {})",
    "greater_equal": "({} >= {})", "equal": "({} == {})", "not_equal": "({} != {})",
    "logical_and": "({} && {})", "logical_or": "({} || {})", "logical_not": "(!{})",
    "negative": "(- {})", "where": "({} ? {} : {})", "argument": "a[i]",
}  # fmt: skip
LIBM_NAMES = {"abs": "fabs", "power": "pow"}

SOFTMAX = """\
static void {name}(size_t n, {real} *a)
{{
    {real} largest = a[0], sum = 0;
    for (size_t i = 1; i < n; i++) largest = a[i] > largest ? a[i] : largest;
    for (size_t i = 0; i < n; i++) sum += a[i] = exp{f}(a[i] - largest);
    for (size_t i = 0; i < n; i++) a[i] /= sum;
}}

/* Turn derivatives by the probabilities a into derivatives by their logits. */
static void {name}_backward(size_t n, const {real} *a, {real} *d)
{{
    {real} mean = 0;
    for (size_t i = 0; i < n; i++) mean += a[i] * d[i];
    for (size_t i = 0; i < n; i++) d[i] = a[i] * (d[i] - mean);
}}

/* The same for e, which is d's derivative along a direction in which a has the derivative t. */
static void {name}_turn(size_t n, const {real} *a, const {real} *t, const {real} *d, {real} *e)
{{
    {real} mean = 0, change = 0;
    for (size_t i = 0; i < n; i++) mean += a[i] * d[i];
    for (size_t i = 0; i < n; i++) change += a[i] * e[i] + t[i] * d[i];
    for (size_t i = 0; i < n; i++) e[i] = t[i] * (d[i] - mean) + a[i] * (e[i] - change);
}}"""


def activation_functions(name: str, activation: Activation, dtype: np.dtype) -> str:
    """`name`, which works in place; and its _with_slope and _with_bend, or softmax's two."""
    real = C_TYPES[dtype.name]
    if activation.normalised:
        return SOFTMAX.format(name=name, real=real, f=float_suffix(dtype))
    value, slope, bend = trace(activation.formula)
    alone = function(
        f"static void {name}(size_t n, {real} *a)",
        [loop("n", *_assignments({"a[i]": value}, dtype))],
    )
    with_slope = function(
        f"static void {name}_with_slope(size_t n, {real} *a, {real} *slope)",
        [loop("n", *_assignments({"slope[i]": slope, "a[i]": value}, dtype))],
    )
    with_bend = function(
        f"static void {name}_with_bend(size_t n, {real} *a, {real} *slope, {real} *bend)",
        [loop("n", *_assignments({"bend[i]": bend, "slope[i]": slope, "a[i]": value}, dtype))],
    )
    heading = f"/* The activation {string(activation.name)}. */"
    return f"{heading}\n{alone}\n\n{with_slope}\n\n{with_bend}"


def _assignments(results: dict[str, Term], dtype: np.dtype) -> list[str]:
    """A number that is used twice gets a variable; the rest stay in their branches."""
    statements: list[str] = []
    uses = Counter(results.values())
    count_uses = translator(lambda term, _: uses.update(term.operands))
    for result in results.values():
        count_uses(result)

    def print_term(term: Term, operands: list[str]) -> str:
        if term.operation == "constant":
            return number(narrowed(term.value, dtype).flat[0])
        if term.operation in OPERATORS:
            text = OPERATORS[term.operation].format(*operands)
        else:
            libm = LIBM_NAMES.get(term.operation, term.operation)
            text = f"{libm}{float_suffix(dtype)}({', '.join(operands)})"
        if uses[term] == 1 or not term.operands or term.is_truth:
            return text
        variable = f"t{len(statements)}"
        statements.append(f"const {C_TYPES[dtype.name]} {variable} = {text};")
        return variable

    expression = translator(print_term)
    stores = [f"{target} = {expression(term)};" for target, term in results.items()]
    return statements + stores
