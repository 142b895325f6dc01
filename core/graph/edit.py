"""Small edits that passes share."""

from collections.abc import Iterable
from copy import copy
from typing import Any

from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.schema import schema

REWRITTEN = "/rewritten/"  # In the names of the tensors that a rewrite makes, after that of the tensor that it keeps.
FUSED_NORM = "/fused_norm/"
# These entries list tensors or operators by position, so they would mislead the runtime after a rewrite.
_POSITIONAL_METADATA = ("OfflineMemoryAllocation", "model_control_dependencies")


def is_rewritten(tensor: Tensor) -> bool:
    """Whether a rewrite made it. It then stands for no tensor of the source, however alike their operators are."""
    return REWRITTEN in tensor.name or FUSED_NORM in tensor.name


def new_options(name: str, **values: Any) -> Any:
    """The schema's options object of that name, such as `new_options("Conv2DOptions", strideW=1)`."""
    return getattr(schema, f"{name}T")(**values)


def with_options(op: Operator, **values: Any) -> None:
    """Change an operator's options without touching the copies of the graph that share them."""
    is_bare = op.options is None and op.kind == "FULLY_CONNECTED"  # The one layer that may leave them out.
    op.options = new_options("FullyConnectedOptions") if is_bare else copy(op.options)
    vars(op.options).update(values)


def redirect(subgraph: Subgraph, replacements: dict[Tensor, Tensor]) -> None:
    """Replace every use of each key tensor with the tensor that it maps to."""
    for op in subgraph.operators:
        op.inputs = [tensor and replacements.get(tensor, tensor) for tensor in op.inputs]
    subgraph.outputs = [replacements.get(tensor, tensor) for tensor in subgraph.outputs]


def drop_positional_metadata(graph: Graph) -> list[str]:
    """Remove the metadata that a rewrite outdates, and return its names."""
    return [name for name in _POSITIONAL_METADATA if graph.metadata.pop(name, None) is not None]


class Names:
    """Generates unique tensor names."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._taken = {name for tensor in tensors for name in (tensor.name, tensor.key)}

    def fresh(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name
