"""The CuPy back end: launches csrc/kernels.cu on the input's device and the current stream, without waiting."""

import math
from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from fqtool.core.kernels.spec import GridRule, Layout

Array = Any

# CuPy adds -ftz=true itself, which flushes subnormal numbers as TensorFlow does.
OPTIONS = ("--fmad=false",)

_WARP, _BLOCK = 32, 256
_NULL = np.uint64(0)
# Threads are counted from the shape alone, never from the device, so sums are identical on every GPU.
_ELEMENTS_PER_THREAD = 16
_MOST_THREADS = 1 << 20
_MOST_REDUCING_THREADS = 1 << 18  # Each of them writes results for `fold` to read.
_FOLDED_PER_THREAD = 64


def source() -> str:
    """The kernels as one text. CuPy caches compiled code by its text, so a header left outside could go stale."""
    folder = files("fqtool.core.kernels") / "csrc"
    kernels, arithmetic = ((folder / name).read_text("utf-8") for name in ("kernels.cu", "arithmetic.h"))
    return kernels.replace('#include "arithmetic.h"', arithmetic)


@cache
def _kernel(name: str, device: int) -> Any:
    return cupy.RawModule(code=source(), options=OPTIONS).get_function(name)


def load() -> None:
    """Compile our kernels, and run one of CuPy's own, which unlike ours needs CUDA's headers."""
    _kernel("simulate", cupy.cuda.runtime.getDevice())
    cupy.asarray(np.zeros(1, np.float64)).astype(np.float32, "C").get()


def _threads(layout: Layout, share: int, most: int) -> Layout:
    """(groups, channels, lanes) with about `share` elements per thread, and `most` threads if the channels allow."""
    outer, channels, inner = layout
    wanted = max(1, min(-(-outer * inner // share), most // channels))  # For each channel.
    lanes = min(inner, -(-wanted // _WARP) * _WARP)  # A warp reads a stretch of one run, or whole runs side by side.
    return max(1, min(outer, wanted // lanes)), channels, lanes


def _launch(name: str, layout: Layout, threads: Layout, *arguments: object) -> None:
    walk = map(np.int64, (*layout, threads[0], threads[2]))
    blocks = -(-math.prod(threads) // _BLOCK)
    _kernel(name, cupy.cuda.runtime.getDevice())((blocks,), (_BLOCK,), (*arguments, *walk))


def _range_arguments(minima: Array, maxima: Array, rule: GridRule) -> tuple[object, ...]:
    (lows, low), (highs, high) = (
        (_NULL, np.float32(bound))
        if bound.ndim == 0 and not isinstance(bound, cupy.ndarray)
        else (cupy.asarray(bound), np.float32(0))
        for bound in (minima, maxima)
    )
    limits = np.float32(rule.lowest), np.float32(rule.highest)
    return lows, highs, low, high, np.int32(rule.form), *limits, np.int32(rule.clamp)


def _fold(partials: Array, layout: Layout, out: Array, *, min_max: bool) -> None:
    """Reduce two rows of `layout`, one result from each thread, to two rows with a result for each channel."""
    while layout[0] * layout[2] > _FOLDED_PER_THREAD:
        lanes = -(-layout[2] // _FOLDED_PER_THREAD)
        rows_per_thread = max(1, _FOLDED_PER_THREAD * lanes // layout[2])
        threads = -(-layout[0] // rows_per_thread), layout[1], lanes
        fewer = cupy.empty((2, *threads), np.float64)
        _launch("fold", layout, threads, partials, fewer, _NULL, np.int32(min_max))
        partials, layout = fewer, threads
    _launch("fold", layout, (1, layout[1], 1), partials, _NULL, out, np.int32(min_max))


def simulate(x: Array, layout: Layout, minima: Array, maxima: Array, rule: GridRule, out: Array) -> None:
    with x.device:
        threads = _threads(layout, _ELEMENTS_PER_THREAD, _MOST_THREADS)
        _launch("simulate", layout, threads, x, out, *_range_arguments(minima, maxima, rule))


def gradient(
    gradients: Array,
    x: Array,
    layout: Layout,
    minima: Array,
    maxima: Array,
    rule: GridRule,
    out: Array,
    sums: Array | None,
) -> None:
    with x.device:
        threads = _threads(layout, _ELEMENTS_PER_THREAD, _MOST_THREADS if sums is None else _MOST_REDUCING_THREADS)
        partials = _NULL if sums is None else cupy.empty((2, *threads), np.float64)
        _launch("gradient", layout, threads, gradients, x, out, partials, *_range_arguments(minima, maxima, rule))
        if sums is not None:
            _fold(partials, threads, sums, min_max=False)


def ranges(x: Array, layout: Layout, out: Array, threaded: bool) -> None:
    with x.device:
        threads = _threads(layout, _ELEMENTS_PER_THREAD, _MOST_REDUCING_THREADS)
        partials = cupy.empty((2, *threads), np.float64)
        _launch("ranges", layout, threads, x, partials)
        _fold(partials, threads, out, min_max=True)
