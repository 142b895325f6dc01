"""Other ways to write the same float computation, which suit integers better."""

from collections.abc import Collection
from dataclasses import replace

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names, new_options, redirect
from fqtool.core.graph.links import Links, callees
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.signatures import calls

POWERS = {2.0: "MUL", 0.5: "SQRT", -0.5: "RSQRT"}


def replace_powers(graph: Graph, exponents: Collection[float] = POWERS) -> int:
    """SQUARE and POW have no integer kernel, but some powers have an operator that does. Returns how many changed."""
    count = 0
    for op in graph.operators():
        given = op.present[1].data if op.kind == "POW" else None
        exponent = 2.0 if op.kind == "SQUARE" else given.item() if given is not None and given.size == 1 else None
        if exponent is None or exponent not in exponents:
            continue
        if (base := op.present[0]).dtype is FLOAT32 and base.shape == op.outputs[0].shape:
            op.kind, op.version = POWERS[exponent], 1
            op.inputs = [base, base] if exponent == 2 else [base]
            op.options = new_options("MulOptions") if exponent == 2 else None
            count += 1
    return count


def invert_roots(graph: Graph) -> int:
    """x / sqrt(y) becomes x * rsqrt(y), whose integer kernels survive a y that rounds to zero. Returns how many did."""
    links, names, count = Links(graph), Names(graph.tensors()), 0
    for op in graph.operators():
        root = links.producer.get(op.present[1]) if op.kind == "DIV" else None
        if not root or root.kind != "SQRT" or (old := root.outputs[0]).dtype is not FLOAT32:
            continue
        if len(links.consumers(old)) == 1 and old not in links.outputs:
            inverse = old.like(names.fresh(f"{old.name}/inverse"), FLOAT32)
            root.kind, root.options, root.version, root.outputs = "RSQRT", None, 1, [inverse]
            options = new_options("MulOptions", fusedActivationFunction=op.option("fusedActivationFunction"))
            op.kind, op.options, op.version, op.inputs = "MUL", options, 1, [op.inputs[0], inverse]
            count += 1
    return count


def inline_arguments(graph: Graph) -> None:
    """Move the constants that WHILE and IF only hand to their subgraphs into those, where they can be weights."""
    called = [*(call.subgraph for call in calls(graph)), *(n for op in graph.operators() for n in callees(op))]
    sites = [
        (subgraph, op)
        for subgraph in graph.subgraphs
        for op in subgraph.operators
        if op.kind in ("WHILE", "IF") and all(called.count(number) == 1 for number in callees(op))
    ]
    while sum(_inline(graph, *site) for site in sites):  # An inner call may just have got constants.
        pass


def _inline(graph: Graph, caller: Subgraph, op: Operator) -> int:
    first, second = (graph.subgraphs[number] for number in callees(op))
    start, count = int(op.kind == "IF"), 0  # The first input of an IF is its condition.
    for position, constant in reversed([*enumerate(op.present[start:])]):
        if constant.data is None or constant.dtype is not FLOAT32:
            continue
        if op.kind == "WHILE":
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
