"""The error between two arrays. SQNR, the signal-to-quantization-noise ratio, is 10 log10(sum x^2 / sum (y - x)^2)."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.model import Array
from fqtool.core.kernels.reductions import error_sums

LIMIT_DB = 200.0  # Stands for "identical", and its negative for "no signal", since JSON has no infinity.
SQNR_EXPLAINED = "SQNR is the signal-to-quantization-noise ratio. Over 20 dB is usually good, and under 10 dB is poor."


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return LIMIT_DB
    ratio = signal / noise
    return min(max(10 * math.log10(ratio), -LIMIT_DB), LIMIT_DB) if ratio > 0 else -LIMIT_DB


@dataclass(frozen=True, slots=True)
class Error:
    """Sums over values, which add up in any grouping."""

    count: int = 0
    signal: float = 0.0
    noise: float = 0.0
    total: float = 0.0
    largest: float = 0.0

    @classmethod
    def between(cls, expected: Array, actual: Array) -> "Error":
        return cls(*error_sums(expected, actual))

    def __add__(self, other: "Error") -> "Error":
        sums = self.signal + other.signal, self.noise + other.noise, self.total + other.total
        return Error(self.count + other.count, *sums, max(self.largest, other.largest))

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)


def as_numbers(values: Array, bounds: Interval = UNBOUNDED) -> Array:
    """An output as the floats that the application uses, clipped to its `--output-range`. Text stays as it is."""
    if values.dtype.kind in "SUO":
        return values
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    real = np.atleast_1d(values).astype(np.promote_types(values.dtype, np.float32), copy=False)
    return real if bounds == UNBOUNDED else real.clip(*np.array(bounds, np.float32))


def comparable(expected: Array, actual: Array, bounds: Interval = UNBOUNDED) -> tuple[Array, Array]:
    """Two float arrays of one shape. An output of another size, or another text, is wholly missed."""
    expected, actual = as_numbers(expected, bounds), as_numbers(actual, bounds)
    if expected.dtype.kind != "f":
        same = np.atleast_1d(expected == actual) if expected.shape == actual.shape else np.zeros(1)
        return np.ones(same.shape, np.float32), same.astype(np.float32)
    return expected, actual.reshape(expected.shape) if actual.size == expected.size else np.zeros_like(expected)


def absolute_errors(expected: Array, actual: Array) -> Array:
    """Equal infinities give 0, and NaN gives infinity."""
    errors = np.where(expected == actual, 0, np.abs(actual.astype(np.float64) - expected))
    errors[np.isnan(errors)] = math.inf
    return errors
