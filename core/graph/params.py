"""The quantization parameters of an activation."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from fqtool.core.graph.model import Quantization, Tensor

_LEAST_SCALE = 1e-16  # The product of two scales stays a normal float32.


@dataclass(frozen=True)
class QuantParams:
    """A type with one scale and zero point."""

    dtype: DType
    scale: float = 0.0
    zero_point: int = 0

    @classmethod
    def covering(
        cls, interval: Interval, dtype: DType, *, symmetric: bool = False, least_scale: float = 0.0
    ) -> "QuantParams":
        """The finest encoding that holds the span and zero."""
        low, high = min(interval[0], 0.0), max(interval[1], 0.0)
        first, last = dtype.limits
        symmetric = symmetric or dtype is INT16
        step = max(-low, high) / last if symmetric else (high - low) / (last - first)
        scale = float(np.float32(max(step, least_scale, _LEAST_SCALE)))
        if symmetric:
            return cls(dtype, scale)
        spare = (last - first) - (high - low) / scale  # Steps to spare go to the sides that are in use.
        below = -low / scale + (spare * -low / (high - low) if low < 0 else 0)
        return cls(dtype, scale, min(first + round(below), last))

    @classmethod
    def of(cls, tensor: Tensor) -> "QuantParams":
        found = tensor.quantization
        return cls(tensor.dtype, float(found.scale[0]), int(found.zero_point[0])) if found else cls(tensor.dtype)

    @property
    def interval(self) -> Interval:
        """The least and the greatest real value that it holds."""
        if not self.scale:
            return -math.inf, math.inf
        first, last = self.dtype.limits
        return (first - self.zero_point) * self.scale, (last - self.zero_point) * self.scale

    @property
    def quantization(self) -> Quantization | None:
        return Quantization.of(self.scale, self.zero_point) if self.scale else None

    def shifted_to(self, dtype: DType) -> "QuantParams":
        """The same grid of real values in the other 8-bit type; any other encoding stays as it is."""
        if {self.dtype, dtype} != {INT8, UINT8}:
            return self
        return QuantParams(dtype, self.scale, self.zero_point + (128 if dtype is UINT8 else -128))


FLOAT = QuantParams(FLOAT32)
