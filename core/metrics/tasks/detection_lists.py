"""Detectors that select and sort: TFLite_Detection_PostProcess, NMS and TOPK.

Near ties swap slots, and slots past the count hold anything, so the two lists are matched as sets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fqtool.core.graph.detection_postprocess import POST_PROCESS
from fqtool.core.graph.model import Array, Operator
from fqtool.core.metrics.error import as_numbers
from fqtool.core.metrics.tasks.detection import (
    SAME_OBJECT,
    THRESHOLDS,
    Detection,
    Matches,
    corners_of,
    drawn_boxes,
    iou,
)
from fqtool.core.metrics.tasks.detection_roles import (
    Roles,
    find_roles,
    selected_groups,
    stated_threshold,
    used_slots,
)
from fqtool.core.metrics.tasks.examples import Examples, Output, Values, are_probabilities
from fqtool.core.metrics.tasks.scores import sigmoid, softmax
from fqtool.core.metrics.tasks.task import Answers, Drawing, Limit, Parts, Tally, Task

_HIGHEST_GUESSED_THRESHOLD = 0.5  # A few examples may all have high scores, whatever the threshold is.
_PADDING = (0, -1)  # The scores of unused slots.
_NEED_SCORES = ("detections_lost", "detections_gained", "lost_classes", "wrong_samples")


class _List(NamedTuple):
    scores: Array
    corners: Array | None
    classes: Array
    others: Array  # A row for each detection, of values such as keypoints. It may have no columns.
    cutoff: float  # What is not listed scored no more than this.


@dataclass(frozen=True, eq=False)
class DetectionList(Detection):
    roles: Roles = field(default_factory=dict)
    are_logits: bool = False
    is_centred: bool = False  # Whether boxes are given by their centre and size.
    is_y_first: bool = False
    threshold: float = 0.0  # The score under which the model lists nothing.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        groups: list[tuple[list[Output], Operator | None]] = list(selected_groups(examples, outputs))
        if declared and not groups:
            groups = [(outputs, None)]
        for group, op in groups:
            roles = find_roles(examples, group, op)
            if roles.keys() & {"boxes", "classes"} and (op or "scores" in roles):
                yield cls._of(examples, roles, op)

    @classmethod
    def _of(cls, examples: Examples, roles: Roles, op: Operator | None) -> "DetectionList":
        names = [*(name for name in ("scores", "boxes", "classes", "count") if name in roles), *roles]
        outputs = tuple(dict.fromkeys(roles[name].output for name in names))
        reason, is_y_first = (f"it comes from {op.label}", op.label == POST_PROCESS) if op else ("", False)
        task = cls(outputs, reason, roles, is_y_first=is_y_first, keeps_sqnr=False)

        seen = task._seen(examples)
        scores = np.concatenate([np.empty(0), *(each.scores for each in seen)])
        boxes = np.concatenate([np.empty((0, 4)), *(each.corners for each in seen if each.corners is not None)])
        is_centred = bool(boxes.size and np.mean((boxes[:, 2:] < boxes[:, :2]).any(axis=1)) > 0.1)
        task = replace(task, are_logits=bool(scores.size) and not are_probabilities(scores), is_centred=is_centred)
        if "scores" not in roles:
            return task
        lowest = min((float(each.scores.min()) for each in task._seen(examples) if each.scores.size), default=None)
        stated = stated_threshold(examples.graph, op)
        if not task.are_logits and 0 < stated <= (lowest or 1):
            return replace(task, threshold=stated)
        return replace(task, threshold=min(lowest or 0.0, _HIGHEST_GUESSED_THRESHOLD))

    def _seen(self, examples: Examples) -> list[_List]:
        return [self._read(values) for _, values in examples.runs(self.output)]

    def can_read(self, answers: Answers) -> bool:
        return True  # An empty list says that nothing was found.

    def _read(self, values: Values) -> _List:
        tables = {name: each.read(as_numbers(values[each.output.key])) for name, each in self.roles.items()}
        count = tables.pop("count", None)
        slots = min(map(len, tables.values()))
        used = np.arange(slots if count is None else used_slots(count, slots))
        if "scores" in tables and not self.are_logits:
            used = used[~np.isin(tables["scores"][used, 0], _PADDING)]
        tables = {name: table[used] for name, table in tables.items()}

        scores = np.nan_to_num(tables["scores"][:, 0]) if "scores" in tables else np.ones(len(used), np.float32)
        if self.are_logits and scores.size:
            scores = sigmoid(scores) if "boxes" in tables else softmax(scores)
        boxes = tables.get("boxes")
        corners = corners_of(boxes) if boxes is not None and self.is_centred else boxes
        classes = np.rint(tables["classes"][:, 0]) if "classes" in tables else np.zeros(len(used))
        others = [table for name, table in tables.items() if name.startswith("other")]
        is_full = len(used) == slots > 0 and "scores" in tables and not self._is_trimmed
        cutoff = max(float(scores.min()) if is_full else 0.0, self.threshold)
        return _List(scores, corners, classes, np.hstack([np.empty((len(used), 0), np.float32), *others]), cutoff)

    @property
    def _is_trimmed(self) -> bool:
        """Whether the list is as long as there are detections, so that its length says nothing of its capacity."""
        tensor, width = self.output.tensor, self.roles["scores"].width
        slot_axes = (tensor.shape_signature or ())[-2 if width > 1 else -1 :]
        return "count" not in self.roles and slot_axes[:1] == (-1,)

    def _paired(self, answers: Answers) -> tuple[_List, _List, Array]:
        """Both lists and, for each of the float model's detections, its place in the other list or -1."""
        wanted, got = self._read(answers.expected), self._read(answers.actual)
        likeness = (wanted.classes[:, None] == got.classes).astype(np.float32)
        if wanted.corners is not None and got.corners is not None:
            likeness *= np.nan_to_num(iou(wanted.corners[:, None], got.corners))
        places, taken = np.full(len(wanted.scores), -1), set()
        candidates = np.argwhere(likeness >= SAME_OBJECT)
        for ours, theirs in candidates[np.argsort(-likeness[tuple(candidates.T)], kind="stable")].tolist():
            if places[ours] < 0 and theirs not in taken:
                places[ours] = theirs
                taken.add(theirs)
        return wanted, got, places

    def parts(self, answers: Answers) -> Parts:
        wanted, got, places = self._paired(answers)
        found = {self.output.name: (wanted.scores, _counterpart_scores(wanted, got, places))}
        for name, ours, theirs in (("boxes", wanted.corners, got.corners), ("others", wanted.others, got.others)):
            if ours is not None and theirs is not None and ours.shape[1]:
                found[f"{self.output.name} ({name})"] = ours, _counterparts(ours, theirs, places)
        return found

    def matches(self, answers: Answers) -> Matches:
        wanted, got, places = self._paired(answers)
        new = np.delete(got.scores, places[places >= 0])
        ours = np.concatenate([wanted.scores, np.minimum(new, wanted.cutoff)])
        theirs = np.concatenate([_counterpart_scores(wanted, got, places), new])
        is_new = np.arange(len(ours)) >= len(places)
        is_listed = np.stack([~is_new, np.concatenate([places >= 0, np.ones(len(new), bool)])])
        corners, shared = None, (places >= 0) & (wanted.scores >= THRESHOLDS[0])
        if wanted.corners is not None and got.corners is not None:
            corners = np.stack([wanted.corners[shared], got.corners[places[shared]]])
        others = np.stack([wanted.others[shared], got.others[places[shared]]])
        classes = np.nan_to_num(np.concatenate([wanted.classes, np.delete(got.classes, places[places >= 0])]))
        return Matches(np.stack([ours, theirs]), classes, is_listed, corners, others)

    def limits(self, tally: Tally) -> Iterator[Limit]:
        """Without scores, a near tie cannot be told from a loss."""
        for limit in super().limits(tally):
            if "scores" in self.roles or limit.metric not in _NEED_SCORES:
                yield limit

    def drawing(self, answers: Answers) -> Drawing | None:
        lists = [self._read(each) for each in (answers.expected, answers.actual)]
        order = [1, 0, 3, 2] if self.is_y_first else [0, 1, 2, 3]
        boxes = [(each.corners[:, order], each.scores) for each in lists if each.corners is not None]
        return drawn_boxes(*boxes) if boxes else None


def _counterparts(unmatched: Array, got: Array, places: Array) -> Array:
    """For each of the float model's detections, its row of `got`, or else its row of `unmatched`."""
    found = unmatched.astype(np.float32)
    found[places >= 0] = got[places[places >= 0]]
    return found


def _counterpart_scores(wanted: _List, got: _List, places: Array) -> Array:
    """The quantized model's score for each of the float model's detections, or the most that it can be."""
    return _counterparts(np.minimum(wanted.scores, got.cutoff), got.scores, places)
