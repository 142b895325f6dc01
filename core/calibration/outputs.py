"""The observer that keeps the float model's outputs, which spares later stages from running it again."""

from fqtool.core.calibration.statistics import Statistics
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import draws_random_numbers
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.graph.signatures import output_names
from fqtool.core.graph.value_graph import ValueGraph
from fqtool.core.graph.values import to_real
from fqtool.core.metrics.tasks.examples import inner_scores

_LARGEST = 1 << 19  # Bytes in one output.


class OutputObserver:
    """Fills `statistics.results` for the samples that the statistics keep. It must come after their observer."""

    def __init__(self, graph: Graph, statistics: Statistics) -> None:
        self._statistics = statistics
        is_repeatable = not (statistics.in_order or draws_random_numbers(graph))
        self.tensors = {*output_names(graph), *inner_scores(ValueGraph(graph))} if is_repeatable else set()

    def summarize(self, tensor: Tensor, values: Array) -> Array | None:
        return to_real(tensor, values).copy() if values.nbytes <= _LARGEST else None

    def update(self, sample: Sample, summaries: list[tuple[Tensor, Array | None]]) -> None:
        results, kept = self._statistics.results, self._statistics.kept
        rank, position = next(reversed(self._statistics.positions.items()), ((0, 0), -1))
        if summaries and position == self._statistics.count - 1:
            results[rank] = {tensor.key: values for tensor, values in summaries if values is not None}
            for evicted in results.keys() - kept.keys():
                del results[evicted]
