"""The float model's outputs on some samples, against which candidates are scored on the real interpreter."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import calls
from fqtool.core.kernels.reductions import error_sums
from fqtool.core.metrics.error import decibels
from fqtool.core.metrics.slices import distinct_slices
from fqtool.core.runtime.program import Program, Runtime

Outputs = list[list[Array]]  # For each sample, each output.


@dataclass(frozen=True)
class _Part:
    """An output, or a slice of one that holds a quantity of its own."""

    name: str
    entry: int
    position: int
    columns: slice | None
    bounds: Interval | None

    def of(self, outputs: list[Array]) -> Array:
        values = outputs[self.position].astype(np.float32, copy=False)
        values = values if self.columns is None else values[..., self.columns]
        return values if self.bounds is None else np.clip(values, *self.bounds)


class Reference:
    def __init__(self, graph: Graph, samples: Sequence[Sample], runtime: Runtime, output_range: Mapping[str, Interval]):
        self.samples, self.runtime = samples, runtime
        self.expected = self.run(graph)
        self._parts: list[_Part] = []
        for entry, call in enumerate(calls(graph)):
            rows = [outputs for sample, outputs in zip(samples, self.expected, strict=True) if sample.entry == entry]
            for position, tensor in enumerate(graph.subgraphs[call.subgraph].outputs):
                if rows and tensor.dtype.is_plain and tensor.dtype.numpy.kind != "c":
                    whole = _Part(tensor.key, entry, position, None, output_range.get(tensor.key))
                    self._parts += [whole, *_slices(whole, rows)]

    def run(self, graph: Graph) -> Outputs:
        return list(Program(graph, self.runtime).outputs(self.samples))

    def values(self, key: str) -> Array:
        """All that the float model gave for one output, flat."""
        pairs = list(zip(self.samples, self.expected, strict=True))
        found = [
            part.of(row)
            for part in self._parts
            for sample, row in pairs
            if (part.name, part.entry) == (key, sample.entry)
        ]
        return np.concatenate([np.empty(0, np.float32), *map(np.ravel, found)])

    def first(self, count: int) -> "Reference":
        """The same, for fewer samples."""
        other = copy(self)
        other.samples, other.expected = self.samples[:count], self.expected[:count]
        return other

    def against(self, graph: Graph) -> "Reference":
        """The same samples and parts, with another graph's outputs as the expected ones."""
        other = copy(self)
        other.expected = self.run(graph)
        return other

    def noise(self, actual: Outputs, doubt: float = 0.0) -> dict[str, float]:
        """For each output and each distinct slice of one, the error's power as a share of the signal's.

        `doubt` adds that many standard errors, for the luck of the draw of samples.
        """
        shares = {}
        for part in self._parts:
            rows = zip(self.samples, self.expected, actual, strict=True)
            sums = [
                error_sums(*_aligned(part.of(ours), part.of(theirs)))
                for s, ours, theirs in rows
                if s.entry == part.entry
            ]
            signal, noise = sum(each.signal for each in sums), sum(each.noise for each in sums)
            if doubt and signal and math.isfinite(noise):
                noise += doubt * math.sqrt(sum((each.noise - each.signal * noise / signal) ** 2 for each in sums))
            shares[part.name] = noise / signal if signal else math.inf if noise else 0.0
        return shares

    def sqnr_db(self, graph: Graph) -> dict[str, float]:
        return {name: decibels(1, share) for name, share in self.noise(self.run(graph)).items()}


def _slices(whole: _Part, rows: Outputs) -> list[_Part]:
    values = [whole.of(outputs) for outputs in rows]
    if len({each.shape[-1:] for each in values}) > 1 or not values[0].ndim or not values[0].size:
        return []
    runs = distinct_slices(np.concatenate([each.reshape(-1, each.shape[-1]) for each in values]))
    named = [(f"{whole.name}[{run.start}:{run.stop}]", run) for run in runs if len(runs) > 1]
    return [_Part(name, whole.entry, whole.position, run, whole.bounds) for name, run in named]


def _aligned(expected: Array, actual: Array) -> tuple[Array, Array]:
    """An output whose length depends on the values, such as the boxes found, is padded with zeros."""
    if expected.shape == actual.shape:
        return expected, actual
    size = max(expected.size, actual.size)
    return np.pad(expected.ravel(), (0, size - expected.size)), np.pad(actual.ravel(), (0, size - actual.size))
