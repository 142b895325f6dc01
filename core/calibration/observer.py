"""The Observer protocol, and the one loop that shows a float model's activations to observers."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.runtime.pieces import TensorValues
from fqtool.core.runtime.probe import watch
from fqtool.core.runtime.program import Runtime

_Summary = TypeVar("_Summary")


class Observer(Protocol[_Summary]):
    """Accumulates statistics of some tensors."""

    tensors: set[Tensor]

    def summarize(self, tensor: Tensor, values: Array) -> _Summary:
        """Reduce one tensor's values. It runs on a worker thread, and `values` is overwritten afterwards."""

    def update(self, sample: Sample, summaries: list[tuple[Tensor, _Summary]]) -> None:
        """Add one sample. Calls come in the samples' order, so results do not depend on the number of workers."""


def observe(graph: Graph, samples: Iterable[Sample], runtime: Runtime, *observers: Observer[Any]) -> None:
    """Run the graph on all cores. A tensor in a loop is summarized once for each iteration, an empty one never."""

    def summarize(seen: TensorValues) -> list[list[tuple[Tensor, Any]]]:
        return [
            [(t, each.summarize(t, x)) for t, x in seen.items() if t in each.tensors and x.size] for each in observers
        ]

    for sample, found in watch(graph, (t for each in observers for t in each.tensors), samples, runtime, summarize):
        for place, observer in enumerate(observers):
            observer.update(sample, [summary for each in found for summary in each[place]])
