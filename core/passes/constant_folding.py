"""Constant folding."""

import math
from collections.abc import Callable
from dataclasses import replace

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import redirect
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.table import OPERATORS
from fqtool.core.runtime.program import Program

_MOST_GROWTH = 16  # Of any step of an expression, over the constants that it starts from.


def fold_constants(graph: Graph) -> list[Note]:
    """Evaluate, on the interpreter, what depends on constants alone, unless the file would grow.

    That is the transposition of weights, say, or the resizing of position embeddings.
    """
    for subgraph in graph.subgraphs:
        links = Links(graph)
        expressions = constant_results(subgraph, links)
        results = (t for t in _read_by_others(expressions, links) if t.dtype is FLOAT32)
        part = Subgraph("", [], [], list(dict.fromkeys(expressions.values())))
        _fold(graph, subgraph, [tensor for tensor in results if _shrinks(tensor, upstream(part, [tensor]))])
        links = Links(graph)
        steps = constant_results(subgraph, links, _shrinks_alone)
        _fold(graph, subgraph, _read_by_others(steps, links))
    return []


def constant_results(
    subgraph: Subgraph, links: Links, may_fold: Callable[[Operator], bool] = bool
) -> dict[Tensor, Operator]:
    """The tensors that are computed from constants alone, with their operators."""
    found: dict[Tensor, Operator] = {}
    for op in subgraph.operators:
        known = op.present and all(tensor.data is not None or tensor in found for tensor in op.present)
        if known and _is_pure(op) and may_fold(op) and links.outputs.isdisjoint(op.outputs):
            found |= dict.fromkeys(op.outputs, op)
    return found


def evaluate(graph: Graph, subgraph: Subgraph, wanted: list[Tensor]) -> list[Array]:
    """Some of the `constant_results`."""
    part = Subgraph("constants", [], wanted, [op for op in upstream(subgraph, wanted) if op.outputs])
    return [values.copy() for values in Program(Graph([part], name=graph.name)).start().call(0, [])]


def _read_by_others(results: dict[Tensor, Operator], links: Links) -> list[Tensor]:
    return [t for t in results if any(not op.outputs or op.outputs[0] not in results for op, _ in links.consumers(t))]


def _fold(graph: Graph, subgraph: Subgraph, wanted: list[Tensor]) -> None:
    if not wanted:
        return
    evaluated, values = {op for op in upstream(subgraph, wanted) if op.outputs}, evaluate(graph, subgraph, wanted)
    constants = [replace(t, data=v, shape=v.shape) for t, v in zip(wanted, values, strict=True)]
    redirect(subgraph, dict(zip(wanted, constants, strict=True)))
    others = [tensor for op in subgraph.operators if op not in evaluated for tensor in op.outputs]
    subgraph.operators = upstream(subgraph, [*subgraph.outputs, *others])


def _is_pure(op: Operator) -> bool:
    has_values = all(t.dtype.is_plain and not t.quantization and all(t.shape) for t in op.outputs)
    return op.kind in OPERATORS and not spec_of(op).control and bool(op.outputs) and has_values


def _shrinks(result: Tensor, operators: list[Operator]) -> bool:
    """A mask of truth values becomes four times as large as floats, so only the values of floats count as given."""
    given = _size(
        [*{tensor for op in operators for tensor in op.present if tensor.data is not None and tensor.dtype is FLOAT32}]
    )
    return _size([result]) <= given and all(_size(op.outputs) <= _MOST_GROWTH * given for op in operators)


def _shrinks_alone(op: Operator) -> bool:
    return all(tensor.dtype is FLOAT32 for tensor in op.outputs) and _size(op.outputs) <= _size(op.present)


def _size(tensors: list[Tensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)
