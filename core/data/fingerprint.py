"""Recognise a sample again without keeping it."""

import hashlib
import zlib

import numpy as np

from fqtool.core.data.spec import Sample

_SLICES = 8


def digest(sample: Sample) -> int:
    """A 64-bit hash of the values, the same on every machine. Models store these, so it must never change."""
    state = hashlib.sha1(usedforsecurity=False)
    for value in sample.values:
        state.update(value.size.to_bytes(8, "little"))
        if value.dtype.kind in "SUO":  # An array pads its strings to the longest, which is no part of the content.
            for item in value.ravel().tolist():
                text = item if isinstance(item, bytes) else str(item).encode()
                state.update(len(text).to_bytes(8, "little") + text)
        else:
            # CRC-32 is several times as fast as SHA-1, which then only has to mix the checksums of the slices.
            content = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).ravel().view(np.uint8).data
            step = len(content) // _SLICES + 1
            for start in range(0, len(content), step):
                state.update(zlib.crc32(content[start : start + step]).to_bytes(4, "little"))
    return int.from_bytes(state.digest()[:8], "little")
