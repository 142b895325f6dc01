"""The float model's outputs on some samples, against which many candidates are scored on the real interpreter."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.value_graph import is_real
from fqtool.core.metrics.error import Error, as_numbers, comparable
from fqtool.core.metrics.slices import OutputSlice, SliceErrors
from fqtool.core.runtime.program import Program, Runtime

Outputs = list[list[Array]]  # For each sample, each output.


@dataclass(frozen=True)
class _ScoredOutput:
    """An output, or a distinct slice of one."""

    name: str
    entry: int
    position: int
    bounds: Interval
    part: OutputSlice | None = None

    def error(self, expected: list[Array], actual: list[Array]) -> Error:
        pair = comparable(expected[self.position], actual[self.position], self.bounds)
        return Error.between(*(map(self.part.of, pair) if self.part else pair))


class Reference:
    def __init__(self, graph: Graph, samples: Sequence[Sample], runtime: Runtime, output_range: Mapping[str, Interval]):
        self.samples, self.runtime = samples, runtime
        self.expected = self.run(graph)
        self._targets: list[_ScoredOutput] = []
        for entry in sorted({sample.entry for sample in samples}):
            for position, tensor in enumerate(graph.subgraphs[calls(graph)[entry].subgraph].outputs):
                if tensor.dtype.is_plain and tensor.dtype.numpy.kind != "c":
                    whole = _ScoredOutput(tensor.key, entry, position, output_range.get(tensor.key, UNBOUNDED))
                    self._targets += [whole, *self._slices(whole)] if is_real(tensor) else [whole]

    def run(self, graph: Graph) -> Outputs:
        return list(Program(graph, self.runtime).outputs(self.samples))

    def values(self, key: str) -> Array:
        """All that the float model gave for one output, flat."""
        found = [values for target in self._targets if target.name == key for values in self._expected(target)]
        return np.concatenate([np.empty(0, np.float32), *map(np.ravel, found)])

    def first(self, count: int) -> "Reference":
        """The same, for fewer samples."""
        other = copy(self)
        other.samples, other.expected = self.samples[:count], self.expected[:count]
        return other

    def against(self, graph: Graph) -> "Reference":
        """The same samples and slices, with another graph's outputs as the expected ones."""
        other = copy(self)
        other.expected = self.run(graph)
        return other

    def noise(self, actual: Graph | Outputs, standard_errors: float = 0.0) -> dict[str, float]:
        """For each output and each distinct slice of one, the error's power as a share of the signal's.

        `standard_errors` adds that many, for an upper confidence bound.
        """
        outputs, shares = self.run(actual) if isinstance(actual, Graph) else actual, {}
        for target in self._targets:
            rows = zip(self.samples, self.expected, outputs, strict=True)
            errors = [target.error(ours, theirs) for sample, ours, theirs in rows if sample.entry == target.entry]
            signal, noise = sum(each.signal for each in errors), sum(each.noise for each in errors)
            if standard_errors and signal and math.isfinite(noise):
                variance = sum((each.noise - each.signal * noise / signal) ** 2 for each in errors)
                noise += standard_errors * math.sqrt(variance)
            shares[target.name] = noise / signal if signal else math.inf if noise else 0.0
        return shares

    def _expected(self, target: _ScoredOutput) -> list[Array]:
        rows = zip(self.samples, self.expected, strict=True)
        return [as_numbers(row[target.position], target.bounds) for sample, row in rows if sample.entry == target.entry]

    def _slices(self, whole: _ScoredOutput) -> Iterator[_ScoredOutput]:
        finder = SliceErrors()
        for values in self._expected(whole):
            if values.size:
                finder.add(values, np.zeros_like(values))
        for part in finder.slices():
            suffix = f"[{part.indices.start}:{part.indices.stop}]" if part.axis == -1 else part.suffix
            yield replace(whole, name=whole.name + suffix, part=part)
