"""The TensorFlow Lite release that first loaded each version that quantizing can give an operator."""

from collections.abc import Mapping
from typing import Final

Release = tuple[int, ...]

_FIRST_INT8: Final[Release] = (1, 14, 0)
_ADDED: Final[Mapping[Release, str]] = {
    (1, 15, 0): "DEQUANTIZE:3 MUL:3 QUANTIZE:2 SPARSE_TO_DENSE:3 SUM:2",
    (2, 0, 0): "FULLY_CONNECTED:5",
    (2, 1, 0): "FULLY_CONNECTED:6 RELU:2",
    (2, 2, 0): "DENSIFY:1 DEPTHWISE_CONV_2D:4 SVDF:3 TRANSPOSE_CONV:2",
    (2, 3, 0): "AVERAGE_POOL_2D:3 BATCH_MATMUL:1 CONCATENATION:3 CONV_2D:4 DEPTHWISE_CONV_2D:5 FULLY_CONNECTED:7"
    " LEAKY_RELU:2 LOGISTIC:3 LSTM:4 MAX_POOL_2D:3 MAXIMUM:4 MINIMUM:4 MIRROR_PAD:2 MUL:4 PACK:3 RNN:3 SOFTMAX:3"
    " SPLIT:4 SPLIT_V:2 SVDF:4 TANH:3 TRANSPOSE_CONV:3 UNIDIRECTIONAL_SEQUENCE_LSTM:3 UNIDIRECTIONAL_SEQUENCE_RNN:3"
    " UNPACK:4",
    (2, 4, 0): "ABS:2 ADD:3 BATCH_MATMUL:3 CONV_2D:5 GATHER:4 MEAN:3 PAD:3 PADV2:3 RESIZE_NEAREST_NEIGHBOR:4 SLICE:4"
    " SUB:5 TRANSPOSE:5",
    (2, 5, 0): "ABS:3 BATCH_MATMUL:4 BROADCAST_TO:3 DEPTH_TO_SPACE:2 FILL:3 GATHER_ND:3 REDUCE_MAX:3 REDUCE_MIN:3"
    " RELU:3 RELU6:3 RESIZE_BILINEAR:4 REVERSE_V2:3 RSQRT:2 SQUARED_DIFFERENCE:2",
    (2, 6, 0): "REDUCE_PROD:2",
    (2, 7, 0): "DEQUANTIZE:5 QUANTIZE:3",
    (2, 8, 0): "TILE:3",
    (2, 9, 0): "CONV_2D:6 GELU:2",
    (2, 11, 0): "CONV_2D:7 DEPTHWISE_CONV_2D:7 FULLY_CONNECTED:10",
    (2, 12, 0): "BATCH_TO_SPACE_ND:4 EXP:2 MIRROR_PAD:3 SPACE_TO_BATCH_ND:4",
    (2, 13, 0): "EQUAL:4 GREATER_EQUAL:3 LESS:3 TOPK_V2:3 TRANSPOSE_CONV:4",
    (2, 15, 0): "CONV_2D:8 FULLY_CONNECTED:11 GATHER:7 LOG:2 RSQRT:3 TRANSPOSE_CONV:5",
    (2, 17, 0): "FULLY_CONNECTED:12",
    (2, 18, 0): "DEQUANTIZE:6 EMBEDDING_LOOKUP:4 FULLY_CONNECTED:13",
    (2, 20, 0): "DYNAMIC_UPDATE_SLICE:4",
    (2, 21, 0): "EQUAL:5 NOT_EQUAL:4 QUANTIZE:4 SQRT:2",
}
_RELEASES: dict[str, dict[int, Release]] = {}
for _release, _entries in _ADDED.items():
    for _kind, _version in (entry.split(":") for entry in _entries.split()):
        _RELEASES.setdefault(_kind, {})[int(_version)] = _release


def first_release(kind: str, version: int) -> Release:
    """A lower bound, which is exact for the versions that quantizing gives."""
    return max([_FIRST_INT8, *(release for n, release in _RELEASES.get(kind, {}).items() if n <= version)])
