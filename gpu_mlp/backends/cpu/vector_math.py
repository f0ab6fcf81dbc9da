"""Functions of `math` without branches or library calls, so that loops over them vectorise."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from scipy import special

from gpu_mlp.backends.cpu.instructions import fused_multiply_add as fma
from gpu_mlp.backends.cpu.jit import LINKED

Function = Callable[..., Any]

inlined = njit(forceinline=True, no_cpython_wrapper=True, **LINKED)

# ln 2 in two parts; the first has so few bits that its multiples are exact.
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-6


@cache
def vector_math(function: Function, dtype: np.dtype) -> Function:
    """A replacement that is accurate to a few ulp in `dtype`; or the function, if there is none."""
    makers = {math.exp: _exp, math.tanh: _tanh, math.log1p: _log1p, math.erfc: _erfc}
    if function in (math.sin, math.cos):
        return _sine(dtype, quarter_turns=function is math.cos)
    return makers[function](dtype) if function in makers else function


def _polynomial(terms: Any, dtype: np.dtype) -> Function:
    """Horner's rule, unrolled, for `terms` from the constant up."""
    first = dtype.type(terms[0])
    if len(terms) == 1:
        return inlined(lambda x: first)
    rest = _polynomial(terms[1:], dtype)
    return inlined(lambda x: rest(x) * x + first)


@cache
def _exponential_parts(dtype: np.dtype) -> tuple[Function, Function]:
    real, integer, info = dtype.type, np.dtype(f"i{dtype.itemsize}").type, np.finfo(dtype)
    mantissa_bits, log2_e = info.nmant, real(1 / math.log(2))
    ln2_high, ln2_low = real(LN2_HIGH), real(LN2_LOW)
    # Adding this to an integer leaves its biased exponent in the mantissa's last bits.
    exponent_shift = real(2.0**mantissa_bits + info.maxexp - 1)
    degree = 6 if dtype == np.float64 else 3
    pade = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even, odd = _polynomial(pade[::2], dtype), _polynomial(pade[1::2], dtype)

    @inlined
    def power_of_two(n: Any) -> float:
        return integer(real(n + exponent_shift).view(integer) << mantissa_bits).view(real)

    @inlined
    def reduce(x: float) -> tuple[Any, Any, Any]:
        """n, even and odd with exp(x) = 2**n (even + odd) / (even - odd), by Pade's approximant."""
        n = np.rint(x * log2_e)
        r = x - n * ln2_high - n * ln2_low
        return n, even(r * r), r * odd(r * r)

    return power_of_two, reduce


def _exp(dtype: np.dtype) -> Function:
    power_of_two, reduce = _exponential_parts(dtype)
    one, half, limit = map(dtype.type, (1, 0.5, 1.1 * math.log(np.finfo(dtype).max) + 10))

    @inlined
    def exp(x: float) -> float:
        x = limit if x > limit else x
        n, even, odd = reduce(-limit if x < -limit else x)
        part = np.rint(n * half)  # In two factors, to overflow and underflow where exp does.
        return (one + (odd + odd) / (even - odd)) * power_of_two(part) * power_of_two(n - part)

    return exp


def _tanh(dtype: np.dtype) -> Function:
    power_of_two, reduce = _exponential_parts(dtype)
    one, two, limit = map(dtype.type, (1, 2, 20))

    @inlined
    def tanh(x: float) -> float:
        n, even, odd = reduce(two * (limit if abs(x) > limit else abs(x)))
        less, more = power_of_two(n) - one, power_of_two(n) + one
        return math.copysign((less * even + more * odd) / (more * even + less * odd), x)

    return tanh


def _log1p(dtype: np.dtype) -> Function:
    real, integer, bits = dtype.type, np.dtype(f"i{dtype.itemsize}").type, np.finfo(dtype).nmant
    one, two, ln2_high, ln2_low, inf, nan = map(real, (1, 2, LN2_HIGH, LN2_LOW, np.inf, np.nan))
    root_half = real(math.sqrt(0.5)).view(integer)
    series = _polynomial([2 / (2 * k + 3) for k in range(10 if dtype == np.float64 else 4)], dtype)

    @inlined
    def log1p(x: float) -> float:
        """With 1 + x = 2**n (1 + f), it is n ln 2 + 2 atanh(f / (2 + f)), and a remainder."""
        u = real(one + x)
        n = integer(integer(u.view(integer) - root_half) >> bits)
        f = integer(u.view(integer) - (n << bits)).view(real) - one
        s, whole = f / (two + f), real(np.int32(n))
        small = whole * ln2_low + (x - (u - one)) / u - s * (f - s * s * series(s * s))
        result = whole * ln2_high + (f + small)
        return (result if x < inf else x) if x > -one else (-inf if x == -one else nan)

    return log1p


def _erfc(dtype: np.dtype) -> Function:
    """(1 + 2 x) exp(x^2) erfc(x) is nearly constant, and a short series in (x - 4) / (x + 4)."""
    one, two, four, limit = map(dtype.type, (1, 2, 4, 28))
    angles = np.pi * (np.arange(1000, dtype=np.longdouble) + 0.5) / 1000  # Many, to average errors.
    x = (4 / np.tan(angles / 2) ** 2).astype(np.float64)
    orders = np.arange(24 if dtype == np.float64 else 13)
    terms = np.cos(np.outer(orders, angles)) @ ((1 + 2 * x) * special.erfcx(x) - 1.2) / 500
    terms[0] = terms[0] / 2 + 1.2
    series, exp = _polynomial(np.polynomial.chebyshev.cheb2poly(terms), dtype), _exp(dtype)

    @inlined
    def erfc(x: float) -> float:
        a = limit if abs(x) > limit else abs(x)
        scaled = series((a - four) / (a + four)) / (one + two * a)
        tail = exp(-a * a) * (scaled - scaled * fma(a, a, -a * a))
        return two - tail if x < 0 else tail

    return erfc


def _sine(dtype: np.dtype, *, quarter_turns: int) -> Function:
    """sin(x + quarter_turns pi / 2), reduced in float64 by Payne and Hanek's method."""
    real, table, exact = dtype.type, _quarter_turns_table(), np.dtype(np.float64)
    n_terms = 8 if dtype == np.float64 else 5
    odd = _polynomial([(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(n_terms)], exact)
    even = _polynomial([(-1) ** k / math.factorial(2 * k) for k in range(n_terms + 1)], exact)

    @inlined
    def sine(x: float) -> float:
        # x is m 2**shift, and m is below 2**53; the table has 2**shift / (pi / 2), modulo 4.
        bits = np.float64(x).view(np.int64)
        shift = np.uint64(max(int((bits >> 52) & 0x7FF) - 1075, 0))
        m = np.int64(bits - (np.int64(shift) << 52)).view(np.float64)
        first, second = m * table[0, shift], m * table[1, shift]
        first_error = fma(m, table[0, shift], -first)
        second_error = fma(m, table[1, shift], -second)
        leading = fma(-4.0, np.rint(0.25 * first), first)
        n = np.rint(leading + first_error + second)
        smallest = fma(m, table[2, shift], second_error)
        r = 0.5 * math.pi * (fma(1.0, leading - n + first_error, second) + smallest)
        quadrant = np.int32(n) + quarter_turns
        value = even(r * r) if quadrant & 1 else r + r * r * r * odd(r * r)
        return real((-value if quadrant & 2 else value) + (x - x))  # NaN for infinity.

    return sine


@cache
def _quarter_turns_table() -> np.ndarray:
    """For each exponent, 2**exponent / (pi / 2) modulo 4, as the sum of three floats."""
    unit = 2**1200

    def arc_cotangent(n: int) -> int:
        return sum((-1) ** k * (unit // n ** (2 * k + 1) // (2 * k + 1)) for k in range(270))

    half_pi, table = 8 * arc_cotangent(5) - 2 * arc_cotangent(239), np.empty((3, 973))
    for shift in range(973):
        rest = Fraction((unit << shift + 200) // half_pi % 2**202, 2**200)
        for part in range(3):
            table[part, shift] = rest
            rest -= Fraction(table[part, shift])
    return table
