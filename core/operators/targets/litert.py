"""LiteRT, its predecessor tflite-runtime, and MediaPipe, which is built on it."""

import math
from dataclasses import replace

from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, UINT8
from fqtool.core.graph.model import Operator
from fqtool.core.operators import limits, registered
from fqtool.core.operators.delegate import XNNPACK
from fqtool.core.operators.roles import is_ungrouped
from fqtool.core.operators.target import Target
from fqtool.core.operators.targets.common import (
    AS_DATA,
    COMPARISONS,
    CONVERSIONS,
    DEQUANTIZES,
    STATIC,
    STATIC_4,
    WIDER,
    for_each,
    forms,
    names,
)


def _weight_shape(op: Operator) -> tuple[int, ...]:
    return op.present[1].shape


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


_HYBRID_DEPTHWISE = forms(FLOAT32, INT8, per="channel") | forms(FLOAT32, INT8, per="tensor", fits=_has_one_channel)
_ONLY_ON_MICRO = names("ADD_N CUMSUM ZEROS_LIKE")
_CUSTOM = names(
    "NumericVerify Mfcc AudioSpectrogram TFLite_Detection_PostProcess"
    " Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D"  # XNNPACK runs these three.
)

LITERT = Target(
    name="litert",
    title="LiteRT 2.4",
    package="ai-edge-litert",
    release=(2, 4),
    versions=registered.LITERT,
    custom=_CUSTOM,
    lacks={INT8: _ONLY_ON_MICRO, INT16: names("SQUARED_DIFFERENCE")},
    limits=for_each("PAD PADV2 BATCH_MATMUL", limits.rank(5)),
    weights={
        "CONV_2D": STATIC_4
        | forms(INT16, INT4)
        | forms(FLOAT32, INT8, INT4, per="channel")
        | forms(FLOAT32, INT8, INT4, per="tensor", fits=is_ungrouped),
        "DEPTHWISE_CONV_2D": STATIC_4 | _HYBRID_DEPTHWISE,
        "TRANSPOSE_CONV": STATIC | forms(FLOAT32, INT8),
        "FULLY_CONNECTED": STATIC_4
        | forms(INT16, INT4)
        | forms(FLOAT32, INT8, INT4)
        | forms(FLOAT32, INT4, per="block", fits=_fills_the_block_kernel),
        "BATCH_MATMUL": AS_DATA | forms(INT16, INT8, per="tensor") | forms(FLOAT32, INT8),
        "EMBEDDING_LOOKUP": AS_DATA
        | forms(FLOAT32, INT8)
        | forms(FLOAT32, INT4, fits=_has_byte_aligned_rows)
        | forms(FLOAT32, INT4, per="block", fits=_is_a_table),
        "GATHER": AS_DATA,
        "DEQUANTIZE": DEQUANTIZES | forms(FLOAT32, INT8, UINT8, INT4, FLOAT16),
    },
    conversions=CONVERSIONS | WIDER,
    layer_gain=256,
    needs_bias=("CONV_2D",),
    densifies_int8=False,
    delegate=XNNPACK,
    any_output_scale=("TANH",),
)

TFLITE_RUNTIME = Target(
    name="tflite-runtime",
    title="tflite-runtime 2.14",
    package="tflite-runtime",
    versions=registered.TFLITE_RUNTIME,
    custom=_CUSTOM,
    lacks={
        INT8: _ONLY_ON_MICRO | names("DIV LOG SQRT NEG"),
        INT16: names(
            "DIV LOG SQRT NEG RSQRT GELU SUM SQUARED_DIFFERENCE NOT_EQUAL LESS_EQUAL GREATER TILE DYNAMIC_UPDATE_SLICE"
            " EMBEDDING_LOOKUP"
        ),
    },
    limits=for_each("PAD PADV2 BATCH_MATMUL SLICE STRIDED_SLICE", limits.rank(5))
    | for_each("TRANSPOSE", limits.rank(6))
    | for_each("L2_NORMALIZATION", limits.rank(4))
    | for_each(f"MUL SQUARED_DIFFERENCE PRELU {COMPARISONS}", limits.broadcast_rank(4))
    | for_each("SUB DIV MAXIMUM MINIMUM SELECT_V2", limits.broadcast_rank(5))
    | for_each("ADD", limits.broadcast_rank(6))
    | for_each("DEPTHWISE_CONV_2D", limits.stated_multiplier),
    weights={
        "CONV_2D": STATIC_4
        | forms(FLOAT32, INT8, per="channel")
        | forms(FLOAT32, INT8, per="tensor", fits=is_ungrouped),
        "DEPTHWISE_CONV_2D": STATIC_4 | _HYBRID_DEPTHWISE,
        "TRANSPOSE_CONV": STATIC,
        "FULLY_CONNECTED": STATIC
        | forms(INT16, INT8, per="channel", fits=_has_2d_output)
        | forms(INT8, INT4, per="tensor")
        | forms(FLOAT32, INT8, INT4, per="tensor"),
        "BATCH_MATMUL": AS_DATA | forms(FLOAT32, INT8, per="tensor"),
        "EMBEDDING_LOOKUP": AS_DATA | forms(FLOAT32, INT8, per="tensor"),
        "GATHER": AS_DATA,
        "DEQUANTIZE": DEQUANTIZES | forms(FLOAT32, INT8, UINT8, FLOAT16),
    },
    conversions=(CONVERSIONS | WIDER) - {(INT8, INT16), (UINT8, INT16)},
    any_output_scale=("TANH",),
    needs_bias=("CONV_2D",),
    refused_modes={"sparse-per-channel": "its sparse int8 kernel reads one scale for all channels"},
)


MEDIAPIPE = replace(
    LITERT,
    name="mediapipe",
    title="MediaPipe Tasks 1.5",
    custom=names(
        "TFLite_Detection_PostProcess Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D"
        " TransformTensorBilinear TransformLandmarks Landmarks2TransformMatrix NGramHash KmeansEmbeddingLookup"
        " TFSentencepieceTokenizeOp RaggedTensorToTensor FusedBatchNormV3 Mfcc AudioSpectrogram"
    ),
    refused_ports=(INT8, INT16),
    copies_pixels=True,
)
