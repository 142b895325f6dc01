"""Operators that hand tensors on unchanged: control flow to its subgraphs, and a variable from writes to reads."""

from collections import defaultdict
from dataclasses import dataclass, field

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.links import Links, callees, variable_name
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.signatures import calls
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Control


@dataclass(eq=False)
class SharedPrecisionGroup:
    """Operators that must all run in one type, and sets of tensors that must then share their parameters."""

    operators: list[Operator] = field(default_factory=list)
    ties: list[list[Tensor]] = field(default_factory=list)
    subgraphs: list[Subgraph] = field(default_factory=list)  # Whose inputs and outputs take that type too.
    obstacle: str = ""


def find_shared_precision(graph: Graph, links: Links) -> list[SharedPrecisionGroup]:
    return _controls(graph) + _variables(graph, links)


def _controls(graph: Graph) -> list[SharedPrecisionGroup]:
    """Operators that share a subgraph are in one group."""
    foreign = {call.subgraph for call in calls(graph)}
    foreign.update(n for op in graph.operators() if not spec_of(op).control for n in callees(op))
    shared_groups: dict[Subgraph, SharedPrecisionGroup] = {}
    for op in (op for op in graph.operators() if spec_of(op).control):
        subgraphs = [graph.subgraphs[number] for number in callees(op)]
        obstacle = "" if foreign.isdisjoint(callees(op)) else "its subgraph has other callers too"
        shared = SharedPrecisionGroup([op], _columns(op, *subgraphs), subgraphs, obstacle)
        for other in dict.fromkeys(shared_groups[each] for each in subgraphs if each in shared_groups):
            shared.operators += other.operators
            shared.ties += other.ties
            shared.subgraphs += other.subgraphs
            shared.obstacle = shared.obstacle or other.obstacle
        shared_groups |= dict.fromkeys(shared.subgraphs, shared)
    return list(dict.fromkeys(shared_groups.values()))


def _columns(op: Operator, first: Subgraph, second: Subgraph) -> list[list[Tensor]]:
    if spec_of(op).control is Control.LOOP:
        tables = [[op.present, op.outputs, first.inputs, second.inputs, second.outputs]]
    else:
        tables = [[op.present[1:], first.inputs, second.inputs], [op.outputs, first.outputs, second.outputs]]
    return [list(column) for rows in tables for column in zip(*rows, strict=True) if column[0].dtype is FLOAT32]


def _variables(graph: Graph, links: Links) -> list[SharedPrecisionGroup]:
    shared_groups: dict[object, SharedPrecisionGroup] = defaultdict(lambda: SharedPrecisionGroup(ties=[[]]))
    hidden = False
    for op in graph.operators():
        if spec_of(op).accesses_variable:
            variable = variable_name(links.producer.get(op.present[0]))
            hidden |= variable is None
            shared = shared_groups[variable]
            shared.operators.append(op)
            shared.ties[0] += [tensor for tensor in (*op.present[1:], *op.outputs) if tensor.dtype is FLOAT32]
    for shared in shared_groups.values():
        shared.obstacle = "a variable is reached through a handle that is passed between subgraphs" if hidden else ""
    return list(shared_groups.values())
