"""The runtime's sparse format: a tree with one level for each axis, either dense or compressed (CSR).

An axis that is cut into blocks has two levels: the block index, and the offset in the block, which comes last.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.graph.schema import schema

_LEVEL_BYTES = 20  # About what the table of one level takes in the file,
_FIXED_BYTES = 90  # and the other tables and vectors of a sparse tensor.


@dataclass(frozen=True)
class Layout:
    """Blocks of this shape are kept or dropped whole, and those that are kept are listed along one axis."""

    block: tuple[int, ...]
    axis: int

    def stored_bytes(self, shape: tuple[int, ...], kept_blocks: int, itemsize: int) -> int:
        grid = [size // side for size, side in zip(shape, self.block, strict=True)]
        rows, kept = math.prod(grid) // grid[self.axis], max(kept_blocks, 1)
        tables = _FIXED_BYTES + _LEVEL_BYTES * (len(shape) + sum(side > 1 for side in self.block))
        indices = kept * _index_type(grid[self.axis] - 1).itemsize + (rows + 1) * _index_type(kept).itemsize
        return tables + indices + kept * math.prod(self.block) * itemsize


def encode(dense: Array, layout: Layout) -> tuple[Array, Any]:
    """The values to store and the schema's sparsity parameters."""
    rank = dense.ndim
    outer = [*(axis for axis in range(rank) if axis != layout.axis), layout.axis]
    blocked = [axis for axis, side in enumerate(layout.block) if side > 1]
    blocks = split(dense, layout.block).transpose([2 * axis for axis in outer] + [*range(1, 2 * rank, 2)])
    kept = np.ascontiguousarray(occupied(dense != 0, layout.block).transpose(outer))
    kept.flat[0] |= not kept.any()  # A tensor without data would not be a constant.
    rows = kept.reshape(-1, kept.shape[-1])
    segments = np.concatenate([[0], np.cumsum(np.count_nonzero(rows, axis=1))])
    compressed = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR, 0, *_vector(segments), *_vector(np.flatnonzero(rows) % rows.shape[1])
    )
    entries = [schema.DimensionMetadataT(denseSize=size) for size in kept.shape[:-1]]
    entries += [compressed, *(schema.DimensionMetadataT(denseSize=layout.block[axis]) for axis in blocked)]
    order = [*outer, *range(rank, rank + len(blocked))]
    return blocks[kept].ravel(), schema.SparsityParametersT(order, blocked, entries)


def split(values: Array, block: tuple[int, ...]) -> Array:
    """A view in which each axis has become two: the blocks, then the positions inside one."""
    return values.reshape([n for size, side in zip(values.shape, block, strict=True) for n in (size // side, side)])


def occupied(mask: Array, block: tuple[int, ...]) -> Array:
    """For each block, whether any of it is set."""
    for axis, side in enumerate(block):
        if side > 1:  # A few strided passes are several times as quick as any() along a short axis.
            parts = [mask[(slice(None),) * axis + (slice(start, None, side),)] for start in range(side)]
            mask = reduce(np.logical_or, parts)
    return mask


def _index_type(largest: int) -> np.dtype[Any]:
    return np.dtype(np.uint8 if largest < 1 << 8 else np.uint16 if largest < 1 << 16 else np.int32)


def _vector(values: Array) -> tuple[int, Any]:
    """The narrowest of the schema's index vectors that holds these, with its number in the union."""
    dtype = _index_type(int(values.max()))
    name = f"{dtype.name.capitalize()}Vector"
    return getattr(schema.SparseIndexVector, name), getattr(schema, f"{name}T")(values.astype(dtype))
