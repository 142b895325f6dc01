"""Read `--labels` for the task that takes them: as classes, or as the targets of a regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.data.classes import listed_classes
from fqtool.core.data.labels import Labels, read_labels, stored_labels
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data
from fqtool.core.data.targets import holds_classes, read_targets
from fqtool.core.graph.model import Array
from fqtool.core.graph.signatures import entries
from fqtool.core.metrics.tasks.classification import Classification
from fqtool.core.metrics.tasks.examples import Examples, Output
from fqtool.core.metrics.tasks.regression import Regression
from fqtool.core.metrics.tasks.scores import Form
from fqtool.core.metrics.tasks.task import Answers, Task
from fqtool.core.metrics.top1 import class_positions, looks_like_classes


@dataclass(frozen=True)
class Truth:
    task: Task  # It may replace the one that was inferred for its output, since labels are evidence too.
    values: Array  # A class for each prediction, or a row of targets for each sample.

    def among(self, tasks: Sequence[Task]) -> list[Task]:
        return [self.task if each.output is self.task.output else each for each in tasks]


def read_truth(
    examples: Examples,
    tasks: list[Task],
    labels: Labels | None,
    data: Data,
    options: DataOptions,
    *,
    needs_classes: bool,
    has_custom_metric: bool,
) -> tuple[Truth | None, list[Note]]:
    """Without `labels`, the subfolders of `data` may give classes."""
    graph = examples.graph.graph
    points, is_asked = entries(graph), labels is not None or needs_classes
    task = _labelled_task(examples.outputs, tasks)
    is_open = (
        isinstance(task, Regression) and not task.is_declared and (is_asked or looks_like_classes(task.output.spec))
    )
    classifier = task if isinstance(task, Classification) else None
    if is_open and (needs_classes or holds_classes(labels, data, options=options, entries=points)):
        (classifier,) = Classification.find(examples, [task.output], declared=True)
        classifier = replace(classifier, reason="its labels are classes", keeps_sqnr=True)
    if classifier and (is_asked or classifier.kind is Classification.kind):
        width = (examples.shape(task.output) or (1,))[classifier.axis]
        may_count = is_open and width == 1 and not needs_classes
        count = None if classifier.form is Form.DECISIONS or may_count else max(width, 2)
        names = listed_classes(graph.files, count or 2 * may_count)
        each = _decisions_of_one(examples, classifier)
        found, notes = read_labels(
            labels, data, options=options, class_names=names, entries=points, classes=count, width=each
        )
        if found is not None and (not may_count or _is_binary_classifier(examples, classifier, found)):
            return Truth(classifier, found), notes
    if needs_classes:
        if labels is None:
            raise InputError("--max-accuracy-drop needs the true classes. Give them with --labels.")
        raise InputError(f"--max-accuracy-drop needs classes, but {graph.name} is read as {task.kind}. Check --task.")
    if labels is None:
        return None, []
    if has_custom_metric:
        shape = stored_labels(labels)[1].values.shape[1:]
    elif isinstance(task, Regression):
        shape = (math.prod(examples.shape(task.output)[1:]),)
    else:
        raise InputError(f"{task.kind} has no metric against --labels. Drop them, or read them in a --metric function.")
    targets, notes = read_targets(labels, data, options=options, entries=points, width=math.prod(shape))
    return None if targets is None else Truth(task, targets.reshape(-1, *shape)), notes


def _is_binary_classifier(examples: Examples, task: Classification, labels: Array) -> bool:
    """One value may as well be a count, or be regressed towards labels of 0 and 1. A logit is split at 0."""
    values = examples.rows(task.output).ravel()[: len(labels)]
    splits_at_zero = values.min(initial=0) < -1 or np.mean((values > 0) == labels[: len(values)]) >= 0.9
    return bool(labels.max(initial=0) <= 1 and (task.form is not Form.LOGITS or splits_at_zero))


def _decisions_of_one(examples: Examples, task: Classification) -> int:
    """For one row of a batch, or 1 if that varies."""
    answers = [Answers(sample.values, values, values) for sample, values in examples.runs(task.output)]
    counts = {task.labels_for(each) // each.batch_size for each in answers if task.can_read(each)}
    return counts.pop() if len(counts) == 1 else 1


def _labelled_task(outputs: list[Output], tasks: list[Task]) -> Task:
    """A declared task before a classifier, and that before any other."""
    likely = outputs[class_positions([each.spec for each in outputs])[0]]
    return min(tasks, key=lambda t: (not t.is_declared, not isinstance(t, Classification), likely not in t.outputs))
