"""Operators on stored values that keep an integer kernel from the inputs on which it goes wrong."""

import numpy as np

from fqtool.core.graph.edit import REWRITTEN, Names, new_options
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.params import QuantParams


class Guards:
    """Appends to `operators`. Each result has the scale and zero point of the tensor that it guards."""

    def __init__(self, operators: list[Operator], names: Names) -> None:
        self._operators, self._names = operators, names

    def negatable(self, tensor: Tensor) -> Tensor:
        """NEG leaves the least integer as it is, so a saturated value would keep its sign."""
        return self._op("MAXIMUM", tensor, tensor, -tensor.dtype.limits[1])

    def nonzero(self, divisor: Tensor) -> Tensor:
        """DIV fails the whole run on a zero, which new data can always bring. It becomes 1 LSB; nothing else moves."""
        zero, (least, most) = QuantParams.of(divisor).zero_point, divisor.dtype.limits
        if zero == most:
            return self._op("MINIMUM", divisor, divisor, zero - 1)
        above = self._op("MAXIMUM", divisor, divisor, zero + 1)
        if zero == least:
            return above
        below = self._op("MINIMUM", divisor, divisor, zero)
        sign = self._op("MAXIMUM", divisor, below, zero - 1)  # -1 LSB for a negative divisor, which cancels `above`.
        return self._op("ADD", divisor, self._op("ADD", divisor, above, sign), below)

    def _op(self, kind: str, guarded: Tensor, first: Tensor, second: Tensor | int) -> Tensor:
        dtype, name = guarded.dtype, self._names.fresh(f"{guarded.name}{REWRITTEN}{kind.lower()}")
        if isinstance(second, int):
            stored = np.array(second, dtype.numpy)
            second = Tensor(self._names.fresh(f"{name}/limit"), dtype, (), stored, guarded.quantization)
        options = new_options("AddOptions", potScaleInt16=False) if kind == "ADD" else None
        result = guarded.like(name, dtype, guarded.quantization)
        self._operators.append(Operator(kind, [first, second], [result], options))
        return result
