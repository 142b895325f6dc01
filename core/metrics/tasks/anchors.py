"""Detectors that give a score and a box for every anchor, in outputs of their own or in one YOLO tensor."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.detection import THRESHOLDS, Detection, Matches, anchor_matches, corners_of, drawn_boxes
from fqtool.core.metrics.tasks.examples import Examples, Output, Values, are_probabilities, as_rows
from fqtool.core.metrics.tasks.scores import sigmoid, softmax
from fqtool.core.metrics.tasks.task import Answers, Drawing, Parts, Task

_FEWEST_ANCHORS = 64
_SPARSE = 0.9  # The share of the anchors that must score under `_ACTIVE`.
_ACTIVE = 0.1  # No application reads the box of an anchor with a lower score.
_LOWEST_LOGIT = -8.0  # A probability of 0.0003, under the lowest threshold that evaluations of detectors use.
_HIGHEST_LOGITS = (4.0, 8.0)  # The range must reach the first, whatever was seen, and need not pass the second.
_HEADROOM = 1.25
_FEWEST_DETECTING_SAMPLES = 8


@dataclass(frozen=True, eq=False)
class RawAnchors(Detection):
    """The first output holds the scores, and the others what is regressed for each anchor."""

    are_logits: bool = True
    has_background: bool = False  # As the first class, under a softmax.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        groups: dict[tuple[int, ...], list[Output]] = defaultdict(list)
        for output in outputs:
            if output.spec.is_real and len(shape := examples.shape(output)) >= (2 if declared else 3):
                groups[shape[:-1]].append(output)
        for anchors, group in groups.items():
            readings = [cls._reading(examples, scores, group) for scores in group]
            task = max(readings, key=lambda each: (each._sparsity(examples), -examples.shape(each.output)[-1]))
            has_boxes = any(examples.shape(each)[-1] >= 4 for each in task.outputs[1:])
            is_large = math.prod(anchors[1:]) >= _FEWEST_ANCHORS and examples.image_size(task.output)
            if (declared and math.prod(anchors) > 1) or (has_boxes and is_large and task._sparsity(examples) > _SPARSE):
                yield task

    @classmethod
    def _reading(cls, examples: Examples, scores: Output, group: list[Output]) -> "RawAnchors":
        rows = examples.rows(scores)
        has_background = rows.shape[1] > 1 and len(rows) > 0 and bool(np.mean(rows.argmax(1) == 0) > _SPARSE)
        outputs = (scores, *(each for each in group if each is not scores))
        reason = "it scores anchors, of which few are positive"
        are_logits = scores.spec.writer not in ("LOGISTIC", "SOFTMAX") and not are_probabilities(rows)
        return cls(outputs, reason, are_logits, has_background and rows[:, 0].mean() > 0.5, keeps_sqnr=False)

    def _sparsity(self, examples: Examples) -> float:
        scores = self._scores(examples.rows(self.output))
        return float(np.mean(scores.max(axis=1) < _ACTIVE) + np.mean(scores < _ACTIVE)) / 2 if scores.size else 0.0

    def _scores(self, values: Array) -> Array:
        rows = as_rows(values)
        if self.are_logits:
            rows = softmax(rows) if self.has_background else sigmoid(rows)
        return rows[:, 1:] if self.has_background else rows

    def parts(self, answers: Answers) -> Parts:
        wanted, got = map(self._scores, answers.of(self.output))
        read, found = _read_anchors(wanted), {self.output.name: (wanted, got)}
        for output in self.outputs[1:]:
            ours, theirs = (as_rows(each)[read] for each in answers.of(output))
            found[output.name] = ours, theirs
        return found

    def matches(self, answers: Answers) -> Matches:
        scores = np.stack([self._scores(each) for each in answers.of(self.output)])
        detected = scores[0].max(axis=1) >= THRESHOLDS[0]
        boxes = [np.stack([as_rows(each)[detected] for each in answers.of(output)]) for output in self.outputs[1:]]
        return anchor_matches(scores, encodings=np.concatenate(boxes, axis=2) if boxes else None)

    def ranges(self, samples: Iterable[Values]) -> dict[Output, Interval]:
        examples = list(samples)
        logits, found = [each[self.output.key] for each in examples], {}
        if logits and self.are_logits and not self.has_background:
            highest = _HEADROOM * max(np.nanmax(each, initial=0) for each in logits)
            found[self.output] = _LOWEST_LOGIT, float(np.clip(highest, *_HIGHEST_LOGITS))
        scores = [self._scores(each).max(axis=1) for each in logits]
        if sum(bool((each >= THRESHOLDS[0]).any()) for each in scores) >= _FEWEST_DETECTING_SAMPLES:
            for output in self.outputs[1:]:
                tables = [as_rows(each[output.key]) for each in examples]
                read = np.concatenate([table[each >= _ACTIVE] for table, each in zip(tables, scores, strict=True)])
                low, high = _HEADROOM * float(read.min(initial=0)), _HEADROOM * float(read.max(initial=0))
                if 0 < high - low < max(map(np.max, tables)) - min(map(np.min, tables)):
                    found[output] = low, high
        return found


@dataclass(frozen=True, eq=False)
class Yolo(Detection):
    """Each anchor has a box by its centre and size, perhaps an objectness, the classes, and perhaps more."""

    axis: int = -1
    stop: int = 5  # Where the scores end.
    has_objectness: bool = False

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        for output in outputs:
            shape = examples.shape(output)
            if len(shape) != 3 or not output.spec.is_real or min(shape[1:]) < 5:
                continue
            for axis in (-2, -1) if shape[1] < shape[2] else (-1, -2):
                rows = examples.rows(output, axis)
                count = np.argmin([*(are_probabilities(column) for column in rows.T[4:]), False])
                if not count or np.mean(rows[:, 2:4] > 0) < _SPARSE:
                    continue
                # Under an objectness, the classes of an empty anchor are not trained to be low.
                has_objectness = bool(count > 1 and np.median(rows[:, 5 : 4 + count].max(axis=1)) > _ACTIVE / 2)
                reason = "each anchor has a box and scores, of which few are positive"
                task = cls((output,), reason, axis, 4 + int(count), has_objectness, keeps_sqnr=False)
                is_sparse = np.mean(rows[:, 4] < _ACTIVE) > _SPARSE and max(shape[1:]) >= _FEWEST_ANCHORS
                if declared or (is_sparse and examples.image_size(output) and output.spec.writer != "SOFTMAX"):
                    yield task
                    break

    def _split(self, values: Array) -> tuple[Array, Array, Array]:
        rows = as_rows(values, self.axis)
        scores = rows[:, 4:5] * rows[:, 5 : self.stop] if self.has_objectness else rows[:, 4 : self.stop]
        return scores, rows[:, :4], rows[:, self.stop :]

    def parts(self, answers: Answers) -> Parts:
        (wanted, *ours), (got, *theirs) = map(self._split, answers.of(self.output))
        name, read = self.output.name, _read_anchors(wanted)
        found = {f"{name} (scores)": (wanted, got), f"{name} (boxes)": (ours[0][read], theirs[0][read])}
        return found | ({f"{name} (others)": (ours[1][read], theirs[1][read])} if ours[1].shape[1] else {})

    def matches(self, answers: Answers) -> Matches:
        scores, boxes, others = map(np.stack, zip(*map(self._split, answers.of(self.output)), strict=True))
        detected = scores[0].max(axis=1) >= THRESHOLDS[0]
        return anchor_matches(scores, corners=corners_of(boxes[:, detected]), encodings=others[:, detected])

    def drawing(self, answers: Answers) -> Drawing:
        splits = map(self._split, answers.of(self.output))
        return drawn_boxes(*((corners_of(boxes), scores.max(axis=1)) for scores, boxes, _ in splits))


def _read_anchors(scores: Array) -> Array:
    """Those whose boxes the loss counts: the active ones, or else the best."""
    peaks = scores.max(axis=1)
    return np.asarray(peaks >= min(_ACTIVE, peaks.max(initial=0)))
