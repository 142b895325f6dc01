"""The float model's outputs on some samples, against which many candidates are scored on the real interpreter."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import count

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.value_graph import ValueGraph
from fqtool.core.metrics.custom import CustomMetric
from fqtool.core.metrics.error import as_numbers
from fqtool.core.metrics.evaluation import Evaluation
from fqtool.core.metrics.score import Losses, noise_shares
from fqtool.core.metrics.tasks.examples import FloatModel, Known, Output, Values, outputs_of
from fqtool.core.metrics.tasks.regression import Regression
from fqtool.core.metrics.tasks.task import Answers, Task
from fqtool.core.metrics.truth import Truth
from fqtool.core.runtime.pieces import bytes_of
from fqtool.core.runtime.probe import outputs_in_bounded_memory
from fqtool.core.runtime.program import Runtime

_HELD_BYTES = 96 << 20

Outputs = list[Values]  # For each sample.


class Reference:
    """Without `tasks`, the loss is the plain noise of each output and of each distinct slice of one."""

    def __init__(
        self,
        graph: Graph,
        samples: Sequence[Sample],
        runtime: Runtime,
        output_range: Mapping[str, Interval],
        tasks: Sequence[Task] = (),
        known: Known | None = None,
    ) -> None:
        self.samples, self.runtime = samples, runtime
        self.expected = list(FloatModel(graph, runtime, known).values(samples))
        self._keys = [[tensor.key for tensor in graph.subgraphs[call.subgraph].outputs] for call in calls(graph)]
        self.outputs = outputs_of(ValueGraph(graph), output_range)
        self.tasks = tasks or self._plain_tasks()

    def run(self, graph: Graph) -> Outputs:
        return list(self._stream(graph))

    def _stream(self, graph: Graph) -> Iterator[Values]:
        rows = zip(self.samples, outputs_in_bounded_memory(graph, self.samples, self.runtime), strict=True)
        return (dict(zip(self._keys[sample.entry], row, strict=True)) for sample, row in rows)

    def values(self, output: Output) -> list[Array]:
        """What the float model gave at one output, for each sample of its signature."""
        rows = zip(self.samples, self.expected, strict=True)
        return [as_numbers(row[output.key], output.spec.bounds) for sample, row in rows if sample.entry == output.entry]

    def first(self, count: int) -> "Reference":
        """The same, for fewer samples."""
        other = copy(self)
        other.samples, other.expected = self.samples[:count], self.expected[:count]
        return other

    def against(self, graph: Graph) -> "Reference":
        """The same samples and tasks, with another graph's outputs as the expected ones."""
        other = copy(self)
        other.expected = self.run(graph)
        return other

    def plain(self) -> "Reference":
        """The same, without the tasks."""
        other = copy(self)
        other.tasks = self._plain_tasks()
        return other

    def noise(self, actual: Graph | Outputs, standard_errors: float = 0.0) -> dict[str, float]:
        return noise_shares(self.errors(actual), standard_errors)

    def errors(self, actual: Graph | Outputs) -> Losses:
        found: Losses = {}
        tasks = [task for task in self.tasks if _is_numeric(task.output)]
        with np.errstate(all="ignore"):
            for entry, answers in self._answers(actual):
                for task in (each for each in tasks if each.output.entry == entry and each.can_read(answers)):
                    for name, error in task.errors(answers).items():
                        found.setdefault(name, []).append(error)
        return found

    def evaluate(
        self, actual: Graph | Outputs, custom: Sequence[CustomMetric] = (), truth: Truth | None = None
    ) -> Evaluation:
        evaluation = Evaluation(truth.among(self.tasks) if truth else self.tasks, custom, truth)
        for entry, answers in self._answers(actual):
            evaluation.add(entry, answers)
        evaluation.check_labels()
        return evaluation

    def _answers(self, actual: Graph | Outputs) -> Iterator[tuple[int, Answers]]:
        rows = zip(
            self.samples, self.expected, self._stream(actual) if isinstance(actual, Graph) else actual, strict=True
        )
        return ((sample.entry, Answers(sample.values, ours, theirs)) for sample, ours, theirs in rows)

    def _plain_tasks(self) -> list[Task]:
        tasks = [Regression.plain(each, "", self.values(each)) for each in self.outputs if _is_numeric(each)]
        return [*(Regression(task.outputs, "") for task in tasks if task.slices), *tasks]


def comparable_samples(graph: Graph, samples: Sequence[Sample]) -> list[Sample]:
    """The first ones of each signature whose outputs fit in memory. If few are left, each has many values."""
    sizes = [bytes_of(graph.subgraphs[call.subgraph].outputs) for call in calls(graph)]
    counts = [count() for _ in sizes]
    return [each for each in samples if next(counts[each.entry]) * sizes[each.entry] <= _HELD_BYTES / len(sizes)]


def _is_numeric(output: Output) -> bool:
    return output.tensor.dtype.is_plain and output.tensor.dtype.numpy.kind != "c"
