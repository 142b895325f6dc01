"""Each builtin operator must have the inputs, outputs and options that its kernel, and fqtool, assume."""

import math
from collections.abc import Callable
from typing import Final

from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Operator
from fqtool.core.graph.validate.growth import check_growth
from fqtool.core.graph.validate.limits import DamageError

_MANY = 1 << 31
_LAST_ACTIVATION, _LAST_PADDING = 5, 1
_MAX_EXTENT = 1 << 16  # Of a stride, a dilation or a window.


_UNARY = """ABS CAST CEIL COS DENSIFY DEPTH_TO_SPACE DEQUANTIZE ELU EXP FAKE_QUANT FLOOR GELU HARD_SWISH
    LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_NOT LOGISTIC NEG QUANTIZE RANK READ_VARIABLE RELU
    RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SHAPE SIGN SIN SOFTMAX SPACE_TO_DEPTH SQRT SQUARE SQUEEZE TANH WHERE
    ZEROS_LIKE L2_NORMALIZATION AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D"""
_BINARY = """ADD ARG_MAX ARG_MIN ATAN2 BATCH_MATMUL BROADCAST_TO CUMSUM DIV EMBEDDING_LOOKUP EQUAL EXPAND_DIMS FILL
    FLOOR_DIV FLOOR_MOD GATHER GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MEAN
    MINIMUM MIRROR_PAD MUL NOT_EQUAL POW PRELU REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SQUARED_DIFFERENCE SUB SUM TILE TRANSPOSE"""
_TERNARY = "BATCH_TO_SPACE_ND DYNAMIC_UPDATE_SLICE RANGE SCATTER_ND SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND"

# The inputs that must be there, the most inputs, the fewest outputs and the most.
_ARITY: Final[dict[str, tuple[int, int, int, int]]] = {
    kind: arity
    for kinds, arity in {
        _UNARY: (1, 1, 1, 1),
        _BINARY: (2, 2, 1, 1),
        _TERNARY: (3, 3, 1, 1),
        "STRIDED_SLICE ONE_HOT": (4, 4, 1, 1),
        "CONV_2D DEPTHWISE_CONV_2D CONV_3D PAD PADV2": (2, 3, 1, 1),
        "FULLY_CONNECTED": (2, 3, 1, 2),
        "TRANSPOSE_CONV CONV_3D_TRANSPOSE": (3, 4, 1, 1),
        "RESHAPE": (1, 2, 1, 1),
        "CONCATENATION PACK ADD_N": (_MANY, _MANY, 1, 1),
        "UNPACK": (1, 1, 1, _MANY),
        "SPLIT": (2, 2, 1, _MANY),
        "SPLIT_V": (3, 3, 1, _MANY),
        "TOPK_V2": (2, 2, 2, 2),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": (1, 24, 1, 1),
        "VAR_HANDLE HASHTABLE": (0, 0, 1, 1),
        "ASSIGN_VARIABLE": (2, 2, 0, 0),
        "HASHTABLE_IMPORT": (3, 3, 0, 0),
        "CALL_ONCE": (0, 0, 0, 0),
        "IF WHILE": (_MANY, _MANY, 0, _MANY),
        "CUSTOM STABLEHLO_COMPOSITE STABLEHLO_CUSTOM_CALL STABLEHLO_IOTA": (0, _MANY, 0, _MANY),
    }.items()
    for kind in kinds.split()
}
_OTHER_ARITY = (1, _MANY, 1, _MANY)

# The runtime reads options of the wrong kind as all zero. That is invalid for these operators.
_OPTIONS: Final = {
    "CONV_2D": "Conv2DOptionsT",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptionsT",
    "TRANSPOSE_CONV": "TransposeConvOptionsT",
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2DOptionsT"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptionsT",
    "WHILE": "WhileOptionsT",
    "IF": "IfOptionsT",
    "CALL_ONCE": "CallOnceOptionsT",
    "STABLEHLO_COMPOSITE": "StableHLOCompositeOptionsT",
}
_CALLERS = {_OPTIONS[kind]: kind for kind in ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE")}
_RANGES = {
    "fusedActivationFunction": (0, _LAST_ACTIVATION),
    "padding": (0, _LAST_PADDING),
    **dict.fromkeys(["strideW", "strideH", "dilationWFactor", "dilationHFactor"], (1, _MAX_EXTENT)),
    **dict.fromkeys(["filterWidth", "filterHeight"], (1, _MAX_EXTENT)),
}

# The inputs that must be float exactly when the outputs are. Otherwise the kernel would retype its output.
_SAME_FAMILY: Final[dict[str, slice]] = {
    kind: inputs
    for kinds, inputs in [
        (_UNARY, slice(1)),
        ("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED BATCH_MATMUL UNIDIRECTIONAL_SEQUENCE_LSTM", slice(1)),
        ("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", slice(1)),
        ("RESHAPE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE GATHER GATHER_ND TILE BROADCAST_TO REVERSE_V2", slice(1)),
        ("PAD PADV2 MIRROR_PAD SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SPLIT_V UNPACK", slice(1)),
        ("ADD SUB MUL DIV POW MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU CONCATENATION PACK ADD_N", slice(None)),
        ("SPLIT SELECT SELECT_V2 FILL", slice(1, None)),
        ("TRANSPOSE_CONV", slice(2, 3)),
    ]
    for kind in kinds.split()
    if kind not in ("CAST", "QUANTIZE", "DEQUANTIZE", "SHAPE", "RANK", "WHERE", "READ_VARIABLE")
}
_FLOATS = frozenset(dtype for dtype in DType if "FLOAT" in dtype.name)
_NARROW = {DType.INT2, DType.INT4, DType.UINT4, DType.INT8, DType.UINT8, DType.INT16}

# The rank of the weights, their axis of output channels, and the position of the bias.
_LAYERS = {
    "CONV_2D": (4, 0, 2),
    "DEPTHWISE_CONV_2D": (4, 3, 2),
    "TRANSPOSE_CONV": (4, 0, 3),
    "FULLY_CONNECTED": (2, 0, 2),
}
_LSTM_MATRICES, _LSTM_BIASES, _LSTM_STATES = (2, 3, 4, 6, 7, 8), (13, 14, 15), (18, 19)


def check_operator(op: Operator) -> None:
    try:
        _check_arity(op)
        _check_options(op)
        _check_types(op)
        if op.kind in _RULES:
            _RULES[op.kind](op)
        check_growth(op)
    except ValueError as error:
        raise DamageError(f'the {op.label} of "{op.key}": {error}') from None


def _check_arity(op: Operator) -> None:
    needed, most, fewest_outputs, most_outputs = _ARITY.get(op.kind, _OTHER_ARITY)
    if needed == _MANY:
        needed = max(len(op.inputs), 1)
    if not needed <= len(op.inputs) <= most or None in op.inputs[:needed]:
        raise ValueError(f"it cannot work with {len(op.present)} inputs")
    if not fewest_outputs <= len(op.outputs) <= most_outputs:
        raise ValueError(f"it cannot give {len(op.outputs)} outputs")
    if op.version < 1:
        raise ValueError(f"its version is {op.version}")


def _check_options(op: Operator) -> None:
    table = type(op.options).__name__
    if _OPTIONS.get(op.kind, table) != table or _CALLERS.get(table, op.kind) != op.kind:
        raise ValueError("its options are missing, or are another operator's")
    if not op.options:
        return
    for name, value in vars(op.options).items():
        if name in _RANGES and isinstance(value, int) and not _RANGES[name][0] <= value <= _RANGES[name][1]:
            raise ValueError(f"its option {name} is {value}")
        if isinstance(value, float) and math.isnan(value):
            raise ValueError(f"its option {name} is not a number")


def _check_types(op: Operator) -> None:
    if op.kind in _SAME_FAMILY:
        types = {tensor.dtype for tensor in [*op.inputs[_SAME_FAMILY[op.kind]], *op.outputs] if tensor}
        if types & _FLOATS and types - _FLOATS - {DType.COMPLEX64, DType.COMPLEX128}:
            raise ValueError(f"it mixes {' and '.join(sorted(map(str, types)))}")


def _check_layer(op: Operator) -> None:
    (rank, axis, position), weights = _LAYERS[op.kind], op.present[1]
    data, bias = op.present[2 if op.kind == "TRANSPOSE_CONV" else 0], op.input(position)
    if weights.dtype not in _FLOATS | _NARROW or (bias and (bias.dtype in _FLOATS) != (data.dtype in _FLOATS)):
        raise ValueError(f"it has inputs of {', '.join(str(tensor.dtype) for tensor in op.present)}")
    if not weights.shape and weights.data is None:  # Computed, and of a rank that is not known yet.
        return
    if len(weights.shape) != rank:
        raise ValueError(f"its weights have shape {list(weights.shape)}")
    if weights.data is None:
        return
    channels, depth = weights.shape[axis], weights.shape[-1]
    if bias and bias.data is not None and math.prod(bias.shape) != channels:
        raise ValueError(f"it has {channels} channels, but a bias of shape {list(bias.shape)}")
    if rank == 4 and data.shape and len(data.shape) != 4:
        raise ValueError(f"its input has shape {list(data.shape)}")
    if rank == 4 and data.shape and (data.shape_signature or data.shape)[-1] >= 0:
        whole, part = (depth, data.shape[-1]) if op.kind == "DEPTHWISE_CONV_2D" else (data.shape[-1], depth)
        if not whole or not part or whole % part:
            raise ValueError(f"its weights of shape {list(weights.shape)} do not fit {data.shape[-1]} input channels")


def _check_lstm(op: Operator) -> None:
    if not all(op.input(position) for position in (*_LSTM_MATRICES, *_LSTM_BIASES, *_LSTM_STATES)):
        raise ValueError("some of its weights, biases or states are missing")
    if any(tensor and (len(tensor.shape) != 2 or tensor.dtype not in _FLOATS | _NARROW) for tensor in op.inputs[1:9]):
        raise ValueError("its weights are not matrices of a type that it takes")
    if not all(tensor and tensor.is_variable for tensor in map(op.input, _LSTM_STATES)):
        raise ValueError("its states are not variables")


def _check_densify(op: Operator) -> None:
    if not op.present[0].sparsity:
        raise ValueError("its input is not sparse")
    _check_conversion(op)


def _check_conversion(op: Operator) -> None:
    stored, result = op.present[0], op.outputs[0]
    if stored.data is not None and result.shape and stored.shape != result.shape:
        raise ValueError(f"it turns shape {list(stored.shape)} into {list(result.shape)}")


_RULES: Final[dict[str, Callable[[Operator], None]]] = {
    **dict.fromkeys(_LAYERS, _check_layer),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _check_lstm,
    "DENSIFY": _check_densify,
    "DEQUANTIZE": _check_conversion,
}
