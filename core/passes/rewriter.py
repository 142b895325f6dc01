"""Replace operators of a calibrated graph with others that compute the same, and that integers compute well."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.edit import REWRITTEN, Names, new_options
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.operators.delegate import Delegate
from fqtool.core.operators.target import Granularity, Target

_OPTIONS = {
    "MINIMUM": "MaximumMinimum",
    "MAXIMUM": "MaximumMinimum",
    "REDUCE_MAX": "Reducer",
    "MEAN": "Reducer",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    **{kind: kind.title().replace("_", "") for kind in ("ADD", "SUB", "MUL", "LEAKY_RELU", "SOFTMAX", "SHAPE")},
    **{kind: kind.title().replace("_", "") for kind in ("CONCATENATION", "STRIDED_SLICE")},
}


class Precision(Protocol):
    """How an operator is to run."""

    @property
    def compute(self) -> DType: ...
    @property
    def weights(self) -> DType: ...
    @property
    def granularity(self) -> Granularity: ...


class Rewriter:
    """What the rewrites of one graph share.

    A rewrite states the range of each tensor that it makes, from those of the source's. So it needs no samples, and a
    calibration file serves with and without it.
    """

    def __init__(
        self,
        graph: Graph,
        ranges: dict[str, Interval],
        precision: Callable[[Operator], Precision],
        target: Target,
        *,
        fully_quantize: bool,
        may_widen: bool,
        delegate: Delegate | None,
        fixed_range: Callable[[Operator], Interval | None],
    ) -> None:
        self.graph, self.ranges, self.precision = graph, ranges, precision
        self.target, self.fully_quantize = target, fully_quantize
        self.may_widen = may_widen  # A budget may yet move int8 operators to int16, and cannot move them to float.
        self.delegate = delegate  # That the graph is to stay inside.
        self._fixed_range = fixed_range  # That a rule gives to the operator's result.
        self.links, self.names = Links(graph), Names(graph.tensors())
        self._replacements: dict[Operator, list[Operator]] = {}

    def compute(self, op: Operator) -> DType:
        return self.precision(op).compute

    def find(self, kind: str) -> list[Operator]:
        """The operators of that kind that are to compute in integers."""
        return [op for op in self.graph.operators() if op.kind == kind and self.compute(op) is not FLOAT32]

    def can_run(self, operators: Sequence[Operator], dtype: DType) -> bool:
        """Whether the target has kernels of that type for all that compute with real numbers."""
        real = (op for op in operators if op.outputs[0].dtype is FLOAT32 and op.kind != "DEQUANTIZE")
        return not any(self.target.obstacle(op, dtype) for op in real)

    def replace(self, old: Operator, new: "Replacement", dtype: DType) -> bool:
        """Let the last new operator write what `old` wrote, unless the target lacks a kernel. `finish` applies it."""
        if not self.can_run(new.operators, dtype):
            return False
        new.operators[-1].outputs = old.outputs
        self._replacements[old] = new.operators
        self.ranges |= new.ranges
        return True

    def replace_chain(self, old: Sequence[Operator], new: Operator) -> bool:
        """Let one operator stand for these, which read each other in order, unless a rule would then be lost."""
        first, dtype = old[0], self.compute(old[0])
        keeps_ranges = self._fixed_range(new) == self._fixed_range(old[-1]) and not any(
            map(self._fixed_range, old[:-1])
        )
        keeps_rules = keeps_ranges and self.precision(new) == self.precision(first)
        if dtype is FLOAT32 or not keeps_rules or any(self.compute(op) is not dtype for op in old):
            return False
        if can_run := self.can_run([new], dtype):
            self._replacements[old[-1]] = [new]
        return can_run

    def finish(self) -> int:
        """Apply the replacements, drop what only the replaced operators read, and return how many there were."""
        count = len(self._replacements)
        for subgraph in self.graph.subgraphs if count else ():
            unread = [t for t in _results(subgraph) if not self.links.consumers(t)]  # These may change state.
            subgraph.operators = [new for op in subgraph.operators for new in self._replacements.get(op, [op])]
            subgraph.operators = upstream(subgraph, [*subgraph.outputs, *unread])
        self._replacements, self.links = {}, Links(self.graph) if count else self.links
        return count


class Replacement:
    """The operators that are to compute `result`."""

    def __init__(self, rewriter: Rewriter, result: Tensor) -> None:
        self._names, self._result = rewriter.names, result
        self.operators: list[Operator] = []
        self.ranges: dict[str, Interval] = {}

    def op(
        self,
        kind: str,
        inputs: Sequence[Any],
        within: Interval | None = None,
        shape: Sequence[int] | None = None,
        dtype: DType = FLOAT32,
        **options: Any,
    ) -> Tensor:
        """Add an operator whose values lie `within` that range. By default it has the result's shape."""
        tensor = self._result.like(self._name(kind.lower()), dtype)
        if shape is not None:
            tensor.shape, tensor.shape_signature = tuple(map(abs, shape)), tuple(shape) if -1 in shape else None
        if within is not None:
            self.ranges[tensor.key] = within
        operands = [each if isinstance(each, Tensor) else self.constant(each) for each in inputs]
        table = new_options(f"{_OPTIONS[kind]}Options", **options) if kind in _OPTIONS else None
        self.operators.append(Operator(kind, list(operands), [tensor], table))
        return tensor

    def constant(self, values: Any) -> Tensor:
        """Python's floats and integers become float32 and int32."""
        data = np.asarray(values)
        narrow = np.float32 if data.dtype.kind == "f" else data.dtype if hasattr(values, "dtype") else np.int32
        return Tensor.constant(self._name("constant"), np.array(data, narrow, order="C"))

    def _name(self, role: str) -> str:
        return self._names.fresh(f"{self._result.key}{REWRITTEN}{role}")


def dynamic_shape(tensor: Tensor) -> tuple[int, ...]:
    return tensor.shape_signature or tensor.shape


def _results(subgraph: Subgraph) -> list[Tensor]:
    return [tensor for op in subgraph.operators for tensor in op.outputs]
