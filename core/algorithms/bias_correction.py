"""Empirical bias correction, after Nagel et al., 2019 (arXiv:1906.04721).

Quantization shifts each output channel's mean, and the bias takes that up: b += E[W x - Wq xq].
"""

from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.algorithms.layerwise.fitting import fit_layers
from fqtool.core.algorithms.layerwise.layer_data import LayerData
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import nearest


@dataclass(frozen=True)
class BiasCorrection:
    """For weights that are rounded to nearest. GPTQ corrects each layer's bias itself, before it fits the next."""

    rows: int = 4096

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        def fit(data: LayerData) -> QuantizedWeights:
            return correct_bias(data, nearest(data.layer, candidate.graph.learned)[0])

        return fit_layers(candidate, context, lambda inputs: self.rows, fit)


def correct_bias(data: LayerData, quantized: QuantizedWeights) -> QuantizedWeights:
    """The same weights, and the bias that leaves no mean error."""
    if (bias := data.layer.bias) is None or data.target is None:
        return quantized
    groups, outputs, size = data.weights.shape
    if quantized.scale.ndim == 2:
        scales = np.repeat(quantized.scale, size // quantized.scale.shape[1], axis=1)
    else:
        scales = np.broadcast_to(quantized.scale, groups * outputs).reshape(groups, outputs, 1)
    rounded, rows = data.as_matrix(quantized.values) * scales, data.inputs.shape[1]
    ones = np.ones((1, rows), np.float32)
    total = ones @ data.target - ones @ data.inputs @ rounded.swapaxes(1, 2)
    return replace(quantized, bias=bias + total.reshape(bias.shape) / (rows + 1))  # Shrunk where there are few rows.
