"""One-pass summaries of a tensor: its range, its histogram and its error against another.

They take arrays of any shape and strides, use one thread, and release the GIL on the native back end.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fqtool.core.kernels import reference
from fqtool.core.kernels.backends import NATIVE_INTEGERS, cpu, dense
from fqtool.core.kernels.spec import layout_of

_NATIVE_TYPES = NATIVE_INTEGERS | {np.dtype(np.float32)}


class ErrorSums(NamedTuple):
    count: int  # type: ignore[assignment]
    signal: float  # The sum of the expected values' squares.
    noise: float  # The sum of the errors' squares.
    total: float  # The sum of the errors.
    max_abs_error: float


class Storage(NamedTuple):
    """How integers stand for real values. Each array is float32: one value, or one for each index of the last axis."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.float32]
    effective_range: tuple[NDArray[np.float32], NDArray[np.float32]]  # All real values are clipped to this range.
    limits: tuple[float, float]  # Saturation at these integers does not count as an error in LSB.


def min_max(x: NDArray[np.float32]) -> tuple[float, float]:
    """The minimum and maximum, ignoring NaN; (inf, -inf) when there is none."""
    low, high = cpu().min_max(dense(x))
    return low + 0.0, high + 0.0  # Whether -0 or 0 was found depends on the order, so both become 0.


def channel_min_max(x: NDArray[np.float32], axis: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`min_max` of each slice along `axis`."""
    x = dense(x)
    layout = layout_of(x.shape, axis)
    bounds = np.empty((2, layout[1]), np.float32)
    (cpu() if x.size else reference).ranges(x, layout, bounds, False)
    bounds += 0.0
    return bounds[0], bounds[1]


def channel_moments(table: NDArray[np.float32], rows: int) -> tuple[NDArray[np.float32], int]:
    """Each column's sums of x, of x * x and of x being neither 0 nor 6, over about `rows` rows, and their number.

    NaN counts as 0, and values are clipped to 1e15.
    """
    sums, stride = np.empty((3, table.shape[1]), np.float32), len(table) // rows | 1
    cpu().moments(dense(table), table.shape[1], stride // 2, stride, sums)
    return sums, len(range(stride // 2, len(table), stride))


def histogram(x: NDArray[np.float32], low: float, high: float, bins: int) -> NDArray[np.int64]:
    """Counts in equal bins from `low` to `high`. Values outside count in the end bins, and NaN nowhere."""
    if bins < 1:
        raise ValueError(f"a histogram needs at least one bin, not {bins}")
    low, high = float(low), float(high)
    counts = np.empty(bins, np.int64)
    cpu().histogram(dense(x), low, bins / (high - low) if high > low else math.inf, counts)
    return counts


def error_sums(
    expected: NDArray[np.float32], actual: NDArray[Any], scale: float = 1.0, zero_point: int = 0
) -> ErrorSums:
    """Sums in float64 over the errors (actual - zero_point) * scale - expected.

    Equal infinities are no error. Any other error that is not finite makes `noise` and `max_abs_error` infinite.
    `signal` and `total` leave out what is not finite.
    """
    expected, actual = dense(expected, None), dense(actual, None)
    if expected.size != actual.size:
        raise ValueError(f"cannot compare arrays of shapes {expected.shape} and {actual.shape}")
    backend = cpu() if expected.dtype == np.float32 and actual.dtype in _NATIVE_TYPES else reference
    return ErrorSums(expected.size, *backend.error_sums(expected, actual, float(scale), float(zero_point)))


def stored_errors(
    stored: NDArray[Any], storage: Storage, expected: NDArray[np.float32], local: NDArray[np.float32]
) -> tuple[ErrorSums, ErrorSums, float]:
    """A quantized tensor's `error_sums` against two references, and its largest error against `local` in LSB."""
    stored, expected, local = dense(stored, None), dense(expected), dense(local)
    if not stored.size == expected.size == local.size:
        raise ValueError(f"cannot compare arrays of shapes {stored.shape}, {expected.shape} and {local.shape}")
    if not stored.size:
        return ErrorSums(0, 0, 0, 0, 0), ErrorSums(0, 0, 0, 0, 0), 0.0
    layout = layout_of(stored.shape, -1 if storage.scales.size > 1 else None)
    backend = cpu() if stored.dtype in NATIVE_INTEGERS else reference
    cumulative, per_layer, max_lsb = backend.stored_errors(stored, layout, *storage, expected, local)
    return ErrorSums(stored.size, *cumulative), ErrorSums(stored.size, *per_layer), max_lsb
