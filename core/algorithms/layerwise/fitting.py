"""Fit the layers one after another, each to the inputs that the real integer kernels before it produce."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fqtool.core.algorithms.analysis.isolation import clipped
from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.algorithms.layerwise.input_cache import LayerInputCache
from fqtool.core.algorithms.layerwise.layer_data import LayerData, LayerInputs
from fqtool.core.base.intervals import UNBOUNDED, clamp
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.values import to_real
from fqtool.core.operators.roles import fused_bounds
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.quantization.weights import Layer, stored_bias, stored_weights
from fqtool.core.runtime.program import RuntimeRefusalError

_MOST_VALUES = 12e6  # In one layer's rows.
_LARGEST = 1e8  # Of inputs and weights, so that sums of their products' squares fit float32.


def fit_layers(
    candidate: Candidate, context: Context, rows: int, fit: Callable[[LayerData], QuantizedWeights]
) -> Candidate:
    """The candidate with `fit`'s weights and bias for each layer that can be fitted, from about `rows` input rows."""
    model, plan, applied = candidate.model, candidate.plan, candidate.build()
    # Where saturation is known to be harmless, making up for it would only spoil the values that do matter.
    goal = clipped(candidate.graph, {key: candidate.ranges[key] for key in candidate.safely_clipped})
    originals, reached = {op.key: op for op in goal.operators()}, context.sensitivity(candidate)
    links, fitted = Links(applied.graph), dict[Operator, QuantizedWeights]()
    layers = {op: layer for op, op_plan in plan.operators.items() if (layer := Layer.of(op, op_plan))}
    numbers = [call.subgraph for call in calls(candidate.graph)]
    for number in dict.fromkeys(numbers):
        samples = [sample.values for sample in model.samples if numbers[sample.entry] == number]
        if not samples:
            continue
        caches = [LayerInputCache(graph, number, samples, model.runtime) for graph in (goal, applied.graph)]
        for op in candidate.graph.subgraphs[number].operators:
            layer, linear = layers.get(op), Linear.of(op)
            if not (layer and linear and linear.has_rows and op.key in reached and linear.input.key in reached):
                continue
            model.on_progress("Fitting weights", len(fitted), len(layers))
            quantized = applied.quantized_ops[op]
            try:
                inputs = _inputs(linear, originals[op.key], quantized, caches, rows)
            except RuntimeRefusalError:  # A piece cannot start at a tensor whose shape the file leaves out.
                break
            if inputs and all(map(_is_bounded, (inputs.exact, inputs.actual, layer.weights))):
                effective_range = clamp(fused_bounds(op), plan.effective_ranges.get(op.outputs[0], UNBOUNDED))
                fitted[op] = fit(LayerData(layer, linear, inputs, effective_range))
                _install(layer, fitted[op], quantized, links)
    return replace(candidate, plan=replace(plan, weights=fitted))


def _is_bounded(values: Array) -> bool:
    return values.size > 0 and bool(-_LARGEST < values.min() <= values.max() < _LARGEST)  # NaN fails too.


def _inputs(
    linear: Linear, original: Operator, quantized: Operator, caches: list[LayerInputCache], wanted: int
) -> LayerInputs | None:
    (exact, actual), taps, stored = caches, linear.taps[0] * linear.taps[1], quantized.present[0]
    each = max(int(min(wanted, _MOST_VALUES / (taps * linear.channels)) / exact.samples), 1)
    zero = QuantParams.of(stored).zero_point
    if not (exact.varies(original.present[0]) and actual.varies(stored)):
        return None

    def grouped(parts: list[Array]) -> Array:
        rows = np.concatenate(parts).reshape(-1, taps, linear.groups, linear.channels // linear.groups)
        return np.ascontiguousarray(rows.transpose(2, 0, 1, 3).reshape(linear.groups, len(rows), -1))

    ours = exact.inputs_of(original, original.present[0], lambda draw, values: linear.rows(values, each, draw))
    theirs = actual.inputs_of(quantized, stored, lambda draw, values: linear.rows(values, each, draw, zero))
    counts = list(map(len, ours))
    if counts != list(map(len, theirs)) or not any(counts):  # Shapes that depend on values may leave nothing to pair.
        return None
    return LayerInputs(grouped(ours), to_real(stored, grouped(theirs)), np.array(counts))


def _install(layer: Layer, rounded: QuantizedWeights, quantized: Operator, links: Links) -> None:
    """Put the result into the quantized graph, for the layers after it to see."""
    weights, new = quantized.present[layer.where.input], stored_weights(layer, rounded, layer.tensor.name)
    weights = links.producer[weights].present[0] if weights in links.producer else weights
    weights.data, weights.quantization = new.data, new.quantization
    if layer.where.bias is not None and (bias := quantized.input(layer.where.bias)) and new.quantization:
        values = np.zeros(bias.shape, np.float32) if rounded.bias is None else rounded.bias
        if layer.precision.is_integer:
            quantized.inputs[layer.where.bias] = stored_bias(values, layer.input, new.quantization.scale, bias.name)
        elif rounded.bias is not None:
            quantized.inputs[layer.where.bias] = Tensor.constant(bias.name, values)
