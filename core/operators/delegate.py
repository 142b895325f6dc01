"""What a runtime's default delegate takes. Any other operator runs on a builtin kernel and may split the graph."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT32, DType
from fqtool.core.graph.model import Operator
from fqtool.core.operators.roles import MONOTONE_ACTIVATIONS, spec_of
from fqtool.core.operators.spec import Scale

Condition = Callable[[Operator, DType], bool]

INT16_COST = "XNNPACK has no int16 kernels, so with LiteRT on a CPU int16 is often 20 to 50 times slower than float."


@dataclass(frozen=True, kw_only=True)
class Delegate:
    name: str
    kernels: Mapping[DType, Collection[str]]  # The operators that it takes in each type, by label.
    no_hybrid: Collection[str]  # Layers whose hybrid kernel it lacks. It takes their int8 weights behind a DEQUANTIZE.
    most_axes: int
    conditions: Mapping[str, Condition]  # On shapes, options and constants.
    gains: Mapping[str, Interval]  # The bounds on an int8 input's scale over the output's.

    def takes(self, op: Operator, dtype: DType) -> bool:
        """Whether it takes the operator in that type, given suitable scales and, in int8, 8-bit weights."""
        return (
            op.label in self.kernels.get(dtype, ())
            and op.option("fusedActivationFunction") in MONOTONE_ACTIVATIONS
            and all(len(tensor.shape) <= self.most_axes for tensor in (*op.present, *op.outputs))
            and self.conditions.get(op.kind, lambda op, dtype: True)(op, dtype)
        )

    def takes_only_in_float(self, op: Operator) -> bool:
        return not self.takes(op, INT8) and self.takes(op, FLOAT32)

    def takes_scales(self, op: Operator, inputs: Sequence[float], output: float) -> bool:
        """Whether it takes the int8 operator with these scales on its data."""
        least, most = self.gains.get(op.kind, (0.0, math.inf))
        scales = [math.prod(inputs)] if spec_of(op).scale is Scale.PRODUCT else list(inputs)
        if op.kind == "LEAKY_RELU":
            scales.append(inputs[0] * abs(op.option("alpha")))
        return all(least <= scale / output < most for scale in scales)


def _is_constant(op: Operator, *positions: int) -> bool:
    return all(tensor.data is not None for n in positions if (tensor := op.input(n)))


def _constant(*positions: int) -> Condition:
    return lambda op, dtype: _is_constant(op, *positions)


def _int32_constant(position: int) -> Condition:
    return lambda op, dtype: all(t.data is not None and t.dtype is INT32 for t in op.present[position : position + 1])


def _has_no_gaps(op: Operator, dtype: DType) -> bool:
    return bool(op.option("strideH") <= op.option("filterHeight") and op.option("strideW") <= op.option("filterWidth"))


def _is_plain_slice(op: Operator, dtype: DType) -> bool:
    masks = (op.option(name) for name in ("ellipsisMask", "newAxisMask", "shrinkAxisMask"))
    strides = op.present[-1].data
    return not any(masks) and _is_constant(op, 1, 2) and strides is not None and bool((strides == 1).all())


def _has_constant_operand(op: Operator, dtype: DType) -> bool:
    """The int8 kernel needs a right operand without a zero point, which would cost an activation up to a bit."""
    return dtype is FLOAT32 or any(tensor.data is not None for tensor in op.present)


_IN_BOTH = (
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL ADD SUB MUL ELU LEAKY_RELU LOGISTIC TANH"
    " MAX_POOL_2D MEAN SUM REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR RESHAPE TRANSPOSE CONCATENATION SPLIT SLICE"
    " STRIDED_SLICE PAD SPACE_TO_DEPTH DEPTH_TO_SPACE READ_VARIABLE ASSIGN_VARIABLE"
)
_ONLY_IN_FLOAT = (
    "DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM ABS NEG EXP LOG SQRT RSQRT SQUARE SIN COS FLOOR CEIL ROUND RELU RELU6"
    " RELU_N1_TO_1 PRELU HARD_SWISH GELU SOFTMAX AVERAGE_POOL_2D"
    " Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D"
)

XNNPACK: Final = Delegate(
    name="XNNPACK",
    kernels={INT8: frozenset(_IN_BOTH.split()), FLOAT32: frozenset(f"{_IN_BOTH} {_ONLY_IN_FLOAT}".split())},
    no_hybrid=("DEPTHWISE_CONV_2D",),
    most_axes=6,
    conditions={
        **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SLICE"), _constant(1, 2)),
        **dict.fromkeys(("PRELU", "TRANSPOSE", "PAD"), _constant(1)),
        **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE", "RESIZE_BILINEAR"), _int32_constant(1)),
        **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _has_no_gaps),
        "TRANSPOSE_CONV": _constant(0, 1, 3),
        "BATCH_MATMUL": _has_constant_operand,
        "CONCATENATION": lambda op, dtype: 2 <= len(op.inputs) <= 5,
        "SPLIT": lambda op, dtype: 2 <= len(op.outputs) <= 4 and _is_constant(op, 0),
        "STRIDED_SLICE": _is_plain_slice,
        "SOFTMAX": lambda op, dtype: bool(op.option("beta") == 1),
        "LEAKY_RELU": lambda op, dtype: bool(op.option("alpha")),
    },
    gains={
        **dict.fromkeys(("ADD", "SUB"), (2.0**-10, 256.0)),
        **dict.fromkeys(("LEAKY_RELU", "QUANTIZE"), (2.0**-8, 127.0)),
        "MUL": (2.0**-16, 256.0),
    },
)
