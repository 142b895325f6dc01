"""Interval arithmetic for one operator: its output range, and the effective range of each input."""

import math

from fqtool.core.base.intervals import UNBOUNDED, Interval, hull, magnitude, union
from fqtool.core.calibration.statistics import SENTINEL
from fqtool.core.graph.model import Operator
from fqtool.core.operators.roles import MONOTONE_ACTIVATIONS, spec_of
from fqtool.core.operators.spec import Flow


def propagate_forward(op: Operator, intervals: list[Interval]) -> Interval | None:
    """The output range for data inputs in these intervals, or None if it is not known."""
    flow = spec_of(op).flow
    if op.option("fusedActivationFunction"):
        return None
    if flow is Flow.MOVES:
        return union(intervals)
    if spec_of(op).negates:
        return -intervals[0][1], -intervals[0][0]
    if len(intervals) != 2:
        return None
    first, second = intervals
    if flow in (Flow.ADDS, Flow.SUBTRACTS):
        corners = [a + b if flow is Flow.ADDS else a - b for a in first for b in second]
    elif factor := second if flow is Flow.MULTIPLIES else _reciprocal(op, 0, second):
        corners = [a * b for a in first for b in factor]
    else:
        return None
    return None if any(map(math.isnan, corners)) else hull(corners)


def propagate_backward(
    op: Operator, position: int, own: Interval | None, other: Interval | None, after: Interval
) -> Interval:
    """An input's effective range, given the outputs'. `other` is the range of a second operand."""
    flow, (low, high) = spec_of(op).flow, after
    if after == UNBOUNDED or op.option("fusedActivationFunction") not in MONOTONE_ACTIVATIONS:
        return UNBOUNDED
    if flow in (Flow.MOVES, Flow.PICKS):
        return after
    if spec_of(op).negates:
        return -high, -low
    if own is None or other is None:
        return UNBOUNDED
    if factor := other if flow is Flow.MULTIPLIES else _reciprocal(op, position, other):
        return _factor_bounds(own, factor, after)
    if flow is Flow.ADDS:
        bounds = low - other[1], high - other[0]
    elif flow is Flow.SUBTRACTS:
        bounds = (other[0] - high, other[1] - low) if position else (low + other[0], high + other[1])
    else:
        return UNBOUNDED
    return UNBOUNDED if any(map(math.isnan, bounds)) else bounds


def _reciprocal(op: Operator, position: int, other: Interval) -> Interval | None:
    """A division is a product, if the other operand is a divisor that stays on one side of zero."""
    divides = spec_of(op).divisor == 1 - position and 0 < other[0] * other[1] < math.inf
    return (1 / other[1], 1 / other[0]) if divides else None


def _factor_bounds(own: Interval, other: Interval, after: Interval) -> Interval:
    """For a product with a factor of one sign, or of a sentinel and the 0-or-1 mask that switches it on."""
    if own[0] == own[1] and abs(own[0]) >= SENTINEL and magnitude(other) == 1 and other[0] * other[1] >= 0:
        return hull(limit / max(other, key=abs) for limit in after)
    if other[0] * other[1] > 0 and magnitude(other) < SENTINEL:
        return hull(limit / factor for limit in after for factor in other)
    return UNBOUNDED
