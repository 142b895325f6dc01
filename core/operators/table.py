"""One row for each builtin operator that has an integer kernel. Whatever has no row stays in float."""

from collections.abc import Mapping
from math import inf
from typing import Any, Final

from fqtool.core.graph.dtypes import INT8, INT16, DType
from fqtool.core.operators import limits
from fqtool.core.operators.spec import Channels, Control, Flow, OpSpec, Recurrent, Scale, WeightSpec


def _both(int8: int = 1, int16: int = 1) -> dict[DType, int]:
    return {INT8: int8, INT16: int16}


def _moves(versions: Mapping[DType, int], **columns: Any) -> OpSpec:
    return OpSpec(versions=versions, scale=Scale.SAME, flow=Flow.MOVES, **columns)


def _picks(versions: Mapping[DType, int], **columns: Any) -> OpSpec:
    return OpSpec(versions=versions, scale=Scale.SAME, flow=Flow.PICKS, **columns)


def _layer(versions: Mapping[DType, int], **where: Any) -> OpSpec:
    return OpSpec(versions=versions, weights=WeightSpec(input=1, **where), obstacle=limits.narrow_weights)


def _clamps(versions: Mapping[DType, int], low: float, high: float, **columns: Any) -> OpSpec:
    """The kernel quantizes its clamp limits to int32, which needs a large enough input scale."""
    scales = {} if high == inf else dict.fromkeys(versions, (high * 2.0**-30, inf))
    return OpSpec(versions=versions, effective_range=(low, high), gain=_GAIN, input_scales=scales, **columns)


def _compares(int16: int, **columns: Any) -> OpSpec:
    return OpSpec(versions=_both(2, int16), scale=Scale.SAME_INPUTS, **{"input_scales": _COMPARABLE, **columns})


_KEEPS = Channels.KEEPS
_UNIT = {INT8: (1 / 256, -128), INT16: (1 / 32768, 0)}
_SIGNED_UNIT = {INT8: (1 / 128, 0), INT16: (1 / 32768, 0)}
_ANY_SCALE = {"potScaleInt16": False}
_GAIN = 2.0**14  # Rescaling shifts a value left within 32 bits.
# These kernels compare real values rounded to 1/256, and break on a scale of 1 or more.
_COMPARABLE = {INT8: (2.0**-10, 0.999)}
_EQUATABLE = {**_COMPARABLE, INT16: (2.0**-18, 0.999)}
_MATMUL_WEIGHTS = WeightSpec(input=1, axis=-1, required=False)
_LSTM_MATRICES = (*range(1, 12), 16)
_BIDIRECTIONAL_MATRICES = (*_LSTM_MATRICES, *(17 + position for position in _LSTM_MATRICES), *range(40, 48))
_LSTM = OpSpec(versions={INT8: 1}, hybrid_inputs=_LSTM_MATRICES, recurrent=Recurrent.LSTM, obstacle=limits.plain_lstm)

OPERATORS: Final[Mapping[str, OpSpec]] = {
    # Layers with weights
    "CONV_2D": _layer(_both(3, 4), bias=2, axis=0, needs_bias=True),
    "DEPTHWISE_CONV_2D": _layer(_both(3, 5), bias=2, axis=3, needs_bias=True, repeats_scale=True),
    "TRANSPOSE_CONV": _layer(_both(2, 2), data=2, bias=3, axis=0),
    "FULLY_CONNECTED": _layer(_both(4, 7), bias=2, axis=0, hybrid_needs_shape=True),
    "BATCH_MATMUL": OpSpec(versions=_both(2, 3), weights=_MATMUL_WEIGHTS, scale=Scale.PRODUCT),
    "EMBEDDING_LOOKUP": _moves(_both(), weights=WeightSpec(input=1, data=None, axis=0, required=False)),
    "GATHER": _moves(_both(2, 4), weights=WeightSpec(input=0, data=None, axis=0, required=False)),
    # Recurrent layers: the planner has rules of their own for the integer ones.
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM,
    "LSTM": _LSTM,
    "SVDF": OpSpec(versions={INT8: 3}, hybrid_inputs=(1, 2), obstacle=limits.plain_svdf, recurrent=Recurrent.SVDF),
    "RNN": OpSpec(versions={}, hybrid_inputs=(1, 2)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": OpSpec(versions={}, hybrid_inputs=(1, 2)),
    "BIDIRECTIONAL_SEQUENCE_RNN": OpSpec(versions={}, hybrid_inputs=(1, 2, 5, 6, 10, 11)),
    "BIDIRECTIONAL_SEQUENCE_LSTM": OpSpec(versions={}, hybrid_inputs=_BIDIRECTIONAL_MATRICES),
    # Arithmetic
    "ADD": OpSpec(versions=_both(2, 3), scale=Scale.SUM, flow=Flow.ADDS, channels=_KEEPS, options=_ANY_SCALE),
    "SUB": OpSpec(versions=_both(2, 5), scale=Scale.SUM, flow=Flow.SUBTRACTS, channels=_KEEPS, options=_ANY_SCALE),
    "MUL": OpSpec(versions=_both(2, 4), scale=Scale.PRODUCT, flow=Flow.MULTIPLIES),
    "DIV": OpSpec(versions=_both(), divisor=1),
    "SQUARED_DIFFERENCE": OpSpec(versions=_both(2, 2), squared_gain={INT8: 4000}),  # At 4096 it aborts.
    "ADD_N": OpSpec(versions={INT8: 1}, scale=Scale.SAME_INPUTS, symmetric=True, gain=_GAIN),
    "CUMSUM": OpSpec(versions={INT8: 1}, symmetric=True, gain=_GAIN),
    "MAXIMUM": _picks(_both(2, 4)),
    "MINIMUM": _picks(_both(2, 4)),
    "STABLEHLO_MAXIMUM": _picks(_both()),
    "STABLEHLO_MINIMUM": _picks(_both()),
    "ABS": OpSpec(versions=_both(2, 3), channels=_KEEPS),
    "NEG": OpSpec(versions=_both(), scale=Scale.SAME, symmetric=True, channels=_KEEPS, negates=True),
    "EXP": OpSpec(versions=_both(2, 2), exponential=True),
    "LOG": OpSpec(versions=_both(2, 2), logarithmic=True),
    "SQRT": OpSpec(versions=_both(2, 2)),
    "RSQRT": OpSpec(versions=_both(2, 3), pole=0.5),
    # Comparisons
    "EQUAL": _compares(4, input_scales=_EQUATABLE),
    "NOT_EQUAL": _compares(4, input_scales=_EQUATABLE),
    "LESS": _compares(3),
    "LESS_EQUAL": _compares(2),
    "GREATER": _compares(2),
    "GREATER_EQUAL": _compares(3),
    "ARG_MAX": OpSpec(versions={INT8: 2}, ranks=True),
    "ARG_MIN": OpSpec(versions={INT8: 2}, ranks=True),
    "TOPK_V2": OpSpec(versions=_both(2, 3), scale=Scale.SAME, ranks=True),  # Not PICKS: clipping changes the indices.
    # Activations
    "RELU": _clamps(_both(2, 3), 0.0, inf, channels=_KEEPS),
    "RELU6": _clamps(_both(2, 3), 0.0, 6.0),
    "RELU_N1_TO_1": _clamps({INT8: 1}, -1.0, 1.0),
    "RELU_0_TO_1": _clamps({INT8: 1}, 0.0, 1.0),
    "LEAKY_RELU": OpSpec(versions=_both(1, 2), gain=_GAIN, channels=_KEEPS),
    "PRELU": OpSpec(versions={INT8: 1}, gain=_GAIN, channels=Channels.KEEPS_FIRST),
    "HARD_SWISH": OpSpec(versions={INT8: 1}, gain=127.0, effective_range=(-3.0, inf)),
    "GELU": OpSpec(versions=_both(2, 2), effective_range=(-5.0, inf)),
    "ELU": OpSpec(versions={INT8: 1}, effective_range=(-8.0, inf)),
    "LOGISTIC": OpSpec(versions=_both(2, 3), fixed=_UNIT, saturates=1.0),
    "TANH": OpSpec(versions=_both(2, 3), fixed=_SIGNED_UNIT, saturates=2.0),
    "SOFTMAX": OpSpec(versions=_both(2, 3), fixed=_UNIT, flow=Flow.NORMALIZES, shift_invariant=True),
    "LOG_SOFTMAX": OpSpec(versions={INT8: 2}, fixed={INT8: (1 / 16, 127)}, shift_invariant=True),
    "L2_NORMALIZATION": OpSpec(versions={INT8: 2}, fixed={INT8: (1 / 128, 0)}),
    # Pools and reductions
    "AVERAGE_POOL_2D": OpSpec(versions=_both(2, 3), scale=Scale.SAME, channels=_KEEPS, obstacle=limits.short_sums),
    "MAX_POOL_2D": _picks(_both(2, 3), channels=_KEEPS),
    "MEAN": OpSpec(versions=_both(2, 3), channels=Channels.REDUCES, obstacle=limits.short_sums),
    "SUM": OpSpec(versions=_both(2, 2), channels=Channels.REDUCES, obstacle=limits.short_sums),
    "REDUCE_MAX": _picks(_both(2, 3), channels=Channels.REDUCES),
    "REDUCE_MIN": _picks(_both(2, 3), channels=Channels.REDUCES),
    "REDUCE_PROD": OpSpec(versions=_both(2, 2)),
    "RESIZE_BILINEAR": OpSpec(versions=_both(2, 4), scale=Scale.SAME, channels=_KEEPS),
    "RESIZE_NEAREST_NEIGHBOR": _moves(_both(2, 4), channels=_KEEPS),
    # Moving data
    "RESHAPE": _moves(_both(), channels=Channels.RESHAPES),
    "SQUEEZE": _moves(_both(), channels=_KEEPS),
    "EXPAND_DIMS": _moves(_both(), channels=_KEEPS),
    "TRANSPOSE": _moves(_both(2, 5)),
    "CONCATENATION": _moves(_both(2, 3), channels=Channels.CONCATENATES),
    "PACK": _moves(_both(2, 3)),
    "UNPACK": _moves(_both(2, 4)),
    "SPLIT": _moves(_both(2, 4)),
    "SPLIT_V": _moves(_both(2, 2)),
    "SLICE": _moves(_both(2, 4)),
    "STRIDED_SLICE": _moves(_both(2, 2)),
    "DYNAMIC_UPDATE_SLICE": _moves(_both(1, 4)),
    "PAD": _moves(_both(2, 3), channels=Channels.PADS),
    "PADV2": _moves(_both(2, 3)),
    "MIRROR_PAD": _moves(_both(2, 3), channels=Channels.MIRROR_PADS),
    "STABLEHLO_PAD": _moves(_both()),
    "DILATE": _moves(_both()),
    "GATHER_ND": _moves(_both(1, 3)),
    "STABLEHLO_GATHER": _moves(_both()),
    "TILE": _moves(_both(3, 3)),
    "BROADCAST_TO": _moves(_both(3, 3)),
    "REVERSE_V2": _moves(_both(3, 1)),
    "REVERSE_SEQUENCE": _moves({INT16: 1}),
    "SELECT": _moves(_both(2, 1), selects=True),
    "SELECT_V2": _moves(_both(), selects=True),
    "FILL": _moves(_both(3, 3)),
    "ONE_HOT": _moves({INT8: 1}),
    "SPARSE_TO_DENSE": _moves({INT8: 3}),
    "MATRIX_SET_DIAG": _moves(_both()),
    "SPACE_TO_DEPTH": _moves({INT8: 2}),
    "DEPTH_TO_SPACE": _moves({INT8: 2}),
    "SPACE_TO_BATCH_ND": _moves(_both(2, 4), channels=_KEEPS),
    "BATCH_TO_SPACE_ND": _moves(_both(2, 4), channels=_KEEPS),
    # These fill the gaps with a stored 0, which is a real 0 only without a zero point.
    "SCATTER_ND": _moves({INT8: 1}, symmetric=True, obstacle=limits.distinct_indices),
    "MATRIX_DIAG": _moves(_both(), symmetric=True),
    "HASHTABLE_LOOKUP": _moves(_both(), symmetric=True),
    "ZEROS_LIKE": OpSpec(versions={INT8: 1}, scale=Scale.SAME, symmetric=True),
    "SHAPE": OpSpec(versions=_both(), reads_values=False),
    "RANK": OpSpec(versions=_both(), reads_values=False),
    # Control flow and state: the planner ties their tensors to those that they stand for.
    "WHILE": OpSpec(versions=_both(), control=Control.LOOP),
    "IF": OpSpec(versions=_both(), control=Control.BRANCH),
    "READ_VARIABLE": OpSpec(versions=_both(), accesses_variable=True),
    "ASSIGN_VARIABLE": OpSpec(versions=_both(), accesses_variable=True),
}
