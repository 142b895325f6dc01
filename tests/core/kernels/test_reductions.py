import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.kernels.reductions import (
    Storage,
    channel_min_max,
    channel_moments,
    error_sums,
    histogram,
    min_max,
    stored_errors,
)
from support.kernels import (
    CPU_BACKENDS,
    LARGE_SHAPES,
    NATIVE_BACKENDS,
    ODDITIES,
    RANDOM,
    SHAPES,
    assert_same_bits,
    awkward_copies,
    sprinkled,
    using,
)

NAN, INF = np.nan, np.inf
SIGNALLING_NAN = np.uint32(0x7F800001).view(np.float32)


@pytest.fixture(params=CPU_BACKENDS)
def _each_backend(request):
    with using(request.param):
        yield


def some_values(random, shape):
    return sprinkled(random, np.asarray(random.normal(size=shape), np.float32), ODDITIES, random.choice([0, 0.01, 0.9]))


@pytest.mark.usefixtures("_each_backend")
class TestOnEachBackend:
    @pytest.mark.parametrize(
        ("x", "expected"),
        [([2, NAN, -1], (-1, 2)), ([], (INF, -INF)), ([NAN] * 40, (INF, -INF)), (3, (3, 3)), ([-INF, 0], (-INF, 0))],
    )
    def test_min_max(self, x, expected):
        assert min_max(np.array(x, np.float32)) == expected

    def test_min_max_passes_over_a_signalling_nan(self):
        x = np.float32([-5, 7, 0, 1, 2])
        x[2] = SIGNALLING_NAN
        assert min_max(x) == (-5, 7)

    def test_min_max_finds_an_extreme_at_any_position(self):
        for x in np.eye(131, dtype=np.float32):
            assert (min_max(x), min_max(-x)) == ((0, 1), (-1, 0))

    def test_channel_min_max(self):
        x = np.float32([[1, NAN, -0.0], [-2, NAN, 5]])
        assert_same_bits(channel_min_max(x, -1), np.float32([[-2, INF, 0], [1, -INF, 5]]))
        assert_same_bits(channel_min_max(x, 0), np.float32([[0, -2], [1, 5]]))
        assert_same_bits(channel_min_max(x[:0], 1), np.float32([[INF] * 3, [-INF] * 3]))

    @pytest.mark.parametrize(("shape", "axis"), LARGE_SHAPES[1:], ids=str)
    def test_channel_min_max_of_a_large_array(self, shape, axis):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        others = tuple(np.delete(range(x.ndim), axis))
        assert_same_bits(channel_min_max(x, axis), (x.min(others), x.max(others)))

    def test_histogram(self):
        x = np.float32([-INF, -7, 0, 0.99, 1, 2.5, 4, 9, INF, NAN])
        assert histogram(x, 0, 4, 4).tolist() == [4, 1, 1, 3]
        assert histogram(np.tile(x, 1000), 0, 4, 4).tolist() == [4000, 1000, 1000, 3000]
        assert histogram(x, 1, 1, 3).tolist() == [5, 0, 4]
        assert histogram(x, 0, 4, 1).tolist() == [9]
        assert histogram(x[:0], 0, 4, 2).tolist() == [0, 0]

    def test_histogram_equals_numpys_within_the_range(self):
        x = np.random.default_rng(0).uniform(-2, 6, 100_000).astype(np.float32)
        assert_same_bits(histogram(x, -2, 6, 2048), np.histogram(x.astype(float), 2048, (-2, 6))[0].astype(np.int64))

    def test_channel_moments(self):
        table = np.float32([[9, 9], [1, 0], [9, 9], [9, 9], [NAN, 6], [9, 9], [9, 9], [2, -INF]])
        sums, rows = channel_moments(table, 3)
        assert rows == 3
        np.testing.assert_allclose(sums, [[3, -1e15], [5, 1e30], [2, 1]], rtol=1e-6)

    @pytest.mark.parametrize("shape", [(1, 1), (300, 1), (5, 67), (200, 33)])
    def test_channel_moments_are_numpys_to_the_bit(self, shape):
        table = some_values(np.random.default_rng(0), shape)
        with using("numpy"):
            expected = channel_moments(table, 16)
        np.testing.assert_array_equal(channel_moments(table, 16)[0], expected[0])

    @pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.float16, np.float32])
    def test_error_sums(self, dtype):
        assert error_sums(np.float32([1, -2, 3]), np.array([12, 4, 17], dtype), 0.5, 10) == (3, 14, 1.25, -0.5, 1)

    @pytest.mark.parametrize(
        ("expected", "actual", "sums"),
        [
            ([2, -INF], [3, -INF], (2, 4, 1, 1, 1)),
            ([2, INF], [3, -INF], (2, 4, INF, 1, INF)),
            ([2, 1], [3, NAN], (2, 5, INF, 1, INF)),
            ([2, NAN], [3, NAN], (2, 4, INF, 1, INF)),
            ([2.0**127], [-(2.0**127)], (1, 2.0**254, 2.0**256, -(2.0**128), 2.0**128)),
            ([], [], (0, 0, 0, 0, 0)),
        ],
    )
    def test_error_sums_at_the_limits_of_float32(self, expected, actual, sums):
        assert error_sums(np.float32(expected), np.float32(actual)) == sums

    @pytest.mark.parametrize("shape", [(), (0, 3), (37, 5)])
    def test_arrays_may_lie_anywhere_in_memory(self, shape):
        x = np.asarray(np.random.default_rng(0).normal(size=shape), np.float32)
        for copy in awkward_copies(x):
            assert min_max(copy) == min_max(x)
            assert_same_bits(histogram(copy, -1, 1, 9), histogram(x, -1, 1, 9))
            assert error_sums(copy, x).noise == error_sums(x, copy).noise == 0
            for axis in range(x.ndim):
                assert_same_bits(channel_min_max(copy, axis), channel_min_max(x, axis))

    @pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32])
    @pytest.mark.parametrize(("limits", "max_lsb"), [((-INF, INF), 4), ((0, 14), 1)])
    def test_stored_errors(self, dtype, limits, max_lsb):
        effective_range = np.float32([-1, -INF]), np.float32([INF, INF])
        storage = Storage(np.float32([0.5, 2]), np.float32([10]), effective_range, limits)
        stored = np.array([[12, 14], [0, 9]], dtype)  # 1, 8; -5 (seen as -1), -2.
        found = stored_errors(stored, storage, np.float32([[1, 7], [-9, -4]]), np.float32([[1.5, 16], [-3, -2]]))
        assert found == ((4, 67, 5, 3, 2), (4, 263.25, 64.25, -8.5, 8), max_lsb)

    def test_mistakes_are_refused(self):
        with pytest.raises(ValueError, match="cannot compare"):
            error_sums(np.float32([1, 2]), np.float32([1]))
        with pytest.raises(ValueError, match="at least one bin"):
            histogram(np.float32([1]), 0, 1, 0)


@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
@given(random=RANDOM, shape=SHAPES, bins=st.integers(1, 3000), dtype=st.sampled_from(["i1", "u1", "i2", "f4"]))
def test_native_equals_the_reference(backend, random, shape, bins, dtype):
    x, (low, high) = some_values(random, shape), np.sort(random.normal(size=2))
    actual = (
        some_values(random, shape) if dtype == "f4" else np.asarray(random.integers(1 << 16, size=shape)).astype(dtype)
    )
    results = []
    for each in (backend, "numpy"):
        with using(each):
            exact = [min_max(x), histogram(x, low, high, bins), *(channel_min_max(x, i) for i in range(x.ndim))]
            results.append((exact, error_sums(x, actual, 0.03, 5)))
    (exact, sums), (expected, expected_sums) = results
    for pair in zip(exact, expected, strict=True):
        assert_same_bits(*pair)
    assert sums._replace(total=0) == pytest.approx(expected_sums._replace(total=0), rel=1e-12)
    assert sums.max_abs_error == expected_sums.max_abs_error
    if math.isfinite(sums.noise):
        assert sums.total == pytest.approx(expected_sums.total, abs=1e-12 * x.size * sums.max_abs_error)


@pytest.mark.parametrize("backend", NATIVE_BACKENDS)
@given(random=RANDOM, shape=SHAPES, dtype=st.sampled_from(["i1", "u1", "i2"]), by_channel=st.booleans())
def test_native_stored_errors_equal_the_reference(backend, random, shape, dtype, by_channel):
    stored = np.asarray(random.integers(1 << 16, size=shape)).astype(dtype)
    scales = random.uniform(0.001, 0.1, shape[-1:] if by_channel else 1).astype(np.float32)
    effective_range = scales * np.float32(random.choice([-INF, -20])), scales * np.float32(random.choice([INF, 30]))
    storage = Storage(scales, np.float32([5]), effective_range, (-3, 40) if random.integers(2) else (-INF, INF))
    references, results = (some_values(random, shape), some_values(random, shape)), []
    for each in (backend, "numpy"):
        with using(each):
            *sums, max_lsb = stored_errors(stored, storage, *references)
            results.append([max_lsb, *(value for each in sums for value in each._replace(total=0))])
    assert results[0] == pytest.approx(results[1], rel=1e-12)
