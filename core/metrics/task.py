"""A task is a way in which an application reads an output, with metrics of its own."""

from dataclasses import dataclass
from typing import Protocol

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.model import Array, Tensor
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


class Task(Protocol):
    """Running sums for one output. Their size does not depend on the number of samples."""

    def __init__(self, output: OutputSpec) -> None: ...

    @staticmethod
    def applies_to(output: OutputSpec) -> bool: ...

    def add(self, expected: Array, actual: Array) -> None:
        """Count one sample: the float model's values and the quantized one's, as floats of one shape."""

    def metrics(self) -> dict[str, float]: ...
