"""What a search must reach, and how a candidate is judged against it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import Statistics
from fqtool.core.data.classes import listed_classes
from fqtool.core.data.labels import Labels, read_labels
from fqtool.core.data.options import DataOptions
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import calls, entries
from fqtool.core.graph.value_graph import ValueGraph
from fqtool.core.metrics.error import decibels
from fqtool.core.metrics.reference import Outputs, Reference
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.metrics.top1 import class_positions, top1

HELD_OUT = 0.35
_STANDARD_ERRORS = 3.0  # A few samples carry most of the noise, so a small draw tends to look too good.


@dataclass(frozen=True)
class Trial:
    """A model that the search built, and how it did on the samples that it was not tuned on."""

    to_int16: int  # How many operators were promoted.
    to_float: int
    size: int  # In bytes.
    samples: int
    sqnr_db: float  # Of the worst output or slice.
    agreement: float | None
    accuracy_drop: float | None
    met: bool
    safely: bool  # Met by three standard errors.
    chosen: bool = False


@dataclass(frozen=True)
class Budget:
    min_sqnr: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None

    def __post_init__(self) -> None:
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise InputError(f"--min-sqnr is {self.min_sqnr}. Give a number of decibels, such as 30.")
        for flag, share in (("--min-agreement", self.min_agreement), ("--max-accuracy-drop", self.max_accuracy_drop)):
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"{flag} is {share}. Give a fraction from 0 to 1, such as 0.01 for one per cent.")

    def __bool__(self) -> bool:
        return (self.min_sqnr, self.min_agreement, self.max_accuracy_drop) != (None, None, None)

    @property
    def needs_classes(self) -> bool:
        return self.min_agreement is not None or self.max_accuracy_drop is not None


@dataclass(frozen=True)
class Verdict:
    sqnr_db: float
    agreement: float | None
    accuracy_drop: float | None
    met: bool
    safely: bool  # Met by three standard errors.

    def worse_of(self, tuned_on: "Verdict") -> "Verdict":
        """Scores on the tuning samples are optimistic, so they count only where they are the worse ones."""
        if tuned_on.met:
            return self
        return Verdict(
            min(self.sqnr_db, tuned_on.sqnr_db),
            None if self.agreement is None else min(self.agreement, tuned_on.agreement or 0.0),
            None if self.accuracy_drop is None else max(self.accuracy_drop, tuned_on.accuracy_drop or 0.0),
            met=False,
            safely=False,
        )


class BudgetJudge:
    """Holds candidates to a budget on the samples of one reference."""

    def __init__(self, budget: Budget, reference: Reference, graph: Graph, labels: Sequence[Array] | None) -> None:
        self._budget, self._reference = budget, reference
        self._labels = None if labels is None else np.concatenate(labels)
        self._position, self._output = _class_output(graph)
        if self._labels is not None and (made := self._classes(reference.expected).size) != self._labels.size:
            raise InputError(
                f"{graph.name} makes {made} predictions for the {self._labels.size} labels of some samples. "
                "--max-accuracy-drop needs equally many for each sample; set --min-agreement instead."
            )

    @property
    def sees_one_class(self) -> bool:
        """Whether the budget counts top-1 predictions although the float model always predicts one class."""
        return self._budget.needs_classes and np.unique(self._classes(self._reference.expected)).size < 2

    def __call__(self, graph: Graph) -> Verdict:
        budget, outputs = self._budget, self._reference.run(graph)
        sqnr_db, cautious = (
            decibels(1, max(self._reference.noise(outputs, count).values(), default=math.inf))
            for count in (0, _STANDARD_ERRORS)
        )
        agreement = drop = None
        if budget.needs_classes:
            expected, actual = self._classes(self._reference.expected), self._classes(outputs)
            agreement = _share_equal(expected, actual)
            if self._labels is not None:
                drop = _share_equal(expected, self._labels) - _share_equal(actual, self._labels)
        met = (
            (budget.min_sqnr is None or sqnr_db >= budget.min_sqnr)
            and (budget.min_agreement is None or (agreement or 0.0) >= budget.min_agreement)
            and (budget.max_accuracy_drop is None or (drop or 0.0) <= budget.max_accuracy_drop + 1e-12)
        )
        return Verdict(sqnr_db, agreement, drop, met, met and (budget.min_sqnr is None or cautious >= budget.min_sqnr))

    def _classes(self, outputs: Outputs) -> Array:
        pairs = zip(self._reference.samples, outputs, strict=True)
        scores = [row[self._position] for sample, row in pairs if sample.entry == 0]
        return np.concatenate([np.empty(0, np.int64), *(top1(self._output, each) for each in scores)])


def _share_equal(first: Array, second: Array) -> float:
    return float(np.mean(first == second)) if first.size == second.size > 0 else 0.0


def _class_output(graph: Graph) -> tuple[int, OutputSpec]:
    """The first output that holds classes or their scores, with its position."""
    values = ValueGraph(graph)
    outputs = [OutputSpec.of(values, tensor) for tensor in graph.subgraphs[calls(graph)[0].subgraph].outputs]
    position = class_positions(outputs)[0]
    return position, outputs[position]


def labels_of_kept(
    labels: Labels | None, calib: Any, options: DataOptions, source: Graph, statistics: Statistics
) -> tuple[list[Array], list[Note]]:
    """The true classes of each sample that calibration kept."""
    if not statistics.positions or len(calls(source)) > 1:
        raise InputError("--max-accuracy-drop needs labelled samples as --calib, for a model with one signature.")
    shape = _class_output(source)[1].shape
    classes, rows = max([2, *shape[-1:]]), max(math.prod(shape[:-1]), 1)
    names, points = listed_classes(source.files, classes), entries(source)
    found, notes = read_labels(labels, calib, options=options, class_names=names, entries=points, classes=classes)
    if found is None:
        raise InputError("--max-accuracy-drop needs the classes of the calibration samples. Give --labels FILE.")
    if len(found) // rows != statistics.count:
        raise InputError(
            f"there are {len(found)} labels for {statistics.count * rows} calibration samples. Give one for each."
        )
    return [found[statistics.positions[rank] * rows :][:rows] for rank in sorted(statistics.kept)], notes
