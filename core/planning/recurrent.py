"""The fused recurrent layers, whose inputs, states and intermediates follow rules of their own."""

import math

from fqtool.core.base.intervals import Interval, magnitude
from fqtool.core.graph.dtypes import INT8, INT16, INT32, DType
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.kernels.reductions import min_max

_WEIGHTS, _FIRST_BIAS, _HIDDEN_STATE, CELL_STATE = range(1, 9), 12, 18, 19
_GATE = QuantParams(INT16, 2.0**-12)
_CELL_EXPONENTS = (3, 6)  # The kernel's tanh takes at most six integer bits.
_CELL_HEADROOM = 4  # The cell is seen only after a sample's last step.
MEMORY = 4  # The input that is an SVDF's state.
_MEMORY_HEADROOM = 2


def matrix(weights: Tensor, dtype: DType = INT8, least_scale: float = 0.0) -> QuantParams:
    assert weights.data is not None
    return QuantParams.covering(min_max(weights.data), dtype, symmetric=True, least_scale=least_scale)


def lstm_inputs(
    op: Operator, data: QuantParams, output: QuantParams, cell: Interval | None
) -> list[QuantParams | None]:
    by_position: dict[int, QuantParams] = {0: data, _HIDDEN_STATE: output}
    for position in _WEIGHTS:
        if (weights := op.input(position)) and weights.data is not None:
            bias = op.input(_FIRST_BIAS + position - 1) if position <= 4 else None
            largest = 0.0 if bias is None or bias.data is None else magnitude(min_max(bias.data))
            least = largest / data.scale / 2**30
            by_position[position] = matrix(weights, least_scale=least)
            if bias:
                by_position[_FIRST_BIAS + position - 1] = QuantParams(INT32, data.scale * by_position[position].scale)
    exponent = math.ceil(math.log2(max(1.0, *map(abs, cell or (64.0,))) * _CELL_HEADROOM))
    exponent = min(max(exponent, _CELL_EXPONENTS[0]), _CELL_EXPONENTS[1])
    by_position[CELL_STATE] = QuantParams(INT16, 2.0 ** (exponent - 15))
    return [by_position.get(position) for position in range(len(op.inputs))]


def lstm_intermediates(output: QuantParams) -> list[QuantParams]:
    """The four gates, then the hidden state."""
    return [_GATE] * 4 + [output]


def svdf_inputs(op: Operator, data: QuantParams, memory: Interval | None) -> list[QuantParams | None]:
    """The state and the weights over time are both int16, so those weights are kept small for sums of 32 bits."""
    _, features, filters, *_ = op.present
    assert filters.data is not None
    reach = magnitude(memory or (0.0, 0.0)) * _MEMORY_HEADROOM or 1.0
    state, bias = QuantParams.covering((-reach, reach), INT16), op.input(3)
    largest_sum = float(abs(filters.data).sum(axis=-1).max()) * max(op.option("rank"), 1) * reach
    largest_sum += 0.0 if bias is None or bias.data is None else float(abs(bias.data).max())
    time = matrix(filters, INT16, least_scale=largest_sum / state.scale / 2**30)
    return [data, matrix(features), time, QuantParams(INT32, state.scale * time.scale) if bias else None, state]
