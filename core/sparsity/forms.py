"""Choose how to store a layer's weights: which blocks, and by what route they reach the layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT8, INT16
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.sparsity.encoding import Layout, occupied
from fqtool.core.sparsity.weights import WeightTensor

_XNNPACK_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_LAST_CLAMP = 3  # Of the fused activations: none, ReLU, ReLU from -1 to 1, and ReLU6.
_MOST_HYBRID_BLOCKS = 255  # That kernel counts a row's blocks in one byte.
_OPERATOR_BYTES = 165  # About what an operator and its output take in the file.


class Route(IntEnum):
    """The value is the number of operators between the constant and the layer."""

    KERNEL = 0  # The layer reads the sparse form itself.
    DENSIFY = 1
    # XNNPACK fails on, or miscomputes, some int8 layers whose weights come straight from a DENSIFY.
    # A RESHAPE to the same shape hides where they come from, and the runtime's own kernel takes the layer.
    DENSIFY_RESHAPE = 2


@dataclass(frozen=True)
class SparseForm:
    layout: Layout
    route: Route
    size: int  # An estimate of all that it takes in the file.


@dataclass(frozen=True, kw_only=True)
class Allowed:
    """The forms that not every runtime gets right."""

    integer_kernel: bool = True
    per_channel_kernel: bool = True
    widening: bool = True  # DENSIFY before a DEQUANTIZE.


def choose(weights: WeightTensor, allowed: Allowed) -> SparseForm | str:
    """The form in which to store these weights, or the reason to leave them dense."""
    tensor = weights.tensor
    assert tensor.data is not None
    if tensor.dtype not in (FLOAT32, FLOAT16, INT8) or (tensor.quantization and tensor.quantization.details):
        return f"the runtime has no sparse form of {'blockwise' if tensor.dtype is INT8 else tensor.dtype} weights"
    if weights.widened and not (allowed.widening and all(map(_always_delegated, weights.layers))):
        return "XNNPACK would skip a DENSIFY before this DEQUANTIZE"
    hybrid = [op.kind for op in weights.layers if tensor.dtype is INT8 and op.outputs[0].dtype is FLOAT32]
    if "BATCH_MATMUL" in hybrid:
        return "XNNPACK miscomputes a hybrid BATCH_MATMUL whose weights are not a plain constant"
    mask, single = tensor.data != 0, (1,) * tensor.data.ndim
    route = Route.DENSIFY_RESHAPE if _needs_reshape(weights) else Route.DENSIFY
    native = [_form(tensor, Layout(b, 1), _count(mask, b), Route.KERNEL) for b in _kernel_blocks(weights, allowed)]
    best = min(native, key=_size, default=None)
    # The int8 kernel has one block shape, so for zeros that are scattered there is no kernel.
    if best is None or best.size > _form(tensor, Layout(single, mask.ndim - 1), _count(mask, single), route).size:
        best = _smallest(tensor, mask, route)
    return best if best.size < tensor.data.nbytes else "sparse would be larger"


def _smallest(tensor: Tensor, grid: Array, route: Route) -> SparseForm:
    """DENSIFY takes any blocks, so grow them, one axis at a time, for as long as that saves space."""

    def form(grid: Array) -> SparseForm:
        block = tuple(size // count for size, count in zip(tensor.shape, grid.shape, strict=True))
        kept = int(np.count_nonzero(grid))
        return min((_form(tensor, Layout(block, axis), kept, route) for axis in reversed(range(grid.ndim))), key=_size)

    best = form(grid)
    while smaller := [(each, coarse) for coarse in _coarser(grid) if (each := form(coarse)).size < best.size]:
        best, grid = min(smaller, key=lambda pair: pair[0].size)
    return best


def _form(tensor: Tensor, layout: Layout, kept_blocks: int, route: Route) -> SparseForm:
    stored = layout.stored_bytes(tensor.shape, kept_blocks, tensor.dtype.numpy.itemsize)
    return SparseForm(layout, route, stored + route * _OPERATOR_BYTES)


def _size(form: SparseForm) -> int:
    return form.size


def _count(mask: Array, block: tuple[int, ...]) -> int:
    return int(np.count_nonzero(occupied(mask, block)))


def _coarser(grid: Array) -> Iterator[Array]:
    """Which blocks are occupied after growing them by the smallest factor along each axis."""
    for axis, size in enumerate(grid.shape):
        if factor := next((n for n in (2, 3, 5, 7) if size % n == 0), None):
            yield occupied(grid, tuple(factor if each == axis else 1 for each in range(grid.ndim)))


def _kernel_blocks(weights: WeightTensor, allowed: Allowed) -> list[tuple[int, int]]:
    """The block shapes that all the layers can read as they are."""
    tensor, quantization = weights.tensor, weights.tensor.quantization
    plain = all(op.kind == "FULLY_CONNECTED" and not op.option("weightsFormat") for op in weights.layers)
    if weights.widened or not plain or len(tensor.shape) != 2:
        return []
    columns = tensor.shape[1]
    if tensor.dtype is FLOAT32:
        return [(1, side) for side in (4, 1) if columns % side == 0]
    if not allowed.integer_kernel or quantization is None or quantization.zero_point.any() or columns % 16:
        return []
    types = {(op.present[0].dtype, op.outputs[0].dtype) for op in weights.layers}
    usable = {(INT8, INT8), (FLOAT32, FLOAT32)} if columns // 16 <= _MOST_HYBRID_BLOCKS else {(INT8, INT8)}
    return [(1, 16)] if types <= usable and (allowed.per_channel_kernel or quantization.scale.size == 1) else []


def _needs_reshape(weights: WeightTensor) -> bool:
    def mishandled(op: Operator) -> bool:
        computes = op.outputs[0].dtype
        if op.kind == "FULLY_CONNECTED":
            return computes is not INT16
        return computes is FLOAT32 and op.kind in ("CONV_2D", "TRANSPOSE_CONV")

    return weights.tensor.dtype is INT8 and not weights.widened and any(map(mishandled, weights.layers))


def _always_delegated(op: Operator) -> bool:
    """XNNPACK takes over a DENSIFY and its DEQUANTIZE. If it then rejects the layer, it skips the DENSIFY."""
    return op.kind in _XNNPACK_LAYERS and op.option("fusedActivationFunction") <= _LAST_CLAMP
