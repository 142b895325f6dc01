"""A model's inputs and outputs, as the header describes them."""

import math
from dataclasses import dataclass

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Array, Graph, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.tflite_metadata import stated_normalisation
from fqtool.core.graph.value_graph import scale_of
from fqtool.core.operators.kernel_memory import tensor_bytes

_C_TYPES = {
    FLOAT32: "float",
    DType.BOOL: "uint8_t",
    **{each: f"{each}_t" for each in (INT8, UINT8, INT16, INT32, INT64)},
}


@dataclass(frozen=True, eq=False)
class Port:
    role: str  # Such as "input0".
    tensor: Tensor
    normalization: tuple[Array, Array] | None = None  # The model takes (x - mean) * scale, along the last axis.

    @property
    def c_type(self) -> str:
        return _C_TYPES[self.tensor.dtype]

    @property
    def count(self) -> int:
        return math.prod(self.tensor.shape)

    @property
    def bytes(self) -> int:
        return tensor_bytes(self.tensor)

    @property
    def params(self) -> QuantParams | None:
        return QuantParams.of(self.tensor) if scale_of(self.tensor) else None


def ports_of(graph: Graph) -> tuple[list[Port], list[Port]]:
    """Those of the first subgraph, which is the one that TFLite Micro runs, in the order in which it numbers them."""
    main = graph.subgraphs[0]
    for tensor in (*main.inputs, *main.outputs):
        if tensor.dtype not in _C_TYPES or 0 in tensor.shape:
            raise InputError(
                f'"{tensor.name}" of {graph.name} is {tensor.dtype} {list(tensor.shape)}, which firmware cannot feed '
                "or read. Export the model with inputs and outputs of numbers, in fixed shapes."
            )
    inputs = [Port(f"input{n}", tensor, _normalization(graph, n)) for n, tensor in enumerate(main.inputs)]
    return inputs, [Port(f"output{n}", tensor) for n, tensor in enumerate(main.outputs)]


def _normalization(graph: Graph, position: int) -> tuple[Array, Array] | None:
    """What the model's metadata states, and then what --external-normalization took out of the model."""
    stated = stated_normalisation(graph.metadata, 0, position)
    moved = [n for n in QuantizationMetadata.of(graph).normalizations if (n.subgraph, n.position) == (0, position)]
    steps = [(stated[0], np.reciprocal(stated[1]))] if stated else []
    steps += [(each.mean, np.array(each.scale)) for each in moved]
    if not steps:
        return None
    count = max(len(part) for step in steps for part in step)
    mean, scale = np.zeros(count), np.ones(count)
    for offset, factor in steps:
        mean, scale = mean + np.resize(offset, count) / np.where(scale == 0, 1, scale), scale * np.resize(factor, count)
    return mean, scale
