"""The plain values that describe a call to any back end. csrc/ mirrors them field for field."""

import math
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from fqtool.core.base.errors import InputError

# Any array is (outer, channels, inner) around its channel axis. Per tensor, there is one channel.
Layout = tuple[int, int, int]


@lru_cache(maxsize=256)
def layout_of(shape: tuple[int, ...], axis: int | None) -> Layout:
    if axis is None:
        return 1, 1, math.prod(shape)
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis {axis} does not exist in an array of shape {shape}. Name one of its {len(shape)} axes.")
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


class RoundingForm(IntEnum):
    """How a range becomes a grid of levels, and how a value finds its level."""

    NUDGED_MULTIPLY = 0  # fake_quant_with_min_max_args and _vars_per_channel
    NUDGED_DIVIDE = 1  # fake_quant_with_min_max_vars, which differs near ties
    SCALED_HALF_TO_EVEN = 2  # quantize_and_dequantize_v2
    SCALED_HALF_UP = 3
    AS_GIVEN = 4  # Its gradient, which has bounds and no levels


class GridRule(NamedTuple):
    form: RoundingForm
    lowest: int = 0  # The minimum and maximum of the simulated integer type.
    highest: int = 0
    clamp: bool = True
