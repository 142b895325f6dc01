"""One wrong byte in a shape, or in the small constant that sizes an output, can exhaust memory.

Declared shapes go stale when only a model's input is resized, so they are only required to be roughly right.
"""

import math

from fqtool.core.graph.dtypes import INT32, INT64
from fqtool.core.graph.model import Operator, Tensor

_SLACK_ELEMENTS, _SLACK_FACTOR = 1 << 20, 256
_MOST_SIZES = 64

# The input that gives the sizes of the output.
_SIZED_BY = {
    **dict.fromkeys(["PAD", "PADV2", "MIRROR_PAD", "TILE", "BROADCAST_TO"], 1),
    **dict.fromkeys(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], 1),
    **dict.fromkeys(["FILL", "TRANSPOSE_CONV"], 0),
}
# Their outputs are no larger than the product of their inputs' sizes. Other operators are not checked.
_BOUNDED = """
    ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CAST DENSIFY DEPTH_TO_SPACE DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EXP EXPAND_DIMS
    FAKE_QUANT GATHER GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN
    MINIMUM MUL NEG POW PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RSQRT SELECT_V2 SLICE SOFTMAX
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TRANSPOSE UNPACK
"""
_MULTIPLIED = frozenset(_BOUNDED.split())
_LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": -1, "FULLY_CONNECTED": 0}  # The weights' axis of output channels.


def check_growth(op: Operator) -> None:
    """Raises ValueError if an output's declared size and the size that it will have are far apart."""
    sized = op.kind in _SIZED_BY
    for result in op.outputs:
        declared = math.prod(result.shape)
        if not (sized or declared > _SLACK_ELEMENTS) or (made := _sized(op) if sized else _bound(op)) is None:
            continue
        too_large = _is_far_above(declared, made) and all(map(_is_fixed, op.present))
        if too_large or (sized and _is_fixed(result) and _is_far_above(made, declared)):
            amount = f"{made:,}" if sized else f"at most {made:,}"
            raise ValueError(f"it would make {amount} values, but its output holds {declared:,}")


def _sized(op: Operator) -> int | None:
    sizes, source = op.present[_SIZED_BY[op.kind]], op.present[0]
    if sizes.data is None or sizes.sparsity:
        return None
    if sizes.dtype not in (INT32, INT64) or sizes.data.size > _MOST_SIZES:
        raise ValueError("its sizes are not a few whole numbers")
    numbers: list[int] = sizes.data.ravel().tolist()
    if "PAD" in op.kind:
        if source.shape and sizes.shape != (len(source.shape), 2):
            raise ValueError(f"it has paddings of shape {list(sizes.shape)} for {len(source.shape)} axes")
        numbers = [size + sum(numbers[2 * n : 2 * n + 2]) for n, size in enumerate(source.shape)]
    elif op.kind == "TILE":
        numbers += source.shape
    elif "RESIZE" in op.kind:
        numbers += source.shape[:1] + source.shape[3:]
    return abs(math.prod(numbers))


def _bound(op: Operator) -> int | None:
    sizes = [math.prod(tensor.shape) for tensor in op.present]
    if op.kind in _LAYERS and op.present[1].shape:
        return sizes[0] * op.present[1].shape[_LAYERS[op.kind]]
    if op.kind in ("CONCATENATION", "PACK"):
        return sum(sizes)
    return math.prod(sizes) if op.kind in _MULTIPLIED else None


def _is_far_above(size: int, other: int) -> bool:
    return size > _SLACK_ELEMENTS + _SLACK_FACTOR * other


def _is_fixed(tensor: Tensor) -> bool:
    """An activation without axes may just be one whose rank is not known."""
    return bool(tensor.shape or tensor.data is not None) and min(tensor.shape_signature or (0,)) >= 0
