"""What calibration learns. Statistics of separate samples merge into exactly those of all of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array

KEPT_SAMPLES = 256
KEPT_BYTES = 96 << 20
SENTINEL = 5e3  # Masks are -1e4 and beyond; no real score comes near.
_DIGESTS = 8


class TensorStats(NamedTuple):
    """A tensor's min and max."""

    low: float = math.inf
    high: float = -math.inf
    least_peak: float = math.inf  # For a softmax's input: the least of its rows' greatest values.
    channels: Array | None = None  # For a model's output: the least and the greatest along the last axis.
    ordinary: float = math.inf  # The greatest magnitude that is too small for a sentinel.

    def merged(self, other: "TensorStats") -> "TensorStats":
        ours, theirs, channels = self.channels, other.channels, None
        if ours is not None and theirs is not None and ours.shape == theirs.shape:
            channels = np.stack([np.minimum(ours[0], theirs[0]), np.maximum(ours[1], theirs[1])])
        low, high = min(self.low, other.low), max(self.high, other.high)
        least_peak, ordinary = min(self.least_peak, other.least_peak), max(self.ordinary, other.ordinary)
        return TensorStats(low, high, least_peak, channels, ordinary)


@dataclass
class Statistics:
    """TensorStats over all samples, and a bounded number of the samples for tuning and for the final check.

    The samples kept are those with the smallest digests: a fair draw that depends neither on the order of the samples
    nor on how they were shared out. A model with state keeps the first ones instead, in order.
    """

    keep: int = KEPT_SAMPLES
    in_order: bool = False
    count: int = 0
    tensors: dict[str, TensorStats] = field(default_factory=dict)
    digests: list[int] = field(default_factory=list)  # The smallest few, by which verify knows the same data again.
    kept: dict[tuple[int, int], Sample] = field(default_factory=dict)  # By rank: digest or position, then entry.
    positions: dict[tuple[int, int], int] = field(default_factory=dict)  # Of kept samples in their stream; not saved.
    results: dict[tuple[int, int], dict[str, Array]] = field(default_factory=dict)  # Their outputs; not saved.

    @property
    def samples(self) -> list[Sample]:
        return [self.kept[rank] for rank in sorted(self.kept)]

    def add(self, sample: Sample, digest: int, tensors: Iterable[tuple[str, TensorStats]]) -> None:
        position = self.count
        self._absorb(1, tensors, [digest], {(0 if self.in_order else digest, sample.entry): sample})
        if (rank := (position if self.in_order else digest, sample.entry)) in self.kept:
            self.positions[rank] = position

    def merge(self, other: "Statistics") -> None:
        self._absorb(other.count, other.tensors.items(), other.digests, other.kept)

    def _absorb(
        self,
        count: int,
        tensors: Iterable[tuple[str, TensorStats]],
        digests: list[int],
        kept: dict[tuple[int, int], Sample],
    ) -> None:
        for key, stats in tensors:
            self.tensors[key] = self.tensors[key].merged(stats) if key in self.tensors else stats
        self.digests = sorted({*self.digests, *digests})[:_DIGESTS]
        start = self.count if self.in_order else 0
        self.count += count
        last = max(self.kept) if self.kept and len(self.kept) >= self.keep else None
        for (rank, entry), sample in kept.items():
            if self.keep and (last is None or (start + rank, entry) < last):
                # A copy, since the sample may be a view that holds a much larger array in memory.
                self.kept[start + rank, entry] = Sample(entry, tuple(value.copy() for value in sample.values))
                last = None
        if last is None:
            self._evict()

    def _evict(self) -> None:
        size = sum(map(_size, self.kept.values()))
        while len(self.kept) > self.keep or (size > KEPT_BYTES and len(self.kept) > 1):
            size -= _size(self.kept.pop(max(self.kept)))
            self.keep = min(self.keep, len(self.kept))


def _size(sample: Sample) -> int:
    return sum(value.nbytes for value in sample.values)
