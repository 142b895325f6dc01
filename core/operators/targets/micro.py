"""TFLite Micro, with its reference kernels and with those of vendors."""

import math
from dataclasses import replace

from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, INT32, INT64, UINT8, DType
from fqtool.core.graph.model import Operator
from fqtool.core.graph.params import QuantParams
from fqtool.core.operators import limits, registered
from fqtool.core.operators.kernel_memory import cmsis_nn_memory, reference_memory
from fqtool.core.operators.roles import fused_bounds, has_equal_scales, is_ungrouped
from fqtool.core.operators.spec import Scale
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

_MOVES_ANY_TYPE = "RESHAPE SQUEEZE BROADCAST_TO REVERSE_V2 SHAPE WHILE IF"
_VARIABLES = "READ_VARIABLE ASSIGN_VARIABLE"
_COARSE_ENOUGH = {"input_scales": {INT8: (2.0**-24, math.inf)}}


def _castable(op: Operator, dtype: DType) -> str | None:
    source, result = op.present[0].dtype, op.outputs[0].dtype
    if {source, result} <= {INT8, INT16, INT32, DType.UINT32, FLOAT32, DType.BOOL}:
        return None
    cure = " (--fully-quantize rewrites it)" if (source, result) == (UINT8, FLOAT32) else ""
    return f"the kernel does not convert {source} to {result}{cure}"


_REFERENCE = Target(
    name="micro",
    title="TFLite Micro",
    package="tflite-micro",
    versions=registered.MICRO,
    custom=names(
        "CIRCULAR_BUFFER TFLite_Detection_PostProcess TFLM_DECODE SignalDelay SignalEnergy SignalFftAutoScale"
        " SignalFilterBank SignalFilterBankLog SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot"
        " SignalFramer SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft SignalStacker SignalWindow"
    ),
    lacks={
        INT8: names("EXP LOG SQRT NEG"),
        INT16: names(
            f"EXP LOG SQRT NEG DIV {COMPARISONS} EMBEDDING_LOOKUP GATHER GATHER_ND REDUCE_MAX REDUCE_MIN FILL"
            " MIRROR_PAD RESIZE_BILINEAR SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"
        ),
    },
    only={
        UINT8: names(_MOVES_ANY_TYPE),
        DType.BOOL: names(f"{_MOVES_ANY_TYPE} {_VARIABLES} EQUAL NOT_EQUAL CONCATENATION SLICE STRIDED_SLICE"),
        INT32: names(
            f"{_MOVES_ANY_TYPE} {_VARIABLES} {COMPARISONS} ADD SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM FILL"
            " ZEROS_LIKE CONCATENATION PACK UNPACK SPLIT SPLIT_V SLICE STRIDED_SLICE PAD PADV2 DYNAMIC_UPDATE_SLICE"
        ),
        INT64: names(f"{_MOVES_ANY_TYPE} {_VARIABLES} {COMPARISONS} MAXIMUM MINIMUM ZEROS_LIKE CONCATENATION PACK"),
    },
    absent_types=(FLOAT16, DType.STRING, DType.VARIANT),
    changes={
        "RELU6": {"scale": Scale.SAME},  # It clamps the stored values and does not rescale them.
        "SPACE_TO_BATCH_ND": {"symmetric": True},  # It pads with a stored 0.
        **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH"), _COARSE_ENOUGH),
    },
    limits=for_each("PAD PADV2", limits.rank(5), limits.constant(1), limits.int32_indices)
    | for_each("TRANSPOSE BROADCAST_TO", limits.rank(5), limits.constant(1))
    | for_each("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", limits.constant(1))
    | for_each("SLICE BATCH_MATMUL", limits.rank(5))
    | for_each("STRIDED_SLICE", limits.rank(4), limits.without_options("ellipsisMask", "newAxisMask"))
    | for_each("CONCATENATION", limits.rank(6), limits.most_inputs(10))
    | for_each("L2_NORMALIZATION", limits.rank(4))
    | for_each("PRELU", lambda op, dtype: limits.rank(4)(op, dtype) if dtype is FLOAT32 else None)
    | for_each("GATHER GATHER_ND ARG_MAX ARG_MIN", limits.int32_indices)
    | for_each("CAST", _castable)
    | for_each("DEPTHWISE_CONV_2D", limits.stated_multiplier)
    | for_each("UNIDIRECTIONAL_SEQUENCE_LSTM", limits.standard_lstm),
    weights={
        "CONV_2D": STATIC_4,
        "DEPTHWISE_CONV_2D": STATIC_4,
        "TRANSPOSE_CONV": STATIC,
        "FULLY_CONNECTED": STATIC | forms(INT8, INT4, per="tensor"),
        "BATCH_MATMUL": AS_DATA,
        "EMBEDDING_LOOKUP": AS_DATA | forms(FLOAT32, INT8, per="tensor"),
        "GATHER": AS_DATA,
        "DEQUANTIZE": DEQUANTIZES,
    },
    conversions=(CONVERSIONS | WIDER | {(INT8, INT32)}) - {(FLOAT32, UINT8), (UINT8, UINT8), (UINT8, INT16)},
    reads_offset_buffers=False,
    resizes_tensors=False,
    has_signatures=False,
    memory=reference_memory,
    refused_modes={
        "dynamic": "TFLite Micro has no hybrid kernels, which take float data with integer weights",
        "float16": "TFLite Micro's DEQUANTIZE does not read float16",
        "sparse": "TFLite Micro has no DENSIFY, and reads sparse weights as if they were dense",
    },
)


def _is_dense_kernel(op: Operator) -> bool:
    """Else a convolution's is used, which given one scale fails an assertion in builds that have them."""
    return len(op.outputs[0].shape) <= 2 or op.present[1].shape[-1] % 4 != 0


def _has_one_weight_scale(op: Operator) -> bool:
    return has_equal_scales(op.present[1])


def _ungrouped_in_int16(op: Operator, dtype: DType) -> str | None:
    return "the int16 kernel ignores the groups" if dtype is INT16 and not is_ungrouped(op) else None


def _implied_activation(op: Operator, dtype: DType) -> str | None:
    """The output's range may clamp as the activation does. Before it has one, that is likely only in int8."""
    (least, most), params = fused_bounds(op), QuantParams.of(op.outputs[0])
    if params.scale:
        is_implied = least - params.scale <= params.interval[0] and params.interval[1] <= most + params.scale
    else:
        is_implied = dtype is not INT16 or not op.option("fusedActivationFunction")
    return None if is_implied else "the kernel ignores its fused activation"


# These facts are from the kernels' source, and from running them on emulated Cortex-M4 and M55 processors.
CMSIS_NN = replace(
    _REFERENCE,
    name="cmsis-nn",
    title="TFLite Micro with CMSIS-NN",
    limits={
        **_REFERENCE.limits,
        **for_each("BATCH_MATMUL MAXIMUM MINIMUM", limits.rank(4)),
        "TRANSPOSE": (lambda op, dtype: limits.rank(4 if dtype is INT8 else 5)(op, dtype), limits.constant(1)),
        "FULLY_CONNECTED": (limits.output_rank(2, 4),),
        "CONV_2D": (_ungrouped_in_int16,),
        "TRANSPOSE_CONV": (_implied_activation,),
    },
    weights={
        **_REFERENCE.weights,
        "CONV_2D": STATIC | forms(INT8, INT4, fits=is_ungrouped),
        "DEPTHWISE_CONV_2D": STATIC,
        "FULLY_CONNECTED": forms(INT8, INT8, per="channel")
        | forms(INT8, INT8, per="tensor", fits=_is_dense_kernel)
        | forms(INT8, INT4, per="tensor")
        | forms(INT16, INT8, per="tensor"),
    },
    cautions={"UNIDIRECTIONAL_SEQUENCE_LSTM": "the integer kernel of cmsis-nn starts each run from a zero state"},
    memory=cmsis_nn_memory,
)

# By its source, FULLY_CONNECTED applies the first channel's scale to all, and reports no error.
_XTENSA = replace(
    _REFERENCE,
    name="Xtensa",
    weights={
        **_REFERENCE.weights,
        "FULLY_CONNECTED": {
            form: fits if form[2] == "tensor" else _has_one_weight_scale
            for form, fits in _REFERENCE.weights["FULLY_CONNECTED"].items()
        },
    },
)

MICRO = replace(_REFERENCE, vendor_kernels=(CMSIS_NN, _XTENSA))
