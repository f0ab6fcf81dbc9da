import math

import numpy as np
import pytest
from numba import njit

from gpu_mlp.backends.cpu.vector_math import vector_math

MOST_ULP = {math.exp: 3, math.tanh: 4, math.log1p: 2, math.erfc: 8, math.sin: 3, math.cos: 3}


def c_library(function, x):
    """Its long double version, but for erfc."""
    if function is math.erfc:
        return np.array([function(each) for each in x.tolist()])
    return getattr(np, function.__name__)(x.astype(np.longdouble))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", MOST_ULP, ids=lambda function: function.__name__)
def test_within_a_few_ulp_over_the_whole_range(rng, function, dtype):
    ours, info = vector_math(function, np.dtype(dtype)), np.finfo(dtype)
    sizes = np.exp(rng.uniform(math.log(info.tiny), math.log(info.max), 30_000))
    linear = [rng.uniform(-limit, limit, 30_000) for limit in (2, 30, 1.2 * math.log(info.max))]
    zeros_of_sine = np.pi / 2 * np.arange(1000)
    ends = [0, -1, info.max, np.inf, -np.inf, np.nan]
    x = np.concatenate([sizes, -sizes, *linear, zeros_of_sine, ends]).astype(dtype)

    actual = njit(lambda x: np.array([ours(each) for each in x]))(x)

    with np.errstate(all="ignore"):
        expected = c_library(function, x).astype(dtype)
    finite = np.isfinite(expected)
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], maxulp=MOST_ULP[function])
