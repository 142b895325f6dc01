"""The element types of tensors."""

from enum import IntEnum
from typing import Any

import numpy as np


class DType(IntEnum):
    """A tensor's type, numbered as in the file format."""

    FLOAT32 = 0
    FLOAT16 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    STRING = 5
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT64 = 10
    COMPLEX128 = 11
    UINT64 = 12
    RESOURCE = 13
    VARIANT = 14
    UINT32 = 15
    UINT16 = 16
    INT4 = 17
    BFLOAT16 = 18
    INT2 = 19
    UINT4 = 20
    FLOAT8_E4M3FN = 21
    FLOAT8_E5M2 = 22

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @property
    def is_plain(self) -> bool:
        """Whether a NumPy array holds it just as the file does."""
        return self in _NUMPY

    @property
    def numpy(self) -> np.dtype[Any]:
        """The type of a constant's data: its own where it is plain, else raw bytes."""
        return _NUMPY.get(self, _NUMPY[DType.UINT8])

    @property
    def limits(self) -> tuple[int, int]:
        """The minimum and maximum of an integer type."""
        if self is DType.INT4:
            return -8, 7
        info = np.iinfo(self.numpy)
        return int(info.min), int(info.max)


_PLAIN = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128"
_NUMPY: dict[DType, np.dtype[Any]] = {DType[name.upper()]: np.dtype(name) for name in _PLAIN.split()}

FLOAT32, FLOAT16 = DType.FLOAT32, DType.FLOAT16
INT4, INT8, UINT8, INT16, INT32, INT64 = DType.INT4, DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.INT64
