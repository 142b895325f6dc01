"""Which of an operator's tensors are data, weights and bias."""

import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.dtypes import FLOAT32, INT16, DType
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.graph.params import QuantParams
from fqtool.core.operators.spec import OpSpec, WeightSpec
from fqtool.core.operators.table import OPERATORS

MONOTONE_ACTIVATIONS = (0, 1, 2, 3)  # None and the three ReLUs.
RELU_BOUNDS = {1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
_NO_ROW = OpSpec(versions={})
_RARE_EXCESS = 1.25  # Up to here, a fixed scale is worth the few values that it clips.


def spec_of(op: Operator) -> OpSpec:
    """The operator's row, or one of defaults."""
    return OPERATORS.get(op.kind, _NO_ROW)


def fused_bounds(op: Operator) -> Interval:
    """What the operator's fused ReLU, if it has one, holds its results to."""
    return RELU_BOUNDS.get(op.option("fusedActivationFunction"), UNBOUNDED)


def floats(op: Operator) -> list[Tensor]:
    return [tensor for tensor in (*op.present, *op.outputs) if tensor.dtype is FLOAT32]


def float_inputs(op: Operator) -> list[tuple[int, Tensor]]:
    return [(position, tensor) for position, tensor in enumerate(op.inputs) if tensor and tensor.dtype is FLOAT32]


def constant_weights(op: Operator) -> tuple[WeightSpec, Tensor] | None:
    """The operator's weights, if it has float ones that are constant."""
    where = spec_of(op).weights
    tensor = op.input(where.input) if where else None
    return (where, tensor) if where and tensor and tensor.dtype is FLOAT32 and tensor.data is not None else None


def is_ungrouped(op: Operator) -> bool:
    """Whether each filter of a convolution reads all input channels."""
    return op.present[0].shape[-1:] == op.present[1].shape[-1:]


def has_equal_scales(weights: Tensor) -> bool:
    return weights.quantization is not None and len(set(weights.quantization.scale.tolist())) == 1


def sharing_layers(graph: Graph) -> list[list[Operator]]:
    """The groups of layers that use the same weights, as one tensor or as equal ones, which the file stores once."""
    groups: dict[Hashable, list[Operator]] = defaultdict(list)
    for op in graph.operators():
        if (found := constant_weights(op)) and (data := found[1].data) is not None:
            groups[data.shape, zlib.crc32(np.ascontiguousarray(data).data)].append(op)
            release_pages(data)
    return [group for group in groups.values() if len(group) > 1]


def weights_of(groups: Iterable[list[Operator]]) -> set[Tensor]:
    return {found[1] for group in groups for op in group if (found := constant_weights(op))}


def data_inputs(op: Operator) -> list[tuple[int, Tensor]]:
    """The float inputs that an integer kernel takes with one scale each: all but a layer's weights and bias."""
    where = spec_of(op).weights
    apart = (where.bias, where.input if constant_weights(op) else None) if where and where.required else ()
    return [(position, tensor) for position, tensor in float_inputs(op) if position not in apart]


def takes_weights_as_data(op: Operator, compute: DType) -> bool:
    """Whether its constant is quantized as an activation is: a table in integers, or a matrix in an int16 product."""
    where = spec_of(op).weights
    return bool(where and not where.required and compute is not FLOAT32 and (where.data is None or compute is INT16))


def computed_inputs(op: Operator) -> list[Tensor]:
    """The data inputs that are not constants."""
    return [tensor for _, tensor in data_inputs(op) if tensor.data is None]


def hybrid_matrices(op: Operator) -> list[tuple[int, Tensor]]:
    """What a recurrent layer's hybrid kernel takes in int8, if it has that kernel and they are all constant."""
    found = [(position, tensor) for position, tensor in float_inputs(op) if position in spec_of(op).hybrid_inputs]
    other_kernel = op.option("kernelType") or op.option("diagonalRecurrentTensors")
    return [] if other_kernel or any(tensor.data is None for _, tensor in found) else found


def channel_axis(op: Operator, where: WeightSpec, weights: Tensor) -> int:
    """The axis of the weights that has a scale for each index."""
    return (where.axis - bool(op.option("adjY"))) % max(len(weights.shape), 1)


def is_conversion(op: Operator) -> bool:
    """Whether it is a QUANTIZE or DEQUANTIZE with a grid: in a prepared graph, half of a range learned in training."""
    stored = op.outputs[0] if op.kind == "QUANTIZE" else op.input(0) if op.kind == "DEQUANTIZE" else None
    return stored is not None and stored.quantization is not None and stored.quantization.scale.size == 1


def exceeds_fixed_range(op: Operator, dtype: DType, results: Interval) -> bool:
    """Whether the kernel has a fixed output range, and the results go well under it."""
    fixed = spec_of(op).fixed.get(dtype)
    return bool(fixed and results[0] < _RARE_EXCESS * QuantParams(dtype, *fixed).interval[0] < 0)
