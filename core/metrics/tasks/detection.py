"""Detection: what each form of detector shares, once the detections of the two models are paired."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.graph.model import Array
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.tasks.confusion import absent_classes, lost_classes_limit, presence_tally
from fqtool.core.metrics.tasks.task import Answers, Drawing, Limit, Tally, Task, allowed, wrong_samples_limit

THRESHOLDS = np.array([0.3, 0.5, 0.7], np.float32)
_TIE = 0.1  # A score that crosses a threshold by moving less than this was a near tie.
_WRONG_MOVE = 0.2  # A sample is wholly wrong if a confident score moves so far and the models share no detection.
_CHANGES = 0.1  # The share of the detections that a sound model may lose, or gain, outside near ties.
_ANY_LOSSES = 0.4
_LEAST_IOU = 0.7
_LEAST_BOX_DB = 12.0
SAME_OBJECT = 0.3  # The IoU from which two boxes match. On a near tie, suppression keeps a neighbouring anchor.
_WRONG_BOXES = 0.5  # The share of the usual power of raw boxes from which their error makes a sample wholly wrong.
_MOST_DRAWN = 20


@dataclass(frozen=True)
class Matches:
    """One sample's candidates. The first axis of each array is the model: the float one, then the quantized one."""

    scores: Array  # [2, candidates]
    classes: Array  # [candidates]
    is_listed: Array | None = None  # Like `scores`. False where the model omits it, and the score is an upper bound.
    corners: Array | None = None  # [2, detections, 4] for those that both have, where the boxes are decoded.
    encodings: Array | None = None  # [2, detections, values] of boxes that are not decoded, and of other values.


@dataclass(frozen=True, eq=False)
class Detection(Task):
    kind: ClassVar[TaskKind] = TaskKind.DETECTION
    sample_metrics: ClassVar[tuple[str, ...]] = ("detections_kept", "score_error", "box_iou", "box_error")

    @abstractmethod
    def matches(self, answers: Answers) -> Matches: ...

    def measure(self, answers: Answers) -> Tally:
        found = self.matches(answers)
        wanted, got = scores = np.nan_to_num(found.scores)
        listed = scores if found.is_listed is None else np.where(found.is_listed, scores, 0)
        before, after = (each >= THRESHOLDS[:, None] for each in listed)
        moves = np.abs(wanted - got)
        is_clear, is_upset = moves > _TIE, (before[-1] | after[-1]) & (moves > _WRONG_MOVE)
        tally: Tally = {
            "detections": before.sum(axis=1),
            "kept": (before & after).sum(axis=1),
            "lost": (before & ~after & is_clear).sum(axis=1),
            "gained": (~before & after & is_clear).sum(axis=1),
            "scored": np.count_nonzero(before[0] | after[0]),
            "score errors": moves[before[0] | after[0]].sum(dtype=np.float64),
            **{f"part {name}": error for name, error in self.errors(answers).items()},
            **presence_tally(_classes_found(found.classes, listed, scores)),
        }
        is_wrong, box_noise = bool(is_upset.any() and not (before[0] & after[0]).any()), 0.0
        if found.corners is not None and found.corners.size:
            ious = np.nan_to_num(iou(*found.corners))
            tally |= {"boxes": len(ious), "ious": ious.sum()}
            is_wrong |= bool(ious.mean() < SAME_OBJECT)
        if found.encodings is not None and found.encodings.size:
            largest = np.abs(found.encodings[0] - found.encodings[1])[:, :4].max(axis=1)
            tally |= {"boxes": len(largest), "box errors": largest.sum(), "encodings": Error.between(*found.encodings)}
            box_noise = tally["encodings"].noise / tally["encodings"].count
        return tally | {"wrong": [(is_wrong, box_noise)]}

    def metrics(self, tally: Tally) -> dict[str, float]:
        counts, found = np.maximum(tally["detections"], 1), {}
        if tally["detections"].any():
            found["detections_kept"] = tally["kept"].sum() / tally["detections"].sum()
        found |= {f"detections_{name}": (tally[name] / counts).max() for name in ("lost", "gained")}
        found["score_error"] = tally["score errors"] / max(tally["scored"], 1)
        if "ious" in tally:
            found["box_iou"] = tally["ious"] / tally["boxes"]
        if "encodings" in tally:
            found |= {"box_error": tally["box errors"] / tally["boxes"], "box_sqnr_db": tally["encodings"].sqnr_db}
        if tally["detections"].any():
            parts = [error for name, error in tally.items() if name.startswith("part ") and error.signal]
            found["detection_sqnr_db"] = min(error.sqnr_db for error in parts)
        usual = tally["encodings"].signal / tally["encodings"].count if "encodings" in tally else 0.0
        found["wrong_samples"] = sum(is_wrong or noise > _WRONG_BOXES * usual for is_wrong, noise in tally["wrong"])
        return found | {"lost_classes": len(absent_classes(tally))}

    def limits(self, tally: Tally) -> Iterator[Limit]:
        counts = tally["detections"]
        if count := counts[0]:
            yield Limit("detections_kept", 1 - allowed(count, _ANY_LOSSES) / count, True)
        for name in ("lost", "gained"):
            # The metric is the worst threshold's, but chance differs for each, so the limit moves with it.
            shares = tally[name] / np.maximum(counts, 1)
            room = np.array([max(allowed(each, _CHANGES), 1) / max(each, 1) for each in counts]) - shares
            worst = int(np.argmin(room))
            threshold, count = THRESHOLDS[worst], counts[worst]
            detail = f"{tally[name][worst]} are {name} at a threshold of {threshold:.1f}, where float has {count}"
            yield Limit(f"detections_{name}", shares.max() + room[worst], False, detail)
        yield lost_classes_limit(map(str, absent_classes(tally)))
        yield Limit("box_iou", _LEAST_IOU, True)
        yield Limit("box_sqnr_db", _LEAST_BOX_DB, True)
        yield wrong_samples_limit(len(tally["wrong"]))

    def caveat(self, tally: Tally) -> str:
        return "" if tally["detections"].any() else "the float model detects nothing in these samples"


def _classes_found(classes: Array, listed: Array, bounds: Array) -> Iterator[tuple[int, int, bool]]:
    """A model finds a class with a score of 0.5, and the other loses it if its own best is far under that score."""
    for side in (0, 1):
        for number in np.unique(classes[listed[side] >= THRESHOLDS[1]]).tolist():
            best, other = listed[side, classes == number].max(), bounds[1 - side, classes == number].max()
            yield side, int(number), bool(other <= THRESHOLDS[1] and best - other > _WRONG_MOVE)


def anchor_matches(scores: Array, **boxes: Array | None) -> Matches:
    """From scores of the shape [2, anchors, classes]. Those that neither model detects are left out."""
    anchors, classes = np.nonzero((scores >= THRESHOLDS[0]).any(axis=0))
    return Matches(scores[:, anchors, classes], classes, **boxes)


def iou(first: Array, second: Array) -> Array:
    """Of boxes given by their corners along the last axis. Two equal boxes have 1, even if they are empty."""
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    shared = np.maximum(high - low, 0).prod(axis=-1)
    areas = sum(np.abs(each[..., 2:] - each[..., :2]).prod(axis=-1) for each in (first, second))
    return np.where((first == second).all(axis=-1), 1.0, shared / np.maximum(areas - shared, 1e-30))


def corners_of(centred: Array) -> Array:
    """From each box's centre and size."""
    centres, halves = centred[..., :2], centred[..., 2:4] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def drawn_boxes(*models: tuple[Array, Array]) -> Drawing:
    """From each model's corners and scores, those over the lowest threshold."""

    def listed(corners: Array, scores: Array) -> list[list[float]]:
        best = [each for each in np.argsort(-scores)[:_MOST_DRAWN] if scores[each] >= THRESHOLDS[0]]
        return [[*corners[each].tolist(), float(scores[each])] for each in best]

    wanted, got = (listed(*each) for each in models)
    return Drawing("boxes", wanted, got)
