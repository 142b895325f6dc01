"""Inline StableHLO composites, so that the operators inside them are calibrated and quantized like any others."""

from dataclasses import replace

from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.edit import Names
from fqtool.core.graph.links import callees
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.signatures import calls

COMPOSITE = "STABLEHLO_COMPOSITE"


def has_composites(graph: Graph) -> bool:
    return any(op.kind == COMPOSITE for op in graph.operators())


def inline_composites(graph: Graph) -> list[Note]:
    """Each call gets its own copy of the decomposition, and so its own ranges."""
    if not has_composites(graph):
        return []
    names, inlined = Names(graph.tensors()), list[int]()

    def expanded(op: Operator) -> list[Operator]:
        body = graph.subgraphs[callees(op)[0]] if op.kind == COMPOSITE else None
        if body is None or not _can_inline(op, body):
            return [op]
        inlined.extend(callees(op))
        return [each for inner in _copied(op, body, names) for each in expanded(inner)]

    for subgraph in graph.subgraphs:
        subgraph.operators = [each for op in subgraph.operators for each in expanded(op)]
    _empty_unused(graph, set(inlined))
    text = f"inlined {counted(len(inlined), 'StableHLO composite')}, to quantize the operators inside."
    return [Note(text)] if inlined else []


def _can_inline(op: Operator, body: Subgraph) -> bool:
    """Each output must be computed by the body, and the body must keep no state of its own."""
    written = {tensor for inner in body.operators for tensor in inner.outputs}
    is_computed = written.issuperset(body.outputs) and len(set(body.outputs)) == len(body.outputs)
    return is_computed and None not in op.inputs and not any(tensor.is_variable for tensor in body.tensors())


def _copied(op: Operator, body: Subgraph, names: Names) -> list[Operator]:
    copies: dict[Tensor, Tensor] = dict(zip([*body.inputs, *body.outputs], [*op.present, *op.outputs], strict=True))
    for tensor in body.tensors():
        if tensor not in copies:
            name = names.fresh(f"{op.key}/{tensor.name}")
            copies[tensor] = replace(tensor, name=name, key=name)
    return [
        replace(
            inner,
            inputs=[tensor and copies[tensor] for tensor in inner.inputs],
            outputs=[copies[tensor] for tensor in inner.outputs],
            intermediates=[copies[tensor] for tensor in inner.intermediates],
        )
        for inner in body.operators
    ]


def _empty_unused(graph: Graph, inlined: set[int]) -> None:
    """Operators refer to subgraphs by position, so only the last ones can be removed."""
    unused = inlined - {0, *(call.subgraph for call in calls(graph))}
    unused -= {number for op in graph.operators() for number in callees(op)}
    for number in unused:
        graph.subgraphs[number] = Subgraph(graph.subgraphs[number].name, [], [], [])
    while len(graph.subgraphs) - 1 in unused:
        graph.subgraphs.pop()
