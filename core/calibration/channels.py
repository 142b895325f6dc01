"""The per-channel observer: each channel's tails, its moments, and how often it is active."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.kernels.reductions import channel_min_max, channel_moments

_REACH = 3  # Tail widths past its observed maximum that a channel is expected to stay within.
_TAIL = 9  # How many samples' extremes describe a channel's tail.
_EXPONENTIAL_GAP = 1.33  # RMS gap between the two largest values over the mean excess, in an exponential tail.
_PRIOR_GAPS = 2
_ROWS = 16  # Of each sample, for the moments.
_BATCH = 16
_LARGEST = 1e15  # Squares of this still fit float32.

_Summary = tuple[Array, int, int]


@dataclass(frozen=True)
class ChannelStats:
    """One tensor's channels, which are its last axis or, where that is dynamic, the whole of it."""

    tails: Array  # [side, rank, channel]: the samples' extremes, outermost first. The low side is negated.
    moments: Array  # Sums over the sampled rows of 1, x, x * x, and of x being neither 0 nor 6.
    samples: int
    elements: int  # In all samples.

    @property
    def channels(self) -> int:
        return int(self.tails.shape[-1])

    @property
    def extremes(self) -> Array:
        return np.asarray(self.tails[:, 0], np.float64)

    @cached_property
    def tail_width(self) -> Array:
        """By how much a sample that exceeds a channel's observed maximum can be expected to exceed it."""
        tails = self.tails.astype(np.float64)
        if tails.shape[1] < 3:
            return np.abs(tails[:, 0]) / 4
        excess = (tails[:, :-1] - tails[:, -1:]).mean(axis=1)
        gap = tails[:, 0] - tails[:, 1]
        # That holds for an exponential tail. All channels' gaps together tell how much lighter or heavier this one is.
        shapes = np.append(gap[gap > 0] / excess[gap > 0] / _EXPONENTIAL_GAP, np.ones(_PRIOR_GAPS))
        heaviness = np.sqrt(np.mean(shapes**2))
        return np.where(gap > 0, excess * heaviness, 0.0)  # A maximum that was reached twice is a hard limit.

    @property
    def reach(self) -> Array:
        """[side, channel]: how far from zero each channel can be expected to go on other samples.

        One channel's maximum is a weak estimate, so each also gets the usual ratio of largest to second largest value.
        Rarely active channels get a floor on their range, since calibration may have missed their peaks.
        """
        own = np.maximum(self.extremes + _REACH * self.tail_width, 0)
        first, second = np.maximum(self.tails[:, :2].max(axis=0), 0)[[0, -1]]
        jumps = first[second > 0] / second[second > 0]
        jump = np.quantile(jumps, 0.95) if jumps.size else 1.0
        peaks = own.max(axis=0)
        rare = (self.tails[:, -1].max(axis=0) <= 0) & (own[0] == 0)
        room = np.minimum(jump, peaks.max() / (peaks + 1e-30))
        own = np.maximum(own, np.maximum(self.extremes, 0) * room)
        if not rare.all():
            own[1] = np.where(rare, np.maximum(own[1], np.median(peaks[~rare])), own[1])
        return np.asarray(own)

    @property
    def mean(self) -> Array:
        return np.asarray(self.moments[1] / self.moments[0])

    @property
    def power(self) -> Array:
        return np.asarray(self.moments[2] / self.moments[0])

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.power - self.mean**2, 0))

    @property
    def activity(self) -> Array:
        """The share of values that no ReLU or ReLU6 has flattened; only those carry errors on."""
        return np.asarray((self.moments[3] + 1) / (self.moments[0] + 1))

    def scaled(self, factors: Array) -> "ChannelStats":
        powers = np.stack([factors**0, factors, factors**2, factors**0])
        return replace(self, tails=self.tails * factors, moments=self.moments * powers)


class ChannelObserver:
    """Gathers the ChannelStats of each tensor. Samples are merged in batches, which is much quicker."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors, self._samples = set(tensors), 0
        self._stats: dict[str, ChannelStats] = {}
        self._pending: dict[str, list[_Summary]] = defaultdict(list)

    def summarize(self, tensor: Tensor, values: Array) -> _Summary | None:
        """Each channel's min, max and sums; the number of rows in those sums; and the number of values."""
        channels = max((tensor.shape_signature or tensor.shape or (1,))[-1], 1)
        if values.size % channels:
            return None
        table = values.reshape(-1, channels)
        sums, rows = channel_moments(table, _ROWS)
        return np.vstack([*channel_min_max(table, 1), sums]), rows, values.size

    def update(self, sample: Sample, summaries: list[tuple[Tensor, _Summary | None]]) -> None:
        for tensor, summary in summaries:
            if summary:
                self._pending[tensor.key].append(summary)
        self._samples += 1
        if self._samples % _BATCH == 0:
            self.stats()

    def stats(self) -> dict[str, ChannelStats]:
        """By key, for the tensors that the samples so far have reached."""
        self._stats |= {key: _extended(self._stats.get(key), each) for key, each in self._pending.items()}
        self._pending.clear()
        return self._stats


def _extended(before: ChannelStats | None, summaries: list[_Summary]) -> ChannelStats:
    tables, rows, sizes = zip(*summaries, strict=True)
    table = np.stack(tables, axis=1)
    tails = np.nan_to_num(table[:2]).clip(-_LARGEST, _LARGEST)
    tails[0] *= -1
    moments = np.vstack([np.full(table.shape[2], float(sum(rows))), table[2:].sum(axis=1, dtype=np.float64)])
    samples, elements = len(summaries), sum(sizes)
    if before:
        tails, moments = np.concatenate([before.tails, tails], axis=1), moments + before.moments
        samples, elements = samples + before.samples, elements + before.elements
    return ChannelStats(np.sort(tails, axis=1)[:, : -_TAIL - 1 : -1].copy(), moments, samples, elements)
