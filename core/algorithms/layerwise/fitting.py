"""Fit the layers one after another, each to the inputs that the real integer kernels before it produce."""

from collections.abc import Collection, Mapping

import numpy as np

from fqtool.core.algorithms.analysis.isolation import clipped
from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.gptq.algorithm import Regression, Rows
from fqtool.core.algorithms.layerwise.input_cache import LayerInputCache
from fqtool.core.base.intervals import UNBOUNDED, clamp
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.values import to_real
from fqtool.core.planning.plan import QuantizedWeights
from fqtool.core.planning.range_propagation import fused_bounds
from fqtool.core.quantization.weights import Layer, nearest, stored_bias, stored_weights
from fqtool.core.runtime.program import RuntimeRefusalError

_MOST_VALUES = 12e6  # In one layer's rows.
_LARGEST = 1e8  # Of inputs and weights, so that sums of their products' squares fit float32.


def fit_layers(
    candidate: Candidate, sensitivity: Mapping[str, Array], frozen: Collection[str], rows: int, work: float | None
) -> dict[Operator, QuantizedWeights]:
    """The weights and bias of each layer that can be fitted.

    Weights are rounded to nearest, and only the bias is fitted, if their key is `frozen` or `work` is None.
    """
    model, applied = candidate.model, candidate.build()
    # Where saturation is known to be harmless, making up for it would only spoil the values that do matter.
    goal = clipped(candidate.graph, {key: candidate.limits[key] for key in candidate.harmless})
    originals = {op.key: op for op in goal.operators()}
    links, fitted = Links(applied.graph), dict[Operator, QuantizedWeights]()
    layers = {op: layer for op, op_plan in candidate.plan.operators.items() if (layer := Layer.of(op, op_plan))}
    numbers = [call.subgraph for call in calls(candidate.graph)]
    for number in dict.fromkeys(numbers):
        inputs = [sample.values for sample in model.samples if numbers[sample.entry] == number]
        if not inputs:
            continue
        exact, actual = (LayerInputCache(graph, number, inputs, model.runtime) for graph in (goal, applied.graph))
        for op in candidate.graph.subgraphs[number].operators:
            layer, linear = layers.get(op), Linear.of(op)
            if not (layer and linear and linear.has_rows and op.key in sensitivity and linear.input.key in sensitivity):
                continue
            model.on_progress("Fitting weights", len(fitted), len(layers))
            twin = applied.twins[op]
            try:
                seen = _rows(linear, originals[op.key], twin, exact, actual, rows, len(inputs))
            except RuntimeRefusalError:  # A piece cannot start at a tensor whose shape the file leaves out.
                break
            if not seen or not all(map(_is_tame, (seen.exact, seen.actual, layer.weights))):
                continue
            effective_range = clamp(fused_bounds(op), candidate.plan.effective_ranges.get(op.outputs[0], UNBOUNDED))
            regression = Regression(layer, linear, seen, effective_range)
            if work is None or layer.tensor.key in frozen:
                rounded = nearest(layer, model.learned.get(layer.tensor.key))[0]
            else:
                rounded = regression.rounded(np.resize(sensitivity[op.key], layer.tensor.shape[layer.axis]), work)
            fitted[op] = regression.with_bias(rounded)
            _install(layer, fitted[op], twin, links)
    return fitted


def _is_tame(values: Array) -> bool:
    return values.size > 0 and bool(-_LARGEST < values.min() <= values.max() < _LARGEST)  # NaN fails too.


def _rows(
    linear: Linear,
    original: Operator,
    twin: Operator,
    exact: LayerInputCache,
    actual: LayerInputCache,
    wanted: int,
    samples: int,
) -> Rows | None:
    taps, stored = linear.taps[0] * linear.taps[1], twin.present[0]
    each = max(int(min(wanted, _MOST_VALUES / (taps * linear.channels)) / samples), 1)
    zero = QuantParams.of(stored).zero_point
    if not (exact.varies(original.present[0]) and actual.varies(stored)):
        return None

    def grouped(parts: list[Array]) -> Array:
        rows = np.concatenate(parts).reshape(-1, taps, linear.groups, linear.channels // linear.groups)
        return rows.transpose(2, 0, 1, 3).reshape(linear.groups, len(rows), -1)

    ours = exact.inputs_of(original, original.present[0], lambda draw, values: linear.rows(values, each, draw))
    theirs = actual.inputs_of(twin, stored, lambda draw, values: linear.rows(values, each, draw, zero))
    counts = list(map(len, ours))
    if counts != list(map(len, theirs)) or not any(counts):  # Shapes that depend on values may leave nothing to pair.
        return None
    return Rows(
        np.ascontiguousarray(grouped(ours)), to_real(stored, np.ascontiguousarray(grouped(theirs))), np.array(counts)
    )


def _install(layer: Layer, rounded: QuantizedWeights, twin: Operator, links: Links) -> None:
    """Put the result into the quantized graph, for the layers after it to see."""
    weights, new = twin.present[layer.where.input], stored_weights(layer, rounded, layer.tensor.name)
    weights = links.producer[weights].present[0] if weights in links.producer else weights
    weights.data, weights.quantization = new.data, new.quantization
    if layer.where.bias is not None and (bias := twin.input(layer.where.bias)) and new.quantization:
        values = np.zeros(bias.shape, np.float32) if rounded.bias is None else rounded.bias
        if layer.precision.is_integer:
            twin.inputs[layer.where.bias] = stored_bias(values, layer.input, new.quantization.scale, bias.name)
        elif rounded.bias is not None:
            twin.inputs[layer.where.bias] = Tensor.constant(bias.name, values)
