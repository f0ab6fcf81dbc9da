import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cfunc, from_dtype, njit, types

from gpu_mlp.backends.cpu import instructions, products, tiles
from gpu_mlp.backends.cpu.native import PLAIN, TRANSPOSED
from tests.reference import assert_close

sizes = st.integers(1, 17) | st.sampled_from([16, 80])


@njit
def both_products(a, form, b, c, combined, dotted, starts, add):
    products.combine(a, form, b, combined, starts, add)
    products.dot_rows(b, c, dotted, add)


@settings(max_examples=150)
@given(sizes, sizes, st.sampled_from([1, 7, 16, 48, 80, 144]), st.tuples(*[st.booleans()] * 4))
def test_products_match_numpy(height, depth, n_rows, flags):
    transposed, has_starts, add, narrow = flags
    rng, dtype = np.random.default_rng(0), np.float32 if narrow else np.float64
    shapes = (height, depth), (depth, n_rows), (height, n_rows), (height, n_rows), (depth, height)
    a, b, c, combined, dotted = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    starts = rng.normal(size=height).astype(dtype)
    expected = a @ b + add * combined + has_starts * starts[:, None], b @ c.T + add * dotted
    tiles.link_tiles(np.dtype(dtype))

    given_a, form = (a.T.copy(), TRANSPOSED) if transposed else (a, PLAIN)
    both_products(given_a, form, b, c, combined, dotted, starts[: height * has_starts], add)

    assert_close(combined, expected[0], 100 * np.finfo(dtype).eps)
    assert_close(dotted, expected[1], 100 * np.finfo(dtype).eps)


transpose = njit(lambda a, out, n, m: products.transpose(a, out, n, m))


@settings(max_examples=60)
@given(st.integers(0, 20), st.integers(0, 20), st.sampled_from([np.float32, np.float64]))
def test_a_corner_is_transposed_and_the_rest_is_left(n_rows, n_columns, dtype):
    a, out = np.arange(21 * 23, dtype=dtype).reshape(21, 23), np.full((22, 25), -1, dtype)
    expected = out.copy()
    expected[:n_rows, :n_columns] = a.T[:n_rows, :n_columns]
    tiles.link_tiles(np.dtype(dtype))

    transpose(a, out, n_rows, n_columns)

    np.testing.assert_array_equal(out, expected)


@pytest.mark.slow
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_other_processors_vector_widths(monkeypatch, rng, vector_bytes):
    monkeypatch.setattr(instructions, "VECTOR_BYTES", vector_bytes)
    monkeypatch.setattr(tiles, "TALLER", (2 * tiles.TALL,) * (vector_bytes == 64))
    for dtype in (np.float32, np.float64):
        pointer = types.CPointer(from_dtype(dtype))
        multiply = cfunc(types.void(pointer, *[types.intp] * 12))(tiles._tiles).ctypes
        a, b, c = (rng.normal(size=shape).astype(dtype) for shape in ((5, 11), (11, 80), (5, 80)))
        for job, (left, right, expected) in enumerate([(a, b, a @ b), (c, b, c @ b.T)]):
            out = np.empty_like(expected)
            matrices = left.ctypes.data, *left.strides, right.ctypes.data, right.strides[0]
            target = out.ctypes.data_as(multiply.argtypes[0]), job, out.strides[0], *out.shape
            multiply(*target, *matrices, left.shape[1], 0, 0)
            assert_close(out, expected, 100 * np.finfo(dtype).eps)
