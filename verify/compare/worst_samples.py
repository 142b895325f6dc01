"""Keep the samples on which the tasks lose the most."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.data.spec import Sample
from fqtool.core.metrics.error import Error, decibels
from fqtool.core.metrics.evaluation import Evaluation, SampleScore, metrics_of
from fqtool.core.metrics.tasks.classification import Classification
from fqtool.core.metrics.tasks.task import Task
from fqtool.verify.compare.results import SampleResult

_KEPT = 8


@dataclass(frozen=True)
class BadSample:
    sample: Sample
    result: SampleResult


class WorstSamples:
    def __init__(self) -> None:
        # For each part of each loss, a heap by noise. Of equally bad samples, the earliest stays.
        self._heaps: dict[tuple[Task, str], list[tuple[float, int, BadSample]]] = defaultdict(list)
        self._counts: dict[Task, int] = defaultdict(int)

    def add(self, index: int, number: int, sample: Sample, score: SampleScore, errors: Mapping[str, Error]) -> None:
        """`number` counts within the sample's signature, and `errors` are the plain ones by output name."""
        bad = None
        self._counts[score.task] += 1
        for part, error in score.errors.items():
            heap = self._heaps[score.task, part]
            if error.noise > (heap[0][0] if len(heap) == _KEPT else 0):
                bad = bad or BadSample(sample, _described(number, score, errors[score.task.output.name]))
                (heapq.heappush if len(heap) < _KEPT else heapq.heapreplace)(heap, (error.noise, -index, bad))

    def ranked(self, evaluation: Evaluation) -> list[BadSample]:
        """By their noise against the usual signal, so that a nearly silent sample does not lead the list."""
        rows = [
            (decibels(evaluation.errors[task][part].signal / self._counts[task], noise), -rank, bad)
            for (task, part), heap in self._heaps.items()
            for noise, rank, bad in heap
        ]
        distinct: dict[int, BadSample] = {}
        for sqnr_db, index, bad in sorted(rows, key=lambda row: row[:2]):
            distinct.setdefault(index, BadSample(bad.sample, replace(bad.result, task_sqnr_db=round(sqnr_db, 3))))
        return list(distinct.values())[:_KEPT]


def _described(number: int, score: SampleScore, error: Error) -> SampleResult:
    task, answers, wanted, picked, label = score.task, score.answers, None, None, None
    with np.errstate(all="ignore"):
        drawing = task.drawing(answers)
        if isinstance(task, Classification) and (decisions := task.decisions(answers))[0].size == 1:
            wanted, picked = (int(each[0]) for each in decisions)
            label = int(answers.labels[0]) if answers.labels is not None and answers.labels.size else None
    metrics = {name: value for name, value in metrics_of(task, score.tally).items() if name in task.sample_metrics}
    sqnr_db = round(error.sqnr_db, 3)
    return SampleResult(number, task.output.name, sqnr_db, error.largest, wanted, picked, label, 0.0, metrics, drawing)
