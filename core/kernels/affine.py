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
_PIECE = 1 << 18  # Elements in the largest temporary array.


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
    """Run `kernel` on `source` as `dtype`, a piece at a time if it would otherwise make large copies."""
    if scales.size == zero_points.size == 1:
        axis = None
    layout = layout_of(source.shape, axis)
    if not {scales.size, zero_points.size} <= {1, layout[1]}:
        raise ValueError(
            f"{scales.size} scales and {zero_points.size} zero points do not fit axis {axis} of shape {source.shape}"
        )
    if source.size <= _PIECE or (
        kernel.__module__ != reference.__name__
        and source.dtype == dtype
        and source.flags.c_contiguous
        and source.flags.aligned
    ):
        if source.size:
            kernel(dense(source, dtype), layout, scales, zero_points, out, *limits)
        return

    cut = next(index for index, length in enumerate(source.shape) if length > 1)  # Pieces of `out` stay contiguous.
    cuts_channels = axis is not None and cut == axis % source.ndim
    rows = max(1, _PIECE * source.shape[cut] // source.size)
    for start in range(0, source.shape[cut], rows):
        part = slice(start, start + rows)
        piece = (slice(None),) * cut + (part,)
        scale, zero_point = (v.ravel()[part] if cuts_channels and v.size > 1 else v for v in (scales, zero_points))
        _convert(kernel, source[piece], dtype, scale, zero_point, axis, out[piece], *limits)
