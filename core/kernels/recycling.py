"""Memory for large results, reused once the last result is gone.

The system zeroes each fresh page on its first use, which takes about as long as a kernel does.
"""

import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_BYTES = 2 << 20  # The allocator reuses smaller blocks well enough.
_MOST_BYTES = 256 << 20  # No more than this is ever held back.
_CACHE_LINE = 64

_spare: deque[NDArray[np.uint8]] = deque(maxlen=1)


def empty_like(x: NDArray[Any]) -> NDArray[Any]:
    if not _LEAST_BYTES <= x.nbytes <= _MOST_BYTES:
        return np.empty(x.shape, x.dtype)
    block = _block(x.nbytes)
    # Behind a memoryview, `owner` and not `block` is the base of every view, so it lives until the last has gone.
    owner = np.frombuffer(block.data, x.dtype)
    weakref.finalize(owner, _spare.append, block).atexit = False
    return owner.reshape(x.shape)


def _block(size: int) -> NDArray[np.uint8]:
    with suppress(IndexError):
        if (block := _spare.pop()).size == size:
            return block
    block = np.empty(size + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return block[start : start + size]
