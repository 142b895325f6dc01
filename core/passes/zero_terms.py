"""Drop the sum with a constant that is all zeros, as is the attention mask of an encoder that masks nothing."""

import math

import numpy as np

from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.passes.constant_folding import constant_results, evaluate
from fqtool.core.passes.rewriter import dynamic_shape


def drop_zero_terms(graph: Graph) -> list[Note]:
    """A RESHAPE keeps the sum's name and shape."""
    links, names, count = Links(graph), Names(graph.tensors()), 0
    for subgraph in graph.subgraphs:
        computed = constant_results(subgraph, links)
        sums = [
            (op, data, term)
            for op in subgraph.operators
            for data, term in _orders(op)
            if math.prod(term.shape[:-1]) > 1 and (term.data is not None or term in computed)
            if data.data is None and data not in computed and _has_all_values(data, op)
        ]
        masks = {t: evaluate(graph, subgraph, [t])[0] if t.data is None else t.data for t in {t for _, _, t in sums}}
        zeros = {term for term, values in masks.items() if not values.any()}
        for op, data, _ in (each for each in sums if each[2] in zeros):
            shape = Tensor.constant(names.fresh(f"{op.key}/shape"), np.array(op.outputs[0].shape, np.int32))
            op.kind, op.version, op.options, op.inputs, count = "RESHAPE", 1, None, [data, shape], count + 1
        if zeros:
            others = [tensor for op in subgraph.operators for tensor in op.outputs if tensor not in computed]
            subgraph.operators = upstream(subgraph, [*subgraph.outputs, *others])
    return [Note(f"dropped {counted(count, 'sum')} with a mask that is all zeros.")] if count else []


def _orders(op: Operator) -> list[list[Tensor]]:
    is_sum = op.kind == "ADD" and op.outputs[0].dtype is FLOAT32 and not op.option("fusedActivationFunction")
    return [op.present, op.present[::-1]] if is_sum else []


def _has_all_values(data: Tensor, op: Operator) -> bool:
    """Whether nothing is broadcast, and the shapes are known."""
    shapes = dynamic_shape(data), dynamic_shape(op.outputs[0])
    return all(shape and -1 not in shape for shape in shapes) and math.prod(shapes[0]) == math.prod(shapes[1])
