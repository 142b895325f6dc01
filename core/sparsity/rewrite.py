"""Store weights in the forms that were chosen for them."""

from collections.abc import Mapping

import numpy as np

from fqtool.core.graph.edit import Names, drop_positional_metadata
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.operators.versions import update_versions
from fqtool.core.sparsity.encoding import encode
from fqtool.core.sparsity.forms import Route, SparseForm

# tflite-runtime's XNNPACK knows a sparse layer by this version alone. At any other it reads the weights as dense.
_SPARSE_VERSION = 8
# tflite-runtime would give wrong numbers for sparse per-channel weights. At this version it refuses the model.
_PER_CHANNEL_VERSION = 11


def stored_sparse(dense: Graph, forms: Mapping[str, SparseForm]) -> Graph:
    """A copy of the graph in which the constants with these keys are sparse."""
    graph = dense.copy()
    names = Names(graph.tensors())
    for subgraph in graph.subgraphs:
        read_as: dict[Tensor, Tensor] = {}
        operators: list[Operator] = []
        for op in subgraph.operators:
            for tensor in (each for each in op.present if each.key in forms):
                if tensor not in read_as:
                    expansion = _store(tensor, forms[tensor.key], names, len(read_as))
                    read_as[tensor] = expansion[-1].outputs[0] if expansion else tensor
                    operators += expansion
                if read_as[tensor] is tensor:
                    per_channel = tensor.quantization and tensor.quantization.scale.size > 1
                    op.version = _PER_CHANNEL_VERSION if per_channel else _SPARSE_VERSION
            op.inputs = [tensor and read_as.get(tensor, tensor) for tensor in op.inputs]
            operators.append(op)
        subgraph.operators = operators
    drop_positional_metadata(graph)
    update_versions(graph)
    return graph


def _store(tensor: Tensor, form: SparseForm, names: Names, number: int) -> list[Operator]:
    """Make the constant sparse, and return the operators that expand it."""
    assert tensor.data is not None
    tensor.data, tensor.sparsity = encode(tensor.data, form.layout)

    def new_tensor(stem: str) -> Tensor:  # Not named after the constant, whose name can be longer than its values.
        return tensor.like(names.fresh(f"{stem}{number}"), tensor.dtype, tensor.quantization)

    expansion = []
    if form.route >= Route.DENSIFY:
        expansion.append(Operator("DENSIFY", [tensor], [new_tensor("dense")]))
    if form.route is Route.DENSIFY_RESHAPE:
        shape = Tensor.constant(names.fresh(f"shape{number}"), np.array(tensor.shape, np.int32))
        expansion.append(Operator("RESHAPE", [expansion[0].outputs[0], shape], [new_tensor("copy")]))
    return expansion
