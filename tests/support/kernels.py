"""Back ends to test the kernels on, hard cases for them, and exact comparison."""

import os
import sys
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import strategies as st

from fqtool.core.kernels import backends, fake_quant, quantize_dequantize
from support import cuda_on_cpu

CPU_BACKENDS = backends.cpu_backends()
NATIVE_BACKENDS = CPU_BACKENDS[1:]
CUDA_BACKENDS = (pytest.param("cuda-on-cpu", marks=pytest.mark.cc), pytest.param("cuda", marks=pytest.mark.gpu))
BACKENDS = (*CPU_BACKENDS, *CUDA_BACKENDS)

ORDINARY_ODDITIES = [0.0, -0.0, 1e-40, -1e-40, 1.2e-38, 3e38, -3e38]
ODDITIES = [*ORDINARY_ODDITIES, np.inf, -np.inf, np.nan]

# Around every size at which a loop changes: vector widths, lanes, warps, and the choice of table.
LENGTHS = st.sampled_from([1, 2, 3, 7, 16, 31, 33, 64, 127, 130, 0])
SHAPES = st.lists(LENGTHS, max_size=4).map(tuple).filter(lambda shape: np.prod(shape) < 20_000)
CHANNEL_SHAPES = SHAPES.filter(len)
# Large enough for several chunks, threads and rounds of folding.
LARGE_SHAPES = [
    ((700_001,), None),
    ((9001, 67), 1),
    ((3, 200_003), 0),
    ((3, 200_003), 1),
    ((500, 5, 257), 1),
    ((4001, 17, 9), 1),
]
RANDOM = st.integers(0, 2**32).map(np.random.default_rng)


@contextmanager
def using(backend, threads=2):
    """Chooses a back end, and gives the function that puts a NumPy array where that back end wants it."""
    if backend == "cuda":
        yield import_module("cupy").asarray
    elif backend == "cuda-on-cpu":
        with patch.dict(sys.modules, cupy=cuda_on_cpu):
            sys.modules.pop("fqtool.core.kernels.cuda", None)
            yield cuda_on_cpu.asarray
    else:
        with patch.dict(os.environ, FQTOOL_KERNELS=backend, FQTOOL_KERNEL_THREADS=str(threads)):
            backends.cpu.cache_clear()
            try:
                yield np.asarray
            finally:
                backends.cpu.cache_clear()


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


@contextmanager
def kernels_on(backend, threads=2):
    """The public kernels, taking and returning NumPy arrays whichever back end does the work."""

    def moving(kernel):
        def call(*arguments, **options):
            results = kernel(*(move(a) if isinstance(a, np.ndarray) else a for a in arguments), **options)
            return tuple(map(on_host, results)) if isinstance(results, tuple) else on_host(results)

        return call

    functions = vars(fake_quant) | vars(quantize_dequantize)
    with using(backend, threads) as move:
        yield SimpleNamespace(**{name: moving(kernel) for name, kernel in functions.items() if callable(kernel)})


def assert_same_bits(actual, expected):
    """The sign of a zero counts; which NaN a NaN is does not."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    bits = f"u{actual.itemsize}"
    differs = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not differs.any(), f"{differs.sum()} differ: {actual[differs][:5]!r}, not {expected[differs][:5]!r}"


def assert_same_gradients(actual, expected, gradients, axis):
    """The input's bit for bit, and the sums to float32 rounding of their terms."""
    assert_same_bits(actual[0], expected[0])
    others = None if axis is None else tuple(np.delete(range(gradients.ndim), axis))
    tolerance = 2.0**-21 * np.abs(gradients).sum(others, np.float64)
    for ours, theirs in zip(actual[1:], map(np.asarray, expected[1:]), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        with np.errstate(invalid="ignore"):
            close = (np.abs(ours - theirs) <= tolerance) | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        assert close.all(), f"{ours!r} is not {theirs!r}"


def sprinkled(random, values, oddities, share=0.1):
    odd = random.choice(np.array(oddities, values.dtype), values.shape)
    return np.where(random.random(values.shape) < share, odd, values)


def some_ranges(random, shape=(), degenerate=False):
    """Around zero, ending at it or without it. Degenerate ones are empty, reversed, tiny or not finite."""
    width = 10 ** random.uniform(-4, 4, shape)
    width = np.where(random.random(shape) < 0.3, 255 * 2.0 ** random.integers(-9, 2, shape), width)
    position = np.where(random.random(shape) < 0.4, random.choice([0, 0.5, 1], shape), random.uniform(-0.5, 1.5, shape))
    low, high = np.asarray(-position * width, np.float32), np.asarray((1 - position) * width, np.float32)
    if degenerate:
        low, high = (sprinkled(random, end, [*ODDITIES, 1, -1, 1e-35], 0.15) for end in (low, high))
        is_off = random.random(shape) < 0.1
        low, high = (np.where(is_off, np.float32(0), end) for end in (low, high))
    return low, high


def along(vector, shape, axis):
    return vector if axis is None else np.expand_dims(vector, tuple(np.delete(range(len(shape)), axis)))


def hard_values(random, shape, low, high, step, oddities=ODDITIES):
    """Values in and around a range: many on a tie or on an end, or one float away from that."""
    with np.errstate(all="ignore"):
        anywhere = low + random.uniform(-0.2, 1.2, shape) * (high - low)
        ties = (np.floor(anywhere / step) + 0.5) * step
        values = np.choose(random.choice(4, shape, p=[0.35, 0.55, 0.05, 0.05]), [anywhere, ties, low, high])
        values = np.where(np.isfinite(values), values, random.normal(size=shape)).astype(np.float32)
        values = np.nextafter(values, values * random.choice(np.float32([0.5, 1, 1, 2]), shape))
    return sprinkled(random, np.asarray(values), oddities)


def fake_quant_case(random, shape, axis, num_bits, narrow_range, degenerate=False):
    """(gradients, inputs, min, max)"""
    low, high = some_ranges(random, () if axis is None else shape[axis], degenerate)
    nudged = fake_quant.nudged_range(low, high, num_bits, narrow_range)
    x = hard_values(random, shape, *(along(field, shape, axis) for field in nudged[:3]))
    oddities = [0, -0.0, 1e-40, -1e-40] + ([np.nan, np.inf] if random.random() < 0.15 else [])
    return sprinkled(random, np.asarray(random.normal(size=shape), np.float32), oddities), x, low, high


def scaled_case(random, shape, axis, options):
    """(input, input_min, input_max) for quantize_and_dequantize_v2."""
    low, high = some_ranges(random, () if axis is None else shape[axis])
    step = np.maximum(-low, high) / (2.0 ** (options["num_bits"] - options["signed_input"]) - 1 or 1)
    # Which of several NaNs or zeros is a range's end depends on the order of the search, in TensorFlow too.
    oddities = ODDITIES if options["range_given"] else [1e-3, -1e-3, *([np.inf] if random.random() < 0.1 else [])]
    x = hard_values(random, shape, *(along(field, shape, axis) for field in (low, high, step)), oddities)
    return x if options["range_given"] else np.where(np.abs(x) < 1e-30, np.float32(0), x), low, high


SCALED_OPTIONS = st.fixed_dictionaries(
    {
        "signed_input": st.booleans(),
        "num_bits": st.integers(1, 16) | st.integers(17, 61),
        "range_given": st.booleans(),
        "round_mode": st.sampled_from(["HALF_TO_EVEN", "HALF_UP"]),
        "narrow_range": st.booleans(),
    }
)


def awkward_copies(x):
    """The same values in memory that is read-only, unaligned, column-major, strided, reversed or byte-swapped."""
    read_only = x.copy()
    read_only.flags.writeable = False
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    unaligned[...] = x
    yield from (read_only, unaligned, x.copy("F"), np.stack([x, x], -1)[..., 0], x.astype(x.dtype.newbyteorder()))
    if x.ndim:
        yield x[::-1].copy()[::-1]
