"""The min/max observer, which is all the calibration that `--effort fast` needs."""

import math
from collections.abc import Iterable

import numpy as np

from fqtool.core.calibration.observer import observe
from fqtool.core.calibration.statistics import SENTINEL, Statistics, TensorStats
from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import is_stateful
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.graph.signatures import output_names
from fqtool.core.kernels.reductions import channel_min_max, min_max
from fqtool.core.operators.roles import spec_of
from fqtool.core.runtime.program import Runtime

_MOST_CHANNELS = 4096


class MinMaxObserver:
    """Fills `statistics` with each tensor's TensorStats, and keeps at most `keep` of the samples."""

    def __init__(self, graph: Graph, tensors: Iterable[Tensor], keep: int = 0) -> None:
        self.tensors, self.statistics = set(tensors), Statistics(keep, is_stateful(graph))
        self._outputs = output_names(graph)
        self._logits = {op.inputs[0] for op in graph.operators() if spec_of(op).shift_invariant}

    def summarize(self, tensor: Tensor, values: Array) -> TensorStats:
        least_peak, channels = math.inf, None
        if tensor in self._logits and values.ndim:
            peaks = values.max(axis=-1)
            least_peak = float(np.min(peaks, initial=math.inf, where=peaks > -SENTINEL))
        if tensor in self._outputs and values.ndim and values.shape[-1] <= _MOST_CHANNELS:
            channels = np.stack(channel_min_max(values, values.ndim - 1))
        low, high = min_max(values)
        if (ordinary := max(-low, high, 0.0)) >= SENTINEL:
            sizes = np.abs(values)
            ordinary = float(np.max(sizes, initial=0, where=sizes < SENTINEL))
        return TensorStats(low, high, least_peak, channels, ordinary)

    def update(self, sample: Sample, summaries: list[tuple[Tensor, TensorStats]]) -> None:
        self.statistics.add(sample, digest(sample), ((tensor.key, stats) for tensor, stats in summaries))


def tensor_stats(
    graph: Graph, tensors: Iterable[Tensor], samples: Iterable[Sample], runtime: Runtime
) -> dict[str, TensorStats]:
    """By key, for those of the tensors that the samples reach."""
    observer = MinMaxObserver(graph, tensors)
    observe(graph, samples, runtime, observer)
    return observer.statistics.tensors
