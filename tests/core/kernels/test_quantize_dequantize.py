import numpy as np
import pytest
from hypothesis import given

from fqtool.core.base.errors import InputError
from fqtool.core.kernels.quantize_dequantize import quantize_and_dequantize_v2
from support.kernels import (
    BACKENDS,
    LARGE_SHAPES,
    RANDOM,
    SCALED_OPTIONS,
    SHAPES,
    assert_same_bits,
    kernels_on,
    scaled_case,
)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("bounds", "options", "x", "expected"),
    [
        ((-128, 100), {}, [-200, -0.5, 1.5, 2.5, 200], [-128, -0.0, 2, 2, 127]),
        ((-128, 100), {"round_mode": "HALF_UP"}, [-1.5, -0.5, 2.5], [-1, 0, 3]),
        ((-1, 127), {"narrow_range": True}, [-200, np.nan], [-127, np.nan]),
        ((-9, 3), {"signed_input": False, "num_bits": 2}, [-1, 1.4, 9], [0, 1, 3]),
        ((0, 0), {"range_given": False, "num_bits": 3}, [-8, 2.9, np.nan], [-8, 2, np.nan]),
        ((0, 0), {"range_given": False}, [0, 0], [0, 0]),
        ((0, 0), {"range_given": False, "num_bits": 2, "axis": -1}, [[1, 8], [0.6, 3]], [[1, 8], [1, 0]]),
    ],
)
def test_known_values(backend, bounds, options, x, expected):
    with kernels_on(backend) as ours:
        result = ours.quantize_and_dequantize_v2(np.float32(x), *bounds, **{"range_given": True} | options)
    assert_same_bits(result, np.float32(expected))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_passes_within_the_given_bounds(backend):
    x, gradients = np.float32([[-2, -1, 1], [0, 3, 4]]), np.float32([[1, 2, 3], [4, 5, 6]])
    with kernels_on(backend) as ours:
        results = ours.quantize_and_dequantize_v2_gradient(gradients, x, np.float32([-1, 0]), np.float32([1, 3]), 0)
    assert [result.tolist() for result in results] == [[[0, 2, 3], [4, 5, 0]], [0, 0], [0, 0]]


def check_against_the_reference(backend, case, **options):
    with kernels_on("numpy") as reference:
        expected = reference.quantize_and_dequantize_v2(*case, **options)
    with kernels_on(backend) as ours:
        assert_same_bits(ours.quantize_and_dequantize_v2(*case, **options), expected)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@given(random=RANDOM, shape=SHAPES, options=SCALED_OPTIONS)
def test_equals_the_reference(backend, random, shape, options):
    for axis in (None, *range(len(shape))):
        check_against_the_reference(backend, scaled_case(random, shape, axis, options), axis=axis, **options)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize(("shape", "axis"), LARGE_SHAPES, ids=str)
def test_the_range_of_a_large_array_is_found(backend, shape, axis):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    check_against_the_reference(backend, (x, 0, 0), axis=axis)


def test_float64_stays_float64():
    result = quantize_and_dequantize_v2(np.array([1 + 2.0**-30, 0.1]), 0, 0, num_bits=40)
    assert result.dtype == np.float64
    assert result == pytest.approx([1 + 2.0**-30, 0.1], abs=2.0**-39)


@pytest.mark.parametrize(
    ("bounds", "options", "message"),
    [
        ((0, 1), {"num_bits": 0}, "from 1 to 61 for signed input, not 0"),
        ((0, 1), {"num_bits": 62}, "from 1 to 61 for signed input, not 62"),
        ((0, 1), {"num_bits": 63, "signed_input": False}, "from 1 to 62 for unsigned"),
        ((0, 1), {"round_mode": "half_up"}, 'Did you mean "HALF_UP"'),
        ((0, 1), {"axis": -3}, "axis -3 does not exist"),
        ((2, 1), {}, "input_min must not exceed input_max, but they are 2.0 and 1.0"),
        (([0, np.nan], [1, 1]), {"axis": 0}, "nan and 1.0 in channel 1"),
        (([0, 0], [1, 1]), {}, "input_min must be a scalar"),
        (([0, 0], [1, 1]), {"axis": 1}, "a vector of 3 values"),
    ],
)
def test_bad_arguments_are_explained(bounds, options, message):
    with pytest.raises(InputError, match=message):
        quantize_and_dequantize_v2(np.ones((2, 3), np.float32), *bounds, range_given=True, **options)
