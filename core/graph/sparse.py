"""What a sparse tensor's parameters mean."""

import math
from typing import Any, NamedTuple

import numpy as np

from fqtool.core.graph.dtypes import INT4
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.graph.schema import schema
from fqtool.core.graph.values import unpack_int4


class Level(NamedTuple):
    """One dimension of the sparse format, either dense or compressed (CSR)."""

    size: int  # The number of positions along it.
    stride: int  # How far apart they are in the flat dense tensor.
    segments: Any = None  # If compressed: where, in `indices`, the positions kept under each parent begin.
    indices: Any = None


def levels(tensor: Tensor) -> list[Level]:
    """The levels in the order of storage. Raises ValueError if the parameters do not fit the tensor's shape."""
    sparsity, rank = tensor.sparsity, len(tensor.shape)
    order, blocked = (_list(each) for each in (sparsity.traversalOrder, sparsity.blockMap))
    entries = sparsity.dimMetadata or []
    if sorted(order[:rank]) + sorted(order[rank:]) != [*range(rank + len(blocked))] or len(entries) != len(order):
        raise ValueError("its traversal order does not name each axis once")
    if len(set(blocked)) != len(blocked) or not set(blocked) <= set(range(rank)):
        raise ValueError("its block map names an axis twice, or one that it does not have")
    sizes, strides = list(tensor.shape), [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = entries[order.index(rank + number)].denseSize
        if block < 1 or sizes[axis] % block:
            raise ValueError(f"blocks of {block} do not divide an axis of {sizes[axis]}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    return [_level(entry, sizes[axis], strides[axis]) for entry, axis in zip(entries, order, strict=True)]


def _level(entry: Any, size: int, stride: int) -> Level:
    if entry.format == schema.DimensionType.DENSE:
        if entry.denseSize != size:
            raise ValueError(f"it gives {entry.denseSize} positions to an axis of {size}")
        return Level(size, stride)
    vectors = [getattr(each, "values", None) for each in (entry.arraySegments, entry.arrayIndices)]
    if entry.format != schema.DimensionType.SPARSE_CSR or any(each is None for each in vectors):
        raise ValueError("an axis is neither dense nor compressed")
    return Level(size, stride, *map(np.asarray, vectors))


def _list(vector: Any) -> list[int]:
    return [] if vector is None else [*map(int, vector)]


def densify(tensor: Tensor) -> Array:
    """A sparse constant's stored values in its dense shape. What is not stored is 0, whatever the zero point."""
    assert tensor.data is not None
    if tensor.sparsity is None:
        return unpack_int4(tensor.data, tensor.shape) if tensor.dtype is INT4 else tensor.data
    places = np.zeros(1, np.int64)
    for level in levels(tensor):
        if level.segments is None:
            places = (places[:, None] + np.arange(level.size) * level.stride).ravel()
        else:
            places = np.repeat(places, np.diff(level.segments)) + level.indices.astype(np.int64) * level.stride
    values = unpack_int4(tensor.data, places.shape) if tensor.dtype is INT4 else tensor.data
    dense = np.zeros(math.prod(tensor.shape), values.dtype)
    dense[places] = values[: places.size]
    return dense.reshape(tensor.shape)
