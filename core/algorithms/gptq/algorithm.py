"""GPTQ, after Frantar et al., 2022 (arXiv:2210.17323): for each layer, the Wq that minimises |W X - Wq Xq|^2.

X is what the layer reads in the float model, and Xq what the real integer kernels before it produce. The weights are
refitted to Xq, then rounded one input at a time, the rest making up for each error through the Hessian Xq'Xq.
"""

from dataclasses import dataclass

import numpy as np

from fqtool.core.algorithms.bias_correction import correct_bias
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.gptq.hessian import hessian_and_correction
from fqtool.core.algorithms.gptq.rounding import GPTQRounding, search_scales
from fqtool.core.algorithms.interface import Context
from fqtool.core.algorithms.layerwise.fitting import fit_layers
from fqtool.core.algorithms.layerwise.layer_data import LayerData
from fqtool.core.graph.model import Array
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import nearest

_WIDEST = 1536  # Inputs fitted together; a wider layer goes in parts, as the work grows with the cube.
_POWER_FLOOR = 0.05  # The share of the typical power that is added to each input's, since a silent one may fire later.
_SHARED = 2  # How much more an error counts if a whole sample shares it: no pooling averages that away.
_PRUNED = 0.1  # With this share of zeros the weights were pruned, and the zeros stay.


@dataclass(frozen=True)
class GPTQ:
    rows: int = 4096  # Of each layer's input. More give a better Hessian, and take longer.
    scale_work: float = 3e8  # Bounds each layer's search for weight scales.

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        sensitivity = context.sensitivity(candidate)

        def fit(data: LayerData) -> QuantizedWeights:
            layer = data.layer
            if layer.tensor.key in context.frozen:
                return correct_bias(data, nearest(layer, candidate.graph.learned)[0])
            importance = np.resize(sensitivity[layer.op.key], layer.tensor.shape[layer.axis])
            return correct_bias(data, quantize_layer(data, importance, self.scale_work))

        return fit_layers(candidate, context, self.rows, fit)


def quantize_layer(data: LayerData, importance: Array, work: float) -> QuantizedWeights:
    """The best weights, with the old bias. `importance` is by output; `work` bounds the search for scales."""
    layer, weights = data.layer, data.weights
    inputs, residual = _weighted(data, data.inputs.actual), _weighted(data, data.target)
    residual -= inputs @ weights.swapaxes(1, 2)
    power = np.einsum("gri,gri->gi", inputs, inputs).astype(np.float64)
    power += _POWER_FLOOR * (np.median(power, axis=1, keepdims=True) + _POWER_FLOOR * power.mean(axis=1, keepdims=True))
    mask = weights != 0 if np.count_nonzero(weights) < (1 - _PRUNED) * weights.size else None
    edges = np.linspace(0, weights.shape[2], -(-weights.shape[2] // _WIDEST) + 1).astype(int)
    integers, scales = np.empty_like(weights), np.empty((0, 0, 0))
    for part in map(slice, edges, edges[1:]):
        hessian, correction = hessian_and_correction(inputs[..., part], residual, power[:, part])
        refitted = weights[..., part] + correction
        rounding = GPTQRounding(hessian, (layer.least, layer.limit), None if mask is None else mask[..., part])
        if len(edges) == 2:
            scales = search_scales(layer, refitted, power, importance, rounding, work)
        elif not scales.size:
            scales = search_scales(layer, weights, power, importance, rounding, work=0)
        own = scales[..., part] if scales.shape[2] > 1 else scales
        integers[..., part] = rounding.round(refitted, own)[0]
        if part.stop < edges[-1]:
            residual -= inputs[..., part] @ (integers[..., part] * own - weights[..., part]).swapaxes(1, 2)
    granularity, block_size = layer.precision.granularity, layer.precision.block_size or 1
    stored = {"block": scales[0, :, ::block_size], "channel": scales.ravel(), "tensor": scales.ravel()[:1]}
    return QuantizedWeights(data.linear.tensor_of(integers.astype(np.int8)), stored[granularity], layer.bias)


def _weighted(data: LayerData, rows: Array) -> Array:
    """Rows for weighted least squares, without the mean that the bias takes up."""
    one_output = data.weights.shape[1] == 1  # Several outputs share their rows, and so cannot weigh them apart.
    emphasis = data.emphasis if one_output else np.ones((*rows.shape[:2], 1), np.float32)
    mean = emphasis.swapaxes(1, 2) @ rows / emphasis.sum(axis=1, keepdims=True)
    rows, counts = rows - (0 if data.layer.bias is None else mean), data.inputs.counts
    if counts.min() == counts.max() > 1:
        samples = rows.reshape(len(rows), len(counts), -1, rows.shape[2])
        samples += np.full((1, counts[0]), _SHARED / counts[0], np.float32) @ samples
        rows = samples.reshape(rows.shape)
    return rows * np.sqrt(emphasis) if one_output else rows
