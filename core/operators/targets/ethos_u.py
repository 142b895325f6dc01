"""What Vela places on an Ethos-U55 or U65. The U85 takes more. All else runs on the CPU, with CMSIS-NN."""

import math
from dataclasses import replace

import numpy as np

from fqtool.core.graph import vela
from fqtool.core.graph.dtypes import INT4, INT8, INT16, INT64, DType
from fqtool.core.graph.model import Operator
from fqtool.core.graph.schema import VALID_PADDING
from fqtool.core.operators import limits
from fqtool.core.operators.spec import Obstacle
from fqtool.core.operators.targets.common import STATIC, for_each, forms, names
from fqtool.core.operators.targets.micro import CMSIS_NN

_MOST_STRIDE = 3
_BIAS_LIMIT = 2**39


def _unless(is_taken: bool, what: str) -> str | None:
    return None if is_taken else f"the NPU takes {what}"


def _strides(op: Operator) -> tuple[int, int]:
    return op.option("strideH"), op.option("strideW")


def _window(op: Operator) -> tuple[int, ...]:
    return op.present[1].shape[1:3] if len(op.present) > 1 else (op.option("filterHeight"), op.option("filterWidth"))


def _is_padded(op: Operator) -> bool:
    spans = zip(op.present[0].shape[1:3], op.outputs[0].shape[1:3], _window(op), _strides(op), strict=False)
    return any((count - 1) * step + window > size for size, count, window, step in spans)


def _fixed_shapes(op: Operator, dtype: DType) -> str | None:
    is_fixed = not any(tensor.has_dynamic_axes for tensor in (*op.present, *op.outputs))
    return _unless(is_fixed, "no dynamic axis but the batch; convert the model with a fixed input shape")


def _short_stride(op: Operator, dtype: DType) -> str | None:
    return _unless(max(_strides(op)) <= _MOST_STRIDE, f"strides of up to {_MOST_STRIDE}")


def _short_or_plain_stride(op: Operator, dtype: DType) -> str | None:
    is_plain = not _is_padded(op) and max(op.option("dilationHFactor"), op.option("dilationWFactor")) <= 1
    is_short = max(_strides(op)) <= _MOST_STRIDE
    return _unless(is_short or is_plain, f"strides over {_MOST_STRIDE} only without padding or dilation")


def _pool_window(op: Operator, dtype: DType) -> str | None:
    height, width = _window(op)
    if op.kind == "AVERAGE_POOL_2D" and _is_padded(op):
        return _unless(max(height, width) <= 8, "padded windows of up to 8x8")
    return _unless(height <= 256 and height * width <= 1 << 16, "windows of up to 256 rows and 65,536 values")


def _doubling(op: Operator, dtype: DType) -> str | None:
    if len(op.present) < 3:
        return None
    margin = op.option("padding") == VALID_PADDING
    axes = list(zip(op.present[2].shape[1:3], op.outputs[0].shape[1:3], _window(op), _strides(op), strict=False))
    strides = {step for size, _, window, step in axes if (size, window, step) != (1, 1, 1)}
    is_whole = all(result == size * step + margin * max(window - step, 0) for size, result, window, step in axes)
    return _unless(is_whole and strides in ({1}, {2}, set()), "a stride of 1 or 2, and an output of that many inputs")


def _narrow_bias(op: Operator, dtype: DType) -> str | None:
    biases = [t.data for t in op.present if t.dtype is INT64 and t.data is not None and t.data.size]
    return _unless(all(-_BIAS_LIMIT <= b.min() <= b.max() < _BIAS_LIMIT for b in biases), "biases of up to 40 bits")


def _axes(op: Operator) -> set[int]:
    """Those that a reduction takes away, counted from the end."""
    rank, given = max(len(op.present[0].shape), 1), op.present[-1].data
    return set() if given is None else {int(axis) % rank - rank for axis in np.ravel(given)}


def _keeps_an_axis(op: Operator, dtype: DType) -> str | None:
    return _unless(bool(op.option("keepDims")) or len(_axes(op)) < len(op.present[0].shape), "no scalar results")


def _mean_axes(op: Operator, dtype: DType) -> str | None:
    shape, axes = (1, 1, 1, 1, *op.present[0].shape), _axes(op)
    return (
        _unless(shape[-4] == 1, "a batch of 1")
        or _unless(-1 not in axes or 1 in shape[-3:], "a mean over channels only if the height or the width is 1")
        or _unless(all(shape[axis] <= 4096 for axis in axes), "means over axes of up to 4,096")
    )


def _few_classes(op: Operator, dtype: DType) -> str | None:
    return _unless(_axes(op) == {-1} and math.prod(op.present[0].shape[-1:]) <= 127, "a last axis of up to 127")


def _enlarges(op: Operator, dtype: DType) -> str | None:
    before, after, ends = op.present[0].shape[1:3], op.outputs[0].shape[1:3], int(op.option("alignCorners"))
    if before in (after, (1, 1)):
        return None
    sizes = [pair for pair in zip(before, after, strict=False) if pair != (1, 1)]
    allowed = (2,) if op.kind == "RESIZE_BILINEAR" and op.option("halfPixelCenters") else (2, 4, 8)
    is_taken = any(all(new - ends == factor * (old - ends) for old, new in sizes) for factor in allowed)
    return _unless(is_taken, f"a factor of {' or '.join(map(str, allowed))} on both axes")


def _spatial_steps(op: Operator, dtype: DType) -> str | None:
    steps = [1] if op.present[-1].data is None else np.ravel(op.present[-1].data).tolist()
    is_taken = min(steps, default=1) > 0 and set(steps[:-3] + steps[-1:]) <= {1}
    return _unless(is_taken, "positive strides along the height and the width")


_ON_NPU = names(
    "ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D ELU EXP EXPAND_DIMS"
    " FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG PACK"
    " PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR"
    " RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH"
    " TILE TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK"
)
_LIMITS: dict[str, tuple[Obstacle, ...]] = {
    "CONV_2D": (limits.constant(1, 2), _short_or_plain_stride, _narrow_bias),
    "DEPTHWISE_CONV_2D": (limits.constant(1, 2), _short_stride, _narrow_bias),
    "TRANSPOSE_CONV": (limits.constant(0, 1, 3), _doubling, _narrow_bias),
    "FULLY_CONNECTED": (limits.constant(2), _narrow_bias),
    "MEAN": (limits.constant(1), limits.rank(4), _keeps_an_axis, _mean_axes),
    "ARG_MAX": (limits.constant(1), _few_classes),
    "STRIDED_SLICE": (limits.constant(1, 2, 3), _spatial_steps),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (limits.standard_lstm,),
    **for_each("AVERAGE_POOL_2D MAX_POOL_2D", _short_or_plain_stride, _pool_window),
    **for_each("SUM REDUCE_MAX REDUCE_MIN", limits.constant(1), _keeps_an_axis),
    **for_each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", limits.constant(1), _enlarges),
    **for_each("PAD PADV2 MIRROR_PAD SLICE TILE TRANSPOSE", limits.constant(1, 2)),
}
_LAYERS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED"

# Vela crashes as it reads any int4 tensor, whichever tool made it, so the CPU cannot have those either.
_CPU = replace(
    CMSIS_NN,
    name="ethos-u",
    custom={*CMSIS_NN.custom, vela.ETHOS_U},
    absent_types=(*CMSIS_NN.absent_types, INT4),
    weights={kind: {f: fits for f, fits in taken.items() if INT4 not in f} for kind, taken in CMSIS_NN.weights.items()},
    refused_modes={**CMSIS_NN.refused_modes, "weight-only": "the NPU computes in integers alone"},
    refused_ports=(DType.BOOL,),
)

ETHOS_U = replace(
    _CPU,
    title="Ethos-U55 and U65, with Vela 5.2",
    versions=dict.fromkeys(_ON_NPU, math.inf),
    # The NPU has the int16 SQUARED_DIFFERENCE, but LiteRT could not verify a model with it.
    lacks={INT16: names("BATCH_MATMUL GELU SQUARED_DIFFERENCE")},
    only={},
    cautions={},
    limits={kind: (_fixed_shapes, *_LIMITS.get(kind, ())) for kind in _ON_NPU},
    weights=dict.fromkeys(_LAYERS.split(), STATIC) | {"BATCH_MATMUL": forms(INT8, INT8, per="tensor")},
    cpu=_CPU,
)
