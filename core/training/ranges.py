"""Infer a tensor's range from the operator that produces it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from fqtool.core.training.graph_def import NodeDef, Nodes, Port, data_inputs


@dataclass(frozen=True)
class KnownRange:
    signed: bool = True
    bounds: tuple[float, float] | None = None  # Without them, moving averages track the range.

    def holds(self, other: "KnownRange") -> bool:
        if self.bounds is None:
            return self.signed or not other.signed
        return other.bounds is not None and self.bounds[0] <= other.bounds[0] and other.bounds[1] <= self.bounds[1]


_KNOWN: Final[Mapping[str, KnownRange]] = {
    "Relu": KnownRange(signed=False),
    "Relu6": KnownRange(signed=False, bounds=(0.0, 6.0)),
    "Sigmoid": KnownRange(signed=False, bounds=(0.0, 1.0)),
    "Tanh": KnownRange(bounds=(-1.0, 1.0)),
}
_AS_FIRST_INPUT: Final = {"Identity", "Reshape", "ConcatV2", "MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"}


def _lineage(nodes: Nodes, port: Port) -> list[NodeDef]:
    """The nodes from a tensor's producer back to the first that does more than pass a range on."""
    chain = [nodes[port.node]]
    # The length check ends a cycle, which only a damaged graph has.
    while chain[-1].op in _AS_FIRST_INPUT and data_inputs(chain[-1]) and len(chain) <= len(nodes):
        chain.append(nodes[data_inputs(chain[-1])[0].node])
    return chain


def range_of(nodes: Nodes, port: Port) -> KnownRange:
    return _KNOWN.get(_lineage(nodes, port)[-1].op, KnownRange())


def clipping_concatenation(nodes: Nodes, port: Port) -> str | None:
    """The concatenation behind a tensor, if any, whose later inputs can leave the range of its first."""
    taken = range_of(nodes, port)
    for node in _lineage(nodes, port):
        if node.op == "ConcatV2" and not all(taken.holds(range_of(nodes, part)) for part in data_inputs(node)[:-1]):
            return str(node.name)
    return None
