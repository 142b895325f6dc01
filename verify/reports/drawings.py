"""Lay out a sample's masks, boxes or points as SVG paths: a panel for each model, on one scale."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from fqtool.core.base.notes import counted
from fqtool.core.graph.model import Array
from fqtool.core.metrics.tasks.task import Drawing

_SIDE, _MARGIN = 100, 5  # Of a panel of boxes or points, in SVG units.
_GOLDEN_ANGLE = 137.5  # Hues this far apart stay distinct for any number of classes.
_NORMALISED = 2.0  # Box coordinates no larger than this are shares of the image, rather than pixels.
_MOST_SCORES = 4  # More would hide the boxes.

_Rows = list[list[float]]


@dataclass(frozen=True)
class Shape:
    style: str  # Its CSS classes.
    path: str
    tooltip: str = ""
    hue: int | None = None


@dataclass(frozen=True)
class Panel:
    title: str
    shapes: list[Shape]
    labels: tuple[tuple[float, float, str], ...] = ()  # x, y and the text.


@dataclass(frozen=True)
class Picture:
    panels: list[Panel]
    width: int = _SIDE
    height: int = _SIDE
    caption: str = ""


def picture(drawing: Drawing | None) -> Picture | None:
    """None if there is nothing to draw."""
    if drawing is None or not any([*drawing.reference, *drawing.quantized]):
        return None
    return _KINDS[drawing.kind](drawing.reference, drawing.quantized)


def _masks(reference: _Rows, quantized: _Rows) -> Picture:
    panels = [Panel("Float", _classes(reference)), Panel("Quantized", _classes(quantized))]
    if np.shape(reference) == np.shape(quantized):
        changed = _runs(np.not_equal(reference, quantized).tolist()).get(True, "")
        panels.append(Panel("Changed", [Shape("changed", changed)]))
    return Picture(panels, max(map(len, [*reference, *quantized])), max(len(reference), len(quantized)))


def _classes(mask: _Rows) -> list[Shape]:
    """Class 0 is left as the background."""
    return [
        Shape("mask", path, f"class {number:.0f}", round(70 + number * _GOLDEN_ANGLE) % 360)
        for number, path in _runs(mask).items()
        if number and math.isfinite(number)
    ]


def _runs(mask: _Rows) -> dict[float, str]:
    """For each value, a path with a rectangle for each run of it in a row."""
    paths: dict[float, str] = defaultdict(str)
    for y, row in enumerate(mask):
        x = 0
        for value, run in groupby(row):
            length = len(list(run))
            paths[value] += f"M{x} {y}h{length}v1h-{length}z"
            x += length
    return paths


class _Frame:
    """Fits coordinates in any unit into a panel, with one scale for both axes."""

    def __init__(self, wanted: Array, got: Array) -> None:
        anchor = wanted if len(wanted) else got if len(got) else np.zeros((1, 2))
        low, high = anchor.min(axis=0), anchor.max(axis=0)
        reach = (high - low).max() or 1.0
        # A wild quantized value is drawn at the edge, so that it cannot shrink the rest to a dot.
        every = np.concatenate([anchor, np.clip(got, low - reach, high + reach)])
        low, high = every.min(axis=0), every.max(axis=0)
        self._centre, self._span = (low + high) / 2, (high - low).max() or 1.0
        self.caption = f"x {low[0]:.3g} to {high[0]:.3g}, y {low[1]:.3g} to {high[1]:.3g}"

    def place(self, rows: Array) -> _Rows:
        """Each row holds one or more pairs of x and y."""
        shares = (rows - np.resize(self._centre, rows.shape[1])) / self._span
        placed: _Rows = np.clip(_SIDE / 2 + shares * (_SIDE - 2 * _MARGIN), 1, _SIDE - 1).round(1).tolist()
        return placed


def _finite(rows: Array) -> Array:
    kept: Array = rows[np.isfinite(rows).all(axis=1)]
    return kept


def _title(model: str, noun: str, given: _Rows, drawn: Array) -> str:
    skipped = len(given) - len(drawn)
    return f"{model}: {counted(len(given), noun)}" + (f", {skipped} not finite" if skipped else "")


def _boxes(reference: _Rows, quantized: _Rows) -> Picture:
    wanted, got = (_finite(np.array(each, float).reshape(-1, 5)) for each in (reference, quantized))
    corners = (wanted if len(wanted) else got)[:, :4].reshape(-1, 2)
    image = [[0, 0], [1, 1]] if np.abs(corners).max(initial=0) <= _NORMALISED else [[0, 0]]
    frame = _Frame(np.concatenate([corners, image]), got[:, :4].reshape(-1, 2))

    def outlines(boxes: Array, style: str) -> list[Shape]:
        placed = zip(frame.place(boxes[:, :4]), boxes[:, 4], strict=True)
        return [Shape(style, f"M{x0} {y0}H{x1}V{y1}H{x0}z", f"score {score:.3f}") for (x0, y0, x1, y1), score in placed]

    def scores(boxes: Array) -> tuple[tuple[float, float, str], ...]:
        placed = zip(frame.place(boxes[:_MOST_SCORES, :2]), boxes[:, 4], strict=False)
        return tuple((x, y, f"{score:.2f}") for (x, y), score in placed)

    overlaid = outlines(wanted, "box float faint") + outlines(got, "box quantized")
    panels = [
        Panel(_title("Float", "detection", reference, wanted), outlines(wanted, "box float"), scores(wanted)),
        Panel(_title("Quantized", "detection", quantized, got), overlaid, scores(got)),
    ]
    return Picture(panels, caption=frame.caption)


def _points(reference: _Rows, quantized: _Rows) -> Picture:
    ours, theirs = (np.array(each, float).reshape(-1, 2) for each in (reference, quantized))
    wanted, got = _finite(ours), _finite(theirs)
    frame = _Frame(wanted, got)

    def dots(points: Array, style: str) -> Shape:
        return Shape(style, "".join(f"M{x} {y}h0" for x, y in frame.place(points)))

    moves = frame.place(_finite(np.hstack([ours, theirs]))) if len(ours) == len(theirs) else []
    lines = Shape("move", "".join(f"M{x0} {y0}L{x1} {y1}" for x0, y0, x1, y1 in moves))
    overlaid = [dots(wanted, "point float faint"), lines, dots(got, "point quantized")]
    panels = [
        Panel(_title("Float", "point", reference, wanted), [dots(wanted, "point float")]),
        Panel(_title("Quantized", "point", quantized, got), overlaid),
    ]
    return Picture(panels, caption=frame.caption)


_KINDS: Mapping[str, Callable[[_Rows, _Rows], Picture]] = {"mask": _masks, "boxes": _boxes, "points": _points}
