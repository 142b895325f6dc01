"""Measure one source of error at a time: the float model, with only that part rounded, on the real interpreter."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names, redirect
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.values import real_constant
from fqtool.core.operators.versions import update_versions
from fqtool.core.quantization.weights import Layer, nearest, stored_weights

_Setting = TypeVar("_Setting")


def activation_params(candidate: Candidate) -> dict[Tensor, QuantParams]:
    """The coarsest parameters that each activation is quantized with."""
    found: dict[Tensor, QuantParams] = {}
    for op, op_plan in candidate.plan.operators.items():
        for tensor, params in zip([*op.inputs, *op.outputs], [*op_plan.inputs, *op_plan.outputs], strict=True):
            if tensor and tensor.data is None and not tensor.is_variable and params and params.scale:
                found[tensor] = max(params, found.get(tensor, params), key=lambda each: each.scale)
    return found


def isolated(
    candidate: Candidate, activations: Mapping[Tensor, QuantParams], layers: Collection[Operator] = ()
) -> Graph:
    """The candidate's float graph with only these activations and these layers' weights quantized."""
    graph, by_key = candidate.graph.copy(), {tensor.key: params for tensor, params in activations.items()}
    for original, op in zip(candidate.graph.operators(), graph.operators(), strict=True):
        if original in layers and (layer := Layer.of(original, candidate.plan.operators[original])):
            rounded = candidate.plan.weights.get(original) or nearest(layer, graph.learned)[0]
            op.inputs[layer.where.input] = replace(layer.tensor, data=real_constant(stored_weights(layer, rounded, "")))
            if layer.where.bias is not None and (bias := op.input(layer.where.bias)) and rounded.bias is not None:
                op.inputs[layer.where.bias] = replace(bias, data=rounded.bias)
            release_pages(layer.weights)
    _insert(graph, by_key, _round)
    return graph


def clipped(graph: Graph, intervals: Mapping[str, Interval]) -> Graph:
    """A copy of the float graph in which the tensors with these keys saturate, but are not rounded."""
    copy = graph.copy()
    _insert(copy, intervals, _clip)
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


def _round(tensor: Tensor, params: QuantParams, names: Names) -> list[Operator]:
    stored = tensor.like(names.fresh(tensor.name), params.dtype, params.quantization)
    restored = tensor.like(names.fresh(tensor.name), FLOAT32)
    return [Operator("QUANTIZE", [tensor], [stored]), Operator("DEQUANTIZE", [stored], [restored])]


def _clip(tensor: Tensor, interval: Interval, names: Names) -> list[Operator]:
    shape = (1,) * bool(tensor.shape)
    low, high = (Tensor.constant(names.fresh(tensor.name), np.full(shape, limit, np.float32)) for limit in interval)
    raised, result = (tensor.like(names.fresh(tensor.name), FLOAT32) for _ in interval)
    return [Operator("MAXIMUM", [tensor, low], [raised]), Operator("MINIMUM", [raised, high], [result])]
