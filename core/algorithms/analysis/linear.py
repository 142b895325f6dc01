"""See a convolution or a dense layer as groups of plain matrix products."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.operators.roles import constant_weights, spec_of
from fqtool.core.operators.spec import Flow

_VALID_PADDING = 1


@dataclass(frozen=True, eq=False)
class Linear:
    op: Operator
    input: Tensor
    tensor: Tensor  # The weights.
    axis: int  # Of the weights' output channels.
    groups: int
    channels: int  # Of the input.
    taps: tuple[int, int]

    @classmethod
    def of(cls, op: Operator) -> "Linear | None":
        found = constant_weights(op)
        if not found or not found[0].required or found[0].data is None or op.option("weightsFormat"):
            return None
        where, weights = found
        data, shape = op.present[found[0].data], weights.shape
        if data.dtype is not FLOAT32 or data.data is not None or len(shape) not in (2, 4):
            return None
        if len(shape) == 2:
            return cls(op, data, weights, 0, 1, shape[1], (1, 1))
        if len(data.shape) != 4:
            return None
        groups = data.shape[3] if where.axis else data.shape[3] // shape[3]
        return cls(op, data, weights, where.axis, groups, data.shape[3], (shape[1], shape[2]))

    @classmethod
    def of_gain(cls, op: Operator) -> "Linear | None":
        """A product with one constant for each channel, as the depthwise layer that it is."""
        if spec_of(op).flow is not Flow.MULTIPLIES or op.outputs[0].dtype is not FLOAT32:
            return None
        data, gain = sorted(op.present, key=lambda tensor: tensor.data is not None)
        if data.data is not None or gain.data is None or not data.shape[-1:] == gain.shape[-1:] == (gain.data.size,):
            return None
        return cls(op, data, gain, len(gain.shape) - 1, gain.data.size, gain.data.size, (1, 1))

    @property
    def has_rows(self) -> bool:
        """Whether each output position is one row of inputs times the weights. A transposed convolution's is not."""
        return self.op.inputs[0] is self.input

    def matrix(self, weights: Array) -> Array:
        """Weights of the tensor's shape as [group, output, tap, input]."""
        outputs = weights.shape[self.axis]
        return np.moveaxis(weights, self.axis, 0).reshape(
            self.groups, outputs // self.groups, -1, self.channels // self.groups
        )

    def tensor_of(self, matrix: Array) -> Array:
        shape = self.tensor.shape
        first = matrix.reshape(shape[self.axis], *shape[: self.axis], *shape[self.axis + 1 :])
        return np.ascontiguousarray(np.moveaxis(first, 0, self.axis))

    def rows(self, values: Array, count: int, draw: int, zero: int = 0) -> Array:
        """Up to `count` of one sample's input rows, as [row, tap, channel]. Each `draw` picks other ones."""
        table = values.reshape(-1, self.channels)
        if len(self.tensor.shape) == 2:
            return table[_spread(len(table), count, draw), np.newaxis]
        strides, dilations = (
            (self.op.option(f"{name}H{end}", 1), self.op.option(f"{name}W{end}", 1))
            for name, end in (("stride", ""), ("dilation", "Factor"))
        )
        windows = _windows(values.shape[:3], self.taps, strides, dilations, self.op.option("padding") == _VALID_PADDING)
        picked = windows[_spread(len(windows), count, draw)]
        rows: Array = table[picked]
        if self.taps != (1, 1):
            rows[picked < 0] = zero
        return rows


def _spread(total: int, count: int, draw: int) -> Array:
    """Evenly spread positions that fall into no pattern with an image's rows: multiples of the golden ratio."""
    if total <= count:
        return np.arange(total)
    return (np.arange(draw * count, (draw + 1) * count) * 0.6180339887498949 % 1 * total).astype(np.intp)


@lru_cache(maxsize=8)
def _windows(
    shape: tuple[int, int, int],
    taps: tuple[int, int],
    strides: tuple[int, int],
    dilations: tuple[int, int],
    valid: bool,
) -> Array:
    """For each output position, the input position under each tap, or -1 in the padding."""
    places = []
    for size, count, stride, dilation in zip(shape[1:], taps, strides, dilations, strict=True):
        reach = (count - 1) * dilation + 1
        outputs = (size - reach) // stride + 1 if valid else -(-size // stride)
        before = 0 if valid else max((outputs - 1) * stride + reach - size, 0) // 2
        place = np.arange(outputs)[:, None] * stride - before + np.arange(count) * dilation
        places.append(np.where(place < size, place, -1))
    down, across = places[0][:, None, :, None], places[1][None, :, None, :]
    images = np.arange(shape[0]).reshape(-1, 1, 1, 1, 1) * shape[1] * shape[2]
    return np.where((down < 0) | (across < 0), -1, images + down * shape[2] + across).reshape(-1, taps[0] * taps[1])
