"""The columns of the operator table.

Every float32 input and output of an operator is data to quantize, unless its row calls it weights or a bias.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Operator

Obstacle = Callable[[Operator, DType], str | None]
"""Says why a given operator of the float model cannot run in that type, or returns None."""


class Scale(Enum):
    """What the kernel demands of its data's scales and zero points."""

    FREE = auto()
    SAME = auto()  # One pair for all inputs and outputs.
    SAME_INPUTS = auto()  # One pair for all inputs.
    SUM = auto()  # The output's scale is at least 1/256 of each input's.
    PRODUCT = auto()  # The output's scale is at least 1/256 of the product of the inputs'.


class Flow(Enum):
    """How values reach the output, which tells what part of an input's range can matter."""

    OPAQUE = auto()
    MOVES = auto()  # Each output value is an input value, picked by position.
    PICKS = auto()  # Each output value is an input value, picked by comparing values.
    ADDS = auto()
    SUBTRACTS = auto()
    MULTIPLIES = auto()
    NORMALIZES = auto()  # Each row becomes probabilities.


class Channels(Enum):
    """What a positive factor on each channel, the last axis, of the inputs does to the output."""

    MIXES = auto()
    KEEPS = auto()  # The output gets the same factors, so long as its last axis is the inputs' own.
    KEEPS_FIRST = auto()  # The same for the first input, and the others need no change.
    CONCATENATES = auto()
    PADS = auto()  # With zeros, perhaps along the last axis too.
    MIRROR_PADS = auto()
    RESHAPES = auto()  # Flattening repeats the channels.
    REDUCES = auto()  # Keeps them, unless it reduces the last axis.


class Control(Enum):
    """How an operator runs its two subgraphs."""

    LOOP = auto()  # A condition and a body, on all its inputs.
    BRANCH = auto()  # One of the two, chosen by its first input.


class Recurrent(Enum):
    """The fused recurrent layers, whose states and intermediates have quantization rules of their own."""

    LSTM = auto()
    SVDF = auto()


@dataclass(frozen=True, kw_only=True)
class WeightSpec:
    """Where an operator keeps its weights. They are symmetric, and have a scale for each index along `axis`."""

    input: int
    axis: int
    data: int | None = 0  # The input that they multiply.
    bias: int | None = None
    needs_bias: bool = False  # The integer kernel refuses to run without one.
    repeats_scale: bool = False  # The hybrid kernel needs a scale for each channel, even where they are all one.
    hybrid_needs_shape: bool = False  # XNNPACK refuses the hybrid kernel if the file leaves out its input's shape.
    required: bool = True  # The integer kernel takes only constants here; else anything else is plain data.


@dataclass(frozen=True, kw_only=True)
class OpSpec:
    """One row. The defaults cover the common case, so a row shows only what is special."""

    versions: Mapping[DType, int]  # The types that it runs in on some target, and the version that each needs.
    weights: WeightSpec | None = None
    hybrid_inputs: tuple[int, ...] = ()  # The matrices that a recurrent layer's hybrid kernel takes, all or none.
    scale: Scale = Scale.FREE
    fixed: Mapping[DType, tuple[float, int]] = field(default_factory=dict)  # The output's scale and zero point.
    symmetric: bool = False  # The kernel ignores zero points.
    gain: float = inf  # The kernel breaks if an input's scale is more than so many times the output's.
    squared_gain: Mapping[DType, float] = field(default_factory=dict)  # The same limit on an input scale's square.
    input_scales: Mapping[DType, Interval] = field(default_factory=dict)  # Outside these the kernel goes wrong.
    effective_range: Interval = UNBOUNDED  # Inputs outside it change nothing.
    saturates: float = 0.0  # For a sigmoid: how fast it saturates, as the k of exp(-k|x|).
    flow: Flow = Flow.OPAQUE
    channels: Channels = Channels.MIXES
    pole: float = 0.0  # The output is about x ** -pole near zero, which no integer input can resolve.
    divisor: int | None = None  # An input at which a stored zero makes the kernel fail.
    negates: bool = False
    exponential: bool = False  # Inputs far under the largest give outputs that round to zero.
    logarithmic: bool = False  # It needs the inputs near zero, which integers round away.
    shift_invariant: bool = False  # Only each value's distance to the largest of its row counts.
    ranks: bool = False  # It gives the positions of the largest or least values.
    selects: bool = False  # A condition picks each value from one of its inputs.
    reads_values: bool = True
    control: Control | None = None
    accesses_variable: bool = False  # It reads or writes a resource variable.
    recurrent: Recurrent | None = None
    options: Mapping[str, object] = field(default_factory=dict)  # Set on the integer form.
    obstacle: Obstacle | None = None  # Cases that are unsafe to quantize. Runtime limits are in Target.limits.
