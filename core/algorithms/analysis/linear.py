"""See a convolution, a dense layer or a product with a constant matrix as groups of plain matrix products."""

from dataclasses import dataclass

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.operators.roles import channel_axis, constant_weights, spec_of
from fqtool.core.operators.spec import Flow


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
        if not found or found[0].data is None or op.option("weightsFormat") or op.option("adjX"):
            return None
        where, weights = found
        data, shape = op.present[found[0].data], weights.shape
        if data.dtype is not FLOAT32 or data.data is not None:
            return None
        if len(shape) == 2 or (not where.required and len(shape) > 2 and set(shape[:-2]) == {1}):
            axis = channel_axis(op, where, weights)
            return cls(op, data, weights, axis, 1, shape[-2] if axis == len(shape) - 1 else shape[-1], (1, 1))
        if not where.required or len(shape) != 4 or len(data.shape) != 4:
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
    def outputs(self) -> int:
        return self.tensor.shape[self.axis]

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
