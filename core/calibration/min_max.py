"""Run the float model over a stream of samples, on all cores, and gather its statistics."""

import math

import numpy as np

from fqtool.core.base.notes import Progress, no_progress
from fqtool.core.calibration.statistics import SENTINEL, Statistics, TensorStats
from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample, SampleStream
from fqtool.core.graph.links import activations, is_stateful
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import output_names
from fqtool.core.kernels.reductions import channel_min_max, min_max
from fqtool.core.operators.roles import normalizes
from fqtool.core.runtime.probe import Probe
from fqtool.core.runtime.program import Runner, Runtime

_MOST_CHANNELS = 4096


def collect(
    graph: Graph, stream: SampleStream, runtime: Runtime, keep: int, on_progress: Progress = no_progress
) -> Statistics:
    """The statistics of a prepared graph, with at most `keep` of the samples."""
    probe, outputs = Probe(graph, activations(graph), runtime), output_names(graph)
    logits = {op.inputs[0] for op in graph.operators() if normalizes(op)}

    def measure(runner: Runner, sample: Sample) -> tuple[Sample, int, list[tuple[str, TensorStats]]]:
        found: dict[str, TensorStats] = {}
        for seen in probe.watch(runner, sample):
            for tensor, values in seen.items():
                if values.size:
                    extremes = _extremes(values, tensor in logits, tensor in outputs)
                    found[tensor.key] = found[tensor.key].merged(extremes) if tensor.key in found else extremes
        return sample, digest(sample), list(found.items())

    statistics = Statistics(keep, is_stateful(graph))
    for measured in probe.program.map(measure, stream.samples):
        statistics.add(*measured)
        on_progress("Calibrating", statistics.count, stream.count)
    return statistics


def _extremes(values: Array, is_logits: bool, is_output: bool) -> TensorStats:
    least_peak, channels = math.inf, None
    if is_logits and values.ndim:
        peaks = values.max(axis=-1)
        least_peak = float(np.min(peaks, initial=math.inf, where=peaks > -SENTINEL))
    if is_output and values.ndim and values.shape[-1] <= _MOST_CHANNELS:
        channels = np.stack(channel_min_max(values, values.ndim - 1))
    low, high = min_max(values)
    if (ordinary := max(-low, high, 0.0)) >= SENTINEL:
        sizes = np.abs(values)
        ordinary = float(np.max(sizes, initial=0, where=sizes < SENTINEL))
    return TensorStats(low, high, least_peak, channels, ordinary)
