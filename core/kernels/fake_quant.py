"""TensorFlow's FakeQuant operations and their gradients, equal to its CPU kernels bit for bit.

Each takes NumPy or CuPy arrays of any strides, computes in float32, and returns arrays on the input's device. `out`
receives the result that is shaped like the input, and may be an input itself. `name` is accepted and ignored.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fqtool.core.base.errors import InputError
from fqtool.core.kernels import dispatch, reference
from fqtool.core.kernels.dispatch import Array
from fqtool.core.kernels.spec import GridRule, Layout, RoundingForm

_Operands = tuple[Array, Layout, Array, Array]


class FakeQuantGradients(NamedTuple):
    backprops_wrt_input: Array
    backprop_wrt_min: Array
    backprop_wrt_max: Array


class NudgedRange(NamedTuple):
    """The quantization levels: from `min` to `max`, `step` apart. Each is shaped like the bounds."""

    min: Array
    max: Array
    step: Array
    zero_point: Array


def fake_quant_with_min_max_args(
    inputs: ArrayLike,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Round `inputs` to 2**num_bits levels over [min, max], nudged so that zero is exactly representable."""
    rule = _rule(RoundingForm.NUDGED_MULTIPLY, num_bits, narrow_range)
    return dispatch.simulate(*_ordered_operands(inputs, min, max), rule, out)


def fake_quant_with_min_max_args_gradient(
    gradients: ArrayLike,
    inputs: ArrayLike,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """`gradients` where `inputs` lie within the nudged range, bounds included, and zero elsewhere."""
    rule = _rule(RoundingForm.NUDGED_MULTIPLY, num_bits, narrow_range)
    return dispatch.gradient(gradients, *_ordered_operands(inputs, min, max), rule, out, summed=False)[0]


def fake_quant_with_min_max_vars(
    inputs: ArrayLike,
    min: ArrayLike,
    max: ArrayLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Like `fake_quant_with_min_max_args`, for learned bounds: their order is not checked, and [0, 0] gives zeros."""
    rule = _rule(RoundingForm.NUDGED_DIVIDE, num_bits, narrow_range)
    return dispatch.simulate(*_operands(inputs, min, max, None), rule, out)


def fake_quant_with_min_max_vars_gradient(
    gradients: ArrayLike,
    inputs: ArrayLike,
    min: ArrayLike,
    max: ArrayLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    out: Array | None = None,
) -> FakeQuantGradients:
    """The inputs' gradients, and the sums of `gradients` below and above the nudged range for `min` and `max`."""
    rule = _rule(RoundingForm.NUDGED_DIVIDE, num_bits, narrow_range)
    return FakeQuantGradients(*dispatch.gradient(gradients, *_operands(inputs, min, max, None), rule, out, summed=True))


def fake_quant_with_min_max_vars_per_channel(
    inputs: ArrayLike,
    min: ArrayLike,
    max: ArrayLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    axis: int = -1,
    out: Array | None = None,
) -> Array:
    """Like `fake_quant_with_min_max_vars`, with a range for each slice along `axis`."""
    rule = _rule(RoundingForm.NUDGED_MULTIPLY, num_bits, narrow_range)
    return dispatch.simulate(*_operands(inputs, min, max, dispatch.whole_number("axis", axis)), rule, out)


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: ArrayLike,
    inputs: ArrayLike,
    min: ArrayLike,
    max: ArrayLike,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
    *,
    axis: int = -1,
    out: Array | None = None,
) -> FakeQuantGradients:
    """Like `fake_quant_with_min_max_vars_gradient`, with sums for each slice along `axis`."""
    rule = _rule(RoundingForm.NUDGED_MULTIPLY, num_bits, narrow_range)
    operands = _operands(inputs, min, max, dispatch.whole_number("axis", axis))
    return FakeQuantGradients(*dispatch.gradient(gradients, *operands, rule, out, summed=True))


def nudged_range(min: ArrayLike, max: ArrayLike, num_bits: int = 8, narrow_range: bool = False) -> NudgedRange:
    """The range that the functions above use in place of [min, max]."""
    rule = _rule(RoundingForm.NUDGED_MULTIPLY, num_bits, narrow_range)
    minima, maxima = dispatch.floats("min", min), dispatch.floats("max", max)
    with np.errstate(all="ignore"):
        grid = reference.make_grid(minima, maxima, rule)
    fields = grid.low, grid.high, grid.step, grid.zero + rule.lowest
    return NudgedRange(*(np.where(grid.off, 0, field).reshape(minima.shape) for field in fields))


def _rule(form: RoundingForm, num_bits: int, narrow_range: bool) -> GridRule:
    return _cached_rule(form, dispatch.whole_number("num_bits", num_bits), bool(narrow_range))


@cache
def _cached_rule(form: RoundingForm, num_bits: int, narrow_range: bool) -> GridRule:
    if not 2 <= num_bits <= 16:
        raise InputError(f"num_bits must be from 2 to 16, not {num_bits}.")
    return GridRule(form, int(narrow_range), 2**num_bits - 1)


def _operands(inputs: ArrayLike, min: ArrayLike, max: ArrayLike, axis: int | None) -> _Operands:
    x = dispatch.floats("inputs", inputs)
    return x, dispatch.layout_for(x, axis), dispatch.bound("min", min, x, axis), dispatch.bound("max", max, x, axis)


def _ordered_operands(inputs: ArrayLike, min: float, max: float) -> _Operands:
    x, layout, minimum, maximum = _operands(inputs, min, max, None)
    if not float(minimum) < float(maximum):
        raise InputError(f"min must be less than max in float32, but min is {minimum!s} and max is {maximum!s}.")
    return x, layout, minimum, maximum
