"""Equal forms of operators that XNNPACK takes only in float, in operators that it takes in int8."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.model import Operator
from fqtool.core.passes.fusion import activation_for, clamp_of
from fqtool.core.passes.rewriter import Replacement, Rewriter, dynamic_shape

_VALID = 1
_MOST_TAPS = 25  # XNNPACK has no quick depthwise kernel for more.


def lower_for_delegate(rewriter: Rewriter) -> list[Note]:
    if not (delegate := rewriter.delegate):
        return []
    done = Counter[str]()
    for op in rewriter.graph.operators():
        if op.kind in _FORMS and op.outputs[0].dtype is FLOAT32 and rewriter.compute(op) is INT8:
            _FORMS[op.kind](op, new := Replacement(rewriter, op.outputs[0]))
            for each in new.operators:
                each.outputs = op.outputs
                if (
                    delegate.takes(each, INT8)
                    and _has_int8_weights(each, rewriter)
                    and rewriter.replace_chain([op], each)
                ):
                    done[f"{op.kind} as {each.kind}"] += 1
    rewriter.finish()
    forms = ", ".join(f"{count} {form}" for form, count in done.items())
    return [Note(f"wrote {forms}, which {delegate.name} takes in int8.")] if done else []


def is_global_pool(op: Operator) -> bool:
    """Whether it is an average over whole images, and so equal to a MEAN."""
    if op.kind != "AVERAGE_POOL_2D" or op.option("fusedActivationFunction") or op.present[0].dtype is not FLOAT32:
        return False
    return dynamic_shape(op.present[0])[1:3] == _window(op) and op.outputs[0].shape[1:3] == (1, 1)


def _has_int8_weights(op: Operator, rewriter: Rewriter) -> bool:
    return op.kind != "DEPTHWISE_CONV_2D" or rewriter.precision(op).weights is INT8


def _window(op: Operator) -> tuple[int, int]:
    return op.option("filterHeight"), op.option("filterWidth")


def _pool(op: Operator, new: Replacement) -> None:
    """Both forms also free the output from the input's scale."""
    shape, window, strides = dynamic_shape(op.present[0]), _window(op), (op.option("strideH"), op.option("strideW"))
    if is_global_pool(op):
        new.op("MEAN", [op.present[0], [1, 2]], keepDims=True)
        return
    if len(shape) != 4 or shape[3] < 1 or min(*window, *strides) < 1 or (taps := window[0] * window[1]) > _MOST_TAPS:
        return
    # A pool leaves padding out of its averages, and a convolution would count it as zeros.
    spans = zip(shape[1:3], window, strides, strict=True)
    if op.option("padding") == _VALID or all(
        size > 0 and (size - 1) // step * step + n <= size for size, n, step in spans
    ):
        new.op(
            "DEPTHWISE_CONV_2D",
            [op.present[0], np.full((1, *window, shape[3]), 1 / taps), np.zeros(shape[3])],
            padding=_VALID,
            strideH=strides[0],
            strideW=strides[1],
            depthMultiplier=1,
            fusedActivationFunction=op.option("fusedActivationFunction"),
        )


def _clamp(op: Operator, new: Replacement) -> None:
    if (found := clamp_of(op)) and (code := activation_for(found[1])):
        new.op("MUL", [found[0], 1.0], fusedActivationFunction=code)


def _negation(op: Operator, new: Replacement) -> None:
    new.op("MUL", [op.present[0], -1.0])


def _division(op: Operator, new: Replacement) -> None:
    """Only by a scalar: int8 would round the reciprocals of a vector, which the float operator does not."""
    divisor = op.present[1].data
    if divisor is not None and divisor.size == 1 and 1e-30 < abs(divisor.item()) < 1e30:
        new.op("MUL", [op.present[0], 1 / divisor], fusedActivationFunction=op.option("fusedActivationFunction"))


_FORMS: dict[str, Callable[[Operator, Replacement], None]] = {
    "AVERAGE_POOL_2D": _pool,
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "MAXIMUM"), _clamp),
    "NEG": _negation,
    "DIV": _division,
}
