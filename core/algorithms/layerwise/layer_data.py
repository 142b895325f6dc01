"""One layer as a least-squares problem: its weights, what it reads in the quantized model, and what it should give."""

from dataclasses import dataclass

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.graph.model import Array
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import Layer


@dataclass(frozen=True)
class LayerData:
    layer: Layer
    linear: Linear
    inputs: Array  # In the quantized model, at some output positions, as [group, row, input].
    target: Array | None  # The float model's outputs there, without the bias. None leaves the weights near their own.
    settled: QuantizedWeights | None = (
        None  # Weights that must not change: training or a layer that shares them set them.
    )

    @property
    def weights(self) -> Array:
        return self.as_matrix(self.layer.weights)

    def as_matrix(self, weights: Array) -> Array:
        """Weights of the tensor's shape as [group, output, input]."""
        matrix = self.linear.matrix(weights)
        return matrix.reshape(*matrix.shape[:2], -1)
