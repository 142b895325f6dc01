"""The producer and consumers of each tensor, and which subgraphs an operator calls."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor

_CALLEE_OPTIONS = (
    "condSubgraphIndex",
    "bodySubgraphIndex",
    "thenSubgraphIndex",
    "elseSubgraphIndex",
    "initSubgraphIndex",
    "decompositionSubgraphIndex",
)
_STATE_OPERATORS = frozenset({"VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"})
_RANDOM_OPERATORS = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "STABLEHLO_RNG_BIT_GENERATOR")


class Links:
    """A snapshot of a graph's edges. Take a new one after changing them."""

    def __init__(self, graph: Graph) -> None:
        self.producer: dict[Tensor, Operator] = {}
        self._consumers: dict[Tensor, list[tuple[Operator, int]]] = defaultdict(list)
        self.inputs = {tensor for subgraph in graph.subgraphs for tensor in subgraph.inputs}
        self.outputs = {tensor for subgraph in graph.subgraphs for tensor in subgraph.outputs}
        for op in graph.operators():
            self.producer.update(dict.fromkeys(op.outputs, op))
            for position, tensor in enumerate(op.inputs):
                if tensor is not None:
                    self._consumers[tensor].append((op, position))

    def consumers(self, tensor: Tensor) -> list[tuple[Operator, int]]:
        """Each operator that reads the tensor, with the position at which it does."""
        return self._consumers.get(tensor, [])

    def users(self, tensor: Tensor) -> list[Operator]:
        """The operator that writes the tensor, if any does, and then those that read it."""
        return [*filter(None, [self.producer.get(tensor)]), *(op for op, _ in self.consumers(tensor))]


def callees(op: Operator) -> list[int]:
    """The subgraphs that the operator runs: condition then body, or then-branch then else-branch."""
    return [] if op.options is None else [op.option(name) for name in _CALLEE_OPTIONS if hasattr(op.options, name)]


def keeps_state(op: Operator) -> bool:
    return op.kind in _STATE_OPERATORS or any(tensor.is_variable for tensor in op.present)


def variable_name(handle: Operator | None) -> tuple[bytes, bytes] | None:
    """The container and the name of the resource variable that a VAR_HANDLE stands for."""
    if handle is None or handle.kind != "VAR_HANDLE":
        return None
    return handle.option("container") or b"", handle.option("sharedName")


def is_stateful(graph: Graph) -> bool:
    """Whether a run depends on the runs before it, so that samples must go through one interpreter in order."""
    return any(map(keeps_state, graph.operators()))


def draws_random_numbers(graph: Graph) -> bool:
    return any(op.kind in _RANDOM_OPERATORS for op in graph.operators())


def upstream(subgraph: Subgraph, wanted: Iterable[Tensor], known: Collection[Tensor] = ()) -> list[Operator]:
    """The operators, in order, that compute `wanted` from `known` tensors, inputs and constants."""
    needed, kept = {tensor for tensor in wanted if tensor not in known}, []
    for op in reversed(subgraph.operators):
        if not op.outputs or not needed.isdisjoint(op.outputs):  # One without outputs is there for its side effect.
            kept.append(op)
            needed.update(tensor for tensor in op.present if tensor not in known)
    return kept[::-1]


def activations(graph: Graph) -> list[Tensor]:
    """The float tensors whose values are known only when the model runs."""
    found: dict[Tensor, None] = {}
    for subgraph in graph.subgraphs:
        found |= dict.fromkeys(subgraph.inputs)
        for op in subgraph.operators:
            found |= dict.fromkeys([*(tensor for tensor in op.present if tensor.is_variable), *op.outputs])
    return [tensor for tensor in found if tensor.dtype is FLOAT32 and tensor.data is None]
