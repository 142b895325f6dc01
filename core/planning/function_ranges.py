"""Effective ranges in an elementwise function of one tensor, found by clipping each of its tensors on a grid.

No single operator of x * sigmoid(x) shows that the values under -8 do not matter, and so it is with GELU, Mish and the
unpicked branch of a SELECT. The function as a whole shows it, however it is spelled.
"""

from bisect import bisect_left
from functools import lru_cache, partial

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval, width
from fqtool.core.passes.elementwise import Step, evaluate, grid

_LEAST_CUT = 0.1  # Of a range's width. Clipping less gains under 1 dB.


@lru_cache(4096)  # Tuning plans the same graph many times.
def effective_ranges(
    steps: tuple[Step, ...], interval: Interval, tolerances: tuple[tuple[int, float], ...]
) -> dict[int, Interval]:
    """By position among the function's values, for an argument in `interval`.

    `tolerances` gives the position of each value that is read elsewhere, and by how much it may change.
    """
    argument, allowed = grid(steps, interval), dict(tolerances)
    exact = evaluate(steps, argument)
    found: dict[int, Interval] = {}

    def is_within(clips: dict[int, Interval], slack: float) -> bool:
        values = evaluate(steps, argument, clips)
        return all(np.abs(values[n] - exact[n]).max() <= slack * most for n, most in tolerances)

    def is_harmless(position: int, sign: int, reach: float) -> bool:
        """Both alone and with the others, since the planner may apply only some of the ranges."""
        low, high = found.get(position, UNBOUNDED)
        clip = {position: (low, reach) if sign > 0 else (-reach, high)}
        return is_within(clip, 1) and (not found or is_within(found | clip, 2))

    if not all(np.isfinite(exact[position]).all() for position in allowed):
        return found
    for position, values in enumerate(exact):
        if position in allowed or not (finite := values[np.isfinite(values)]).size:
            continue
        own = float(finite.min()), float(finite.max())
        for sign in (-1, 1):
            reaches = np.unique(np.maximum(np.append(sign * finite, 0), 0))
            reaches = reaches[reaches < reaches[-1] - _LEAST_CUT * width(own)].tolist()
            test = partial(is_harmless, position, sign)
            if reaches and test(reaches[-1]):
                least, (low, high) = bisect_left(reaches, True, key=test), found.get(position, UNBOUNDED)
                # Two more values cover the gap, as the grid's points may come in pairs. A range ends at zero anyway.
                reach = reaches[min(least + 2 * bool(least), len(reaches) - 1)]
                found[position] = (low, reach) if sign > 0 else (-reach, high)
    return found
