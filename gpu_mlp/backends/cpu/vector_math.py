"""`exp` and `tanh` without branches or library calls, so that loops over them vectorise."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from gpu_mlp.backends.cpu.jit import OPTIONS

inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


@cache
def vector_math(dtype: np.dtype) -> dict[Callable[..., Any], Callable[..., Any]]:
    """Replacements for functions of `math`, accurate to a few ulp in `dtype`."""
    real, integer = dtype.type, np.dtype(f"i{dtype.itemsize}").type
    info = np.finfo(dtype)
    mantissa_bits = info.nmant
    one, two, half, log2_e = real(1), real(2), real(0.5), real(1 / math.log(2))
    # ln 2 in two parts; the first has so few bits that its multiples are exact.
    ln2_high, ln2_low = real(0.693145751953125), real(1.4286068203094173e-6)
    # Adding this to an integer leaves its biased exponent in the mantissa's last bits.
    exponent_shift = real(2.0**mantissa_bits + info.maxexp - 1)
    # exp(r) is (even + odd) / (even - odd), with the terms of Pade's approximant.
    degree = 6 if dtype == np.float64 else 3
    pade = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even_terms, odd_terms = (tuple(map(real, pade[first::2][::-1])) for first in (0, 1))
    exp_limit, tanh_limit = real(1.1 * math.log(info.max) + 10), real(20)

    @inlined
    def power_of_two(n: Any) -> Any:
        return integer(real(n + exponent_shift).view(integer) << mantissa_bits).view(real)

    @inlined
    def polynomial(terms: Any, x: Any) -> Any:
        total = terms[0]
        for k in range(1, len(terms)):
            total = total * x + terms[k]
        return total

    @inlined
    def reduce(x: Any) -> tuple[Any, Any, Any]:
        """n, even and odd with exp(x) = 2**n (even + odd) / (even - odd)."""
        n = np.rint(x * log2_e)
        r = x - n * ln2_high - n * ln2_low
        return n, polynomial(even_terms, r * r), r * polynomial(odd_terms, r * r)

    @inlined
    def exp(x: Any) -> Any:
        x = exp_limit if x > exp_limit else x
        n, even, odd = reduce(-exp_limit if x < -exp_limit else x)
        part = np.rint(n * half)  # In two factors, to overflow and underflow where exp does.
        return (one + two * odd / (even - odd)) * power_of_two(part) * power_of_two(n - part)

    @inlined
    def tanh(x: Any) -> Any:
        n, even, odd = reduce(two * (tanh_limit if abs(x) > tanh_limit else abs(x)))
        less, more = power_of_two(n) - one, power_of_two(n) + one
        return math.copysign((less * even + more * odd) / (more * even + less * odd), x)

    return {math.exp: exp, math.tanh: tanh}
