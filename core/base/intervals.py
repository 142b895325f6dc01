"""Arithmetic on ranges."""

import math
from collections.abc import Iterable

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)


def clamp(span: Range, bounds: Range) -> Range:
    return min(max(span[0], bounds[0]), bounds[1]), max(min(span[1], bounds[1]), bounds[0])


def union(spans: list[Range]) -> Range:
    return min(low for low, _ in spans), max(high for _, high in spans)


def hull(values: Iterable[float]) -> Range:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def width(span: Range) -> float:
    """With zero, which every encoding holds."""
    return max(span[1], 0.0) - min(span[0], 0.0)


def magnitude(span: Range) -> float:
    return max(abs(span[0]), abs(span[1]))
