"""What a search must reach, and how a candidate is judged against it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from fqtool.core.base.errors import InputError, listing
from fqtool.core.graph.model import Array, Graph
from fqtool.core.metrics.custom import CustomMetric
from fqtool.core.metrics.error import decibels
from fqtool.core.metrics.reference import Outputs, Reference
from fqtool.core.metrics.requirements import Requirement
from fqtool.core.metrics.top1 import class_positions, top1
from fqtool.core.metrics.truth import Truth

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
    metrics: dict[str, float] = field(default_factory=dict, hash=False)  # Those of --min-metric and --max-metric.
    int16_ports: bool = False  # The search made inputs or outputs int16.


@dataclass(frozen=True)
class Budget:
    min_sqnr: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    requirements: tuple[Requirement, ...] = ()
    custom: tuple[CustomMetric, ...] = ()

    def __post_init__(self) -> None:
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise InputError(f"--min-sqnr is {self.min_sqnr}. Give a number of decibels, such as 30.")
        for flag, share in (("--min-agreement", self.min_agreement), ("--max-accuracy-drop", self.max_accuracy_drop)):
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"{flag} is {share}. Give a fraction from 0 to 1, such as 0.01 for one per cent.")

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
    metrics: dict[str, float]

    def worse_of(self, tuned_on: "Verdict") -> "Verdict":
        """Scores on the tuning samples are optimistic, so they count only against a candidate."""
        if tuned_on.met:
            return replace(self, safely=self.safely and tuned_on.safely)
        return Verdict(
            min(self.sqnr_db, tuned_on.sqnr_db),
            None if self.agreement is None else min(self.agreement, tuned_on.agreement or 0.0),
            None if self.accuracy_drop is None else max(self.accuracy_drop, tuned_on.accuracy_drop or 0.0),
            met=False,
            safely=False,
            metrics=tuned_on.metrics,
        )


class BudgetJudge:
    """Holds candidates to a budget on the samples of one reference."""

    def __init__(self, budget: Budget, reference: Reference, truth: Truth | None) -> None:
        self._budget, self._reference, self._plain, self._truth = budget, reference, reference.plain(), truth
        outputs = [each for each in reference.outputs if each.entry == 0]
        self._output = outputs[class_positions([each.spec for each in outputs])[0]]

    @property
    def sees_one_class(self) -> bool:
        """Whether the budget counts top-1 predictions although the float model always predicts one class."""
        return self._budget.needs_classes and np.unique(self._classes(self._reference.expected)).size < 2

    def check_measurable(self) -> None:
        """Refuse a budget on a metric that even the float model has no figure for."""
        evaluation = self._reference.evaluate(self._reference.expected, self._budget.custom, self._truth)
        for check in evaluation.required_checks(self._budget.requirements):
            if check.measured is None:
                known = dict.fromkeys(name for metrics in evaluation.metrics.values() for name in metrics)
                raise InputError(
                    f'the metric "{check.limit.metric}" is not measured for this task, data and labels. '
                    f"Check --task and --labels, or choose from {listing(known, 20)}."
                )

    def __call__(self, graph: Graph) -> Verdict:
        budget, outputs = self._budget, self._reference.run(graph)
        sqnr_db, cautious = (
            decibels(1, max(self._plain.noise(outputs, count).values(), default=math.inf))
            for count in (0, _STANDARD_ERRORS)
        )
        agreement, drop, checks = None, None, []
        if budget.needs_classes:
            expected, actual = self._classes(self._reference.expected), self._classes(outputs)
            agreement = float(np.mean(expected == actual)) if expected.size == actual.size > 0 else 0.0
        if budget.requirements or self._truth:
            evaluation = self._reference.evaluate(outputs, budget.custom, self._truth)
            checks = list(evaluation.required_checks(budget.requirements))
            if self._truth and budget.max_accuracy_drop is not None:
                drop = evaluation.metrics[self._truth.task.output]["accuracy_drop"]
        met = (
            (budget.min_sqnr is None or sqnr_db >= budget.min_sqnr)
            and (budget.min_agreement is None or (agreement or 0.0) >= budget.min_agreement)
            and (budget.max_accuracy_drop is None or (drop or 0.0) <= budget.max_accuracy_drop + 1e-12)
            and all(check.passed for check in checks)
        )
        metrics: dict[str, float] = {}
        for check in checks:
            measured, name = math.nan if check.measured is None else check.measured, check.limit.metric
            metrics[name] = (min if check.limit.is_minimum else max)(measured, metrics.get(name, measured))
        safely = met and (budget.min_sqnr is None or cautious >= budget.min_sqnr)
        return Verdict(sqnr_db, agreement, drop, met, safely, metrics)

    def _classes(self, outputs: Outputs) -> Array:
        pairs = zip(self._reference.samples, outputs, strict=True)
        scores = [row[self._output.key] for sample, row in pairs if sample.entry == 0]
        return np.concatenate([np.empty(0, np.int64), *(top1(self._output.spec, each) for each in scores)])
