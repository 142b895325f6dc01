"""One layer as a least-squares problem: its weights, and what it reads in the float and in the quantized model."""

from dataclasses import dataclass

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.base.intervals import Interval
from fqtool.core.graph.model import Array
from fqtool.core.quantization.weights import Layer

_SATURATED = np.float32(0.1)  # How much an error counts where the activation flattens the output.


@dataclass(frozen=True)
class LayerInputs:
    """Rows of a layer's input at some output positions, as [group, row, input]."""

    exact: Array  # In the float model.
    actual: Array  # In the quantized one.
    counts: Array  # Of rows, for each sample.


class LayerData:
    """`effective_range` bounds the outputs that matter."""

    def __init__(self, layer: Layer, linear: Linear, inputs: LayerInputs, effective_range: Interval) -> None:
        self.layer, self.linear, self.inputs = layer, linear, inputs
        self.weights = self.as_matrix(layer.weights)
        self.target = inputs.exact @ self.weights.swapaxes(1, 2)  # The float outputs, without the bias.
        outputs = self.target + (0 if layer.bias is None else layer.bias.reshape(len(self.weights), 1, -1))
        is_effective = (outputs > effective_range[0]) & (outputs < effective_range[1])
        self.emphasis = np.where(is_effective, np.float32(1), _SATURATED)

    def as_matrix(self, weights: Array) -> Array:
        """Weights of the tensor's shape as [group, output, input]."""
        matrix = self.linear.matrix(weights)
        return matrix.reshape(*matrix.shape[:2], -1)
