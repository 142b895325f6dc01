"""What a task is inferred from: the float graph, its metadata, and its values on a few samples."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.data.fingerprint import digest
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.signatures import calls, output_names
from fqtool.core.graph.tflite_metadata import stated_output_name
from fqtool.core.graph.value_graph import RESHAPES, ValueGraph
from fqtool.core.metrics.error import as_numbers
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.runtime.pieces import bytes_of
from fqtool.core.runtime.probe import outputs_in_bounded_memory
from fqtool.core.runtime.program import Runtime

Values = Mapping[str, Array]
"""One sample's real values, by the keys of the float model's tensors."""

Known = Mapping[tuple[int, int], Values]
"""The float model's values for some samples, by their digest and entry."""

COMPARISONS = frozenset({"GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"})
DECISIONS = COMPARISONS | {"ARG_MAX", "ARG_MIN"}
_MOST_SAMPLES = 32
_LONGEST_SEARCH = 2048  # For samples of every signature, which may come one signature after the other.
_MOST_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Output:
    """An output of one of the float model's signatures."""

    name: str  # As reports give it.
    aliases: tuple[str, ...]
    entry: int
    tensor: Tensor
    spec: OutputSpec
    stated_name: str = ""  # In TFLITE_METADATA.

    @property
    def key(self) -> str:
        return self.tensor.key

    def is_named(self, pattern: str) -> bool:
        return any(re.search(pattern, name, re.IGNORECASE) for name in (*self.aliases[:2], self.stated_name))


def outputs_of(graph: ValueGraph, bounds: Mapping[str, Interval]) -> list[Output]:
    found: dict[str, Output] = {}
    aliases, metadata = output_names(graph.graph), graph.graph.metadata
    for entry, call in enumerate(calls(graph.graph)):
        tensors = graph.graph.subgraphs[call.subgraph].outputs
        for tensor in dict.fromkeys(tensors):
            name = tensor.key if tensor.key not in found else f"{call.key}/{tensor.key}"
            spec = OutputSpec.of(graph, tensor, bounds.get(tensor.key, UNBOUNDED))
            stated = stated_output_name(metadata, call.subgraph, tensors.index(tensor))
            found[name] = Output(name, tuple(aliases[tensor]), entry, tensor, spec, stated)
    return list(found.values())


def source_of(graph: ValueGraph, tensor: Tensor) -> Operator | None:
    """The operator that computes a value, looking past those that only change its shape or its type."""
    while (op := graph.producer(tensor)) and (op.kind in RESHAPES or op.kind == "CAST"):
        tensor = op.present[0]
    return op


def inner_scores(graph: ValueGraph) -> list[Tensor]:
    """For the outputs that are decisions, the scores that they are made from."""
    sources = [op for tensor in output_names(graph.graph) if (op := source_of(graph, tensor)) and op.kind in DECISIONS]
    return [op.present[0] for op in sources if op.present[0].data is None]


class FloatModel:
    """Gives the outputs and their inner scores. It runs only if some sample's are not `known`."""

    def __init__(self, graph: Graph, runtime: Runtime, known: Known | None = None) -> None:
        if inner := set(inner_scores(ValueGraph(graph))):
            added = [[t for t in each.tensors() if t in inner and t not in each.outputs] for each in graph.subgraphs]
            subgraphs = [replace(s, outputs=s.outputs + new) for s, new in zip(graph.subgraphs, added, strict=True)]
            graph = replace(graph, subgraphs=subgraphs, source=None)
        self._graph, self._runtime, self._known = graph, runtime, known or {}
        self._outputs = [graph.subgraphs[call.subgraph].outputs for call in calls(graph)]

    def values(self, samples: Sequence[Sample]) -> Iterator[Values]:
        known = [self._known.get((digest(each), each.entry), {}) for each in samples if self._known]
        if known and all(t.key in k for each, k in zip(samples, known, strict=True) for t in self._outputs[each.entry]):
            return iter(known)
        rows = zip(samples, outputs_in_bounded_memory(self._graph, samples, self._runtime), strict=True)
        return ({t.key: x for t, x in zip(self._outputs[sample.entry], row, strict=True)} for sample, row in rows)


class Examples:
    """A model, run on the first few of `samples`. It takes no more from an iterator than it keeps in `samples`."""

    def __init__(
        self,
        graph: Graph,
        samples: Iterable[Sample],
        runtime: Runtime,
        bounds: Mapping[str, Interval],
        known: Known | None = None,
    ) -> None:
        self.graph = ValueGraph(graph)
        self.outputs = outputs_of(self.graph, bounds)
        self.claimed: set[TaskKind] = set()  # While tasks are inferred: those of the signature's other outputs.
        self.samples: list[Sample] = []
        results = [bytes_of(graph.subgraphs[call.subgraph].outputs) for call in calls(graph)]
        counts, size = [0] * len(results), 0
        for sample in samples:
            self.samples.append(sample)
            size += sum(each.nbytes for each in sample.values) + results[sample.entry]
            counts[sample.entry] += 1
            if min(counts) == _MOST_SAMPLES or len(self.samples) == _LONGEST_SEARCH or size > _MOST_BYTES:
                break
        self.results = list(within_bytes(FloatModel(graph, runtime, known).values(self.samples), _MOST_BYTES))

    def runs(self, output: Output) -> list[tuple[Sample, Values]]:
        """The samples of the output's signature, each with what the model made of it."""
        pairs = zip(self.samples, self.results, strict=False)
        return [(sample, values) for sample, values in pairs if sample.entry == output.entry]

    def values(self, output: Output, tensor: Tensor | None = None) -> list[Array]:
        """Of the output, or of its inner scores, for each sample."""
        key, bounds = (tensor.key, UNBOUNDED) if tensor else (output.key, output.spec.bounds)
        found = [as_numbers(values[key], bounds) for _, values in self.runs(output)]
        return [each for each in found if each.dtype.kind == "f"]

    def shape(self, output: Output) -> tuple[int, ...]:
        """The largest that it was seen to have. Files leave some shapes out."""
        return max(self.values(output), key=np.size).shape if self.values(output) else output.spec.shape

    def rows(self, output: Output, axis: int = -1) -> Array:
        """All its values as a table, with a column for each index of `axis`. What is not finite becomes zero."""
        width = (self.shape(output) or (1,))[axis]
        fitting = (each for each in self.values(output) if each.size and each.shape[axis] == width)
        rows = np.concatenate([np.empty((0, width), np.float32), *(as_rows(each, axis) for each in fitting)])
        return np.where(np.isfinite(rows), rows, 0)

    def inputs(self, output: Output) -> list[Tensor]:
        return self.graph.graph.subgraphs[calls(self.graph.graph)[output.entry].subgraph].inputs

    def image_size(self, output: Output) -> int:
        """The longer side of the image that its signature takes, or 0."""
        sides = [sorted(tensor.shape[1:]) for tensor in self.inputs(output) if len(tensor.shape) == 4]
        return max((each[-1] for each in sides if each[0] <= 4), default=0)

    def channel_axis(self, output: Output) -> int:
        """Of a map with four axes: 1 or -1. Its other two have the image's proportions, or else are the longer ones."""
        _, first, middle, last = self.shape(output)
        for shape in (tensor.shape for tensor in self.inputs(output) if len(tensor.shape) == 4):
            height, width = shape[1:3] if shape[3] <= 4 else shape[2:]
            as_last = math.isclose(first * width, middle * height, rel_tol=0.04)
            as_first = math.isclose(middle * width, last * height, rel_tol=0.04)
            if as_last != as_first:
                return 1 if as_first else -1
        return 1 if first < min(middle, last) else -1

    def writer(self, output: Output) -> str:
        """The kind of operator that computes it, looking past those that only reshape or transpose it."""
        tensor = output.tensor
        while (op := self.graph.producer(tensor)) and (op.kind in RESHAPES or op.kind == "TRANSPOSE"):
            tensor = op.present[0]
        return self.graph.writer(tensor)


def within_bytes(results: Iterable[Values], most: int) -> Iterator[Values]:
    """Up to the one with which they hold more than `most` bytes."""
    for values in results:
        yield values
        if (most := most - sum(each.nbytes for each in values.values())) < 0:
            return


def as_rows(values: Array, axis: int = -1) -> Array:
    return np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis] or 1)


def are_probabilities(values: Array) -> bool:
    return values.size > 0 and bool(values.min() >= 0 and values.max() <= 1)
