"""Detectors that select and sort: TFLite_Detection_PostProcess, NMS and TOPK.

Near ties swap slots, and slots past the count hold anything, so the two lists are matched as sets.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.metrics.error import as_numbers
from fqtool.core.metrics.tasks.detection import THRESHOLDS, Detection, Matches, corners_of, drawn_boxes, iou
from fqtool.core.metrics.tasks.examples import Examples, Output, Values, are_probabilities, source_of
from fqtool.core.metrics.tasks.scores import sigmoid, softmax
from fqtool.core.metrics.tasks.task import Answers, Drawing, Limit, Parts, Tally, Task

_POST_PROCESS = "TFLite_Detection_PostProcess"
_SELECTORS = frozenset({_POST_PROCESS, "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TOPK_V2"})
_SAME_OBJECT = 0.3  # The IoU from which two boxes match. On a near tie, suppression keeps a neighbouring anchor.


class _Columns(NamedTuple):
    """Where a quantity is: in which output, and in which of each slot's `width` values."""

    output: Output
    start: int = 0
    stop: int = 1
    width: int = 1

    def read(self, values: Array) -> Array:
        return values.ravel()[: values.size // self.width * self.width].reshape(-1, self.width)[
            :, self.start : self.stop
        ]


class _List(NamedTuple):
    scores: Array
    corners: Array | None
    classes: Array
    cutoff: float  # What is not listed scored no more than this.


@dataclass(frozen=True, eq=False)
class DetectionList(Detection):
    roles: dict[str, _Columns] = field(default_factory=dict)  # Of "scores", "boxes", "classes" and "count".
    are_logits: bool = False
    is_centred: bool = False  # Whether boxes are given by their centre and size.
    threshold: float = 0.0  # The score under which the model lists nothing, as far as the examples show.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        selectors = {output: _selector(examples, output.tensor) for output in outputs}
        groups = [[each for each in outputs if selectors[each] is op] for op in dict.fromkeys(selectors.values()) if op]
        for group in groups or [outputs] * declared:
            op = selectors[group[0]] if group else None
            roles = _post_process_roles(examples, group, op) or _roles_by_values(examples, group)
            if roles.keys() & {"boxes", "classes"} and (op or "scores" in roles):
                yield cls._of(examples, roles, f"it comes from {op.label}" if op else "")

    @classmethod
    def _of(cls, examples: Examples, roles: dict[str, _Columns], reason: str) -> "DetectionList":
        outputs = tuple(
            dict.fromkeys(roles[name].output for name in ("scores", "boxes", "classes", "count") if name in roles)
        )
        task = cls(outputs, reason, roles, keeps_sqnr=False)
        columns = [examples.values(each) for each in outputs]
        samples = [dict(zip((each.key for each in outputs), row, strict=True)) for row in zip(*columns, strict=False)]
        lists = [each for each in map(task._read, samples) if each.scores.size]
        if not lists:
            return task
        scores = np.concatenate([each.scores for each in lists])
        boxes = np.concatenate([np.empty((0, 4)), *(each.corners for each in lists if each.corners is not None)])
        is_centred = bool(boxes.size and np.mean((boxes[:, 2:] < boxes[:, :2]).any(axis=1)) > 0.1)
        are_logits = not are_probabilities(scores)
        lowest = float(scores.min(initial=0.5, where=scores > 0)) if "scores" in roles and not are_logits else 0.0
        return replace(task, are_logits=are_logits, is_centred=is_centred, threshold=lowest)

    def can_read(self, answers: Answers) -> bool:
        return True  # An empty list says that nothing was found.

    def _read(self, values: Values) -> _List:
        tables = {name: each.read(as_numbers(values[each.output.key])) for name, each in self.roles.items()}
        slots = min(len(table) for name, table in tables.items() if name != "count")
        count = int(np.clip(np.nan_to_num(tables["count"].sum()), 0, slots)) if "count" in tables else slots
        scores = tables["scores"][:count, 0] if "scores" in tables else np.ones(count, np.float32)
        if self.are_logits and count:
            scores = sigmoid(scores) if "boxes" in tables else softmax(scores)
        boxes = tables["boxes"][:count] if "boxes" in tables else None
        corners = corners_of(boxes) if boxes is not None and self.is_centred else boxes
        classes = tables["classes"][:count, 0] if "classes" in tables else np.zeros(count)
        is_full = count == slots > 0 and "scores" in tables
        return _List(scores, corners, classes, max(float(scores.min()) if is_full else 0.0, self.threshold))

    def _paired(self, answers: Answers) -> tuple[_List, _List, Array]:
        """Both lists and, for each of the float model's detections, its place in the other list or -1."""
        wanted, got = self._read(answers.expected), self._read(answers.actual)
        likeness = (wanted.classes[:, None] == got.classes).astype(np.float32)
        if wanted.corners is not None and got.corners is not None:
            likeness *= np.nan_to_num(iou(wanted.corners[:, None], got.corners))
        places, taken = np.full(len(wanted.scores), -1), set()
        candidates = np.argwhere(likeness >= _SAME_OBJECT)
        for ours, theirs in candidates[np.argsort(-likeness[tuple(candidates.T)], kind="stable")].tolist():
            if places[ours] < 0 and theirs not in taken:
                places[ours] = theirs
                taken.add(theirs)
        return wanted, got, places

    def parts(self, answers: Answers) -> Parts:
        wanted, got, places = self._paired(answers)
        found = {self.output.name: (wanted.scores, _counterparts(wanted, got, places))}
        if wanted.corners is not None and got.corners is not None:
            boxes = wanted.corners.copy()
            boxes[places >= 0] = got.corners[places[places >= 0]]
            found[f"{self.output.name} (boxes)"] = wanted.corners, boxes
        return found

    def matches(self, answers: Answers) -> Matches:
        wanted, got, places = self._paired(answers)
        new = np.delete(got.scores, places[places >= 0])
        ours = np.concatenate([wanted.scores, np.minimum(new, wanted.cutoff)])
        theirs = np.concatenate([_counterparts(wanted, got, places), new])
        corners, shared = None, (places >= 0) & (wanted.scores >= THRESHOLDS[0])
        if wanted.corners is not None and got.corners is not None:
            corners = np.stack([wanted.corners[shared], got.corners[places[shared]]])
        return Matches(np.stack([ours, theirs]), np.concatenate([places >= 0, np.zeros(len(new), bool)]), corners)

    def limits(self, tally: Tally) -> Iterator[Limit]:
        """Without scores, a near tie cannot be told from a loss."""
        limits = super().limits(tally)
        return (
            each
            for each in limits
            if "scores" in self.roles or each.metric not in ("detections_lost", "detections_gained")
        )

    def drawing(self, answers: Answers) -> Drawing | None:
        lists = [self._read(each) for each in (answers.expected, answers.actual)]
        order = [1, 0, 3, 2] if self.reason.endswith(_POST_PROCESS) else [0, 1, 2, 3]  # That operator puts y first.
        boxes = [(each.corners[:, order], each.scores) for each in lists if each.corners is not None]
        return drawn_boxes(*boxes) if boxes else None


def _counterparts(wanted: _List, got: _List, places: Array) -> Array:
    """The quantized model's score for each of the float model's detections, or the most that it can be."""
    return np.where(places >= 0, np.append(got.scores, 0)[places], np.minimum(wanted.scores, got.cutoff)).astype(
        np.float32
    )


def _selector(examples: Examples, tensor: Tensor) -> Operator | None:
    """The last operator that selects on the way to the tensor, unless a layer with weights comes after it."""
    graph, frontier, visited = examples.graph, [tensor], set[Operator]()
    while frontier:
        op = graph.producer(frontier.pop(0))
        if op and op.label in _SELECTORS:
            return op
        if op and op not in visited and not op.kind.endswith(("CONV_2D", "FULLY_CONNECTED", "MATMUL", "SUM", "MEAN")):
            visited.add(op)
            frontier += graph.inputs(op)
    return None


def _post_process_roles(examples: Examples, group: list[Output], op: Operator | None) -> dict[str, _Columns]:
    if not op or op.label != _POST_PROCESS or any(source_of(examples.graph, each.tensor) is not op for each in group):
        return {}
    names = dict(zip(op.outputs, ("boxes", "classes", "scores", "count"), strict=False))
    found = {names.get(examples.graph.root(each.tensor), ""): each for each in group}
    return {} if "" in found else {n: _Columns(each, 0, *(2 * [4 if n == "boxes" else 1])) for n, each in found.items()}


def _roles_by_values(examples: Examples, group: list[Output]) -> dict[str, _Columns]:
    roles: dict[str, _Columns] = {}
    has_slots = any(math.prod(examples.shape(each)) > 1 for each in group)
    for output in group:
        shape, values = examples.shape(output), examples.values(output)
        width = shape[-1] if len(shape) > 1 and (len(shape) > 2 or shape[0] > 1) else 1
        if not values or (len(shape) > 2 and shape[0] > 1):
            continue
        if has_slots and math.prod(shape) == 1 and _are_whole(values):
            roles.setdefault("count", _Columns(output))
        elif width == 4 and output.spec.is_real:
            roles.setdefault("boxes", _Columns(output, 0, 4, 4))
        elif width in (1, 5, 6, 7):
            first = 0
            for column in range(width):
                columns = _Columns(output, column, column + 1, width)
                tables = [columns.read(each)[:, 0] for each in values]
                if _are_whole(tables):
                    if any(each.any() for each in tables) or width == 1:
                        roles.setdefault("classes", columns)
                elif all((np.diff(each[each != 0]) <= 0).all() for each in tables) and "scores" not in roles:
                    roles["scores"] = columns
                else:
                    if column - first == 3:
                        roles.setdefault("boxes", _Columns(output, first, column + 1, width))
                    continue
                first = column + 1
    return roles


def _are_whole(arrays: list[Array]) -> bool:
    return all(np.array_equal(each, np.rint(each)) for each in arrays)
