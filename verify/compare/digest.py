"""A digest of what a model computes, which tells a retrained model from one that was only saved again."""

import hashlib
from collections.abc import Iterator

import numpy as np

from fqtool.core.graph.model import Graph


def model_digest(graph: Graph) -> str:
    """Of the operators, their options and wiring, and the constants. Names, metadata and file layout do not count."""
    state = hashlib.sha256(repr(list(_structure(graph))).encode())
    for tensor in graph.tensors():
        if tensor.data is not None:
            state.update(np.ravel(tensor.data).view(np.uint8).data)
    return state.hexdigest()[:16]


def _structure(graph: Graph) -> Iterator[object]:
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors())}
    for tensor in numbers:
        yield tensor.dtype.name, [int(size) for size in tensor.shape]
        if tensor.quantization:
            yield tensor.quantization.scale.tolist(), tensor.quantization.zero_point.tolist()
    for op in graph.operators():
        options = {name: np.asarray(value).tolist() for name, value in getattr(op.options, "__dict__", {}).items()}
        # Unset options are left out, since a newer schema has more of them.
        yield op.label, op.custom_options, sorted(item for item in options.items() if item[1])
        yield [tensor and numbers[tensor] for tensor in (*op.inputs, *op.outputs)]
