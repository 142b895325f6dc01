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
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.graph.model import Array
from fqtool.core.planning.plan import QuantizedWeights

_WIDEST = {INT8: 768, INT4: 1536}  # Inputs fitted together; a wider layer goes in parts, as the work is cubic.
_POWER_FLOOR = 0.05  # The share of the typical power that is added to each input's, since a silent one may fire later.
_PRUNED = 0.1  # With this share of zeros the weights were pruned, and the zeros stay.


@dataclass(frozen=True)
class GPTQ:
    rows: int = 4096  # Of each layer's input. More give a better Hessian, and take longer.
    rows_per_input: int = 512  # Bounds them for a layer with few inputs.
    scale_work: float = 3e8  # Bounds each layer's search for weight scales.

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        sensitivity = context.sensitivity(candidate)

        def fit(data: LayerData) -> QuantizedWeights:
            importance = np.resize(sensitivity[data.layer.op.key], data.linear.outputs)
            return correct_bias(data, data.settled or quantize_layer(data, importance, self.scale_work))

        return fit_layers(candidate, context, lambda inputs: min(self.rows, self.rows_per_input * inputs), fit)


def quantize_layer(data: LayerData, importance: Array, work: float) -> QuantizedWeights:
    """The best weights, with the old bias. `importance` is by output; `work` bounds the search for scales."""
    layer, weights, inputs = data.layer, data.weights, _centred(data, data.inputs)
    residual = None
    if data.target is not None:
        residual = _centred(data, data.target) - inputs @ weights.swapaxes(1, 2)
    power = np.einsum("gri,gri->gi", inputs, inputs).astype(np.float64)
    power += _POWER_FLOOR * (np.median(power, axis=1, keepdims=True) + _POWER_FLOOR * power.mean(axis=1, keepdims=True))
    mask = weights != 0 if np.count_nonzero(weights) < (1 - _PRUNED) * weights.size else None
    granularity = layer.precision.granularity
    step = layer.precision.block_size if granularity == "block" else 1
    edges = (
        np.linspace(0, weights.shape[2] // step, -(-weights.shape[2] // _WIDEST[layer.precision.weights]) + 1).astype(
            int
        )
        * step
    )
    integers, scales = np.empty(weights.shape, np.int8), np.empty((0, 0, 0))
    for part in map(slice, edges, edges[1:]):
        hessian, correction = hessian_and_correction(inputs[..., part], residual, power[:, part])
        refitted = weights[..., part] if correction is None else weights[..., part] + correction
        rounding = GPTQRounding(hessian, (layer.least, layer.limit), None if mask is None else mask[..., part])
        if len(edges) == 2:
            scales = search_scales(layer, refitted, power, importance, rounding, work)
        elif not scales.size:
            scales = search_scales(layer, weights, power, importance, rounding, work=0)
        own = scales[..., part.start // step : part.stop // step] if granularity == "block" else scales
        integers[..., part] = rounding.round(refitted, own)[0]
        if residual is not None and part.stop < edges[-1]:
            change = integers[..., part] * np.repeat(own, step, axis=2) - weights[..., part]
            residual -= inputs[..., part] @ change.swapaxes(1, 2)
    stored = {"block": scales[0], "channel": scales.ravel(), "tensor": scales.ravel()[:1]}
    return QuantizedWeights(data.linear.tensor_of(integers), stored[granularity], layer.bias)


def _centred(data: LayerData, rows: Array) -> Array:
    """Without the mean, if the bias is going to take that up."""
    if data.layer.bias is None or data.target is None:
        return rows
    return np.asarray(rows - np.full((1, rows.shape[1]), 1 / rows.shape[1], np.float32) @ rows)
