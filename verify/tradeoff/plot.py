"""The geometry of the trade-off's plots: task SQNR over a logarithmic axis of size or latency."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fqtool.core.base.notes import short_name
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.verify.tradeoff.content import ComparedModel, ComparisonContent, milliseconds

WIDTH, HEIGHT = 540, 320
LEFT, RIGHT, TOP, BOTTOM = 52, 530, 14, 282
_INSET = 26
_LINE, _LETTER = 13, 6.3  # Of a label.

Tick = tuple[float, str]


@dataclass(frozen=True)
class Point:
    model: ComparedModel
    x: float
    y: float
    label: str
    label_x: float
    label_y: float


@dataclass(frozen=True)
class Plot:
    title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    points: list[Point]


def plots(found: ComparisonContent) -> list[Plot]:
    return [
        _plot(found, "Size", lambda model: model.bytes, _size_text),
        _plot(found, "Latency on this computer", lambda model: model.latency_ms, milliseconds),
    ]


def _plot(
    found: ComparisonContent, title: str, value: Callable[[ComparedModel], float], text: Callable[[float], str]
) -> Plot:
    least, most = (pick(map(value, found.models)) * margin for pick, margin in ((min, 0.9), (max, 1.1)))
    inexact = [each.task_sqnr_db for each in found.models if each.task_sqnr_db < LIMIT_DB] or [0.0]
    step = 10 * math.ceil((max(inexact) - min(inexact) + 1) / 70)
    low, exact = math.floor(min(inexact) / step) * step, (math.ceil(max(inexact) / step) + 1) * step

    def x(number: float) -> float:
        return LEFT + _INSET + math.log(number / least) / math.log(most / least) * (RIGHT - LEFT - 2 * _INSET)

    def y(decibels: float) -> float:
        return BOTTOM - (min(decibels, exact) - low) / (exact - low) * (BOTTOM - TOP)

    points: list[Point] = []
    for model in found.models:
        points.append(_labelled(model, x(value(model)), y(model.task_sqnr_db), points))
    y_ticks = [(y(each), "exact" if each == exact else f"{each} dB") for each in range(low, exact + 1, step)]
    return Plot(title, [(x(each), text(each)) for each in _round_numbers(least, most)], y_ticks, points)


def _labelled(model: ComparedModel, x: float, y: float, others: list[Point]) -> Point:
    """The label goes beside the point, in the nearest place that is free."""
    label = short_name(model.name, 28)
    width = _LETTER * len(label)

    def is_free(left: float, baseline: float) -> bool:
        boxes = [(each.label_x, _LETTER * len(each.label), each.label_y) for each in others]
        boxes += [(each.x - 6, 12, each.y + 4) for each in others]
        covers = any(
            left < start + size and start < left + width and abs(baseline - at) < _LINE for start, size, at in boxes
        )
        return not covers and LEFT <= left <= WIDTH - width and TOP - 4 <= baseline <= BOTTOM

    places = [(left, y + 4 + _LINE * n) for n in (0, -1, 1, -2, 2, -3, 3) for left in (x + 9, x - 9 - width)]
    return Point(model, x, y, label, *next((place for place in places if is_free(*place)), places[0]))


def _round_numbers(least: float, most: float) -> Iterator[float]:
    leads = (1, 1.5, 2, 3, 5, 7) if most < 8 * least else (1, 2, 5) if most < 200 * least else (1,)
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)))
    return (number for power in powers for lead in leads if least <= (number := lead * 10.0**power) <= most)


def _size_text(count: float) -> str:
    return f"{count / 1e6:g} MB" if count >= 1e6 else f"{count / 1e3:g} kB"
