"""Find the slices of an output that hold quantities of different scales, such as boxes in pixels beside scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import decibels

_GAP = 10.0  # Columns of different quantities differ by this factor, with none in between.
_MOST_RUNS = 5  # With more, the sizes are scattered, as in an embedding or in interleaved coordinates.
_NEGLIGIBLE = 1e-6  # Of the largest value.
_FEWEST_ROWS = 8  # With fewer, a column can be small by chance.


@dataclass(frozen=True)
class ColumnStats:
    """A summary of each index of the last axis. Summaries of several samples add up."""

    low: Array
    high: Array
    nonzero: Array
    rows: int

    @classmethod
    def of(cls, values: Array) -> "ColumnStats":
        table = np.asarray(values).reshape(-1, values.shape[-1])
        if not (finite := np.isfinite(table)).all():
            table = np.where(finite, table, 0)
        return cls(table.min(0, initial=0), table.max(0, initial=0), np.count_nonzero(table, 0), len(table))

    def __add__(self, other: "ColumnStats") -> "ColumnStats":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return ColumnStats(low, high, self.nonzero + other.nonzero, self.rows + other.rows)

    def slices(self) -> list[slice]:
        whole = [slice(0, len(self.low))]
        peaks = np.maximum(-self.low.astype(np.float64), self.high)
        # A column that is rarely active, or zero but for rounding, tells nothing and joins its neighbours.
        informative = (self.nonzero > np.median(self.nonzero) / 2) & (peaks > _NEGLIGIBLE * peaks.max())
        if self.rows < _FEWEST_ROWS or np.count_nonzero(informative) < 2:
            return whole
        scores = (self.low >= 0) & (self.high <= 1) & informative
        peaks[scores] = peaks[scores].max(initial=0)  # A class that never came up is a score like the others.
        columns, ordered = np.flatnonzero(informative), np.sort(peaks[informative])
        tiers = np.searchsorted(ordered[1:][ordered[1:] >= _GAP * ordered[:-1]], peaks[columns], side="right")
        if np.count_nonzero(np.diff(tiers)) >= _MOST_RUNS:
            return whole
        # One small column amid larger ones, such as the depth of the origin, is no slice unless it is a score.
        isolated = (tiers[1:-1] < tiers[:-2]) & (tiers[:-2] == tiers[2:]) & ~(scores & (peaks > 0.1))[columns[1:-1]]
        tiers[1:-1][isolated] = tiers[:-2][isolated]
        edges = [0, *columns[1:][np.diff(tiers) != 0].tolist(), len(self.low)]
        return [slice(*run) for run in pairwise(edges)]


def distinct_slices(values: Array) -> list[slice]:
    """The runs of the last axis that hold different quantities, or one for the whole of an ordinary output.

    `values` are a float model's outputs, with the samples along the leading axes.
    """
    if values.ndim < 2 or not values.size or values.dtype.kind != "f":
        return [slice(0, values.shape[-1] if values.ndim else 1)]
    return ColumnStats.of(values).slices()


@dataclass(frozen=True)
class OutputSlice:
    """A run of indices along one axis of an output, counted from the end."""

    axis: int
    indices: slice
    sqnr_db: float

    @property
    def suffix(self) -> str:
        return f"[..., {self.indices.start}:{self.indices.stop}{', :' * (-1 - self.axis)}]"

    @property
    def label(self) -> str:
        """The suffix, in its short form for the last axis."""
        return f"[{self.indices.start}:{self.indices.stop}]" if self.axis == -1 else self.suffix

    def of(self, values: Array) -> Array:
        return np.moveaxis(values, self.axis, -1)[..., self.indices]


class SliceErrors:
    """Sums an output's error for each index of the axes along which it may hold distinct slices."""

    def __init__(self) -> None:
        # By axis: the statistics, and the signal and noise as two rows. None where the size of the axis varies.
        self._axes: dict[int, tuple[ColumnStats, Array] | None] = {}

    def add(self, expected: Array, error: Array) -> None:
        # Some detectors put the quantities before the anchors, as in [1, 84, 8400].
        quantities_first = expected.ndim == 3 and 1 < expected.shape[-2] < expected.shape[-1]
        for axis in (-1, -2) if quantities_first else (-1,):
            values, errors = (np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]) for each in (expected, error))
            signal = np.square(values, dtype=np.float64).sum(0, where=np.isfinite(values))
            columns, sums = ColumnStats.of(values), np.stack([signal, np.square(errors).sum(0)])
            if axis not in self._axes:
                self._axes[axis] = columns, sums
            elif before := self._axes[axis]:
                self._axes[axis] = (before[0] + columns, before[1] + sums) if before[1].shape == sums.shape else None

    def slices(self) -> list[OutputSlice]:
        """The distinct slices, or none for an ordinary output."""
        for axis, found in self._axes.items():
            if found and len(runs := found[0].slices()) > 1:
                return [OutputSlice(axis, run, decibels(*(sums[run].sum() for sums in found[1]))) for run in runs]
        return []


def distinct_parts(samples: Iterable[Array]) -> list[OutputSlice]:
    """The distinct slices of an output, from the float model's values alone."""
    finder = SliceErrors()
    for values in samples:
        if values.size:
            finder.add(values, np.zeros_like(values))
    return finder.slices()
