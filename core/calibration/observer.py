"""The Observer protocol, and the one loop that shows a float model's activations to observers."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.runtime.probe import Probe
from fqtool.core.runtime.program import Runner, Runtime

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
    probe = Probe(graph, (tensor for observer in observers for tensor in observer.tensors), runtime)

    def summarize(runner: Runner, sample: Sample) -> tuple[Sample, list[list[tuple[Tensor, Any]]]]:
        found: list[list[tuple[Tensor, Any]]] = [[] for _ in observers]
        for seen in probe.watch(runner, sample):
            for observer, summaries in zip(observers, found, strict=True):
                wanted = (tensor for tensor in seen if tensor in observer.tensors and seen[tensor].size)
                summaries += [(tensor, observer.summarize(tensor, seen[tensor])) for tensor in wanted]
        return sample, found

    for sample, found in probe.program.map(summarize, samples):
        for observer, summaries in zip(observers, found, strict=True):
            observer.update(sample, summaries)
