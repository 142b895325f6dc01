"""Count the multiply-accumulates of one run, as MLPerf Tiny and the vendors' tools do: those of layers with weights."""

import math

from fqtool.core.graph.links import callees
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.operators.roles import spec_of

_TRANSPOSED_DATA = {"TRANSPOSE_CONV": 2, "CONV_3D_TRANSPOSE": 2, "Convolution2DTransposeBias": 0}


def model_macs(graph: Graph, subgraph: int = 0) -> int:
    """A loop's body counts once, and of two branches the dearer one."""
    total = 0
    for op in graph.subgraphs[subgraph].operators:
        inner = [model_macs(graph, callee) for callee in callees(op)] if op.kind != "CALL_ONCE" else []
        total += operator_macs(op) + (max(inner) if op.kind == "IF" else sum(inner))
    return total


def operator_macs(op: Operator) -> int:
    if len(op.present) < 2 or not op.outputs:
        return 0
    data, weights, results = op.present[0].shape, op.present[1].shape, math.prod(op.outputs[0].shape)
    if op.label in _TRANSPOSED_DATA and (source := op.input(_TRANSPOSED_DATA[op.label])):
        return math.prod(source.shape[:-1]) * math.prod(weights)
    if spec_of(op).hybrid_inputs:  # Each step of a recurrent layer applies each matrix once.
        matrices = filter(None, map(op.input, spec_of(op).hybrid_inputs))
        return math.prod(data[:-1]) * sum(math.prod(each.shape) for each in matrices)
    terms = {
        "CONV_2D": weights[1:],
        "DEPTHWISE_CONV_2D": weights[1:3],
        "CONV_3D": weights[:-1],
        "FULLY_CONNECTED": weights[1:],
        "BATCH_MATMUL": data[-2:-1] if op.option("adjX") else data[-1:],
    }
    return results * math.prod(terms[op.kind]) if op.kind in terms else 0
