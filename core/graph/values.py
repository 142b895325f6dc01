"""Convert between a tensor's stored values and the real values that they represent."""

import math

import numpy as np

from fqtool.core.graph.dtypes import INT4
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.kernels.affine import dequantize, quantize


def to_real(tensor: Tensor, stored: Array) -> Array:
    """Values of `tensor` in real units. Those of a tensor that is not quantized come back as they are."""
    quantization = tensor.quantization
    if quantization is None or stored.dtype.kind not in "iu":
        return stored
    if quantization.detail_tensors:
        scales = quantization.detail_tensors[0]
        assert scales is not None
        block_scales = real_constant(scales).reshape(-1, 1)
        return np.asarray(stored.reshape(len(block_scales), -1) * block_scales, np.float32).reshape(stored.shape)
    if quantization.scale.size == 1:
        return dequantize(stored, float(quantization.scale[0]), int(quantization.zero_point[0]))
    return dequantize(stored, quantization.scale, quantization.zero_point, quantization.axis)


def to_stored(tensor: Tensor, real: Array) -> Array:
    """Real values as the activation `tensor` stores them. Values that are already in its type pass through."""
    quantization, dtype = tensor.quantization, tensor.dtype
    if real.dtype == dtype.numpy or not dtype.is_plain:
        return real
    if quantization is None or dtype.numpy.kind not in "iu":
        return real.astype(dtype.numpy)
    scale, zero_point = float(quantization.scale[0]), int(quantization.zero_point[0])
    return quantize(real.astype(np.float32, copy=False), scale, zero_point, *dtype.limits, dtype.numpy)


def real_constant(tensor: Tensor) -> Array:
    """A dense constant's values as float32, whatever its type."""
    assert tensor.data is not None
    stored = unpack_int4(tensor.data, tensor.shape) if tensor.dtype is INT4 else tensor.data
    return to_real(tensor, stored).astype(np.float32, copy=False)


def pack_int4(values: Array) -> Array:
    """int8 values from -8 to 7, two to a byte, the low nibble first."""
    flat = np.ravel(values).view(np.uint8)
    packed: Array = flat[::2] & 15
    packed[: flat.size // 2] |= flat[1::2] << 4
    return packed


def unpack_int4(packed: Array, shape: tuple[int, ...]) -> Array:
    nibbles = np.stack([packed << 4, packed], axis=-1).view(np.int8) >> 4
    return nibbles.ravel()[: math.prod(shape)].reshape(shape)
