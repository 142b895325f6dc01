"""Observers of how a tensor's values are distributed: a histogram, and a subsample of its rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.kernels.reductions import histogram


class HistogramObserver:
    """Counts each tensor's values in equal bins over its interval."""

    def __init__(self, intervals: Mapping[Tensor, Interval], bins: int) -> None:
        self.tensors, self._intervals, self._bins = set(intervals), intervals, bins
        self.counts: dict[Tensor, Array] = {}

    def summarize(self, tensor: Tensor, values: Array) -> Array:
        return histogram(values, *self._intervals[tensor], self._bins)

    def update(self, sample: Sample, summaries: list[tuple[Tensor, Array]]) -> None:
        for tensor, counts in summaries:
            self.counts[tensor] = self.counts.get(tensor, 0) + counts


class RowObserver:
    """Keeps evenly spaced rows of each tensor's last axis: about `values` values over that many `samples`."""

    def __init__(self, tensors: Iterable[Tensor], samples: int, values: int) -> None:
        self.tensors, self._samples, self._values = set(tensors), samples, values
        self._parts: dict[Tensor, list[Array]] = defaultdict(list)

    def summarize(self, tensor: Tensor, values: Array) -> Array:
        table = values.reshape(-1, values.shape[-1] if values.ndim else 1)
        return table[:: table.size * self._samples // self._values | 1].copy()

    def update(self, sample: Sample, summaries: list[tuple[Tensor, Array]]) -> None:
        for tensor, rows in summaries:
            parts = self._parts[tensor]
            if not parts or parts[0].shape[1] == rows.shape[1]:  # A dynamic last axis keeps its first length.
                parts.append(rows)

    def rows(self) -> dict[Tensor, Array]:
        return {tensor: np.concatenate(parts) for tensor, parts in self._parts.items()}
