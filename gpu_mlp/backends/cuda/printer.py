"""Prints formulas as CUDA device functions of the type `Real`."""

import ast
import inspect
import math
from dataclasses import fields, is_dataclass
from functools import cache

from gpu_mlp.formulas.parsing import MATH, Formula, n_results, parse, refusal
from gpu_mlp.formulas.rules import MOST_NUMBERS, is_rule, number_names

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.USub: "-",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "&&", ast.Or: "||", ast.Not: "!",
}  # fmt: skip

PRELUDE = """
template <int N> struct Tuple { Real values[N]; };
template <int N> __device__ inline Tuple<N> as_tuple(Tuple<N> values) { return values; }
__device__ inline Tuple<1> as_tuple(Real value) { return {{value}}; }
"""


@cache
def device_function(name: str, formula: Formula) -> str:
    """CUDA source that defines `formula` as `name`, after the formulas that it calls."""
    return _Printer(name, formula).source()


def layered_function(name: str, formulas: tuple[Formula, ...]) -> str:
    """CUDA source that defines `name(layer, v)` as `formulas[layer]`, or as the only formula."""
    definitions, cases = "", ""
    for index, formula in enumerate(dict.fromkeys(formulas)):
        labels = [f"case {layer}:" for layer, each in enumerate(formulas) if each is formula]
        definitions += device_function(f"{name}{index}", formula)
        cases += f"{' '.join(labels) if index else 'default:'} return {name}{index}(v);\n"
    body = f"switch (layer) {{\n{cases}}}\n"
    return f"{definitions}__device__ inline auto {name}(int layer, Real v) {{\n{body}}}\n"


class _Printer:
    def __init__(self, name: str, formula: Formula) -> None:
        self.name, self.formula = name, formula
        self.tree, self.callees = parse(formula)
        self.records = {
            parameter: [field.name for field in fields(kind)]
            for parameter, kind in inspect.get_annotations(formula, eval_str=True).items()
            if is_dataclass(kind)
        }
        if is_rule(formula):
            self.records["self"] = [*number_names(formula), *[""] * MOST_NUMBERS][:MOST_NUMBERS]

    def source(self) -> str:
        # Variables take a trailing underscore, so that none is a C++ keyword.
        parameters = [argument.arg for argument in self.tree.args.args]
        declared = ", ".join(
            f"Tuple<{len(self.records[name])}>& {name}_"
            if name in self.records
            else f"Real {name}_"
            for name in parameters
        )
        assigned = {
            node.id
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        variables = "".join(
            f"[[maybe_unused]] Real {name}_;\n" for name in sorted(assigned - set(parameters))
        )
        helpers = "".join(
            device_function(f"{self.name}_{name}", callee)
            for name, callee in self.callees.items()
            if inspect.isfunction(callee)
        )
        body = variables + self.block(self.tree.body)
        result = "Real" if n_results(self.formula) == 1 else "auto"
        return f"{helpers}__device__ inline {result} {self.name}({declared}) {{\n{body}}}\n"

    def block(self, statements: list[ast.stmt]) -> str:
        return "".join(map(self.statement, statements))

    def statement(self, node: ast.stmt) -> str:
        text = self.expression
        match node:
            case ast.Assign([ast.Tuple(targets)], value):
                copies = (f"{text(each)} = all.values[{i}];" for i, each in enumerate(targets))
                return f"{{ const auto all = {text(value)}; {' '.join(copies)} }}\n"
            case ast.Assign([target], value):
                return f"{text(target)} = {text(value)};\n"
            case ast.If(test, then, otherwise):
                branches = f"{{\n{self.block(then)}}} else {{\n{self.block(otherwise)}}}\n"
                return f"if ({text(test)}) {branches}"
            case ast.Expr(call):
                return f"{text(call)};\n"
            case ast.Return(value):
                return "return;\n" if value is None else f"return {text(value)};\n"
        raise refusal(self.formula, node)

    def expression(self, node: ast.expr) -> str:
        text = self.expression

        def real(node: ast.expr) -> str:
            return f"Real({text(node)})"  # A comparison would be a bool.

        match node:
            case ast.Name(name):
                return f"{name}_"
            case ast.Constant(int(value) | float(value)):
                return f"Real({_literal(float(value))})"
            case ast.Attribute(ast.Name(record), field) if record in self.records:
                return f"{record}_.values[{self.records[record].index(field)}]"
            case ast.Tuple(items):
                return f"Tuple<{len(items)}>{{{{{', '.join(map(real, items))}}}}}"
            case ast.BinOp(left, ast.Pow(), right):
                return f"pow({real(left)}, {real(right)})"
            case ast.BinOp(left, operator, right):
                return f"({text(left)} {OPERATORS[type(operator)]} {text(right)})"
            case ast.Compare(left, [comparison], [right]):
                return f"({text(left)} {OPERATORS[type(comparison)]} {text(right)})"
            case ast.UnaryOp(prefix, operand):
                return f"({OPERATORS[type(prefix)]}{text(operand)})"
            case ast.BoolOp(connective, operands):
                return f"({f' {OPERATORS[type(connective)]} '.join(map(text, operands))})"
            case ast.IfExp(test, then, otherwise):
                return f"({text(test)} ? {text(then)} : {text(otherwise)})"
            case ast.Call(ast.Name(name), arguments, []):
                callee, listed = self.callees[name], ", ".join(map(text, arguments))
                if callee in MATH:
                    return f"{'fabs' if callee is abs else callee.__name__}({listed})"
                return f"{self.name}_{name}({listed})"
        raise refusal(self.formula, node)


def _literal(value: float) -> str:
    """NVRTC has no names for infinity and NaN."""
    if math.isfinite(value):
        return repr(value)
    return "sqrt(Real(-1))" if math.isnan(value) else f"{'-' * (value < 0)}exp(Real(1000))"
