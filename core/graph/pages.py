"""Keep the memory of a pass over a large model near that of one tensor."""

import ctypes
import mmap
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.graph.model import Array

_MIN_BYTES = 1 << 20
_SPILLED_BYTES = 128 << 20
_ALIGNMENT = 64


def release_pages(data: Array | bytes) -> None:
    """If `data` is a view of a mapped file, hand the file's pages back. They are read again when next touched."""
    owner: object = data
    while not isinstance(owner, mmap.mmap | None):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is not None and np.asarray(data).nbytes >= _MIN_BYTES and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def release_heap() -> None:
    """glibc keeps what each thread has freed, which after many interpreters adds up to more than the model."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def spilling(sizes: list[int]) -> Iterator[Callable[[Array], Array]]:
    """A function that takes arrays of these sizes in bytes. If their sum is large, it moves each to a mapped file."""
    if sum(sizes) < _SPILLED_BYTES:
        yield lambda values: values
        return
    try:
        with tempfile.TemporaryFile() as file:
            file.truncate(sum(sizes) + _ALIGNMENT * len(sizes))
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

            def spill(values: Array) -> Array:
                start = file.seek(file.tell() + -file.tell() % _ALIGNMENT)
                file.write(values.data)
                file.flush()
                return np.frombuffer(mapped, values.dtype, values.size, start).reshape(values.shape)

            yield spill
    except OSError as error:
        raise InputError(
            f"cannot keep {sum(sizes):,} bytes of weights in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with that much room."
        ) from None
