"""How the real interpreter divides a model between XNNPACK and its builtin kernels."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from fqtool.core.base.choices import Kernels
from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import FLOAT32, INT16
from fqtool.core.graph.model import Graph, Operator, Subgraph, Tensor
from fqtool.core.graph.value_graph import CONVERSIONS
from fqtool.core.operators.delegate import INT16_COST, XNNPACK
from fqtool.core.runtime.interpreter import Node, runtime_name
from fqtool.core.runtime.program import Program, Runtime, RuntimeRefusalError

_NEGLIGIBLE = 0.01  # Of all the values that a model computes.
_MOST_KINDS = 6


@dataclass(frozen=True)
class Delegation:
    """Of a model's first subgraph. Operators are counted by kind."""

    partitions: int  # Each is a run of operators that XNNPACK executes as one.
    outside: dict[str, int]
    added: dict[str, int]  # Those of them that XNNPACK would take if they were not quantized.
    warning: str | None = None  # Where those cost time.

    def __str__(self) -> str:
        count = sum(self.outside.values())
        outside = f"{counted(count, 'operator')} outside ({_kinds(self.outside)})" if count else "no operator outside"
        return f"{XNNPACK.name}: {counted(self.partitions, 'partition')}, {outside}"


def find_delegation(graph: Graph, runtime: Runtime = Runtime()) -> Delegation | None:
    """Load the model to see. None if XNNPACK does not load it."""
    try:
        nodes = Program(graph, Runtime(Kernels.XNNPACK, runtime.registerers)).start().nodes()
    except RuntimeRefusalError:
        return None
    main, partitions = graph.subgraphs[0], sum(node.is_partition for node in nodes)
    stored: dict[Tensor, Tensor] = {}
    for op in main.operators:  # The runtime expands stored weights once, so these operators take no time.
        if op.kind in CONVERSIONS and (source := stored.get(op.present[0], op.present[0])).data is not None:
            stored[op.outputs[0]] = source
    pairs = zip(main.operators, _are_delegated(nodes), strict=False)  # The runtime's own nodes follow the file's.
    outside = [op for op, is_inside in pairs if not is_inside and stored.keys().isdisjoint(op.outputs)]
    added = [op for op in outside if _is_outside_for_its_types(op, stored)]
    return Delegation(partitions, _counts(outside), _counts(added), _warning(main, added, partitions))


def delegation_notes(found: Delegation | None) -> list[Note]:
    return [Note(found.warning, warning=True)] if found and found.warning else []


def _are_delegated(nodes: list[Node]) -> list[bool]:
    """The runtime keeps the nodes that a partition replaced, and tells only the partition's inputs and outputs."""
    producers = {tensor: node for node in nodes if not node.is_partition for tensor in node.outputs}
    written: set[int] = set()
    hidden: set[int] = set()
    for partition in (node for node in nodes if node.is_partition):
        pending, own = list(partition.outputs), set[int]()
        while pending:
            if (tensor := pending.pop()) in producers and tensor not in own and tensor not in partition.inputs:
                own.update(producers[tensor].outputs)
                pending += producers[tensor].inputs
        written |= own
        hidden |= own - partition.outputs
    return [not (written.isdisjoint(node.outputs) and hidden.isdisjoint(node.inputs)) for node in nodes]


def _is_outside_for_its_types(op: Operator, stored: Mapping[Tensor, Tensor]) -> bool:
    direct = replace(op, inputs=[tensor and stored.get(tensor, tensor) for tensor in op.inputs])
    is_quantized = any(tensor.quantization and tensor.dtype is not FLOAT32 for tensor in (*direct.present, *op.outputs))
    return is_quantized and (op.kind in CONVERSIONS or XNNPACK.takes(direct, FLOAT32))


def _warning(subgraph: Subgraph, added: list[Operator], partitions: int) -> str | None:
    """A small operator at one end, such as a last SOFTMAX, costs nothing. Nor can the 2.14 wheel do any better."""
    computing = [op for op in added if op.kind not in CONVERSIONS]
    is_cheap = partitions == 1 and _values(computing) < _NEGLIGIBLE * _values(subgraph.operators)
    if not computing or is_cheap or runtime_name() == "tflite-runtime":
        return None
    text = (
        f"quantization put {counted(len(computing), 'operator')} outside {XNNPACK.name} ({_kinds(_counts(computing))})"
    )
    if any(tensor.dtype is INT16 for op in computing for tensor in op.present):
        return f"{text}. {INT16_COST}"
    return (
        f"{text}, so on a CPU the model may be slower than float. `fqtool compare` measures that, beside the default "
        f"form, which stays inside {XNNPACK.name}."
    )


def _values(operators: Iterable[Operator]) -> int:
    return sum(math.prod(tensor.shape) for op in operators for tensor in op.outputs)


def _counts(operators: Iterable[Operator]) -> dict[str, int]:
    return dict(Counter(op.label for op in operators).most_common())


def _kinds(counts: Mapping[str, int]) -> str:
    kinds = [f"{count} {kind}" for kind, count in counts.items()]
    return ", ".join(kinds[:_MOST_KINDS] + ["others"] * (len(kinds) > _MOST_KINDS))
