"""Expand sparse constants."""

from fqtool.core.base.notes import Note
from fqtool.core.graph.edit import redirect
from fqtool.core.graph.model import Graph, Tensor
from fqtool.core.graph.sparse import densify


def expand(graph: Graph) -> None:
    """Make sparse constants dense, and drop the operators that did so at run time."""
    expanded = {t for t in graph.tensors() if t.sparsity and t.data is not None and t.dtype.is_plain}
    # A DENSIFY that writes an output must stay, and it takes nothing but a sparse constant.
    outputs = {tensor for subgraph in graph.subgraphs for tensor in subgraph.outputs}
    expanded -= {op.present[0] for op in graph.operators() if op.kind == "DENSIFY" and op.outputs[0] in outputs}
    for tensor in expanded:
        tensor.data, tensor.sparsity = densify(tensor), None
    for subgraph in graph.subgraphs:
        origins: dict[Tensor, Tensor] = {}
        for op in subgraph.operators:
            if op.kind in ("DENSIFY", "RESHAPE") and op.outputs[0] not in outputs:
                origin = origins.get(op.present[0], op.present[0])
                if origin in expanded and (op.kind == "DENSIFY" or origin.shape == op.outputs[0].shape):
                    origins[op.outputs[0]] = origin
        subgraph.operators = [op for op in subgraph.operators if not (op.outputs and op.outputs[0] in origins)]
        redirect(subgraph, origins)


def densify_weights(graph: Graph) -> list[Note]:
    if not (count := sum(bool(tensor.sparsity) and tensor.data is not None for tensor in graph.tensors())):
        return []
    expand(graph)
    return [Note(f"expanded {count} sparse tensors; `fqtool sparsify` packs the result again.")]
