"""Line search for the range whose rounding and saturation cost least together, in few measurements."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fqtool.core.algorithms.range_search.costs import RangeCosts
from fqtool.core.base.intervals import Interval, width

MOST_PROBES = 6  # For the min, and again for the max.
_STRIDE = 2**0.125
_MOST_STRIDES = 40
_EXCEEDANCE = 0.03  # The assumed chance that unseen samples reach `ahead` strides further than these.
_TAIL_WIDTHS = -math.log(_EXCEEDANCE)  # How far that is in an exponential tail.
_MOST_AHEAD = 4
_NEGLIGIBLE = 0.01


def line_search(
    interval: Interval, costs: RangeCosts, rounding: float, saturation: Callable[[Interval], float], least_gain: float
) -> Interval:
    """Move the min and the max inwards, or out to the range of least MSE, if that saves `least_gain` of the cost.

    `rounding` is the cost of rounding over `interval`.
    """
    if not width(interval):
        return interval
    symmetric, widest, unit = costs.group.symmetric, costs.by_mse(), rounding / width(interval) ** 2
    for side in (int(interval[1] >= -interval[0]),) if symmetric else (1, 0):
        if abs(interval[side]) >= width(interval) / 4 and not (costs.keeps_top and (side or symmetric)):
            outer = int(math.log(max(widest[side] / interval[side], 1), _STRIDE) + 1e-6)
            ahead = min(int(math.log(1 + _TAIL_WIDTHS * costs.tails[side], _STRIDE)) + 1, _MOST_AHEAD)
            row = [_moved(interval, side, strides, symmetric) for strides in range(-outer, _MOST_STRIDES)]
            interval = _cheapest(row, outer, ahead, unit, saturation, least_gain)
    return interval


def _moved(interval: Interval, side: int, strides: int, both: bool) -> Interval:
    low, high = (end * _STRIDE**-strides if both or place == side else end for place, end in enumerate(interval))
    return low, high


def _cheapest(
    row: list[Interval], start: int, ahead: int, unit: float, saturation: Callable[[Interval], float], least_gain: float
) -> Interval:
    """The best of ever narrower ranges. `unit` is the cost of rounding over a width of 1.

    Saturation grows smoothly, so it is interpolated, and measured only where the best seems to be.
    """
    rounding = unit * np.square([width(each) for each in row])
    known = {-1: 0.0, start: saturation(row[start])}

    def best(last: int) -> int:
        places = sorted(known)
        curve = np.interp(np.arange(len(row)), places, [known[place] ** 0.25 for place in places]) ** 4
        costs = (rounding + curve)[:-ahead] + _EXCEEDANCE * curve[ahead:]
        costs[start] *= 1 - least_gain
        return int(np.argmin(costs[: max(last, start) + 1]))

    for _ in range(MOST_PROBES):
        guess = best(start + max(3 * (max(known) - start), 2))
        wanted = [guess + ahead, guess]
        for below, above in pairwise(sorted(known)[1:]):
            if known[below] < _NEGLIGIBLE * rounding[below] and _EXCEEDANCE * known[above] > rounding[above]:
                wanted.insert(0, (below + above) // 2)  # The cost jumps somewhere between the two, so bisect.
        if not (unknown := [place for place in wanted if place not in known]):
            break
        known[unknown[0]] = saturation(row[unknown[0]])
    return row[best(max(known) - ahead)]
