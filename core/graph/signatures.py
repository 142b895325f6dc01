"""A model's entry points, and the names of their inputs and outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Graph, Signature, Tensor


@dataclass(frozen=True)
class InputSpec:
    """One input of a model, in real units: a quantized input is float32 here, and the runtime converts it."""

    name: str  # The signature's name for it, else the tensor's.
    tensor_name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # As stored, so a dynamic axis is usually 1.
    dynamic: tuple[bool, ...]  # For each axis, whether samples may differ in it.


@dataclass(frozen=True)
class EntryPoint:
    """One way to call a model: a signature or, without any, the main subgraph (whose key is empty)."""

    key: str
    inputs: tuple[InputSpec, ...]


def calls(graph: Graph) -> list[Signature]:
    """The model's signatures or, without any, a nameless one for the main subgraph. `Sample.entry` indexes this."""
    return graph.signatures or [Signature("", 0, {}, {})]


def entries(graph: Graph) -> list[EntryPoint]:
    """What the samples of each call must look like."""

    def described(call: Signature) -> EntryPoint:
        names = {position: name for name, position in call.inputs.items()}
        tensors = graph.subgraphs[call.subgraph].inputs
        return EntryPoint(call.key, tuple(_input(names.get(n, t.name), t) for n, t in enumerate(tensors)))

    return [described(call) for call in calls(graph)]


def output_names(graph: Graph) -> dict[Tensor, list[str]]:
    """Each output of the model with every name that a user may give it: by tensor, by signature, or "key/name"."""
    found: dict[Tensor, list[str]] = {}
    for call in calls(graph):
        tensors = graph.subgraphs[call.subgraph].outputs
        for tensor in tensors:
            found.setdefault(tensor, [tensor.name])
        for name, position in call.outputs.items():
            found[tensors[position]] += [name, f"{call.key}/{name}"]
    return found


def output_keys(graph: Graph, name: str, prefix: str = "") -> list[str]:
    """The keys of the outputs that a user's name stands for. `prefix` starts the message if there are none."""
    outputs = output_names(graph)
    if found := [tensor.key for tensor, names in outputs.items() if name in (tensor.key, *names)]:
        return found
    known = (each for names in outputs.values() for each in names)
    raise InputError(f'{prefix}{graph.name} has no output "{name}". {suggestion(name, known)}')


def _input(name: str, tensor: Tensor) -> InputSpec:
    dtype = np.dtype(np.bytes_) if tensor.dtype is DType.STRING else tensor.dtype.numpy
    signature = tensor.shape_signature or tensor.shape
    real = np.dtype(np.float32) if tensor.quantization and dtype.kind in "iu" else dtype
    return InputSpec(name, tensor.name, real, tensor.shape, tuple(size < 0 for size in signature))
