"""Equal forms of operators that XNNPACK takes only in float, in operators that it takes in int8."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.model import Operator
from fqtool.core.graph.schema import VALID_PADDING
from fqtool.core.operators.delegate import Delegate
from fqtool.core.operators.roles import computed_inputs, constant_weights
from fqtool.core.passes.fusion import activation_for, clamp_of
from fqtool.core.passes.rewriter import Replacement, Rewriter, dynamic_shape

_MOST_TAPS = 25  # XNNPACK has no quick depthwise kernel for more.
_BYTES_A_CHANNEL = 20  # A bias, and the scales and zero points.
_MOST_GROWTH = 0.05


_Form = Callable[[Operator, Replacement], None]


def lower_pools(rewriter: Rewriter) -> list[Note]:
    """Both forms also free the output from the input's scale."""
    if not (delegate := rewriter.delegate):
        return []
    pools = [op for op in rewriter.find("AVERAGE_POOL_2D") if len(op.present[0].shape) == 4]
    local = [op for op in pools if not is_global_pool(op) and math.prod(_window(op)) <= _MOST_TAPS]
    added = sum(op.present[0].shape[3] * (math.prod(_window(op)) + _BYTES_A_CHANNEL) for op in local)
    weights = sum(math.prod(found[1].shape) for op in rewriter.graph.operators() if (found := constant_weights(op)))
    forms: dict[Operator, _Form] = dict.fromkeys(filter(is_global_pool, pools), _mean)
    return _lower(
        rewriter, delegate, forms | dict.fromkeys(local if added <= _MOST_GROWTH * weights else (), _depthwise)
    )


def lower_to_products(rewriter: Rewriter) -> list[Note]:
    """Only where the input is int8 already. After a float operator, the source is as quick and rounds nothing."""
    if not (delegate := rewriter.delegate):
        return []
    forms: dict[Operator, _Form] = {}
    for op in (op for op in rewriter.graph.operators() if op.kind in _PRODUCTS):
        producers = [rewriter.links.producer.get(tensor) for tensor in computed_inputs(op)]
        if all(each and (each in forms or _runs_in_int8(each, rewriter, delegate)) for each in producers):
            forms[op] = _PRODUCTS[op.kind]
    return _lower(rewriter, delegate, forms)


def _runs_in_int8(op: Operator, rewriter: Rewriter, delegate: Delegate) -> bool:
    return rewriter.compute(op) is INT8 and not delegate.takes_only_in_float(op) and rewriter.can_run([op], INT8)


def _lower(rewriter: Rewriter, delegate: Delegate, forms: Mapping[Operator, _Form]) -> list[Note]:
    done = Counter[str]()
    for op, form in forms.items():
        form(op, new := Replacement(rewriter, op.outputs[0]))
        for each in new.operators if op.outputs[0].dtype is FLOAT32 else ():
            each.outputs = op.outputs
            has_int8_weights = not constant_weights(each) or rewriter.precision(each).weights is INT8
            is_taken = rewriter.compute(each) is INT8 and has_int8_weights and delegate.takes(each, INT8)
            if is_taken and rewriter.replace_chain([op], each):
                done[f"{op.kind} as {each.kind}"] += 1
    rewriter.finish()
    written = ", ".join(f"{count} {form}" for form, count in done.items())
    return [Note(f"wrote {written}, which {delegate.name} takes in int8.")] if done else []


def is_global_pool(op: Operator) -> bool:
    """Whether it is an average over whole images, and so equal to a MEAN."""
    if op.kind != "AVERAGE_POOL_2D" or op.option("fusedActivationFunction") or op.present[0].dtype is not FLOAT32:
        return False
    return dynamic_shape(op.present[0])[1:3] == _window(op) and op.outputs[0].shape[1:3] == (1, 1)


def _window(op: Operator) -> tuple[int, int]:
    return op.option("filterHeight"), op.option("filterWidth")


def _mean(op: Operator, new: Replacement) -> None:
    new.op("MEAN", [op.present[0], [1, 2]], keepDims=True)


def _depthwise(op: Operator, new: Replacement) -> None:
    shape, window, strides = dynamic_shape(op.present[0]), _window(op), (op.option("strideH"), op.option("strideW"))
    if min(shape[3], *window, *strides) < 1:
        return
    # A pool leaves padding out of its averages, and a convolution would count it as zeros.
    spans = zip(shape[1:3], window, strides, strict=True)
    if op.option("padding") == VALID_PADDING or all(
        size > 0 and (size - 1) // step * step + n <= size for size, n, step in spans
    ):
        new.op(
            "DEPTHWISE_CONV_2D",
            [op.present[0], np.full((1, *window, shape[3]), 1 / math.prod(window)), np.zeros(shape[3])],
            padding=VALID_PADDING,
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


_PRODUCTS: dict[str, _Form] = {
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "MAXIMUM"), _clamp),
    "NEG": _negation,
    "DIV": _division,
}
