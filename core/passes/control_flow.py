"""Inline the constant arguments of WHILE and IF."""

from dataclasses import replace

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import redirect
from fqtool.core.graph.links import callees
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.signatures import calls
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Control


def inline_arguments(graph: Graph) -> list[Note]:
    """Move the constants that WHILE and IF only hand to their subgraphs into those, where they can be weights."""
    called = [*(call.subgraph for call in calls(graph)), *(n for op in graph.operators() for n in callees(op))]
    sites = [
        (subgraph, op)
        for subgraph in graph.subgraphs
        for op in subgraph.operators
        if spec_of(op).control and all(called.count(number) == 1 for number in callees(op))
    ]
    while sum(_inline(graph, *site) for site in sites):  # An inner call may just have got constants.
        pass
    return []


def _inline(graph: Graph, caller: Subgraph, op: Operator) -> int:
    first, second = (graph.subgraphs[number] for number in callees(op))
    start, count = int(spec_of(op).control is Control.BRANCH), 0  # The first input of an IF is its condition.
    for position, constant in reversed([*enumerate(op.present[start:])]):
        if constant.data is None or constant.dtype is not FLOAT32:
            continue
        if spec_of(op).control is Control.LOOP:
            if second.outputs[position] is not second.inputs[position] or op.outputs[position] in caller.outputs:
                continue
            del second.outputs[position]
            _make_constant(caller, op.outputs.pop(position), constant)
        del op.inputs[start + position]
        for callee in (first, second):
            _make_constant(callee, callee.inputs.pop(position), constant)
        count += 1
    return count


def _make_constant(subgraph: Subgraph, tensor: Tensor, constant: Tensor) -> None:
    redirect(subgraph, {tensor: replace(constant, name=tensor.name, key=tensor.key)})
