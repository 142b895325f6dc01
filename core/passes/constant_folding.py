"""Constant folding."""

from dataclasses import replace

import numpy as np

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import redirect
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.table import OPERATORS
from fqtool.core.runtime.program import Program


def fold_constants(graph: Graph) -> list[Note]:
    """Evaluate, on the interpreter, what depends on constants alone, such as the transposition of weights."""
    links = Links(graph)
    for subgraph in graph.subgraphs:
        folded: dict[Tensor, Operator] = {}
        for op in subgraph.operators:
            known = op.present and all(tensor.data is not None or tensor in folded for tensor in op.present)
            if known and _is_foldable(op) and links.outputs.isdisjoint(op.outputs):
                folded |= dict.fromkeys(op.outputs, op)
        wanted = [
            t for t in folded if any(not op.outputs or op.outputs[0] not in folded for op, _ in links.consumers(t))
        ]
        if wanted:
            part = Subgraph("constants", [], wanted, list(dict.fromkeys(folded.values())))
            part.operators = upstream(part, wanted)
            values = Program(Graph([part], name=graph.name)).start().call(0, [])
            constants = [replace(t, data=v.copy(), shape=v.shape) for t, v in zip(wanted, values, strict=True)]
            subgraph.operators = [op for op in subgraph.operators if not op.outputs or op.outputs[0] not in folded]
            redirect(subgraph, dict(zip(wanted, constants, strict=True)))
    return []


def _is_foldable(op: Operator) -> bool:
    def size(tensors: list[Tensor]) -> int:
        return sum(int(np.prod(tensor.shape)) for tensor in tensors)

    pure = op.kind in OPERATORS and not spec_of(op).control and bool(op.outputs)
    return pure and all(t.dtype is FLOAT32 for t in op.outputs) and 0 < size(op.outputs) <= size(op.present)
