"""One layer as a least-squares problem: its weights, what it reads in the quantized model, and what it should give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.model import Array
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import Layer

_SATURATED = np.float32(0.1)  # How much an error counts where the activation flattens the output.


@dataclass(frozen=True)
class LayerData:
    layer: Layer
    linear: Linear
    inputs: Array  # In the quantized model, at some output positions, as [group, row, input].
    counts: Array  # Of rows, for each sample.
    target: Array | None  # The float model's outputs there, without the bias. None if they are too many to hold.
    effective_range: Interval  # Of the outputs that matter.
    is_tied: bool = False  # Other operators of the subgraph read the same weights, so they must stay near their values.
    settled: QuantizedWeights | None = (
        None  # Weights that must not change: training or a layer that shares them set them.
    )

    @property
    def weights(self) -> Array:
        return self.as_matrix(self.layer.weights)

    @cached_property
    def emphasis(self) -> Array:
        """How much the error of each output counts."""
        if self.target is None or self.effective_range == UNBOUNDED:
            return np.ones((*self.inputs.shape[:2], 1), np.float32)
        bias = np.float32(0) if self.layer.bias is None else self.layer.bias.reshape(self.linear.groups, 1, -1)
        low, high = (np.float32(end) - bias for end in self.effective_range)
        return np.asarray(((self.target > low) & (self.target < high)) * (1 - _SATURATED) + _SATURATED)

    def as_matrix(self, weights: Array) -> Array:
        """Weights of the tensor's shape as [group, output, input]."""
        matrix = self.linear.matrix(weights)
        return matrix.reshape(*matrix.shape[:2], -1)
