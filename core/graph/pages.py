"""Keep the memory of a pass over a large model near that of one tensor."""

import mmap

import numpy as np

from fqtool.core.graph.model import Array

_MIN_BYTES = 1 << 20


def release_pages(data: Array | bytes) -> None:
    """If `data` is a view of a mapped file, hand the file's pages back. They are read again when next touched."""
    owner: object = data
    while not isinstance(owner, mmap.mmap | None):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is not None and np.asarray(data).nbytes >= _MIN_BYTES and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
