"""What a comparison needs to know about an output."""

from dataclasses import dataclass

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.model import Tensor
from fqtool.core.graph.value_graph import ValueGraph, is_real


@dataclass(frozen=True)
class OutputSpec:
    """What the float model says about one of its outputs."""

    shape: tuple[int, ...]
    is_real: bool  # As opposed to indices, truth values or text.
    writer: str  # The kind of operator that computes it.
    bounds: Interval = UNBOUNDED  # Its `--output-range`.

    @classmethod
    def of(cls, graph: ValueGraph, tensor: Tensor, bounds: Interval = UNBOUNDED) -> "OutputSpec":
        return cls(tensor.shape, is_real(tensor), graph.writer(tensor), bounds)
