"""TensorFlow's `quantize_and_dequantize_v2`, which has no zero point, and its gradient.

Arrays, `out` and `name` are treated as in fake_quant.py, except that a NumPy array of float64 stays float64.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.kernels import dispatch
from fqtool.core.kernels.backends import is_on_gpu
from fqtool.core.kernels.dispatch import Array
from fqtool.core.kernels.spec import GridRule, RoundingForm

_ROUND_MODES = {"HALF_TO_EVEN": RoundingForm.SCALED_HALF_TO_EVEN, "HALF_UP": RoundingForm.SCALED_HALF_UP}


class QuantizeAndDequantizeGradients(NamedTuple):
    input_backprop: Array
    input_min_backprop: Array
    input_max_backprop: Array


def quantize_and_dequantize_v2(
    input: ArrayLike,
    input_min: ArrayLike,
    input_max: ArrayLike,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Round `input` to multiples of the smallest scale with which integers of `num_bits` cover the range.

    The range is [input_min, input_max] if `range_given`, and otherwise the data's. With an `axis`, each slice along it
    has its own.
    """
    rule = _rule(round_mode, dispatch.whole_number("num_bits", num_bits), signed_input, narrow_range, range_given)
    x = _input(input)
    layout = dispatch.layout_for(x, axis)
    if range_given:
        minima = dispatch.bound("input_min", input_min, x, axis)
        maxima = dispatch.bound("input_max", input_max, x, axis)
        _check_order(minima, maxima)
    else:
        minima, maxima = dispatch.ranges(x, layout)
    return dispatch.simulate(x, layout, minima, maxima, rule, out)


def quantize_and_dequantize_v2_gradient(
    gradients: ArrayLike,
    input: ArrayLike,
    input_min: ArrayLike,
    input_max: ArrayLike,
    axis: int | None = None,
    name: str | None = None,
    *,
    out: Array | None = None,
) -> QuantizeAndDequantizeGradients:
    """`gradients` where `input` lies within [input_min, input_max] and zero elsewhere; and zeros for the bounds."""
    x = _input(input)
    layout = dispatch.layout_for(x, axis)
    minima, maxima = dispatch.bound("input_min", input_min, x, axis), dispatch.bound("input_max", input_max, x, axis)
    rule = GridRule(RoundingForm.AS_GIVEN)
    results = dispatch.gradient(gradients, x, layout, minima, maxima, rule, out, summed=False)
    return QuantizeAndDequantizeGradients(*results)


def _input(values: ArrayLike) -> Array:
    is_double = getattr(values, "dtype", None) == np.float64
    if is_double and is_on_gpu(values):
        raise InputError("input is float64, but the GPU kernels compute in float32. Convert it, or pass a NumPy array.")
    return dispatch.floats("input", values, np.float64 if is_double else np.float32)


def _rule(round_mode: str, num_bits: int, signed: bool, narrow_range: bool, range_given: bool) -> GridRule:
    if round_mode not in _ROUND_MODES:
        raise InputError(f'round_mode "{round_mode}" is unknown. {suggestion(str(round_mode), _ROUND_MODES)}')
    most, kind = (61, "signed") if signed else (62, "unsigned")
    if not 1 <= num_bits <= most:
        raise InputError(f"num_bits must be from 1 to {most} for {kind} input, not {num_bits}.")
    highest = 2 ** (num_bits - bool(signed)) - 1
    lowest = -highest - (not narrow_range) if signed else 0
    return GridRule(_ROUND_MODES[round_mode], lowest, highest, bool(range_given))


def _check_order(minima: Array, maxima: Array) -> None:
    minima, maxima = (bound.get() if is_on_gpu(bound) else bound for bound in (minima, maxima))
    ordered = minima <= maxima
    if not (ordered.all() if minima.ndim else ordered):
        first = int(np.argmin(ordered))
        where = f" in channel {first}" if minima.ndim else ""
        low, high = minima.flat[first], maxima.flat[first]
        raise InputError(f"input_min must not exceed input_max, but they are {low!s} and {high!s}{where}.")
