"""The quantization parameters of an activation."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from fqtool.core.graph.model import Quantization, Tensor

_MIN_SCALE = 1e-16  # The product of two scales stays a normal float32.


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
        """The parameters with the smallest scale whose range covers the interval and zero."""
        low, high = min(interval[0], 0.0), max(interval[1], 0.0)
        qmin, qmax = dtype.limits
        symmetric = symmetric or dtype is INT16
        needed = max(-low, high) / qmax if symmetric else (high - low) / (qmax - qmin)
        scale = float(np.float32(max(needed, least_scale, _MIN_SCALE)))
        if symmetric:
            return cls(dtype, scale)
        spare = (qmax - qmin) - (high - low) / scale  # Unused levels, shared in proportion between both signs.
        below = -low / scale + (spare * -low / (high - low) if low < 0 else 0)
        return cls(dtype, scale, min(qmin + round(below), qmax))

    @classmethod
    def of(cls, tensor: Tensor) -> "QuantParams":
        found = tensor.quantization
        return cls(tensor.dtype, float(found.scale[0]), int(found.zero_point[0])) if found else cls(tensor.dtype)

    @property
    def interval(self) -> Interval:
        """The minimum and maximum representable real values."""
        if not self.scale:
            return -math.inf, math.inf
        qmin, qmax = self.dtype.limits
        return (qmin - self.zero_point) * self.scale, (qmax - self.zero_point) * self.scale

    @property
    def quantization(self) -> Quantization | None:
        return Quantization.of(self.scale, self.zero_point) if self.scale else None

    def shifted_to(self, dtype: DType) -> "QuantParams":
        """The same grid of real values in the other 8-bit type; parameters of other types are unchanged."""
        if {self.dtype, dtype} != {INT8, UINT8}:
            return self
        return QuantParams(dtype, self.scale, self.zero_point + (128 if dtype is UINT8 else -128))


FLOAT = QuantParams(FLOAT32)
