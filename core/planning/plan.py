"""A plan: how each operator runs, and how it wants each of its tensors stored."""

import math
from dataclasses import dataclass, field

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from fqtool.core.graph.model import Array, Operator, Quantization, Subgraph, Tensor
from fqtool.core.graph.record import Range
from fqtool.core.notes import Note
from fqtool.core.operators.targets import Granularity

_LEAST_SCALE = 1e-16  # The product of two scales stays a normal float32.


@dataclass(frozen=True)
class Encoding:
    """A type with one scale and zero point."""

    dtype: DType
    scale: float = 0.0
    zero_point: int = 0

    @classmethod
    def covering(cls, span: Range, dtype: DType, *, symmetric: bool = False, least_scale: float = 0.0) -> "Encoding":
        """The finest encoding that holds the span and zero."""
        low, high = min(span[0], 0.0), max(span[1], 0.0)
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
    def of(cls, tensor: Tensor) -> "Encoding":
        found = tensor.quantization
        return cls(tensor.dtype, float(found.scale[0]), int(found.zero_point[0])) if found else cls(tensor.dtype)

    @property
    def span(self) -> Range:
        """The least and the greatest real value that it holds."""
        if not self.scale:
            return -math.inf, math.inf
        first, last = self.dtype.limits
        return (first - self.zero_point) * self.scale, (last - self.zero_point) * self.scale

    @property
    def quantization(self) -> Quantization | None:
        return Quantization.of(self.scale, self.zero_point) if self.scale else None

    def shifted_to(self, dtype: DType) -> "Encoding":
        """The same grid of real values in the other 8-bit type; any other encoding stays as it is."""
        if {self.dtype, dtype} != {INT8, UINT8}:
            return self
        return Encoding(dtype, self.scale, self.zero_point + (128 if dtype is UINT8 else -128))


FLOAT = Encoding(FLOAT32)


@dataclass(frozen=True)
class Style:
    """The type that an operator computes in, and the form of its weights."""

    compute: DType = FLOAT32
    weights: DType = FLOAT32
    granularity: Granularity = "channel"
    block_size: int = 0
    hybrid: bool = False  # A float operator reads the integer weights itself, without a DEQUANTIZE.
    repeat_scale: bool = False  # The kernel needs a scale for each channel, even where they are all one.
    reason: str = ""  # Why it runs in float although an integer type was asked for.

    @property
    def is_integer(self) -> bool:
        return self.compute is not FLOAT32


@dataclass(frozen=True, eq=False)
class Rounded:
    """A layer's weights as integers, and the bias that goes with them."""

    values: Array  # int8 in the weights' shape, whatever the width in which they are stored.
    scale: Array  # One in all, one for each channel, or [rows, blocks].
    bias: Array | None  # In real units.


@dataclass
class Step:
    """How one operator runs. None leaves a tensor as it is, or to the code that rounds weights and biases."""

    style: Style
    inputs: list[Encoding | None]
    outputs: list[Encoding | None]
    intermediates: list[Encoding] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Group:
    """Activations that share an encoding which nothing but their values decides."""

    tensors: list[Tensor]
    span: Range
    dtype: DType
    symmetric: bool


@dataclass
class Plan:
    steps: dict[Operator, Step]
    inputs: dict[Subgraph, list[Encoding | None]]
    outputs: dict[Subgraph, list[Encoding | None]]
    visible: dict[Tensor, Range]  # Of the tensors that are clipped because nothing downstream can tell.
    groups: list[Group]
    notes: list[Note]
    weights: dict[Operator, Rounded] = field(default_factory=dict)  # Where something beat rounding to nearest.
