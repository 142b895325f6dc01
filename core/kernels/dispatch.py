"""What the public kernels share: check the user's arrays, lay them out, and call the back end that they belong to."""

import numbers
import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fqtool.core.base.errors import InputError
from fqtool.core.kernels import recycling
from fqtool.core.kernels.backends import dense, for_array, is_on_gpu
from fqtool.core.kernels.spec import GridRule, Layout, layout_of

Array = Any  # Of NumPy or of CuPy.

_FLOAT32 = np.dtype(np.float32)  # Quicker to compare with than np.float32.


def array_module(array: Array) -> Any:
    return sys.modules["cupy"] if is_on_gpu(array) else np


def whole_number(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None


def floats(name: str, values: Any, dtype: DTypeLike = _FLOAT32) -> Array:
    """Real numbers of any type and strides as a dense array of `dtype`, on the device where they are."""
    if type(values) is np.ndarray and values.dtype == dtype and values.flags.carray:  # Fast path.
        return values
    on_gpu = is_on_gpu(values)
    try:
        array = values if on_gpu else np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype != dtype:
        if not np.can_cast(array.dtype, np.float64, "same_kind") and not isinstance(values, numbers.Real):
            raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
        with np.errstate(over="ignore"):
            array = array.astype(dtype, order="C")
    return array.astype(dtype, order="C", copy=False) if on_gpu else dense(array, None)


def layout_for(x: Array, axis: Any) -> Layout:
    return layout_of(x.shape, None if axis is None else whole_number("axis", axis))


def bound(name: str, values: Any, x: Array, axis: int | None) -> Array:
    """The range's min or max: a scalar, or with an axis, a value for each slice of `x` along it."""
    if type(values) is float and abs(values) < 1e38:  # The usual case, without the cost of a checked cast.
        array = np.array(values, x.dtype)
    else:
        array = floats(name, values, x.dtype)
        if is_on_gpu(array):
            _require_same_device(name, array, x)
    if axis is None and array.shape != ():
        raise InputError(f"{name} must be a scalar, but has shape {array.shape}. Ranges per channel need an axis.")
    if axis is not None and array.shape != (x.shape[axis],):
        raise InputError(
            f"{name} has shape {array.shape}, but must be a vector of {x.shape[axis]} values: "
            f"one for each slice along axis {axis} of the input, whose shape is {x.shape}."
        )
    return array


def _require_same_device(name: str, array: Array, x: Array) -> None:
    here, there = (f"GPU {each.device.id}" if is_on_gpu(each) else "the CPU" for each in (array, x))
    if here != there:
        raise InputError(f"{name} is on {here}, but the input is on {there}. Move them to one device.")


def _empty(shape: tuple[int, ...], x: Array) -> Array:
    if not is_on_gpu(x):
        return np.empty(shape, x.dtype)
    with x.device:
        return array_module(x).empty(shape, x.dtype)


def _destination(out: Array | None, x: Array, *other_inputs: Array) -> Array:
    """Where the back end writes: `out` itself, unless it is strided or overlaps an input at other positions."""
    if out is None:
        return _empty(x.shape, x) if is_on_gpu(x) else recycling.empty_like(x)
    on_gpu = is_on_gpu(out)
    if not on_gpu and not isinstance(out, np.ndarray):
        raise InputError(f"out must be a NumPy or CuPy array, not a {type(out).__name__}.")
    if on_gpu or is_on_gpu(x):
        _require_same_device("out", out, x)
    if out.shape != x.shape or out.dtype != x.dtype:
        raise InputError(f"out must be {x.dtype} of shape {x.shape}, but is {out.dtype} of shape {out.shape}.")
    flags = out.flags
    if not on_gpu and not flags.writeable:
        raise InputError("out is read-only. Pass an array that can be written.")
    if not flags.c_contiguous or not (on_gpu or flags.aligned):
        return _empty(x.shape, x)
    overlap = array_module(x).may_share_memory
    for source in (x, *other_inputs):
        if source is not out and overlap(source, out):
            return _empty(x.shape, x)
    return out


def _copy_to_out(result: Array, out: Array | None) -> Array:
    if out is None or out is result:
        return result
    out[...] = result
    return out


def simulate(x: Array, layout: Layout, minima: Array, maxima: Array, rule: GridRule, out: Array | None) -> Array:
    result = _destination(out, x)
    if x.size:
        for_array(x).simulate(x, layout, minima, maxima, rule, result)
    return _copy_to_out(result, out)


def gradient(
    gradients: Any,
    x: Array,
    layout: Layout,
    minima: Array,
    maxima: Array,
    rule: GridRule,
    out: Array | None,
    *,
    summed: bool,
) -> tuple[Array, Array, Array]:
    """The gradients of the input, the minima and the maxima. The last two are zeros unless `summed`."""
    gradients = floats("gradients", gradients, x.dtype)
    if is_on_gpu(gradients) or is_on_gpu(x):
        _require_same_device("gradients", gradients, x)
    if gradients.shape != x.shape:
        raise InputError(f"gradients has shape {gradients.shape}, but must have the input's shape, {x.shape}.")
    result, sums = _destination(out, x, gradients), _empty((2, *minima.shape), x)
    if not (summed and x.size):
        sums.fill(0)
    if x.size:
        for_array(x).gradient(gradients, x, layout, minima, maxima, rule, result, sums if summed else None)
    return _copy_to_out(result, out), sums[0, ...], sums[1, ...]


def ranges(x: Array, layout: Layout) -> tuple[Array, Array]:
    """The minimum and maximum of each channel."""
    bounds = _empty((2, layout[1]), x)
    if x.size:
        for_array(x).ranges(x, layout, bounds, True)
    return bounds[0], bounds[1]
