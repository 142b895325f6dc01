import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.kernels.affine import dequantize, quantize
from support.kernels import (
    CPU_BACKENDS,
    LARGE_SHAPES,
    RANDOM,
    SHAPES,
    along,
    assert_same_bits,
    awkward_copies,
    hard_values,
    using,
)

pytestmark = pytest.mark.parametrize("backend", CPU_BACKENDS)


def test_quantize_rounds_ties_to_even_and_saturates(backend):
    x = np.float32([0.25, 0.75, -0.25, -1.25, 1e30, -np.inf, np.nan])
    with using(backend):
        assert_same_bits(quantize(x, 0.5, 3, -127, 127, np.int8), np.int8([3, 5, 3, 1, 127, -127, 3]))
        assert_same_bits(quantize(x, 0.5, 200, 0, 255, np.uint8), np.uint8([200, 202, 200, 198, 255, 0, 200]))
        assert_same_bits(quantize(x, 0.5, 0, -8, 7, np.int32), np.int32([0, 2, 0, -2, 7, -8, 0]))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_dequantize_subtracts_wide_integers_exactly(backend, dtype):
    q = np.array([[2**30 + 1, -(2**31)]], dtype)
    with using(backend):
        assert_same_bits(dequantize(q, [0.5, 1], [2**30, 2**31 - 1], 1), np.float32([[0.5, -(2.0**32)]]))


def check_against_the_formula(random, shape, axis, dtype, copies):
    limits, channels = np.iinfo(dtype), () if axis is None else shape[axis]
    scale = np.asarray(10 ** random.uniform(-4, 2, channels), np.float32)
    zero_point = random.integers(limits.min, limits.max, channels if random.random() < 0.5 else ())
    step = along(scale, shape, axis)
    zero = along(np.broadcast_to(zero_point, channels), shape, axis).astype(np.float32)
    x = hard_values(random, shape, (limits.min - zero) * step, (limits.max - zero) * step, step)
    with np.errstate(over="ignore"):
        q = np.asarray(np.clip(np.nan_to_num(np.rint(x / step)) + zero, limits.min, limits.max)).astype(dtype)
    for copy in copies(x):
        assert_same_bits(quantize(copy, scale, zero_point, limits.min, limits.max, dtype, axis), q)
    for copy in copies(q):
        assert_same_bits(dequantize(copy, scale, zero_point, axis), (q.astype(np.float32) - zero) * step)


@given(random=RANDOM, shape=SHAPES, dtype=st.sampled_from([np.int8, np.uint8, np.int16]))
def test_both_follow_their_formulas_wherever_the_array_lies(backend, random, shape, dtype):
    axis = random.choice([None, *range(-len(shape), len(shape))])
    with using(backend):
        check_against_the_formula(random, shape, axis, dtype, awkward_copies)


@pytest.mark.parametrize(("shape", "axis"), [*LARGE_SHAPES[:4], ((1, 2, 300_000), -1)], ids=str)
def test_large_arrays_are_right_whole_and_in_pieces(backend, shape, axis):
    with using(backend):
        check_against_the_formula(np.random.default_rng(0), shape, axis, np.int8, lambda x: (x, x.copy("F")))


@pytest.mark.parametrize("transposed", [False, True])
def test_quantize_makes_no_copy_of_a_large_input(backend, transposed):
    x = np.ones((2048, 2048), np.float32)
    with using(backend):
        tracemalloc.start()
        q = quantize(x.T if transposed else x, np.ones(2048), 0, -127, 127, np.int8, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - q.nbytes < x.nbytes / 4


def test_scales_must_fit_the_axis(backend):
    with using(backend), pytest.raises(ValueError, match="2 scales and 1 zero points do not fit axis 1"):
        quantize(np.ones((2, 3), np.float32), [1, 2], 0, -127, 127, np.int8, 1)
