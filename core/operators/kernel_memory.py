"""What each of TFLite Micro's kernels takes from the tensor arena, besides its inputs and outputs.

The sizes of structures are those of a 64-bit build, which the tests measure. A 32-bit one needs a little less.
"""

import math
from typing import NamedTuple

from fqtool.core.graph.detection_postprocess import POST_PROCESS, postprocess_option
from fqtool.core.graph.dtypes import FLOAT32, INT4, INT8, INT16
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.validate.tensors import byte_count

_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
_MEDIUM = (
    "ADD SUB SQUARED_DIFFERENCE SOFTMAX AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D CONCATENATION STRIDED_SLICE PAD PADV2"
)
_STRUCTURES = {  # A kernel's parsed options and its own data.
    **dict.fromkeys((*_LAYERS, *_REDUCTIONS, *_MEDIUM.split()), 128),
    **dict.fromkeys(("BATCH_MATMUL", "ELU", "SVDF", "CUSTOM"), 288),
    _LSTM: 864,
}
_SMALL_STRUCTURES = 64
_SOFTMAX_TABLES = 2 * 1040
_HELIUM_DEPTHWISE = 4 * 124  # For each tap: four rows of a block of channels.


class KernelMemory(NamedTuple):
    persistent: int  # Held for as long as the model is loaded.
    scratch: tuple[int, ...] = ()  # Buffers that are held while the operator runs.


def tensor_bytes(tensor: Tensor) -> int:
    return byte_count(tensor.dtype, math.prod(tensor.shape))


def reference_memory(op: Operator) -> KernelMemory:
    return KernelMemory(_STRUCTURES.get(op.kind, _SMALL_STRUCTURES) + _tables(op), _scratch(op))


def cmsis_nn_memory(op: Operator) -> KernelMemory:
    """The more of what the kernels for Helium and for the DSP extension need."""
    persistent, scratch = reference_memory(op)
    if not op.outputs or op.outputs[0].dtype not in (INT8, INT16):
        return KernelMemory(persistent, scratch)
    sums = {"FULLY_CONNECTED": 4 * _channels(op), _LSTM: 64 * _channels(op), "SVDF": 4 * _rows(op)}.get(op.kind, 0)
    return KernelMemory(persistent + sums, _cmsis_nn_scratch(op) or scratch)


def _channels(op: Operator) -> int:
    return math.prod(op.outputs[0].shape[-1:])


def _rows(op: Operator) -> int:
    """Of the weights."""
    return math.prod(op.present[1].shape[:1]) if len(op.present) > 1 else 0


def _tables(op: Operator) -> int:
    if op.kind in _LAYERS:  # A multiplier and a shift for each channel.
        grid = op.present[1].quantization
        return 8 * _channels(op) + 24 if op.kind != "FULLY_CONNECTED" or (grid and grid.scale.size > 1) else 0
    if op.kind == "BATCH_MATMUL":  # Transposed copies.
        is_copied = op.option("adjX"), not op.option("adjY")
        return sum(tensor_bytes(tensor) for tensor, copied in zip(op.present, is_copied, strict=False) if copied)
    return _SOFTMAX_TABLES if op.kind == "SOFTMAX" and op.present[0].dtype is INT16 else 0


def _scratch(op: Operator) -> tuple[int, ...]:
    if not op.outputs or not op.present:
        return ()
    data, result = op.present[0], op.outputs[0]
    values, is_integer = math.prod(result.shape), result.dtype is not FLOAT32
    if op.kind == "TRANSPOSE_CONV":  # An accumulator for each result.
        return (4 * tensor_bytes(result),) if is_integer else ()
    if op.kind in _LAYERS:  # The weights, unpacked.
        return (math.prod(op.present[1].shape),) if op.present[1].dtype is INT4 else ()
    if op.kind in (*_REDUCTIONS, "MIRROR_PAD"):
        sums = (4 * values,) if is_integer and op.kind in ("MEAN", "SUM") else ()
        return (*sums, 4 * len(data.shape), 4 * len(data.shape))
    if op.kind == _LSTM:
        return (tensor_bytes(next((t for t in reversed(op.present) if t.is_variable), result)),) * 4
    if op.kind == "SVDF":
        return 4 * math.prod(data.shape[:1]) * _rows(op), 4 * values
    if op.custom_code == POST_PROCESS and len(op.present) > 1:
        boxes, classes = math.prod(op.present[1].shape[1:2]), math.prod(op.present[1].shape[2:])
        kept = int(min(max(0, postprocess_option(op, "max_detections") or 0), 2**24))
        return (4 * boxes * (8 + classes + 4 * kept + max(classes, kept)),)
    return (8 * len(op.inputs),) if op.kind == "ADD_N" else ()


def _cmsis_nn_scratch(op: Operator) -> tuple[int, ...]:
    channels, width = _channels(op), op.outputs[0].dtype.numpy.itemsize
    if op.kind == "AVERAGE_POOL_2D":
        return (4 * channels,)
    if op.kind == "BATCH_MATMUL":
        return (4 * max(op.present[1].shape[-2:], default=0),)
    if op.kind not in _LAYERS:
        return ()
    weights, data = op.present[1], op.present[2 if op.kind == "TRANSPOSE_CONV" else 0]
    taps, depth = math.prod(weights.shape[1:3]), math.prod(data.shape[-1:])
    columns = 4 * width * (taps * depth + 15)  # Four columns of im2col.
    if op.kind == "FULLY_CONNECTED":
        return (8 * channels, 4 * depth) if len(op.outputs[0].shape) > 2 else ()
    if op.kind == "CONV_2D":
        return (columns,)
    if op.kind == "DEPTHWISE_CONV_2D":
        as_convolution = columns + taps * channels if depth == 1 or width == 2 else 0
        return (max(_HELIUM_DEPTHWISE * taps, 2 * depth * taps, as_convolution),)
    window = max(*weights.shape[1:3], op.option("strideH"), 0)
    rolling = 4 * window * (math.prod(data.shape[2:3]) * op.option("strideW") + window) * channels
    return (max(rolling, columns + math.prod(weights.shape)),) if width == 1 else ()
