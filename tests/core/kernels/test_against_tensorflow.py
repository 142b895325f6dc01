"""Every back end against TensorFlow's CPU kernels."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool.core.base.errors import InputError
from fqtool.core.kernels import fake_quant, quantize_dequantize
from support.kernels import (
    BACKENDS,
    CHANNEL_SHAPES,
    RANDOM,
    SCALED_OPTIONS,
    SHAPES,
    assert_same_bits,
    assert_same_gradients,
    fake_quant_case,
    kernels_on,
    scaled_case,
)

pytestmark = pytest.mark.tensorflow
on_every_backend = pytest.mark.parametrize("backend", BACKENDS)
WIDTHS = [(bits, narrow) for bits in range(2, 17) for narrow in (False, True)]
A_FEW_FOR_EACH_WIDTH = settings(max_examples=12)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    with tensorflow.device("CPU"):
        yield tensorflow


@on_every_backend
@A_FEW_FOR_EACH_WIDTH
@given(random=RANDOM, shape=SHAPES)
def test_args(tf, backend, random, shape):
    with kernels_on(backend) as ours:
        for width in WIDTHS:
            gradients, x, low, high = fake_quant_case(random, shape, None, *width)
            arguments = x, float(low), float(high), *width
            assert_same_bits(
                ours.fake_quant_with_min_max_args(*arguments), tf.quantization.fake_quant_with_min_max_args(*arguments)
            )
            assert_same_bits(
                ours.fake_quant_with_min_max_args_gradient(gradients, *arguments),
                tf.quantization.fake_quant_with_min_max_args_gradient(gradients, *arguments),
            )


@on_every_backend
@A_FEW_FOR_EACH_WIDTH
@given(random=RANDOM, shape=SHAPES)
def test_vars(tf, backend, random, shape):
    with kernels_on(backend) as ours:
        for width in WIDTHS:
            gradients, *arguments = *fake_quant_case(random, shape, None, *width, degenerate=True), *width
            assert_same_bits(
                ours.fake_quant_with_min_max_vars(*arguments), tf.quantization.fake_quant_with_min_max_vars(*arguments)
            )
            assert_same_gradients(
                ours.fake_quant_with_min_max_vars_gradient(gradients, *arguments),
                tf.quantization.fake_quant_with_min_max_vars_gradient(gradients, *arguments),
                gradients,
                None,
            )


@on_every_backend
@A_FEW_FOR_EACH_WIDTH
@given(random=RANDOM, shape=CHANNEL_SHAPES)
def test_vars_per_channel(tf, backend, random, shape):
    with kernels_on(backend) as ours:
        for width in WIDTHS:
            axis = int(random.integers(-len(shape), len(shape)))
            gradients, x, *rest = *fake_quant_case(random, shape, axis, *width, degenerate=True), *width
            last = [np.moveaxis(array, axis, -1) for array in (gradients, x)]
            assert_same_bits(
                ours.fake_quant_with_min_max_vars_per_channel(x, *rest, axis=axis),
                np.moveaxis(tf.quantization.fake_quant_with_min_max_vars_per_channel(last[1], *rest), -1, axis),
            )
            passed, *sums = tf.quantization.fake_quant_with_min_max_vars_per_channel_gradient(*last, *rest)
            assert_same_gradients(
                ours.fake_quant_with_min_max_vars_per_channel_gradient(gradients, x, *rest, axis=axis),
                (np.moveaxis(passed, -1, axis), *sums),
                gradients,
                axis,
            )


def their_quantize_and_dequantize(tf, x, low, high, axis, options):
    kernel = tf.quantization.quantize_and_dequantize_v2
    if axis is None or not options["range_given"]:
        return kernel(x, low, high, axis=axis, **options)
    # TensorFlow 2.22 refuses given ranges with an axis ("input_min must be a scalar"), so go slice by slice.
    slices = zip(tf.unstack(x, axis=axis), tf.unstack(low), tf.unstack(high), strict=True)
    return tf.stack([kernel(*each, **options) for each in slices], axis) if len(low) else x


@on_every_backend
@settings(max_examples=100)
@given(random=RANDOM, shape=SHAPES, options=SCALED_OPTIONS, double=st.booleans())
def test_quantize_and_dequantize(tf, backend, random, shape, options, double):
    axis = random.choice([None, *range(-len(shape), len(shape))])
    dtype = np.float64 if double and backend == "numpy" else np.float32
    x, low, high = (array.astype(dtype) for array in scaled_case(random, shape, axis, options))
    gradients, tensor = np.asarray(random.normal(size=shape), dtype), tf.constant(x)
    with tf.GradientTape() as tape:
        bounds = [tf.constant(low), tf.constant(high)]
        tape.watch([tensor, *bounds])
        expected = their_quantize_and_dequantize(tf, tensor, *bounds, axis, options)
    with kernels_on(backend) as ours:
        assert_same_bits(ours.quantize_and_dequantize_v2(x, low, high, axis=axis, **options), expected)
        for pair in zip(
            ours.quantize_and_dequantize_v2_gradient(gradients, x, low, high, axis),
            tape.gradient(expected, [tensor, *bounds], tf.constant(gradients), unconnected_gradients="zero"),
            strict=True,
        ):
            assert_same_bits(*pair)


@pytest.mark.parametrize(
    "kernel",
    [
        *(kernel for name, kernel in vars(fake_quant).items() if name.startswith("fake_quant_with")),
        quantize_dequantize.quantize_and_dequantize_v2,
    ],
)
def test_arguments_and_defaults_are_tensorflows(tf, kernel):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values() if p.kind != p.KEYWORD_ONLY]
        for function in (kernel, getattr(tf.quantization, kernel.__name__))
    )
    assert ours == theirs


ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("fake_quant_with_min_max_args", (ONES, 1, 1)),
        ("fake_quant_with_min_max_args", (ONES, -1, 1, 1)),
        ("fake_quant_with_min_max_args", (ONES, -1, 1, 17)),
        ("fake_quant_with_min_max_args_gradient", (ONES.T, ONES)),
        ("fake_quant_with_min_max_vars", (ONES, [0.0], [1.0])),
        ("fake_quant_with_min_max_vars_per_channel", (ONES, [0.0] * 2, [1.0] * 2)),
        ("fake_quant_with_min_max_vars_per_channel", (ONES, 0.0, 1.0)),
        ("quantize_and_dequantize_v2", (ONES, 0, 1, True, 62)),
        ("quantize_and_dequantize_v2", (ONES, 0, 1, False, 63)),
        ("quantize_and_dequantize_v2", (ONES, 1, 0, True, 8, True)),
        ("quantize_and_dequantize_v2", (ONES, 0, 1, True, 8, True, "HALF_DOWN")),
    ],
)
def test_both_refuse(tf, name, arguments):
    with pytest.raises(tf.errors.InvalidArgumentError):
        getattr(tf.quantization, name)(*arguments)
    with kernels_on("numpy") as ours, pytest.raises(InputError):
        getattr(ours, name)(*arguments)
