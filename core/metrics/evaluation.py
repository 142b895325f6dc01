"""Measure each task over a stream of samples, and hold the result to its limits."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.metrics.custom import CustomMetric, KeptOutputs
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.requirements import Requirement
from fqtool.core.metrics.tasks.examples import Output
from fqtool.core.metrics.tasks.task import Answers, Limit, Tally, Task
from fqtool.core.metrics.truth import Truth


@dataclass(frozen=True)
class Check:
    """A metric beside its limit."""

    output: Output | None  # None if no output has the metric.
    limit: Limit
    measured: float | None

    @property
    def passed(self) -> bool:
        return self.measured is not None and self.limit.admits(self.measured)


@dataclass(frozen=True)
class SampleScore:
    """How one sample did on one task."""

    task: Task
    answers: Answers
    tally: Tally
    errors: dict[str, Error]  # Of each part of the loss.


class Evaluation:
    def __init__(self, tasks: Sequence[Task], custom: Sequence[CustomMetric] = (), truth: Truth | None = None) -> None:
        self.tasks, self.truth, self._custom = tasks, truth, custom
        self.tallies: dict[Task, Tally] = {}
        self.errors: dict[Task, dict[str, Error]] = {task: {} for task in tasks}
        self.labels_used = self._most_labels = 0
        self._kept = KeptOutputs()

    def add(self, entry: int, answers: Answers) -> list[SampleScore]:
        tasks = [task for task in self.tasks if task.output.entry == entry]
        if self._custom:
            self._kept.add([output for task in tasks for output in task.outputs], answers)
        with np.errstate(all="ignore"):
            return [self._add(task, self._labelled(task, answers)) for task in tasks if task.can_read(answers)]

    def _add(self, task: Task, answers: Answers) -> SampleScore:
        tally: Tally = {}
        for row in answers.rows(task.outputs):
            _merge(tally, task.measure(row))
        _merge(self.tallies.setdefault(task, {}), tally)
        score = SampleScore(task, answers, tally, task.errors(answers))
        for part, error in score.errors.items():
            self.errors[task][part] = self.errors[task].get(part, Error()) + error
        return score

    def _labelled(self, task: Task, answers: Answers) -> Answers:
        if not self.truth or self.truth.task is not task:
            return answers
        start, count = self.labels_used, task.labels_for(answers)
        self.labels_used, self._most_labels = start + count, max(self._most_labels, count)
        return Answers(answers.inputs, answers.expected, answers.actual, self.truth.values[start : start + count])

    def check_labels(self) -> None:
        if not self.truth:
            return
        count, used = len(self.truth.values), self.labels_used
        if not 0 <= count - used < max(self._most_labels, 1) or not used:  # The last samples may not fill a batch.
            raise InputError(
                f'there are {count} labels, but output "{self.truth.task.output.name}" made {used} predictions. '
                "Give one label for each."
            )

    @cached_property
    def metrics(self) -> dict[Output, dict[str, float]]:
        """Of each task, under its first output. Custom metrics go with the first task. Ask after the last sample."""
        found = {task.output: metrics_of(task, self.tallies[task]) for task in self.tasks if task in self.tallies}
        if self._custom and found:
            labels = self.truth.values[: self.labels_used] if self.truth else None
            own = {each.name: each(self._kept.of(0), self._kept.of(1), labels) for each in self._custom}
            next(iter(found.values())).update(own)
        return found

    def default_checks(self, task: Task) -> Iterator[Check]:
        if task in self.tallies:
            measured = metrics_of(task, self.tallies[task])  # A user's metric may have taken one of their names.
            with np.errstate(all="ignore"):
                limits = list(task.limits(self.tallies[task]))
            yield from (Check(task.output, each, measured[each.metric]) for each in limits if each.metric in measured)

    def required_checks(self, requirements: Sequence[Requirement]) -> Iterator[Check]:
        """A requirement that no output has a figure for gives a check that fails."""
        for each in requirements:
            outputs = [task.output for task in self.tasks if each.key in (None, *(one.key for one in task.outputs))]
            found = [(one, self.metrics.get(one, {}).get(each.limit.metric)) for one in outputs]
            checks = [Check(output, each.limit, value) for output, value in found if value is not None]
            yield from checks or [Check(None, each.limit, None)]

    def caveats(self) -> Iterator[str]:
        found = ((task, task.caveat(tally)) for task, tally in self.tallies.items())
        return (f'For output "{task.output.name}", {text}.' for task, text in found if text)


def _merge(total: Tally, tally: Tally) -> None:
    for name, value in tally.items():
        if name in total:
            total[name] += value
        else:
            total[name] = copy(value)


def metrics_of(task: Task, tally: Tally) -> dict[str, float]:
    with np.errstate(all="ignore"):
        return {name: float(value) for name, value in task.metrics(tally).items()}
