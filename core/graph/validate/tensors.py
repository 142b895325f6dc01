"""A tensor's shape, data, quantization and sparsity must agree with each other. No weights are read."""

import math

import numpy as np

from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Quantization, Tensor
from fqtool.core.graph.sparse import levels
from fqtool.core.graph.validate.limits import TENSOR_BYTES, DamageError, UnsupportedError

UNSIZED = (DType.STRING, DType.RESOURCE, DType.VARIANT)
_PACKED_BITS = {DType.INT2: 2, DType.INT4: 4, DType.UINT4: 4, DType.BFLOAT16: 16}
_PADDING = 16  # LiteRT lets a buffer be filled up to its alignment.


def byte_count(dtype: DType, elements: int) -> int:
    return -(-elements * _PACKED_BITS.get(dtype, 8 * dtype.numpy.itemsize) // 8)


def check_tensor(tensor: Tensor) -> None:
    """Takes a constant with its data still as raw bytes, and cuts any padding off them."""
    try:
        _check_size(tensor)
        if tensor.quantization:
            _check_quantization(tensor, tensor.quantization)
    except ValueError as error:
        raise DamageError(f'tensor "{tensor.name}": {error}') from None


def check_parameters(tensor: Tensor) -> None:
    """For a file that is otherwise whole. The tool that wrote it made such values, so a new copy would not help."""
    if not (found := tensor.quantization) or not found.scale.size:
        return
    limit = 1 << 8 * min(tensor.dtype.numpy.itemsize, 2)  # Signed or not: converters have mixed them up.
    scales = found.scale[~(np.isfinite(found.scale) & (found.scale >= 0))]
    zero_points = found.zero_point[(found.zero_point < -limit // 2) | (found.zero_point >= limit)]
    for what, invalid in (("scale", scales), ("zero point", zero_points)):
        if invalid.size:
            raise UnsupportedError(
                f'has an invalid {what}, {invalid[0]:g}, in its {tensor.dtype} tensor "{tensor.name}". Quantize the '
                "float model again, and check its weights and the calibration data for NaN and infinities."
            )


def _check_size(tensor: Tensor) -> None:
    if min(tensor.shape, default=0) < 0:
        raise ValueError(f"its shape {list(tensor.shape)} has a negative size")
    elements = math.prod(tensor.shape)
    if tensor.data is None or tensor.sparsity or tensor.dtype in UNSIZED:
        # An axis of 0 would hide the others, which NumPy must still be able to multiply.
        TENSOR_BYTES.check(byte_count(tensor.dtype, elements or math.prod(filter(None, tensor.shape))))
    if tensor.sparsity:
        if tensor.data is None or tensor.dtype in UNSIZED:
            raise ValueError("it is sparse, but holds no numbers")
        elements = _stored_count(tensor)
    if tensor.data is not None and tensor.dtype not in UNSIZED:
        needed = byte_count(tensor.dtype, elements)
        if not needed <= tensor.data.nbytes <= needed + -needed % _PADDING:
            raise ValueError(f"it has {tensor.data.nbytes} bytes, but {elements} {tensor.dtype} values take {needed}")
        tensor.data = tensor.data[:needed]


def _stored_count(tensor: Tensor) -> int:
    count = 1
    for level in levels(tensor):
        if level.segments is None:
            count *= level.size
            continue
        starts, indices = level.segments, level.indices
        if len(starts) != count + 1 or starts[0] or starts[-1] != len(indices) or (starts[1:] < starts[:-1]).any():
            raise ValueError("its sparse segments do not add up")
        if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < level.size:
            raise ValueError("a sparse index lies outside its shape")
        count = len(indices)
    return count


def _check_quantization(tensor: Tensor, quantization: Quantization) -> None:
    count = quantization.scale.size
    if count > 1 and not (0 <= quantization.axis < len(tensor.shape) and tensor.shape[quantization.axis] == count):
        raise ValueError(f"it has {count} scales for axis {quantization.axis} of its shape {list(tensor.shape)}")
    if quantization.detail_tensors:
        scales = quantization.detail_tensors[0]
        if scales is None or scales.data is None or scales.sparsity or not scales.dtype.is_plain:
            raise ValueError("the scales of its blocks are missing")
        if scales.quantization and scales.quantization.details:
            raise ValueError("the scales of its blocks are in blocks themselves")
        if math.prod(tensor.shape) % max(math.prod(scales.shape), 1):
            raise ValueError("its blocks do not divide it")
