"""Arithmetic on ranges."""

import math
from collections.abc import Iterable

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)


def clamp(interval: Interval, bounds: Interval) -> Interval:
    return min(max(interval[0], bounds[0]), bounds[1]), max(min(interval[1], bounds[1]), bounds[0])


def union(intervals: list[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def hull(values: Iterable[float]) -> Interval:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def width(interval: Interval) -> float:
    """The width after extending the interval to zero, which every quantized range includes."""
    return max(interval[1], 0.0) - min(interval[0], 0.0)


def magnitude(interval: Interval) -> float:
    return max(abs(interval[0]), abs(interval[1]))
