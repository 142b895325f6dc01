"""Keep a graph inside the delegate: what it takes only in float stays in float, with as few conversions as can be."""

import math
from collections.abc import Iterable

from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.signatures import calls
from fqtool.core.operators.delegate import Delegate
from fqtool.core.operators.roles import computed_inputs, constant_weights, data_inputs, is_conversion, spec_of
from fqtool.core.operators.spec import Flow
from fqtool.core.passes.patterns import find_patterns
from fqtool.core.planning.plan import OpPrecision, Precisions
from fqtool.core.planning.recipe import Recipe

_WORTH_A_ROUNDING = 1.05  # Times the values that are converted.
_LARGE = 1024  # Values in a constant.
_MOST_GROWTH = 0.05  # Of the file, from large constants that become float.


def with_large_constants(graph: Graph) -> set[Operator]:
    """The operators whose constants, such as position embeddings, are too much of the model to be stored in float."""
    large = {
        op: size
        for op in graph.operators()
        if not constant_weights(op) and (size := sum(t.data.size for _, t in data_inputs(op) if t.data is not None))
        if size >= _LARGE
    }
    total = sum(t.data.size for t in graph.tensors() if t.data is not None) if large else 0
    return set(large) if 3 * sum(large.values()) > _MOST_GROWTH * total else set()


class Placement:
    """Moves int8 operators without weights to float, in `precisions`."""

    def __init__(
        self,
        graph: Graph,
        links: Links,
        precisions: Precisions,
        recipe: Recipe,
        delegate: Delegate,
        large: set[Operator],
    ) -> None:
        self._graph, self._links, self._precisions = graph, links, precisions
        self._recipe, self._delegate = recipe, delegate
        self._large = large  # Those of `with_large_constants`.
        called = [graph.subgraphs[call.subgraph] for call in calls(graph)]
        self._ports = {tensor for each in called for tensor in (*each.inputs, *each.outputs)}

    def move_refused(self, refused_scales: Iterable[Operator] = ()) -> None:
        """Each takes its pattern along, such as the rest of a layer norm, which integers would compute far worse."""
        name = self._delegate.name
        refused = dict.fromkeys(refused_scales, f"{name} takes it in float, but not with these int8 scales")
        only_float = filter(self._delegate.takes_only_in_float, self._precisions)
        refused |= dict.fromkeys(only_float, f"{name} takes it in float, but not in int8")
        moved = [op for op, reason in refused.items() if self._move(op, reason)]
        patterns = find_patterns(self._graph) if moved else {}
        for pattern in dict.fromkeys(patterns[op] for op in moved):
            members = (op for op in pattern.operators if op not in self._large)
            moved += [op for op in members if self._move(op, f"the rest of its {pattern.title} is in float")]
        self._spread([*(near for op in moved for near in self._neighbours(op)), *self._outside()])

    def _spread(self, pending: list[Operator]) -> None:
        while pending:
            if (
                self._is_movable(op := pending.pop())
                and op not in self._large
                and (reason := self._reason_to_follow(op))
            ):
                self._move(op, reason)
                pending += self._neighbours(op)

    def _reason_to_follow(self, op: Operator) -> str | None:
        sides = computed_inputs(op), [tensor for tensor in op.outputs if tensor.dtype is FLOAT32]
        if not self._delegate.takes(op, FLOAT32):  # A conversion between it and float would be a partition by itself.
            at_an_end = any(side and all(self._others(tensor, op) == {False} for tensor in side) for side in sides)
            return f"in int8 it would add a partition for {self._delegate.name}" if at_an_end else None
        others = {tensor: self._others(tensor, op) for side in sides for tensor in side}
        in_int8, in_float = (
            sum(math.prod(tensor.shape) for tensor, kinds in others.items() if is_integer in kinds)
            for is_integer in (False, True)
        )
        # Float spares a rounding, unless the operator only moves values, which int8 also does more quickly.
        rounds = spec_of(op).flow not in (Flow.MOVES, Flow.PICKS)
        follows = in_float <= _WORTH_A_ROUNDING * in_int8 if rounds else in_float < in_int8
        return "it is next to float operators, and int8 would save hardly any conversion" if follows else None

    def _others(self, tensor: Tensor, op: Operator) -> set[bool]:
        """Whether the others that write or read the tensor have it in integers."""
        found = {self._is_integer(each) for each in self._links.users(tensor) if each is not op}
        is_port = tensor in self._links.inputs or tensor in self._links.outputs
        return found | {tensor not in self._ports} if is_port else found

    def _is_integer(self, op: Operator) -> bool:
        return is_conversion(op) or self._precisions.get(op, OpPrecision()).is_integer

    def _neighbours(self, op: Operator) -> list[Operator]:
        return [each for tensor in (*computed_inputs(op), *op.outputs) for each in self._links.users(tensor)]

    def _outside(self) -> list[Operator]:
        return [op for op in self._precisions if not self._delegate.takes(op, FLOAT32)]

    def _is_movable(self, op: Operator) -> bool:
        spec = spec_of(op)
        is_layer = constant_weights(op) or (spec.weights and len(computed_inputs(op)) < len(data_inputs(op)))
        is_special = is_layer or spec.recurrent or spec.control or spec.accesses_variable
        is_int8 = op in self._precisions and self._precisions[op].compute is INT8
        return is_int8 and not is_special and not self._recipe.names_type(op)

    def _move(self, op: Operator, reason: str) -> bool:
        if is_movable := self._is_movable(op):
            self._precisions[op] = OpPrecision(reason=reason)
        return is_movable
