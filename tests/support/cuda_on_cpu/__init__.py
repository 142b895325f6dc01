"""A stand-in for the part of CuPy that fqtool uses, which runs the real CUDA source on the CPU.

Like CuPy, it refuses to convert between host and device unasked. It also checks each launch's argument types, and
that nothing was written outside an array.
"""

import ctypes
import math
import subprocess
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from support.paths import ROOT

__version__ = "on the CPU"
cuda = SimpleNamespace(runtime=SimpleNamespace(getDevice=lambda: 0, getDeviceCount=lambda: 1))
launches = []

_FENCE, _POISON = 4096, 0x7B


class Device(nullcontext):
    id = 0


class ndarray:  # noqa: N801
    device = Device()

    def __init__(self, values, fences=()):
        self._values, self._fences = values, fences
        self.shape, self.dtype, self.size, self.ndim = values.shape, values.dtype, values.size, values.ndim
        self.flags = SimpleNamespace(c_contiguous=values.flags.c_contiguous)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, index):
        return ndarray(self._values[index], self._fences)

    def __setitem__(self, index, other):
        self._values[index] = other._values

    def __float__(self):
        return float(self._values)

    def astype(self, dtype, order, copy=True):
        return (
            self if not copy and self.flags.c_contiguous and dtype == self.dtype else asarray(self.get().astype(dtype))
        )

    def fill(self, value):
        self._values.fill(value)

    def get(self):
        return self._values.copy()


def empty(shape, dtype):
    memory = np.full(math.prod(shape) * np.dtype(dtype).itemsize + 2 * _FENCE, _POISON, np.uint8)
    return ndarray(memory[_FENCE:-_FENCE].view(dtype).reshape(shape), (memory[:_FENCE], memory[-_FENCE:]))


def asarray(values):
    if isinstance(values, ndarray):
        return values
    array = empty(values.shape, values.dtype)
    array._values[...] = values
    return array


def may_share_memory(first, second):
    return np.may_share_memory(first._values, second._values)


@cache
def _library(code):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "source.cu").write_text(code)
        flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-fvisibility-inlines-hidden"]
        includes = [f"-I{folder}", f"-I{ROOT / 'core/kernels/csrc'}"]
        launcher, library = Path(__file__).with_name("launcher.cpp"), f"{folder}/kernels.so"
        subprocess.run(["c++", *flags, *includes, launcher, "-o", library], check=True)
        return ctypes.CDLL(library)


def _slot(argument, letter):
    if isinstance(argument, ndarray):
        assert argument.flags.c_contiguous
        assert argument.dtype.char.upper() == letter
        return np.uint64(argument._values.ctypes.data).tobytes()
    assert isinstance(argument, np.generic)
    assert (argument.dtype, argument) == (np.uint64, 0) if letter.isupper() else argument.dtype == np.dtype(letter)
    return argument.tobytes().ljust(8, b"\0")


class RawModule:
    def __init__(self, code, options):
        self._library = _library(code)

    def get_function(self, name):
        signature = self._library[f"signature_{name}"]
        signature.restype = ctypes.c_char_p

        def launch(grid, block, arguments):
            assert 0 < grid[0] < 2**31
            assert 0 < block[0] <= 1024
            slots = b"".join(_slot(*pair) for pair in zip(arguments, signature().decode(), strict=True))
            self._library[f"launch_{name}"](*grid, *block, slots)
            launches.append(name)
            assert all((fence == _POISON).all() for each in arguments for fence in getattr(each, "_fences", ()))

        return launch
