"""Conversion between real values and integers: real = (integer - zero_point) * scale.

`scale` and `zero_point` are each one value, or one for each slice along `axis`. These use one thread, release the GIL
on the native back end, and need little memory beside the result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fqtool.core.kernels import reference
from fqtool.core.kernels.backends import NATIVE_INTEGERS, cpu, dense
from fqtool.core.kernels.spec import layout_of

Array = NDArray[Any]
_CHUNK = 1 << 18  # Elements in the largest temporary array.


def quantize(
    x: NDArray[np.float32],
    scale: ArrayLike,
    zero_point: ArrayLike,
    low: int,
    high: int,
    dtype: DTypeLike,
    axis: int | None = None,
) -> Array:
    """clip(rint(x / scale) + zero_point, low, high) in float32, with ties to even. NaN becomes the zero point."""
    x = np.asarray(x)
    out = np.empty(x.shape, dtype)
    kernel = (cpu() if out.dtype in NATIVE_INTEGERS else reference).quantize
    _convert(kernel, x, np.float32, dense(scale), dense(zero_point), axis, out, low, high)
    return out


def dequantize(q: Array, scale: ArrayLike, zero_point: ArrayLike, axis: int | None = None) -> NDArray[np.float32]:
    """(q - zero_point) * scale, for integers of any width."""
    q = np.asarray(q)
    out = np.empty(q.shape, np.float32)
    if q.dtype in NATIVE_INTEGERS:  # float32 holds their differences exactly.
        _convert(cpu().dequantize, q, q.dtype, dense(scale), dense(zero_point), axis, out)
    else:
        _convert(reference.dequantize, q, np.int64, dense(scale), dense(zero_point, np.int64), axis, out)
    return out


def _convert(
    kernel: Callable[..., None],
    source: Array,
    dtype: DTypeLike,
    scales: Array,
    zero_points: Array,
    axis: int | None,
    out: Array,
    *limits: int,
) -> None:
    """Run `kernel` on `source` as `dtype`, in chunks if it would otherwise make large copies."""
    if scales.size == zero_points.size == 1:
        axis = None
    layout = layout_of(source.shape, axis)
    if not {scales.size, zero_points.size} <= {1, layout[1]}:
        raise ValueError(
            f"{scales.size} scales and {zero_points.size} zero points do not fit axis {axis} of shape {source.shape}"
        )
    is_native = kernel.__module__ != reference.__name__
    needs_no_copy = is_native and source.dtype == dtype and source.flags.c_contiguous and source.flags.aligned
    if source.size <= _CHUNK or needs_no_copy:
        if source.size:
            kernel(dense(source, dtype), layout, scales, zero_points, out, *limits)
        return

    # Split along the first axis longer than 1, so that the chunks of `out` stay contiguous.
    split_axis = next(index for index, length in enumerate(source.shape) if length > 1)
    per_channel = axis is not None and split_axis == axis % source.ndim
    rows = max(1, _CHUNK * source.shape[split_axis] // source.size)
    for start in range(0, source.shape[split_axis], rows):
        part = slice(start, start + rows)
        chunk = (slice(None),) * split_axis + (part,)
        scale, zero_point = (v.ravel()[part] if per_channel and v.size > 1 else v for v in (scales, zero_points))
        _convert(kernel, source[chunk], dtype, scale, zero_point, axis, out[chunk], *limits)
