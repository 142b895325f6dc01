"""The version that an operator needs, given the types that it now has. A version only gates loading."""

import re
from collections.abc import Callable, Mapping
from typing import Final

from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, DType
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.operators.releases import Release, first_release
from fqtool.core.operators.table import OPERATORS

MIN_RUNTIME_VERSION = "min_runtime_version"
_STORED_LENGTH = 16


def update_versions(graph: Graph) -> None:
    """Raise each operator's version to what its types need, and the model's min_runtime_version to match."""
    for op in graph.operators():
        op.version = max(op.version, needed_version(op))
    if MIN_RUNTIME_VERSION in graph.metadata:
        stated: Release = tuple(map(int, re.findall(rb"\d{1,4}", graph.metadata[MIN_RUNTIME_VERSION])[:3]))
        newest = max([stated, *(first_release(op.kind, op.version) for op in graph.operators())])
        graph.metadata[MIN_RUNTIME_VERSION] = ".".join(map(str, newest)).encode().ljust(_STORED_LENGTH, b"\0")


def needed_version(op: Operator) -> int:
    """The least version for the operator's quantized tensors. Ranks and options may need a higher one."""
    by_type = OPERATORS[op.kind].versions if op.kind in OPERATORS else {}
    quantized = [tensor for tensor in [*op.present, *op.outputs] if tensor.quantization]
    # A hybrid operator is a float one, and an LSTM's int16 cell state does not make it an int16 operator.
    data = [] if _is_hybrid(op) else [tensor for tensor in quantized if not tensor.is_variable]
    features = _FEATURES[op.kind](op) if op.kind in _FEATURES and (quantized or op.kind in _CONVERSIONS) else {}
    return max([1, *(by_type.get(t.dtype, 1) for t in data), *(n for n, used in features.items() if used)])


def _is_hybrid(op: Operator) -> bool:
    return bool(op.outputs) and op.outputs[0].dtype is FLOAT32


def _type(op: Operator, position: int) -> DType | None:
    tensor = op.input(position)
    return tensor.dtype if tensor else None


def _per_channel(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.quantization and tensor.quantization.scale.size > 1)


def _conv(op: Operator) -> dict[int, object]:
    hybrid, (data, weights, *_) = _is_hybrid(op), op.present
    return {
        2: hybrid,
        5: hybrid and _per_channel(weights),
        6: data.shape[-1:] not in ((), weights.shape[-1:]),  # Grouped.
        7: weights.dtype is INT4,
        8: data.dtype is INT16 and op.option("quantizedBiasType"),
    }


def _depthwise(op: Operator) -> dict[int, object]:
    return {4: _is_hybrid(op), 6: _is_hybrid(op) and _per_channel(op.input(1)), 7: _type(op, 1) is INT4}


def _fully_connected(op: Operator) -> dict[int, object]:
    hybrid, (data, weights, *_) = _is_hybrid(op), op.present
    return {
        3: hybrid,
        5: op.option("keepNumDims"),
        6: len(op.inputs) == 2,
        8: weights.sparsity,
        9: hybrid and op.option("asymmetricQuantizeInputs"),
        10: weights.dtype is INT4,
        11: data.dtype is INT16 and op.option("quantizedBiasType"),
        12: hybrid and (_per_channel(weights) or (weights.quantization and weights.quantization.details)),
        13: data.dtype is INT16 and weights.dtype is INT4,
    }


def _transpose_conv(op: Operator) -> dict[int, object]:
    return {
        2: _type(op, 1) is INT8,
        3: op.input(3),
        4: op.option("fusedActivationFunction"),
        5: _type(op, 2) is INT16 and op.option("quantizedBiasType"),
    }


def _mul(op: Operator) -> dict[int, object]:
    scales = [t.quantization.scale.max(initial=0) for t in [*op.present, *op.outputs] if t.quantization]
    return {3: len(scales) == 3 and float(scales[0]) * float(scales[1]) >= scales[2]}


def _dequantize(op: Operator) -> dict[int, object]:
    stored = _type(op, 0)
    return {2: stored is INT8, 3: stored in (INT16, FLOAT16), 5: _per_channel(op.input(0)), 6: stored is INT4}


def _quantize(op: Operator) -> dict[int, object]:
    result = op.outputs[0]
    return {2: result.dtype is INT16, 3: _per_channel(result), 4: INT4 in (_type(op, 0), result.dtype)}


def _hybrid(symmetric: int, asymmetric: int) -> Callable[[Operator], dict[int, object]]:
    return lambda op: {symmetric: True, asymmetric: op.option("asymmetricQuantizeInputs")} if _is_hybrid(op) else {}


_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")
_FEATURES: Final[Mapping[str, Callable[[Operator], Mapping[int, object]]]] = {  # Each version, if it is needed.
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transpose_conv,
    "EMBEDDING_LOOKUP": lambda op: {4: _type(op, 1) is INT4 or _per_channel(op.input(1))},
    "GATHER": lambda op: {7: _type(op, 0) is INT4},
    "MUL": _mul,
    "DEQUANTIZE": _dequantize,
    "QUANTIZE": _quantize,
    "BATCH_MATMUL": _hybrid(1, 4),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _hybrid(2, 3),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _hybrid(2, 3),
    "RNN": _hybrid(2, 3),
    "LSTM": _hybrid(3, 4),
    "SVDF": _hybrid(2, 4),
    "BIDIRECTIONAL_SEQUENCE_RNN": _hybrid(2, 3),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _hybrid(2, 3),
}
