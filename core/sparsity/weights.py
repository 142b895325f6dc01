"""Find a model's weights, bring sparse ones back to dense, and prune them."""

from dataclasses import dataclass

import numpy as np

from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.values import real_constant

LOOKUPS = {"GATHER": (0,), "EMBEDDING_LOOKUP": (1,)}
_LSTM = (*range(1, 9), 16)
_POSITIONS = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "FULLY_CONNECTED"], (1,)),
    **dict.fromkeys(["RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "SVDF"], (1, 2)),
    **dict.fromkeys(["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"], _LSTM),
    "BATCH_MATMUL": (0, 1),
    **LOOKUPS,
}


@dataclass(frozen=True)
class WeightTensor:
    """A constant that nothing reads but layers, as their weights."""

    tensor: Tensor
    layers: tuple[Operator, ...]
    widened: bool  # Whether it reaches any of them through a DEQUANTIZE.


def find_weights(graph: Graph) -> list[WeightTensor]:
    links, found = Links(graph), []
    for tensor in graph.tensors():
        if tensor.data is None or len(tensor.shape) < 2 or tensor.is_variable:
            continue
        copies = [op.outputs[0] for op, _ in links.consumers(tensor) if op.kind == "DEQUANTIZE"]
        uses = [use for each in (tensor, *copies) for use in links.consumers(each) if use[0].kind != "DEQUANTIZE"]
        exposed = any(each in links.outputs or each in links.inputs for each in (tensor, *copies))
        if uses and not exposed and all(position in _POSITIONS.get(op.kind, ()) for op, position in uses):
            found.append(WeightTensor(tensor, tuple(op for op, _ in uses), bool(copies)))
    return found


def prune_weights(weights: WeightTensor, fraction: float) -> None:
    """Magnitude pruning: zero that fraction of a layer's weights, smallest real values first. Skips lookup tables."""
    tensor = weights.tensor
    assert tensor.data is not None
    count = min(int(np.ceil(fraction * tensor.data.size - 1e-6)), tensor.data.size)
    shifted = tensor.quantization and tensor.quantization.zero_point.any()
    if not count or shifted or not tensor.dtype.is_plain or any(op.kind in LOOKUPS for op in weights.layers):
        return
    magnitudes = np.abs(real_constant(tensor)).ravel()
    limit = np.partition(magnitudes, count - 1)[count - 1]
    dropped = magnitudes < limit
    # Integer weights tie often. Taking evenly spaced ones favours no channel, and is the same on every machine.
    ties, missing = np.flatnonzero(magnitudes == limit), count - np.count_nonzero(dropped)
    if ties.size:
        dropped[ties[np.arange(missing) * ties.size // missing]] = True
    tensor.data = np.where(dropped.reshape(tensor.shape), tensor.data.dtype.type(0), tensor.data)
