import math

import numpy as np
import pytest
from numba import njit

from gpu_mlp.backends.cpu.vector_math import vector_math


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("function", "oracle"), [(math.exp, np.exp), (math.tanh, np.tanh)])
def test_within_four_ulp_over_the_whole_range(rng, function, oracle, dtype):
    ours, info = vector_math(np.dtype(dtype))[function], np.finfo(dtype)
    sizes = np.exp(rng.uniform(math.log(info.tiny), math.log(info.max), 50_000))
    linear = [rng.uniform(-limit, limit, 50_000) for limit in (2, 20, 1.2 * math.log(info.max))]
    x = np.concatenate([sizes, -sizes, *linear, [0, np.inf, -np.inf, np.nan]]).astype(dtype)

    actual = njit(lambda x: np.array([ours(each) for each in x]))(x)

    with np.errstate(over="ignore"):
        expected = oracle(x.astype(np.longdouble)).astype(dtype)
    finite = np.isfinite(expected)
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], maxulp=4)
