import zlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.base.errors import InputError
from fqtool.core.kernels import fake_quant as kernels
from support.kernels import (
    BACKENDS,
    CHANNEL_SHAPES,
    LARGE_SHAPES,
    NATIVE_BACKENDS,
    RANDOM,
    SHAPES,
    assert_same_bits,
    assert_same_gradients,
    fake_quant_case,
    kernels_on,
)

NAN, INF = np.nan, np.inf
on_every_backend = pytest.mark.parametrize("backend", BACKENDS)
against_the_reference = pytest.mark.parametrize("backend", BACKENDS[1:])


def floats(*values):
    return np.array(values, np.float32)


@on_every_backend
@pytest.mark.parametrize(
    ("arguments", "x", "expected"),
    [
        pytest.param((-128, 127), [-1.5, -0.5, 0.5, 1.5, 2.49], [-1, 0, 1, 2, 2], id="ties go up"),
        pytest.param((-128, 127), [-INF, INF, NAN, -0.0], [-128, 127, NAN, 0], id="not finite"),
        pytest.param((1, 4, 2), [-1, 1.4, 3.9], [0, 1, 3], id="above zero is shifted"),
        pytest.param((-4, -1, 2), [-3.9, -1.4, 1], [-3, -1, 0], id="below zero is shifted"),
        pytest.param((-0.5, 2.5, 2), [-9, 9], [-1, 2], id="the zero point rounds away from zero"),
        pytest.param((-127, 127, 8, True), [-200, 3.4, 200], [-127, 3, 127], id="narrow"),
        pytest.param((0, 65535, 16), [40000.5, 1e9], [40001, 65535], id="16 bits"),
    ],
)
def test_known_values(backend, arguments, x, expected):
    with kernels_on(backend) as ours:
        assert_same_bits(ours.fake_quant_with_min_max_args(floats(*x), *arguments), floats(*expected))
        assert_same_bits(ours.fake_quant_with_min_max_vars(floats(*x), *arguments), floats(*expected))


def digests(module):
    """Of results on and beside ties, where the order of the operations shows."""
    ties = ((np.arange(-2000, 2000) + 0.5) * (4.1 / 4095)).astype(np.float32)
    x = np.stack([np.nextafter(ties, -2 * np.abs(ties)), ties, np.nextafter(ties, 2 * np.abs(ties))], 1)
    results = (
        module.fake_quant_with_min_max_args(x, -1.7, 2.4, 12),
        module.fake_quant_with_min_max_vars(x, -1.7, 2.4, 12),
        module.fake_quant_with_min_max_vars_per_channel(x, floats(-1.7, -2, 0.2), floats(2.4, 2.1, 4.3), 12),
        module.quantize_and_dequantize_v2(x, 0.0, 4.1, False, 12, True),
        module.quantize_and_dequantize_v2(x, 0.0, 4.1, False, 12, True, "HALF_UP"),
    )
    return [zlib.crc32(np.asarray(result).tobytes()) for result in results]


TENSORFLOW_DIGESTS = [2763599349, 625032000, 1181757523, 468053486, 1059547899]


@on_every_backend
def test_results_near_ties_are_those_recorded_from_tensorflow(backend):
    with kernels_on(backend) as ours:
        assert digests(ours) == TENSORFLOW_DIGESTS


@pytest.mark.tensorflow
def test_the_record_is_tensorflows():
    import tensorflow as tf

    with tf.device("CPU"):
        assert digests(tf.quantization) == TENSORFLOW_DIGESTS


@on_every_backend
def test_gradients_go_to_the_input_or_to_the_bound_that_clipped_it(backend):
    x, gradients = floats(-3, -1.1, -1, 0, 2, 2.1, NAN), floats(1, 2, 4, 8, 16, 32, 64)
    with kernels_on(backend) as ours:
        passed, below, above = ours.fake_quant_with_min_max_vars_gradient(gradients, x, -1, 2, 2)
        assert_same_bits(ours.fake_quant_with_min_max_args_gradient(gradients, x, -1, 2, 2), passed)
    assert (passed.tolist(), below, above) == ([0, 0, 4, 8, 16, 0, 0], 3, 32)


@on_every_backend
def test_a_channel_with_the_range_zero_to_zero_is_switched_off(backend):
    x, bounds = floats([5, 5], [NAN, -5]), (floats(0, -1), floats(0, 2), 2)
    with kernels_on(backend) as ours:
        assert_same_bits(ours.fake_quant_with_min_max_vars_per_channel(x, *bounds), floats([0, 2], [0, -1]))
        results = ours.fake_quant_with_min_max_vars_per_channel_gradient(floats([1, 2], [3, 4]), x, *bounds)
    assert [result.tolist() for result in results] == [[[1, 0], [3, 0]], [0, 4], [0, 2]]


@on_every_backend
def test_subnormal_numbers_count_as_zero_in_the_kernels_alone(backend):
    with kernels_on(backend) as ours:
        passed = ours.fake_quant_with_min_max_args_gradient(floats(1, -1e-40), floats(-1e-40, 0.5), 0, 1)
    assert_same_bits(passed, floats(1, -0.0))
    assert (floats(1e-40) * 2).view(np.uint32) != 0


def check_against_the_reference(backend, case, width, axis):
    name, options = "fake_quant_with_min_max_vars", {}
    if axis is not None:
        name, options = f"{name}_per_channel", {"axis": axis}
    results = []
    for each in (backend, "numpy"):
        with kernels_on(each) as ours:
            forward = getattr(ours, name)(*case[1:], *width, **options)
            results.append((forward, getattr(ours, f"{name}_gradient")(*case, *width, **options)))
    (forward, backward), (expected_forward, expected_backward) = results
    assert_same_bits(forward, expected_forward)
    assert_same_gradients(backward, expected_backward, case[0], axis)


WIDTH = st.tuples(st.integers(2, 16), st.booleans())


@against_the_reference
@given(random=RANDOM, shape=SHAPES, width=WIDTH)
def test_per_tensor_equals_the_reference(backend, random, shape, width):
    check_against_the_reference(backend, fake_quant_case(random, shape, None, *width, degenerate=True), width, None)


@against_the_reference
@given(random=RANDOM, shape=CHANNEL_SHAPES, width=WIDTH)
def test_per_channel_equals_the_reference(backend, random, shape, width):
    for axis in range(len(shape)):
        check_against_the_reference(backend, fake_quant_case(random, shape, axis, *width, degenerate=True), width, axis)


@pytest.fixture(scope="module", params=LARGE_SHAPES, ids=str)
def large(request):
    shape, axis = request.param
    random = np.random.default_rng(0)
    _, *operands = fake_quant_case(random, shape, axis, 8, False)
    # Terms that cancel, of very different sizes, show any change in the order of a sum.
    gradients = random.normal(size=shape) * 2.0 ** random.integers(-40, 1, shape)
    return (gradients.astype(np.float32), *operands), axis


@against_the_reference
def test_large_arrays_equal_the_reference(backend, large):
    check_against_the_reference(backend, large[0], (8, False), large[1])


@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
@pytest.mark.parametrize(("shape", "axis", "offset"), [((9, 67), 1, 0), ((3, 5, 201), 1, 1)], ids=str)
def test_results_too_large_for_the_cache_are_streamed_out_whole(backend, shape, axis, offset):
    gradients, x, *bounds = fake_quant_case(np.random.default_rng(1), shape, axis, 8, False)
    gradients, copies = np.nan_to_num(gradients, posinf=1), 2**23 // x.size + 1

    def repeated(array):
        return np.concatenate([array] * copies)

    out = np.empty(x.size * copies + offset, np.float32)[offset:].reshape(-1, *shape[1:])
    with kernels_on(backend) as ours:
        forward = partial(ours.fake_quant_with_min_max_vars_per_channel, axis=axis)
        expected = repeated(forward(x, *bounds))
        assert_same_bits(forward(repeated(x), *bounds, out=out), expected)
        out[...] = repeated(x)
        assert_same_bits(forward(out, *bounds, out=out), expected)
        backward = partial(ours.fake_quant_with_min_max_vars_per_channel_gradient, axis=axis)
        passed, below, above = backward(gradients, x, *bounds)
        results = backward(repeated(gradients), repeated(x), *bounds, out=out)
    assert_same_gradients(results, (repeated(passed), below * copies, above * copies), repeated(gradients), axis)


@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
@pytest.mark.parametrize("channels", [1, 3, 64])
def test_sums_do_not_depend_on_the_number_of_threads(backend, channels):
    random = np.random.default_rng(0)
    # Huge terms that cancel leave only rounding errors, so any change of order changes the sum.
    huge = random.standard_normal((500_000 // channels, channels), np.float32) * 2.0 ** random.integers(
        60, size=(500_000 // channels, 1)
    )
    gradients = np.concatenate([huge, -huge[::-1]]).astype(np.float32)
    x, bounds = np.full_like(gradients, 9), (np.full(channels, -1.0), np.full(channels, 1.0))
    sums = set()
    for threads in (1, 2, 3, 7):
        with kernels_on(backend, threads) as ours:
            sums.add(ours.fake_quant_with_min_max_vars_per_channel_gradient(gradients, x, *bounds)[2].tobytes())
    assert len(sums) == 1
    assert np.frombuffer(sums.pop(), np.float32).any()


def test_gradients_have_tensorflows_field_names():
    result = kernels.fake_quant_with_min_max_vars_gradient([1, 2, 4], [-9, 0, 9], -1, 1)
    assert (result.backprops_wrt_input.tolist(), result.backprop_wrt_min, result.backprop_wrt_max) == ([0, 2, 0], 1, 4)


def test_nudged_range():
    assert kernels.nudged_range(-0.1, 63.65) == (0, 63.75, 0.25, 0)
    nudged = kernels.nudged_range([-127, 0], [127, 0], narrow_range=True)
    assert [field.tolist() for field in nudged] == [[-127, 0], [127, 0], [1, 0], [128, 0]]


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.fake_quant_with_min_max_args(X, num_bits=1), "num_bits must be from 2 to 16, not 1"),
        (lambda: kernels.fake_quant_with_min_max_vars(X, 0, 1, 17), "num_bits must be from 2 to 16, not 17"),
        (lambda: kernels.fake_quant_with_min_max_args(X, num_bits=8.0), "num_bits must be a whole number"),
        (lambda: kernels.fake_quant_with_min_max_args(X, 2, 1), "min must be less than max"),
        (lambda: kernels.fake_quant_with_min_max_args(X, 1, 1 + 1e-9), "less than max in float32"),
        (lambda: kernels.fake_quant_with_min_max_args_gradient(X, X, NAN, 1), "min is nan"),
        (lambda: kernels.fake_quant_with_min_max_args(X, None), "min must hold real numbers"),
        (lambda: kernels.fake_quant_with_min_max_args(X * 1j), "inputs must hold real numbers, not complex64"),
        (lambda: kernels.fake_quant_with_min_max_args(["1"]), "inputs must hold real numbers"),
        (lambda: kernels.fake_quant_with_min_max_args([[1], [1, 2]]), "inputs is not an array of numbers"),
        (lambda: kernels.fake_quant_with_min_max_args_gradient(X.T, X), r"gradients has shape \(3, 2\)"),
        (lambda: kernels.fake_quant_with_min_max_vars(X, [0], 1), "min must be a scalar"),
        (lambda: kernels.fake_quant_with_min_max_vars_per_channel(X, [0] * 3, [1] * 2), "max .* a vector of 3 values"),
        (lambda: kernels.fake_quant_with_min_max_vars_per_channel(X, [0], [1], axis=2), "axis 2 does not exist"),
        (lambda: kernels.fake_quant_with_min_max_vars_per_channel(X, 0, 1, axis=None), "axis must be a whole number"),
        (lambda: kernels.fake_quant_with_min_max_vars_per_channel(1.0, [0], [1]), "axis -1 does not exist"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
