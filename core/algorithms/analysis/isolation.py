"""Measure one source of error at a time: the float model, with only that part rounded, on the real interpreter."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fqtool.core.algorithms.candidate import Design
from fqtool.core.base.intervals import Range
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names, redirect
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.params import Encoding
from fqtool.core.graph.values import real_constant
from fqtool.core.operators.versions import update_versions
from fqtool.core.quantization.weights import Layer, nearest, stored_weights

_Setting = TypeVar("_Setting")


def encodings(design: Design) -> dict[Tensor, Encoding]:
    """The coarsest integer encoding that each activation passes through."""
    found: dict[Tensor, Encoding] = {}
    for op, step in design.plan.steps.items():
        for tensor, encoding in zip([*op.inputs, *op.outputs], [*step.inputs, *step.outputs], strict=True):
            if tensor and tensor.data is None and not tensor.is_variable and encoding and encoding.scale:
                found[tensor] = max(encoding, found.get(tensor, encoding), key=lambda each: each.scale)
    return found


def isolated(design: Design, activations: Mapping[Tensor, Encoding], layers: Collection[Operator] = ()) -> Graph:
    """The design's float graph with only these activations and these layers' weights rounded."""
    graph, by_key = design.graph.copy(), {tensor.key: encoding for tensor, encoding in activations.items()}
    for original, op in zip(design.graph.operators(), graph.operators(), strict=True):
        if original in layers and (layer := Layer.of(original, design.plan.steps[original])):
            rounded = design.plan.weights.get(original) or nearest(layer, design.job.learned.get(layer.tensor.key))[0]
            op.inputs[layer.where.input] = replace(layer.tensor, data=real_constant(stored_weights(layer, rounded, "")))
            if layer.where.bias is not None and (bias := op.input(layer.where.bias)) and rounded.bias is not None:
                op.inputs[layer.where.bias] = replace(bias, data=rounded.bias)
    _insert(graph, by_key, _round)
    return graph


def clipped(graph: Graph, spans: Mapping[str, Range]) -> Graph:
    """A copy of the float graph in which the tensors with these keys saturate, but are not rounded."""
    copy = graph.copy()
    _insert(copy, spans, _clip)
    return copy


def _insert(
    graph: Graph, settings: Mapping[str, _Setting], pair: Callable[[Tensor, _Setting, Names], list[Operator]]
) -> None:
    names = Names(graph.tensors())
    for subgraph in graph.subgraphs:
        pairs = {t: pair(t, settings[t.key], names) for t in subgraph.tensors() if t.key in settings}
        redirect(subgraph, {tensor: added[-1].outputs[0] for tensor, added in pairs.items()})
        operators = [each for tensor in subgraph.inputs for each in pairs.get(tensor, ())]
        for op in subgraph.operators:
            operators += [op, *(each for tensor in op.outputs for each in pairs.get(tensor, ()))]
        subgraph.operators = operators
    update_versions(graph)


def _round(tensor: Tensor, encoding: Encoding, names: Names) -> list[Operator]:
    stored = tensor.like(names.fresh(tensor.name), encoding.dtype, encoding.quantization)
    restored = tensor.like(names.fresh(tensor.name), FLOAT32)
    return [Operator("QUANTIZE", [tensor], [stored]), Operator("DEQUANTIZE", [stored], [restored])]


def _clip(tensor: Tensor, span: Range, names: Names) -> list[Operator]:
    low, high = (
        Tensor.constant(names.fresh(tensor.name), np.full((1,) * bool(tensor.shape), end, np.float32)) for end in span
    )
    raised, result = (tensor.like(names.fresh(tensor.name), FLOAT32) for _ in span)
    return [Operator("MAXIMUM", [tensor, low], [raised]), Operator("MINIMUM", [raised, high], [result])]
