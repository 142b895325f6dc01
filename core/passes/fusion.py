"""Merge into an operator what follows it, as a converter would have: a gain, an offset and a clamp."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import with_options
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.operators.roles import (
    MONOTONE_ACTIVATIONS,
    RELU_BOUNDS,
    constant_weights,
    fused_bounds,
    sharing_layers,
    spec_of,
    weights_of,
)
from fqtool.core.passes.rewriter import Rewriter, dynamic_shape

_TAKES_ACTIVATION = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"),
    *("ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
)
_MOST_OFFSET = 16.0  # Times the width of a layer's range. A larger one is a mask or a target's mean, and is no bias.

_Merge = Callable[[Operator, Operator], Operator | None]


def fuse_activations(rewriter: Rewriter) -> list[Note]:
    count = _merge_pairs(rewriter, _with_activation)
    return [Note(f"fused {counted(count, 'activation')} into the preceding operators.")] if count else []


def fold_into_layers(rewriter: Rewriter) -> list[Note]:
    """Such as a batch normalisation that the converter left apart."""
    layers = [op for op in rewriter.graph.operators() if _has_foldable_weights(op)]
    readers = [reader for op in layers for reader, _ in rewriter.links.consumers(op.outputs[0])]
    for op in readers:
        _without_added_axes(op, rewriter.links)
    if not any(_gain_and_offset(op) for op in readers):
        return []
    shared = weights_of(sharing_layers(rewriter.graph))

    def merge(layer: Operator, op: Operator) -> Operator | None:
        if not _has_foldable_weights(layer) or not (affine := _gain_and_offset(op)):
            return None
        weights, result, (gain, offset) = layer.present[1], op.outputs[0], affine
        low, high = rewriter.ranges.get(layer.key, (0.0, 0.0))
        # Shared weights would be stored twice, learned ones would lose their scales, and one scale suits only one gain.
        is_fixed = weights in shared or weights.key in rewriter.graph.learned
        is_uneven = rewriter.precision(layer).granularity != "channel" and np.ptp(np.abs(gain)) > 0
        if ((is_fixed or is_uneven) and (gain != 1).any()) or result in rewriter.links.outputs:
            return None  # At an output, the operator is left for float ends to choose.
        if not np.abs(offset).max() <= _MOST_OFFSET * (high - low) * np.abs(gain).max():
            return None
        return _with_affine(layer, op, gain, offset, rewriter.names.fresh(f"{result.name}/bias"))

    count = _merge_pairs(rewriter, merge)
    return [Note(f"folded {counted(count, 'constant')} into the weights and biases before them.")] if count else []


def clamp_of(op: Operator) -> tuple[Tensor, Interval] | None:
    """The input and the bounds, if the operator only clamps it."""
    if op.kind in ("RELU", "RELU6", "RELU_N1_TO_1"):
        return op.present[0], spec_of(op).effective_range
    if op.kind in ("MAXIMUM", "MINIMUM"):
        data, limit = sorted(op.present, key=lambda tensor: tensor.data is not None)
        if limit.data is not None and limit.data.size == 1 and data.shape == op.outputs[0].shape:
            return data, (limit.data.item(), math.inf) if op.kind == "MAXIMUM" else (-math.inf, limit.data.item())
    return None


def activation_for(bounds: Interval) -> int | None:
    """The fused activation that has these bounds."""
    return next((code for code, each in RELU_BOUNDS.items() if each == bounds), None)


def _merge_pairs(rewriter: Rewriter, merge: _Merge) -> int:
    """Let an operator write what its only reader wrote. Returns how many readers went."""
    links, merged = rewriter.links, dict[Tensor, Operator]()
    count = 0
    for op in rewriter.graph.operators():
        computed = [tensor for tensor in op.present if tensor.data is None]
        if len(computed) != 1 or (source := computed[0]).dtype is not FLOAT32 or source in links.outputs:
            continue
        producer = merged.get(source) or links.producer.get(source)
        new = merge(producer, op) if producer and len(links.consumers(source)) == 1 else None
        if producer and new and rewriter.replace_chain([producer, op], new):
            merged[op.outputs[0]], count = new, count + 1
    rewriter.finish()
    return count


def _with_activation(producer: Operator, op: Operator) -> Operator | None:
    if producer.kind not in _TAKES_ACTIVATION or producer.options is None or not (found := clamp_of(op)):
        return None
    (low, high), (least, most) = fused_bounds(producer), found[1]
    code = activation_for((max(low, least), min(high, most)))
    if code is None or producer.option("fusedActivationFunction") not in MONOTONE_ACTIVATIONS:
        return None
    new = replace(producer, outputs=op.outputs)
    with_options(new, fusedActivationFunction=code)
    return new


def _has_foldable_weights(op: Operator) -> bool:
    if not (found := constant_weights(op)) or found[0].bias is None or op.options is None:
        return False
    bias, is_plain = (
        op.input(found[0].bias),
        not op.option("fusedActivationFunction") and not op.option("weightsFormat"),
    )
    has_channels = op.outputs[0].shape[-1:] == found[1].shape[found[0].axis :][:1]
    return is_plain and has_channels and (bias is None or (bias.data is not None and bias.dtype is FLOAT32))


def _without_added_axes(op: Operator, links: Links) -> None:
    """PyTorch's layer scale also adds leading axes of size 1, which the sum after it would add just as well."""
    if op.kind != "MUL" or op.outputs[0] in links.outputs:
        return
    (data, constant), result = sorted(op.present, key=lambda tensor: tensor.data is not None), op.outputs[0]
    if constant.data is None or math.prod(constant.shape[:-1]) != 1 or data.shape == result.shape:
        return
    others = [reader.inputs[1 - place] if reader.kind == "ADD" else None for reader, place in links.consumers(result)]
    adds_ones = data.shape and result.shape == (1,) * (len(result.shape) - len(data.shape)) + data.shape
    is_restored = all(each and each is not result and each.shape == result.shape for each in others)
    if adds_ones and is_restored and dynamic_shape(result) == result.shape:
        op.inputs = [data, replace(constant, data=constant.data.ravel(), shape=(constant.data.size,))]
        result.shape = data.shape


def _gain_and_offset(op: Operator) -> tuple[Array, Array] | None:
    """For x * gain + offset, with one of each for every channel."""
    if op.kind not in ("ADD", "SUB", "MUL", "DIV") or op.option("fusedActivationFunction") not in MONOTONE_ACTIVATIONS:
        return None
    data, constant = sorted(op.present, key=lambda tensor: tensor.data is not None)
    if constant.data is None or constant.dtype is not FLOAT32 or not data.shape or data.shape != op.outputs[0].shape:
        return None
    is_first = data is op.present[0]
    if math.prod(constant.shape[:-1]) != 1 or not constant.data.size or (op.kind == "DIV" and not is_first):
        return None
    values = np.broadcast_to(constant.data.ravel(), data.shape[-1:])
    one = np.ones_like(values)
    with np.errstate(all="ignore"):
        forms = {"ADD": (one, values), "MUL": (values, 0 * one), "DIV": (1 / values, 0 * one)}
    gain, offset = forms.get(op.kind) or ((one, -values) if is_first else (-one, values))
    return (gain, offset) if np.isfinite([gain, offset]).all() else None


def _with_affine(layer: Operator, op: Operator, gain: Array, offset: Array, bias_name: str) -> Operator:
    where, weights = spec_of(layer).weights, layer.present[1]
    assert where is not None
    assert where.bias is not None
    assert weights.data is not None
    bias, new = layer.input(where.bias), replace(layer, outputs=op.outputs)
    new.inputs = [*layer.inputs, None][: where.bias + 1]
    if (gain != 1).any():
        along = [-1 if axis == where.axis else 1 for axis in range(weights.data.ndim)]
        new.inputs[where.input] = replace(weights, data=weights.data * gain.reshape(along))
    values = offset if bias is None or bias.data is None else bias.data.ravel() * gain + offset
    new.inputs[where.bias] = Tensor.constant(bias_name, np.array(values, np.float32))
    with_options(new, fusedActivationFunction=op.option("fusedActivationFunction"))
    return new
