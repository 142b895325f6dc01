"""A normalisation of an input that the application applies, and how to put it back into a graph."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import REWRITTEN, Names, new_options
from fqtool.core.graph.model import Array, Graph, Operator, Tensor

FILE_VERSION = 1
_RESTORED = f"{REWRITTEN}normalization/"


@dataclass(frozen=True)
class Normalization:
    """The model takes (x - mean) * scale, with one mean and one scale for each index of the last axis."""

    name: str  # The input's tensor.
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    subgraph: int
    position: int  # Among the subgraph's inputs.
    key: str  # Of the source's tensor that holds the normalised values, or a new one if none does.

    def apply(self, values: Array) -> Array:
        return np.asarray((values - np.asarray(self.mean, np.float32)) * np.asarray(self.scale, np.float32))


def normalization_text(normalizations: Sequence[Normalization]) -> str:
    """The file for the application. See docs/formats.md."""
    inputs = [{key: getattr(each, key) for key in ("name", "subgraph", "mean", "scale")} for each in normalizations]
    return json.dumps({"version": FILE_VERSION, "inputs": inputs}, indent=2) + "\n"


def with_normalizations(graph: Graph, normalizations: Sequence[Normalization]) -> Graph:
    """A copy that takes raw inputs, and normalises them in float as the application would."""
    if not normalizations:
        return graph
    graph = graph.copy()
    names = Names(graph.tensors())
    for each in normalizations:
        subgraph = graph.subgraphs[each.subgraph]
        port = subgraph.inputs[each.position]
        raw = subgraph.inputs[each.position] = replace(port, dtype=FLOAT32, quantization=None)
        stem = f"{raw.name}{_RESTORED}"
        mean, scale = (
            Tensor.constant(names.fresh(f"{stem}constant"), np.asarray(part, np.float32))
            for part in (each.mean, each.scale)
        )
        centred, normalized = raw.like(names.fresh(f"{stem}centred"), FLOAT32), raw.like(each.key, FLOAT32)
        port.name = port.key = each.key if port.dtype is FLOAT32 else names.fresh(f"{each.key}/{port.dtype}")
        added = [
            Operator("SUB", [raw, mean], [centred], new_options("SubOptions")),
            Operator(
                "MUL", [centred, scale], [port if port.dtype is FLOAT32 else normalized], new_options("MulOptions")
            ),
        ]
        subgraph.operators[:0] = added + [Operator("QUANTIZE", [normalized], [port])] * (port.dtype is not FLOAT32)
    return graph


def is_restored(op: Operator) -> bool:
    """Whether `with_normalizations` added it."""
    return any(_RESTORED in tensor.name for tensor in op.present)
