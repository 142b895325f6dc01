"""Which back end does the work: CUDA for CuPy arrays, else the C extension if it was built, else NumPy."""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.notes import counted
from fqtool.core.kernels import reference

KERNELS_VARIABLE = "FQTOOL_KERNELS"
THREADS_VARIABLE = "FQTOOL_KERNEL_THREADS"
_NATIVE = "fqtool.core.kernels._native"
_MOST_THREADS = 8  # The kernels are memory-bound, and a few cores saturate the bandwidth.

# What the C extension takes as integers.
NATIVE_INTEGERS = frozenset(map(np.dtype, (np.int8, np.uint8, np.int16)))


def cpu_backends() -> tuple[str, ...]:
    """NumPy, then the instruction sets of the C extension that this processor has, the fastest last."""
    try:
        return ("numpy", *import_module(_NATIVE).instruction_sets())
    except ImportError:
        return ("numpy",)


def _selected() -> str:
    available = cpu_backends()
    backend = os.environ.get(KERNELS_VARIABLE, "").lower() or available[-1]
    if backend not in available:
        raise InputError(f'{KERNELS_VARIABLE} is "{backend}", which is not available. {suggestion(backend, available)}')
    return backend


def _threads() -> int:
    if given := os.environ.get(THREADS_VARIABLE):
        if not given.isdecimal() or not 1 <= int(given) <= 1024:
            raise InputError(f'{THREADS_VARIABLE} is "{given}". Set it to a whole number from 1 to 1024, or unset it.')
        return int(given)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS)


@cache
def cpu() -> ModuleType:
    """The back end for NumPy arrays. The environment is read on the first call."""
    if (backend := _selected()) == "numpy":
        return reference
    native = import_module(_NATIVE)
    native.configure(backend, _threads())
    return native


def is_on_gpu(array: object) -> bool:
    cupy = sys.modules.get("cupy")  # Whoever has such an array has imported it.
    return cupy is not None and isinstance(array, cupy.ndarray)


def for_array(array: Any) -> ModuleType:
    if is_on_gpu(array):
        return import_module("fqtool.core.kernels.cuda")
    return cpu() if array.dtype == np.float32 else reference


def dense(values: ArrayLike, dtype: DTypeLike | None = np.float32) -> NDArray[Any]:
    """`values` as the CPU back ends take them: C-contiguous and aligned. It copies only if it must."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def gpu_problem() -> str | None:
    """Why the CUDA back end cannot be used, if it cannot."""
    if "cupy" not in sys.modules and not find_spec("cupy"):
        return "CuPy is not installed; it comes with fqtool's [cuda] extra"
    problem = "CuPy finds no GPU"
    try:
        if not import_module("cupy").cuda.runtime.getDeviceCount():
            return problem
        problem = "CuPy finds a GPU but cannot compile for it; fqtool's [cuda] extra brings NVRTC and the headers"
        import_module("fqtool.core.kernels.cuda").load()
    except Exception as error:  # A missing library, driver or device: each has its own type.
        return f"{problem}: {' '.join(str(error).split())[:200]}"
    return None


def describe() -> list[str]:
    """A line for each back end, saying whether it is active and, if not, why."""
    if (backend := _selected()) != "numpy":
        native = f"{backend}, {counted(_threads(), 'thread')}"
    elif len(cpu_backends()) > 1:
        native = f"off ({KERNELS_VARIABLE} is numpy)"
    else:
        native = "off (the C extension is not built; install a C compiler, then fqtool again)"
    problem = gpu_problem()
    cuda = f"off ({problem})" if problem else f"CuPy {import_module('cupy').__version__}"
    return [f"NumPy kernels: NumPy {np.__version__}", f"Native kernels: {native}", f"CUDA kernels: {cuda}"]
