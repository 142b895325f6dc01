"""Keypoints: coordinates, or a heatmap for each point."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fqtool.core.base.choices import TaskKind
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.examples import Examples, Output
from fqtool.core.metrics.tasks.regression import Regression
from fqtool.core.metrics.tasks.task import POOR_DB, Answers, Drawing, Limit, Tally, Task

KEYPOINT_NAMES = "landmark|key_?point|heatmap"
_STRIDES = (3, 2, 5, 4)  # Values for each point: x and y, then perhaps depth, visibility and presence.
_FEWEST_POINTS = 5
_MOST_DISTANCE = 0.15  # Of the object's radius.
_WRONG_DISTANCE = 0.75
_LEAST_PEAK = 0.05
_TIE = 0.1  # Two places in a heatmap are a near tie if they differ by less than this share of the usual range.


@dataclass(frozen=True, eq=False)
class Keypoints(Regression):
    kind: ClassVar[TaskKind] = TaskKind.KEYPOINTS
    sample_metrics: ClassVar[tuple[str, ...]] = ("distance",)
    least_db: ClassVar[float] = 0.0  # Points in a cropped image vary little, so this asks only that they still move.

    stride: int = 0  # 0 for heatmaps.
    axis: int = -1  # Of heatmaps: the one that counts the points.
    usual_range: float = 0.0  # Of a sample's heatmaps.
    least_peak: float = 0.0  # Heatmaps that stay under it hold no point.

    @classmethod
    def find(cls, examples: Examples, outputs: list[Output], declared: bool) -> Iterator[Task]:
        reasons = {output: _reason(examples, output) for output in outputs if output.spec.is_real}
        shapes = {examples.shape(output): _stride(examples, output) for output, reason in reasons.items() if reason}
        for output, reason in reasons.items():
            shape = examples.shape(output)
            stride = shapes.get(shape, _stride(examples, output))
            if stride is not None and (declared or shape in shapes):
                reason = reason or "it has the shape of other keypoints"
                task = cls.centred(output, reason, examples.values(output), stride=stride)
                if not stride:
                    ranges = [np.ptp(each) for each in examples.values(output) if each.size]
                    task = replace(task, axis=examples.channel_axis(output), usual_range=float(np.mean(ranges or 0)))
                    if examples.writer(output) != "SOFTMAX":  # Which spreads its peaks thin.
                        task = replace(task, least_peak=_LEAST_PEAK, keeps_sqnr=False)
                yield task

    @property
    def has_quantities(self) -> bool:
        return bool(self.stride)

    def _heatmaps(self, values: Array) -> Array:
        """As [points, rows, columns]."""
        maps = np.moveaxis(values, self.axis, 1)
        return maps.reshape(-1, *maps.shape[2:])

    def _points(self, values: Array) -> Array:
        if self.stride:
            return values.ravel()[: values.size // self.stride * self.stride].reshape(-1, self.stride)[:, :2]
        maps = self._heatmaps(values)
        rows, columns = np.divmod(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[2])
        return np.stack([columns, rows], axis=1).astype(np.float32)

    def measure(self, answers: Answers) -> Tally:
        expected, actual = answers.of(self.output)
        wanted, got = self._points(expected), self._points(actual)
        radius = math.sqrt(np.square(wanted - wanted.mean(axis=0)).sum(axis=1).mean())
        distances = clear = np.linalg.norm(got - wanted, axis=1)
        if not self.stride:  # The peak of a heatmap jumps when its point is not in the image, or is there twice.
            maps, (columns, rows) = self._heatmaps(expected), got.astype(np.int64).T
            gaps = maps.max(axis=(1, 2)) - maps[np.arange(len(maps)), rows, columns]
            clear = np.where(gaps > _TIE * max(self.usual_range, np.ptp(maps), self.least_peak), distances, 0)
        tally = {"distances": [distances.mean()], "clear": [clear.mean()], "radii": [radius]}
        has_points = not np.abs(expected).max() < self.least_peak
        return super().measure(answers) | tally | {"with points": int(has_points)}

    def metrics(self, tally: Tally) -> dict[str, float]:
        distances, clear, radius = np.array(tally["distances"]), np.array(tally["clear"]), np.mean(tally["radii"])
        found = {"distance": distances.mean(), "worst_distance": distances.max()} | super().metrics(tally)
        if radius > 0:
            found["relative_distance"] = clear.mean() / radius
            found["wrong_samples"] = np.sum(clear > _WRONG_DISTANCE * np.maximum(tally["radii"], radius))
        return found

    def limits(self, tally: Tally) -> Iterator[Limit]:
        if not tally["with points"]:
            yield Limit("max_abs_error", 2 * self.least_peak, False, "the quantized model invents points")
            return
        yield Limit("relative_distance", _MOST_DISTANCE, False, "the points moved far for the size of the object")
        for limit in super().limits(tally):
            is_of_heatmaps = limit.metric == "sqnr_about_mean_db" and not self.stride
            yield replace(limit, value=POOR_DB) if is_of_heatmaps else limit

    def caveat(self, tally: Tally) -> str:
        return super().caveat(tally) if tally["with points"] else "the float model finds no point in these samples"

    def drawing(self, answers: Answers) -> Drawing:
        wanted, got = map(self._points, answers.of(self.output))
        return Drawing("points", wanted.tolist(), got.tolist())


def _stride(examples: Examples, output: Output) -> int | None:
    """The last axis if it is short; else the stride that makes x and y most alike from point to point."""
    shape, rows = examples.shape(output), examples.rows(output)
    if len(shape) == 4 and min(np.delete(shape, examples.channel_axis(output))[1:]) > max(_STRIDES):
        return 0
    if len(shape) > 2 and shape[-1] in _STRIDES:
        return shape[-1]
    fitting = [stride for stride in _STRIDES if shape and shape[-1] and shape[-1] % stride == 0]
    if not len(rows):
        return next(iter(fitting), None)

    def scatter(stride: int) -> float:
        points = rows.reshape(len(rows), -1, stride)
        return float(points.var(axis=1, ddof=1).mean()) if points.shape[1] > 1 else math.inf

    least = min(map(scatter, fitting), default=0.0)  # A multiple of the true stride does as well, so the least wins.
    return next((stride for stride in sorted(fitting) if scatter(stride) <= 1.1 * least), None)


def _reason(examples: Examples, output: Output) -> str:
    stride, size, rows = _stride(examples, output), examples.image_size(output), examples.rows(output)
    is_score = stride and output.is_named("(landmark|point)s?_?(score|conf|visib)")
    if stride is not None and output.is_named(KEYPOINT_NAMES) and not is_score:
        return "its name says so"
    count = math.prod(examples.shape(output)[1:]) // (stride or 1)
    if not stride or not size or not len(rows) or not _FEWEST_POINTS <= count <= 1000:
        return ""
    if output.spec.writer in ("SOFTMAX", "LOGISTIC"):
        return ""
    low, middle, high = np.quantile(rows.reshape(-1, stride)[:, :2], [0.02, 0.5, 0.98])
    scales = (size, 1) if rows.shape[1] == stride else (size,)  # A flat vector from 0 to 1 could be anything.
    inside = any(low > -0.1 * scale and high < 1.1 * scale and 0.25 < middle / scale < 0.75 for scale in scales)
    return "its values are positions in the image" if inside and size >= 32 else ""
