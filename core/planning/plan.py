"""A plan: how each operator runs, and how it wants each of its tensors stored."""

from dataclasses import dataclass, field

from fqtool.core.base.intervals import Interval
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.model import Array, Operator, Subgraph, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.operators.delegate import Delegate
from fqtool.core.operators.target import Granularity


@dataclass(frozen=True)
class OpPrecision:
    """The type that an operator computes in, and the form of its weights."""

    compute: DType = FLOAT32
    weights: DType = FLOAT32
    granularity: Granularity = "channel"
    block_size: int = 0
    hybrid: bool = False  # A float operator reads the integer weights itself, without a DEQUANTIZE.
    repeat_scale: bool = False  # The kernel needs a scale for each channel, even where they are all one.
    reason: str = ""  # Why it runs in float although an integer type was asked for.

    @property
    def is_integer(self) -> bool:
        return self.compute is not FLOAT32


Precisions = dict[Operator, OpPrecision]


@dataclass(frozen=True, eq=False)
class QuantizedWeights:
    """A layer's weights as integers, and the bias that goes with them."""

    values: Array  # int8 in the weights' shape, whatever the width in which they are stored.
    scale: Array  # One in all, one for each channel, or [rows, blocks].
    bias: Array | None  # In real units.


@dataclass
class OpPlan:
    """How one operator runs. None leaves a tensor as it is, or to the code that rounds weights and biases."""

    precision: OpPrecision
    inputs: list[QuantParams | None]
    outputs: list[QuantParams | None]
    intermediates: list[QuantParams] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class ActivationGroup:
    """Activations that share one scale and zero point, which no kernel or constant dictates."""

    tensors: list[Tensor]
    interval: Interval
    dtype: DType
    symmetric: bool


@dataclass(eq=False)
class Plan:
    operators: dict[Operator, OpPlan]
    inputs: dict[Subgraph, list[QuantParams | None]]
    outputs: dict[Subgraph, list[QuantParams | None]]
    effective_ranges: dict[Tensor, Interval]  # Of the tensors that are clipped without effect downstream.
    groups: list[ActivationGroup]
    notes: list[Note]
    delegate: Delegate | None = None  # That the conversions must stay inside too.
    weights: dict[Operator, QuantizedWeights] = field(default_factory=dict)  # Those that were fitted.
