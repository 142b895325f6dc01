"""The NumPy back end, which defines every kernel. The others have the same functions and are tested against these.

Arrays are C-contiguous and not empty, except where a function takes no layout. Results go into `out`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fqtool.core.kernels.spec import GridRule, Layout, RoundingForm

Array = NDArray[Any]
Sums = tuple[float, float, float, float]


def _flushed(values: Array) -> Array:
    """Subnormal numbers as zeros, which is how the processor treats them in TensorFlow's threads."""
    flushed: Array = values * (np.abs(values) >= np.finfo(values.dtype).tiny)
    return flushed


def _clamped(values: Array, low: Array, high: Array) -> Array:
    """Unlike np.clip, this lets `low` win over `high`, and fixes the sign of a zero."""
    values = np.where(high < values, high, values)
    return np.where(values < low, low, values)


class Grid(NamedTuple):
    """The levels of each channel, as columns that broadcast against (outer, channels, inner)."""

    low: Array
    high: Array
    factor: Array
    zero: Array
    step: Array
    off: Array  # The range [0, 0] switches fake quantization off.


def make_grid(minima: Array, maxima: Array, rule: GridRule) -> Grid:
    minimum, maximum = _flushed(minima.reshape(-1, 1)), _flushed(maxima.reshape(-1, 1))
    lowest, highest = np.array([[rule.lowest], [rule.highest]], minima.dtype)
    unused, never = np.zeros_like(minimum), np.zeros(minimum.shape, bool)
    if rule.form is RoundingForm.AS_GIVEN:
        return Grid(minimum, maximum, unused, unused, unused, never)

    if rule.form in (RoundingForm.NUDGED_MULTIPLY, RoundingForm.NUDGED_DIVIDE):  # Nudge, so that zero is a level.
        width = _flushed(maximum - minimum)
        step, factor = _flushed(width / (highest - lowest)), _flushed((highest - lowest) / width)
        exact = _clamped(lowest - minimum / step, lowest, highest)
        zero_point = np.nan_to_num(np.floor(exact) + (exact - np.floor(exact) >= 0.5))
        low, high = (lowest - zero_point) * step, (highest - zero_point) * step
        return Grid(low, high, factor, np.floor(-low * factor + 0.5), step, (minimum == 0) & (maximum == 0))

    # No zero point: the side that needs the larger scale keeps its bound, and the other follows.
    largest = np.finfo(minima.dtype).max
    from_minimum = _flushed(np.where(lowest * minimum > 0, lowest / minimum, largest))
    from_maximum = _flushed(np.where(highest * maximum > 0, highest / maximum, largest))
    minimum_wins = from_minimum < from_maximum
    step = _flushed(np.where(minimum_wins, minimum / lowest, maximum / highest))
    low = np.where(minimum_wins, minimum, lowest * step) if rule.clamp else unused - np.inf
    high = np.where(minimum_wins, highest * step, maximum) if rule.clamp else unused + np.inf
    return Grid(low, high, np.where(minimum_wins, from_minimum, from_maximum), unused, step, never)


def simulate(x: Array, layout: Layout, minima: Array, maxima: Array, rule: GridRule, out: Array) -> None:
    """Fake-quantize: round each value to a level of its channel's grid."""
    with np.errstate(all="ignore"):
        grid = make_grid(minima, maxima, rule)
        clamped = _clamped(_flushed(x.reshape(layout)), grid.low, grid.high)
        if rule.form is RoundingForm.SCALED_HALF_TO_EVEN:
            levels = np.rint(clamped * grid.factor)
        elif rule.form is RoundingForm.SCALED_HALF_UP:
            levels = np.floor(clamped * grid.factor + 0.5)
        else:
            shifted = _flushed(clamped - grid.low)
            scaled = shifted / grid.step if rule.form is RoundingForm.NUDGED_DIVIDE else shifted * grid.factor
            levels = np.floor((scaled - grid.zero) + 0.5)
        out.reshape(layout)[...] = np.where(grid.off, 0, levels * grid.step)


def gradient(
    gradients: Array,
    x: Array,
    layout: Layout,
    minima: Array,
    maxima: Array,
    rule: GridRule,
    out: Array,
    sums: Array | None,
) -> None:
    """Pass the gradients of values within the range. `sums` gets two rows: those from below it and from above it."""
    with np.errstate(all="ignore"):
        grid = make_grid(minima, maxima, rule)
        gradients = gradients.reshape(layout)
        x, flushed = _flushed(x.reshape(layout)), _flushed(gradients)
        if sums is not None:
            for row, outside in zip(sums.reshape(2, -1), (x < grid.low, x > grid.high), strict=True):
                row[...] = np.where(grid.off[:, 0], 0, (flushed * outside).sum((0, 2), np.float64))
        out.reshape(layout)[...] = np.where(grid.off, gradients, flushed * ((x >= grid.low) & (x <= grid.high)))


def ranges(x: Array, layout: Layout, out: Array, threaded: bool) -> None:
    """Two rows: each channel's minimum and maximum. `threaded` allows threads, which this back end never uses."""
    x = _quiet_nans(x).reshape(layout)
    out.reshape(2, -1)[...] = np.fmin.reduce(x, (0, 2), initial=np.inf), np.fmax.reduce(x, (0, 2), initial=-np.inf)


def min_max(x: Array) -> tuple[float, float]:
    x = _quiet_nans(x)
    return float(np.fmin.reduce(x, None, initial=np.inf)), float(np.fmax.reduce(x, None, initial=-np.inf))


def _quiet_nans(x: Array) -> Array:
    """fmin and fmax pass over quiet NaNs only, and arithmetic makes the signalling ones quiet."""
    with np.errstate(invalid="ignore"):
        return x - 0 if np.isnan(x.min(initial=0)) else x


def quantize(x: Array, layout: Layout, scales: Array, zero_points: Array, out: Array, low: int, high: int) -> None:
    with np.errstate(all="ignore"):
        q = np.rint(x.reshape(layout) / scales.reshape(-1, 1))
    q[np.isnan(q)] = 0
    q += zero_points.reshape(-1, 1)
    out.reshape(layout)[...] = np.clip(q, low, high, out=q)


def dequantize(q: Array, layout: Layout, scales: Array, zero_points: Array, out: Array) -> None:
    centered = q.reshape(layout) - zero_points.reshape(-1, 1)
    with np.errstate(all="ignore"):
        np.multiply(centered.astype(np.float32, copy=False), scales.reshape(-1, 1), out=out.reshape(layout))


def histogram(x: Array, low: float, factor: float, out: Array) -> None:
    """Count each value in bin (value - low) * factor."""
    with np.errstate(all="ignore"):
        positions = (x[~np.isnan(x)].astype(np.float64) - low) * factor
    out[...] = np.bincount(np.fmin(np.fmax(positions, 0), out.size - 1).astype(np.intp), minlength=out.size)


def moments(x: Array, width: int, first: int, stride: int, out: Array) -> None:
    """Three rows of sums over some rows of x, added in order: of x, of its square, and of its being neither 0 nor 6."""
    rows = np.nan_to_num(x.reshape(-1, width)[first::stride]).clip(-1e15, 1e15)  # The squares still fit float32.
    terms = np.stack([rows, rows * rows, (rows != 0) & (rows != 6)], dtype=np.float32)
    out.reshape(3, width)[...] = terms.cumsum(axis=1)[:, -1]


def error_sums(expected: Array, actual: Array, scale: float, zero_point: float) -> Sums:
    """The signal, the noise, the sum of the errors and the largest error."""
    with np.errstate(all="ignore"):
        wanted = expected.ravel().astype(np.float64)
        got = (actual.ravel().astype(np.float64) - zero_point) * scale
        errors = np.where(got == wanted, 0, got - wanted)
        finite = np.isfinite(errors)
        sizes = np.where(finite, np.abs(errors), np.inf)
        signal = np.square(wanted[np.isfinite(wanted)]).sum()
        return float(signal), float(np.square(sizes).sum()), float(errors[finite].sum()), float(sizes.max(initial=0))


def stored_errors(
    q: Array,
    layout: Layout,
    scales: Array,
    zero_points: Array,
    effective_range: tuple[Array, Array],
    limits: tuple[float, float],
    expected: Array,
    local: Array,
) -> tuple[Sums, Sums, float]:
    """Sums against `expected` and `local`, and the largest error in LSB against `local` saturated at the `limits`."""
    scale, zero, low, high = (each.reshape(-1, 1) for each in (scales, zero_points, *effective_range))
    with np.errstate(all="ignore"):
        actual = (q.reshape(layout).astype(np.float32) - zero) * scale
        actual, expected, local = (_clamped(each.reshape(layout), low, high) for each in (actual, expected, local))
        lsb = float((np.abs(actual - _clamped(local, *((np.float32(n) - zero) * scale for n in limits))) / scale).max())
    return error_sums(expected, actual, 1, 0), error_sums(local, actual, 1, 0), np.inf if np.isnan(lsb) else lsb
