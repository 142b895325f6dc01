"""Running sums over samples. They add up in any grouping, and their size does not depend on the samples' number."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.kernels.reductions import histogram, min_max
from fqtool.core.metrics.error import Error

_BINS = 256


@dataclass(frozen=True, slots=True)
class MergeableHistogram:
    """A histogram from -2**exponent to 2**exponent, so that a narrower one merges into a wider one exactly."""

    low: float
    high: float
    exponent: int
    counts: Array

    @classmethod
    def of(cls, values: Array) -> "MergeableHistogram | None":
        low, high = min_max(values)
        if values.size and not math.isfinite(high - low):
            values = values[np.isfinite(values)]
            low, high = min_max(values)
        if not values.size:
            return None
        exponent = math.frexp(max(-low, high, 1e-30))[1]
        return cls(low, high, exponent, histogram(values, -(2.0**exponent), 2.0**exponent, _BINS))

    def __add__(self, other: "MergeableHistogram") -> "MergeableHistogram":
        exponent = max(self.exponent, other.exponent)
        counts = self._widened(exponent) + other._widened(exponent)
        return MergeableHistogram(min(self.low, other.low), max(self.high, other.high), exponent, counts)

    def _widened(self, exponent: int) -> Array:
        if exponent == self.exponent:
            return self.counts
        group = 1 << min(exponent - self.exponent, _BINS.bit_length() - 2)  # Zero stays an edge.
        merged, counts = self.counts.reshape(-1, group).sum(1), np.zeros_like(self.counts)
        counts[(_BINS - len(merged)) // 2 :][: len(merged)] = merged
        return counts

    def share_outside(self, low: float, high: float) -> float:
        """Of the values, counting only the bins that lie wholly outside."""
        edges = np.linspace(-(2.0**self.exponent), 2.0**self.exponent, _BINS + 1)
        return float(self.counts[(edges[1:] < low) | (edges[:-1] > high)].sum() / self.counts.sum())

    def cropped(self, most_bins: int) -> tuple[float, float, list[int]]:
        """The min, the max and the counts of the part that holds values."""
        first, last = np.flatnonzero(self.counts)[[0, -1]].tolist()
        group, width = (last - first) // most_bins + 1, 2.0 ** (self.exponent + 1) / _BINS
        counts = np.add.reduceat(self.counts[first : last + 1], np.arange(0, last - first + 1, group))
        start = (first - _BINS // 2) * width
        return start, start + len(counts) * group * width, counts.tolist()


@dataclass(frozen=True, slots=True)
class TensorErrors:
    cumulative: Error = Error()
    per_layer: Error = Error()
    max_lsb: float | None = None  # The largest per-layer error, in quantization steps.
    histogram: MergeableHistogram | None = None

    def __add__(self, other: "TensorErrors") -> "TensorErrors":
        max_lsb = max((each for each in (self.max_lsb, other.max_lsb) if each is not None), default=None)
        ours, theirs = self.histogram, other.histogram
        histogram = ours + theirs if ours and theirs else ours or theirs
        return TensorErrors(self.cumulative + other.cumulative, self.per_layer + other.per_layer, max_lsb, histogram)
