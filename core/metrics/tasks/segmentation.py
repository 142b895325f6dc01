"""Segmentation: a class for each pixel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.metrics.tasks.classification import Classification
from fqtool.core.metrics.tasks.confusion import Pairs, absent_classes, lost_classes_limit, presence_tally, totals
from fqtool.core.metrics.tasks.examples import Examples, Output, are_probabilities
from fqtool.core.metrics.tasks.keypoints import KEYPOINT_NAMES
from fqtool.core.metrics.tasks.scores import Form
from fqtool.core.metrics.tasks.task import Answers, Drawing, Limit, Tally, wrong_samples_limit

_SMALLEST_SIDE = 16
_LEAST_IOU = 0.85
_WRONG_IOU = 0.5
_SMALL = 0.02  # The share of the image under which a mask is too small for its IoU to mean much.
_LOST_PIXELS = 0.75  # A sample loses a class if this share of its pixels changes outside near ties.
_DRAWN_SIDE = 64


@dataclass(frozen=True, eq=False)
class Segmentation(Classification):
    kind: ClassVar[TaskKind] = TaskKind.SEGMENTATION
    sample_metrics: ClassVar[tuple[str, ...]] = ("mask_iou",)

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Classification]:
        for output in outputs:
            shape = examples.shape(output)
            if len(shape) not in (3, 4) or not (declared or examples.image_size(output)):
                continue
            task = cls.of(examples, output, "", examples.channel_axis(output) if len(shape) == 4 else 0)
            sides = np.delete(shape, task.axis)[-2:]
            if declared and task.form is Form.LOGITS and are_probabilities(examples.rows(output)):
                task = replace(task, form=Form.SIGMOID, usual_range=1.0)
            reason = _reason(examples, task) if examples.image_size(output) and min(sides) >= _SMALLEST_SIDE else ""
            if reason or declared:
                yield replace(task, reason=reason, keeps_sqnr=task.form is Form.LOGITS and not declared)

    def measure(self, answers: Answers) -> Tally:
        tally = super().measure(answers)
        pairs, clear = tally["pairs"], tally["clear"]
        is_wrong = _iou(_without_ties(pairs, clear), slack=_SMALL * pairs.total()) < _WRONG_IOU
        sides = [(side, totals(pairs, side), totals(clear, side)) for side in (0, 1)]
        found = ((side, n, lost[n] > _LOST_PIXELS * count) for side, seen, lost in sides for n, count in seen.items())
        return tally | {"ious": [_iou(pairs)], "wrong": int(is_wrong)} | presence_tally(found)

    def lost_classes(self, tally: Tally) -> list[str]:
        return [self.confusion(tally).name(number) for number in absent_classes(tally)]

    def metrics(self, tally: Tally) -> dict[str, float]:
        pixels = super().metrics(tally)
        clear = _without_ties(tally["pairs"], tally["clear"])
        found = {"mask_iou": np.mean(tally["ious"]), "worst_mask_iou": min(tally["ious"])}
        found |= {"clear_mask_iou": _iou(clear, slack=_SMALL * clear.total() / len(tally["ious"]))}
        found |= {"wrong_samples": tally["wrong"], "agreement": pixels["agreement"]}
        found["lost_classes"] = pixels["lost_classes"]
        if "labels" in tally:
            found |= {"label_iou": _iou(tally["labels"]), "float_label_iou": _iou(tally["float labels"])}
        return found | self.confusion(tally).label_metrics()

    def limits(self, tally: Tally) -> Iterator[Limit]:
        yield Limit("clear_mask_iou", _LEAST_IOU, True, "the masks changed where the float model was sure")
        yield lost_classes_limit(self.lost_classes(tally))
        yield wrong_samples_limit(len(tally["ious"]))
        yield from self.accuracy_limit(tally)

    def drawing(self, answers: Answers) -> Drawing:
        shape = answers.expected[self.output.key].shape
        has_class_axis = self.form is not Form.DECISIONS or (len(shape) == 4 and shape[self.axis] == 1)
        sides = (np.delete(shape, self.axis) if has_class_axis else shape)[-2:]
        step = math.ceil(max(sides) / _DRAWN_SIDE)
        wanted, got = (each.reshape(-1, *sides)[0, ::step, ::step].tolist() for each in self.decisions(answers))
        return Drawing("mask", wanted, got)


def _without_ties(pairs: Pairs, clear: Pairs) -> Pairs:
    return clear + Pairs({pair: count for pair, count in pairs.items() if pair[0] == pair[1]})


def _iou(pairs: Pairs, slack: float = 0.0) -> float:
    """The mean over the classes that either side has, but for the background, 0. `slack` pixels count as shared."""
    first, second = totals(pairs, 0), totals(pairs, 1)
    shared = {number: pairs[number, number] for number in {*first, *second} - {0}}
    ious = [(count + slack) / (first[number] + second[number] - count + slack) for number, count in shared.items()]
    return float(np.mean(ious)) if ious else 1.0


def _reason(examples: Examples, task: Segmentation) -> str:
    output, rows = task.output, examples.rows(task.output, task.axis)
    if task.form is Form.DECISIONS:
        return "it holds a class for each pixel" if task.inner else ""
    if len(examples.shape(output)) == 3 or output.is_named(KEYPOINT_NAMES):
        return ""
    if task.form is Form.SOFTMAX:
        return "it is a softmax for each pixel"
    if task.form is Form.SIGMOID:  # An image or a depth map can end in a sigmoid too.
        is_mask = rows.shape[1] == 1 and (not rows.size or np.mean(np.abs(rows - 0.5) > 0.4) > 0.6)
        return "it is a sigmoid for each pixel" if is_mask else ""
    if output.is_named("segment|mask") and not are_probabilities(rows):
        return "its name says so"
    is_resized = examples.writer(output).startswith("RESIZE") and rows.shape[1] not in (1, 3) and rows.shape[1] <= 256
    return "it holds scores that are resized to the image" if is_resized else ""
