"""How far the C code's rounding moves its outputs, estimated without a compiler."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from gpu_mlp.backends.dispatch import CPU
from gpu_mlp.checks import warn
from gpu_mlp.data.arrays import as_table, place
from gpu_mlp.formulas.activations import Activation
from gpu_mlp.formulas.tracing import Term, trace, translator
from gpu_mlp.io.chain import Chain

N_PROBES = 512
NOTABLE_ERROR = 1e-3  # Of an output's range.


def probe_rows(
    chain: Chain, input_range: np.ndarray | None, X: ArrayLike | None, dtype: np.dtype
) -> np.ndarray:
    """Rows to measure on: some of the user's, or else random ones from the training range."""
    if X is not None:
        rows = as_table("X", X, len(chain.offset), "inputs")
        return place("X", rows[:: max(len(rows) // N_PROBES, 1)], CPU, np.float64)
    around_offset = chain.offset + np.outer([-1, 1], chain.scale)
    ends = around_offset if input_range is None else input_range
    shares = np.random.default_rng(0).uniform(size=(N_PROBES, len(chain.offset)))
    rows = ends[0] + shares * (ends[1] - ends[0])
    # An input whose ends `dtype` holds, such as a 24-bit count, is taken to arrive unrounded.
    return np.where((ends.astype(dtype) == ends).all(axis=0), rows.astype(dtype), rows)


def rounding_error(chain: Chain, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Each output's largest error over the rows. It warns if a user would notice that error."""
    with np.errstate(all="ignore"):  # Both branches of an activation are computed.
        exact = _evaluate(chain, rows, np.dtype(np.longdouble))
        rounded = _evaluate(chain.recentred(dtype), rows, dtype)
        # The last rounding is a floor, since on some platforms long double is just double.
        errors = np.maximum(abs(rounded - exact), np.spacing(abs(rounded)) / 2).max(axis=0)
        spans = np.ptp(exact, axis=0)
    if len(notable := np.flatnonzero((spans > 0) & ~(errors <= NOTABLE_ERROR * spans))):
        output = notable[0]
        warn(
            f"Rounding to {dtype} moves output {output} by up to {errors[output]:.2g}, where its "
            f"whole range is {spans[output]:.2g}. The usual cause is an input or a target with a "
            "large offset, such as a timestamp. Subtract it before fitting, or use float64.",
        )
    return errors.astype(np.float64)


def _evaluate(chain: Chain, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    values = [(rows.astype(dtype) - chain.offset.astype(dtype)) / chain.scale.astype(dtype)]
    for layer in chain.layers:
        v = layer.biases.astype(dtype)
        for source, matrix in layer.matrices.items():
            # Unlike BLAS, a sparse product adds up in order, as the C code does.
            v = v + (sparse.csr_array(matrix).astype(dtype) @ values[source].T).T
        values.append(_activate(layer.activation, v))
    return values[-1]


def _activate(activation: Activation, v: np.ndarray) -> np.ndarray:
    def compute(term: Term, operands: list[np.ndarray]) -> np.ndarray:
        match term.operation:
            case "argument":
                return v
            case "constant":
                return np.full_like(v, term.value)
            case "erfc":  # NumPy lacks it, and SciPy's stops at float64.
                return special.erfc(operands[0].astype(np.float64)).astype(v.dtype)
        return getattr(np, term.operation)(*operands)

    if activation.normalised:
        return special.softmax(v, axis=1)
    return translator(compute)(trace(activation.formula)[0])
