"""`to_casadi`."""

import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csc_matrix

from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.tracing import Term, trace, translator
from gpu_mlp.io.chain import Exportable, describe
from gpu_mlp.model.encoding import Encoding

if TYPE_CHECKING:
    from casadi import MX, Function

OPERATORS: dict[str, Callable[..., "MX"]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "power": operator.pow, "negative": operator.neg,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip
CASADI_NAMES = {
    "where": "if_else", "logical_and": "logic_and", "logical_or": "logic_or",
    "logical_not": "logic_not",
}  # fmt: skip


def to_casadi(model: Exportable, name: str = "model") -> "Function":
    """A fitted model as a `casadi.Function` from one row, x, to its outputs, y, in your units.

    Both are columns. y is one row of `predict`, or of a classifier's `predict_proba`. CasADi can
    differentiate it to any order. A category is given as its index, and x can have no gaps.
    """
    chain, _ = describe(model)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name):
        raise ValueError(
            f"CasADi cannot name a function {name!r}. Use a letter, followed by letters, digits "
            "and single underscores."
        )
    try:
        import casadi
    except ImportError:
        raise ImportError('to_casadi needs CasADi: pip install ".[casadi]".') from None

    x = casadi.MX.sym("x", chain.n_inputs)
    features = x if chain.encoding is None else _encoded(chain.encoding, x)
    sources = [(features - chain.offset) / chain.scale]
    for layer in chain.layers:
        v = casadi.MX(casadi.DM(layer.biases))
        for source, matrix in layer.matrices.items():
            v += casadi.DM(csc_matrix(matrix)) @ sources[source]
        sources.append(_activated(layer.activation, v))
    return casadi.Function(name, [x], [sources[-1]], ["x"], ["y"])


def _encoded(encoding: Encoding, x: "MX") -> "MX":
    import casadi

    features = casadi.vertcat(x, casadi.DM.zeros(encoding.n_features - encoding.n_columns))
    for each, places in encoding.placed():
        indices = np.arange(len(each.labels), dtype=np.float64)
        *known, unseen = each.features(np.append(indices, -1), None)
        changes = casadi.DM((np.reshape(known, (-1, len(unseen))) - unseen).T)
        features[places.tolist()] = changes @ (x[each.column] == casadi.DM(indices)) + unseen
    return features


def _activated(activation: Activation, v: "MX") -> "MX":
    import casadi

    def add_term(term: Term, operands: list["MX"]) -> "MX":
        match term.operation:
            case "argument":
                return v
            case "constant":
                return casadi.MX(casadi.DM.ones(v.shape) * term.value)
            case "abs":  # CasADi's own has no slope at 0, where formulas join their branches.
                return casadi.if_else(operands[0] < 0, -operands[0], operands[0])
            case "erfc":
                return 1 - casadi.erf(*operands)
            case name if name in OPERATORS:
                return OPERATORS[name](*operands)
        return getattr(casadi, CASADI_NAMES.get(term.operation, term.operation))(*operands)

    if not activation.normalised:
        return translator(add_term)(trace(activation.formula)[0])
    shares = casadi.exp(v - casadi.mmax(v))
    return shares / casadi.sum1(shares)
