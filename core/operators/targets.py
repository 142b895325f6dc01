"""The runtimes that a model can be made for. The tests run each fact here on the runtime itself."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import Final

from fqtool.core.base.choices import TargetName
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8, DType
from fqtool.core.graph.model import Operator
from fqtool.core.operators import limits, registered
from fqtool.core.operators.delegate import XNNPACK
from fqtool.core.operators.spec import Obstacle, Scale
from fqtool.core.operators.target import Granularity, Target, WeightForm

__all__ = ["TARGETS", "Granularity", "Target"]


def _names(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


def _each(listing: str, *checks: Obstacle) -> dict[str, tuple[Obstacle, ...]]:
    return dict.fromkeys(listing.split(), checks)


def _forms(
    compute: DType, *stored: DType, per: Granularity | None = None, fits: Callable[[Operator], bool] = lambda op: True
) -> dict[WeightForm, Callable[[Operator], bool]]:
    """Per tensor and per channel, unless `per` names one granularity."""
    granularities: tuple[Granularity, ...] = (per,) if per else ("tensor", "channel")
    return {(compute, each, granularity): fits for each in stored for granularity in granularities}


def _weight_shape(op: Operator) -> tuple[int, ...]:
    return op.present[1].shape


def _is_ungrouped(op: Operator) -> bool:
    return op.present[0].shape[-1:] == _weight_shape(op)[-1:]


def _has_one_channel(op: Operator) -> bool:
    return _weight_shape(op)[-1:] == (1,)


def _has_2d_output(op: Operator) -> bool:
    return len(op.outputs[0].shape) == 2


def _has_byte_aligned_rows(op: Operator) -> bool:
    return math.prod(_weight_shape(op)[1:]) % 2 == 0


def _is_a_table(op: Operator) -> bool:
    return len(_weight_shape(op)) == 2 and _has_byte_aligned_rows(op)


def _fills_the_block_kernel(op: Operator) -> bool:
    return _is_a_table(op) and _weight_shape(op)[0] >= 4 and _weight_shape(op)[1] >= 32


def _needs_scratch(op: Operator) -> bool:
    always = _names("MEAN SUM REDUCE_MAX REDUCE_MIN MIRROR_PAD ADD_N SVDF UNIDIRECTIONAL_SEQUENCE_LSTM")
    weights = op.input(1)
    is_integer_deconvolution = op.kind == "TRANSPOSE_CONV" and op.outputs[0].dtype is not FLOAT32
    return op.kind in always or is_integer_deconvolution or (weights is not None and weights.dtype is INT4)


_STATIC = _forms(INT8, INT8) | _forms(INT16, INT8)
_STATIC_4 = _STATIC | _forms(INT8, INT4)
_AS_DATA = _forms(INT8, INT8, per="tensor") | _forms(INT16, INT16, per="tensor")
_DEQUANTIZES = _forms(FLOAT32, INT8, UINT8, INT16, per="tensor")
_HYBRID_DEPTHWISE = _forms(FLOAT32, INT8, per="channel") | _forms(FLOAT32, INT8, per="tensor", fits=_has_one_channel)
_CONVERSIONS = frozenset(product((FLOAT32, INT8, UINT8, INT16), (INT8, UINT8, INT16))) - {(INT16, UINT8)}
_WIDER = {(INT16, INT32), (INT32, INT8), (INT32, INT16)}
_ONLY_ON_MICRO = _names("ADD_N CUMSUM ZEROS_LIKE")
_COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
_CUSTOM = _names(
    "NumericVerify Mfcc AudioSpectrogram TFLite_Detection_PostProcess"
    " Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D"  # XNNPACK runs these three.
)

_LITERT = Target(
    name="litert",
    title="LiteRT 2.4",
    package="ai-edge-litert",
    release=(2, 4),
    versions=registered.LITERT,
    custom=_CUSTOM,
    lacks={INT8: _ONLY_ON_MICRO, INT16: _names("SQUARED_DIFFERENCE")},
    limits=_each("PAD PADV2 BATCH_MATMUL", limits.rank(5)),
    weights={
        "CONV_2D": _STATIC_4
        | _forms(INT16, INT4)
        | _forms(FLOAT32, INT8, INT4, per="channel")
        | _forms(FLOAT32, INT8, INT4, per="tensor", fits=_is_ungrouped),
        "DEPTHWISE_CONV_2D": _STATIC_4 | _HYBRID_DEPTHWISE,
        "TRANSPOSE_CONV": _STATIC | _forms(FLOAT32, INT8),
        "FULLY_CONNECTED": _STATIC_4
        | _forms(INT16, INT4)
        | _forms(FLOAT32, INT8, INT4)
        | _forms(FLOAT32, INT4, per="block", fits=_fills_the_block_kernel),
        "BATCH_MATMUL": _AS_DATA | _forms(INT16, INT8, per="tensor") | _forms(FLOAT32, INT8),
        "EMBEDDING_LOOKUP": _AS_DATA
        | _forms(FLOAT32, INT8)
        | _forms(FLOAT32, INT4, fits=_has_byte_aligned_rows)
        | _forms(FLOAT32, INT4, per="block", fits=_is_a_table),
        "GATHER": _AS_DATA,
        "DEQUANTIZE": _DEQUANTIZES | _forms(FLOAT32, INT8, UINT8, INT4, FLOAT16),
    },
    conversions=_CONVERSIONS | _WIDER,
    layer_gain=256,
    needs_bias=("CONV_2D",),
    densifies_int8=False,
    delegate=XNNPACK,
    any_output_scale=("TANH",),
)

_TFLITE_RUNTIME = Target(
    name="tflite-runtime",
    title="tflite-runtime 2.14",
    package="tflite-runtime",
    versions=registered.TFLITE_RUNTIME,
    custom=_CUSTOM,
    lacks={
        INT8: _ONLY_ON_MICRO | _names("DIV LOG SQRT NEG"),
        INT16: _names(
            "DIV LOG SQRT NEG RSQRT GELU SUM SQUARED_DIFFERENCE NOT_EQUAL LESS_EQUAL GREATER TILE DYNAMIC_UPDATE_SLICE"
            " EMBEDDING_LOOKUP"
        ),
    },
    limits=_each("PAD PADV2 BATCH_MATMUL SLICE STRIDED_SLICE", limits.rank(5))
    | _each("TRANSPOSE", limits.rank(6))
    | _each("L2_NORMALIZATION", limits.rank(4))
    | _each(f"MUL SQUARED_DIFFERENCE PRELU {_COMPARISONS}", limits.broadcast_rank(4))
    | _each("SUB DIV MAXIMUM MINIMUM SELECT_V2", limits.broadcast_rank(5))
    | _each("ADD", limits.broadcast_rank(6))
    | _each("DEPTHWISE_CONV_2D", limits.stated_multiplier),
    weights={
        "CONV_2D": _STATIC_4
        | _forms(FLOAT32, INT8, per="channel")
        | _forms(FLOAT32, INT8, per="tensor", fits=_is_ungrouped),
        "DEPTHWISE_CONV_2D": _STATIC_4 | _HYBRID_DEPTHWISE,
        "TRANSPOSE_CONV": _STATIC,
        "FULLY_CONNECTED": _STATIC
        | _forms(INT16, INT8, per="channel", fits=_has_2d_output)
        | _forms(INT8, INT4, per="tensor")
        | _forms(FLOAT32, INT8, INT4, per="tensor"),
        "BATCH_MATMUL": _AS_DATA | _forms(FLOAT32, INT8, per="tensor"),
        "EMBEDDING_LOOKUP": _AS_DATA | _forms(FLOAT32, INT8, per="tensor"),
        "GATHER": _AS_DATA,
        "DEQUANTIZE": _DEQUANTIZES | _forms(FLOAT32, INT8, UINT8, FLOAT16),
    },
    conversions=(_CONVERSIONS | _WIDER) - {(INT8, INT16), (UINT8, INT16)},
    any_output_scale=("TANH",),
    needs_bias=("CONV_2D",),
    refused_modes={"sparse-per-channel": "its sparse int8 kernel reads one scale for all channels"},
)

_MOVES_ANY_TYPE = "RESHAPE SQUEEZE BROADCAST_TO REVERSE_V2 SHAPE WHILE IF"
_VARIABLES = "READ_VARIABLE ASSIGN_VARIABLE"
_COARSE_ENOUGH = {"input_scales": {INT8: (2.0**-24, math.inf)}}

_MICRO = Target(
    name="micro",
    title="TFLite Micro",
    package="tflite-micro",
    versions=registered.MICRO,
    custom=_names(
        "CIRCULAR_BUFFER TFLite_Detection_PostProcess TFLM_DECODE SignalDelay SignalEnergy SignalFftAutoScale"
        " SignalFilterBank SignalFilterBankLog SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot"
        " SignalFramer SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft SignalStacker SignalWindow"
    ),
    lacks={
        INT8: _names("EXP LOG SQRT NEG"),
        INT16: _names(
            f"EXP LOG SQRT NEG DIV {_COMPARISONS} EMBEDDING_LOOKUP GATHER GATHER_ND REDUCE_MAX REDUCE_MIN FILL"
            " MIRROR_PAD RESIZE_BILINEAR SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"
        ),
    },
    only={
        UINT8: _names(_MOVES_ANY_TYPE),
        DType.BOOL: _names(f"{_MOVES_ANY_TYPE} {_VARIABLES} EQUAL NOT_EQUAL CONCATENATION SLICE STRIDED_SLICE"),
        INT32: _names(
            f"{_MOVES_ANY_TYPE} {_VARIABLES} {_COMPARISONS} ADD SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM FILL"
            " ZEROS_LIKE CONCATENATION PACK UNPACK SPLIT SPLIT_V SLICE STRIDED_SLICE PAD PADV2 DYNAMIC_UPDATE_SLICE"
        ),
        INT64: _names(f"{_MOVES_ANY_TYPE} {_VARIABLES} {_COMPARISONS} MAXIMUM MINIMUM ZEROS_LIKE CONCATENATION PACK"),
    },
    absent_types=(FLOAT16, DType.STRING, DType.VARIANT),
    changes={
        "RELU6": {"scale": Scale.SAME},  # It clamps the stored values and does not rescale them.
        "SPACE_TO_BATCH_ND": {"symmetric": True},  # It pads with a stored 0.
        **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH"), _COARSE_ENOUGH),
    },
    limits=_each("PAD PADV2", limits.rank(5), limits.constant(1), limits.int32_indices)
    | _each("TRANSPOSE BROADCAST_TO", limits.rank(5), limits.constant(1))
    | _each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", limits.constant(1))
    | _each("SLICE BATCH_MATMUL", limits.rank(5))
    | _each("STRIDED_SLICE", limits.rank(4), limits.without_options("ellipsisMask", "newAxisMask"))
    | _each("CONCATENATION", limits.rank(6), limits.most_inputs(10))
    | _each("L2_NORMALIZATION", limits.rank(4))
    | _each("PRELU", lambda op, dtype: limits.rank(4)(op, dtype) if dtype is FLOAT32 else None)
    | _each("GATHER GATHER_ND ARG_MAX ARG_MIN", limits.int32_indices)
    | _each("DEPTHWISE_CONV_2D", limits.stated_multiplier)
    | _each("UNIDIRECTIONAL_SEQUENCE_LSTM", limits.standard_lstm),
    weights={
        "CONV_2D": _STATIC_4,
        "DEPTHWISE_CONV_2D": _STATIC_4,
        "TRANSPOSE_CONV": _STATIC,
        "FULLY_CONNECTED": _STATIC | _forms(INT8, INT4, per="tensor"),
        "BATCH_MATMUL": _AS_DATA,
        "EMBEDDING_LOOKUP": _AS_DATA | _forms(FLOAT32, INT8, per="tensor"),
        "GATHER": _AS_DATA,
        "DEQUANTIZE": _DEQUANTIZES,
    },
    conversions=(_CONVERSIONS | _WIDER | {(INT8, INT32)}) - {(FLOAT32, UINT8), (UINT8, UINT8), (UINT8, INT16)},
    reads_offset_buffers=False,
    resizes_tensors=False,
    has_signatures=False,
    needs_scratch=_needs_scratch,
    refused_modes={
        "dynamic": "TFLite Micro has no hybrid kernels, which take float data with integer weights",
        "float16": "TFLite Micro's DEQUANTIZE does not read float16",
        "sparse": "TFLite Micro has no DENSIFY, and reads sparse weights as if they were dense",
    },
)

TARGETS: Final[Mapping[TargetName, Target]] = {
    TargetName(target.name): target for target in (_LITERT, _TFLITE_RUNTIME, _MICRO)
}
