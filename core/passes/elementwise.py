"""Find the subgraphs that compute an elementwise function of one tensor, as SiLU does, and evaluate them in NumPy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Subgraph, Tensor
from fqtool.core.operators.formulas import FORMULAS, OPTION_OPERANDS
from fqtool.core.operators.roles import MONOTONE_ACTIVATIONS, fused_bounds

_POINTS = 384


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class Step:
    """One operator. An operand that is no constant is a position among the function's values."""

    kind: str
    operands: tuple[int | Constant, ...]
    bounds: Interval  # Of its fused activation.


@dataclass(eq=False)
class ElementwiseFunction:
    """Operators that read nothing but `tensors[0]`, scalar constants and each other's results."""

    tensors: list[Tensor]  # The argument, then each operator's result.
    operators: list[Operator] = field(default_factory=list)
    steps: tuple[Step, ...] = ()

    def exits(self, links: Links) -> list[int]:
        """The positions of the tensors that something else reads too. The argument may be one."""
        own = set(self.operators)
        return [
            position
            for position, tensor in enumerate(self.tensors)
            if tensor in links.outputs or any(op not in own for op, _ in links.consumers(tensor))
        ]


def find_functions(subgraph: Subgraph) -> list[ElementwiseFunction]:
    """The largest such functions, where they have more than one operator."""
    found: dict[Tensor, ElementwiseFunction] = {}  # By each of their tensors.
    for op in filter(_is_elementwise, subgraph.operators):
        computed = [tensor for tensor in op.present if tensor.data is None]
        arguments = {found[tensor].tensors[0] if tensor in found else tensor for tensor in computed}
        if len(arguments) != 1 or (argument := arguments.pop()).dtype is not FLOAT32:
            continue
        function = found[op.outputs[0]] = found.setdefault(argument, ElementwiseFunction([argument]))
        operands = [function.tensors.index(t) if t.data is None else Constant(t.data.item(0)) for t in op.present]
        if op.kind in OPTION_OPERANDS:
            operands.append(Constant(op.option(OPTION_OPERANDS[op.kind])))
        function.steps += (Step(op.kind, tuple(operands), fused_bounds(op)),)
        function.tensors.append(op.outputs[0])
        function.operators.append(op)
    return [function for function in dict.fromkeys(found.values()) if len(function.steps) > 1]


def evaluate(steps: Sequence[Step], argument: Array, clips: Mapping[int, Interval] = {}) -> list[Array]:
    """The function's values, in float64. Those at the positions in `clips` saturate there."""
    values = [argument.clip(*clips[0]) if 0 in clips else argument]
    with np.errstate(all="ignore"):
        for position, step in enumerate(steps, 1):
            operands = (each.value if isinstance(each, Constant) else values[each] for each in step.operands)
            result = np.asarray(FORMULAS[step.kind](*operands), np.float64)
            for bounds in (step.bounds, clips.get(position, UNBOUNDED)):
                result = result if bounds == UNBOUNDED else result.clip(*bounds)
            values.append(result)
    return values


def grid(steps: Sequence[Step], interval: Interval) -> Array:
    """Arguments in the interval: evenly spaced, denser near zero, and at each constant that may be a threshold."""
    constants = [each.value for step in steps for each in step.operands if isinstance(each, Constant)]
    near_zero = np.sinh(np.linspace(math.asinh(interval[0]), math.asinh(interval[1]), _POINTS))
    points = np.concatenate([np.linspace(*interval, _POINTS), near_zero, constants, [0.0]])
    return np.unique(np.nan_to_num(points).clip(*interval))


def _is_elementwise(op: Operator) -> bool:
    if op.kind not in FORMULAS or op.option("fusedActivationFunction") not in MONOTONE_ACTIVATIONS:
        return False
    types = [tensor.dtype for tensor in (*op.present, *op.outputs)]
    if not {FLOAT32, DType.BOOL}.issuperset(types) or (op.kind == "CAST" and types != [DType.BOOL, FLOAT32]):
        return False
    return all(_is_uniform(tensor.data) for tensor in op.present if tensor.data is not None)


def _is_uniform(data: Array) -> bool:
    return data.size > 0 and data.item(0) == data.item(-1) and bool((data == data.item(0)).all())
