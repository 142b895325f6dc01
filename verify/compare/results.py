"""What a comparison measured, as plain data. docs/report.schema.json describes the same fields."""

from dataclasses import dataclass, field

from fqtool.core.metrics.tasks.task import Drawing


@dataclass(frozen=True)
class SliceResult:
    name: str
    axis: int
    start: int
    stop: int
    sqnr_db: float


@dataclass(frozen=True)
class ClassResult:
    number: int
    name: str
    predicted: int  # How often the float model picks it,
    agreement: float | None  # and the share of those times that the quantized one does too.
    labelled: int
    reference_recall: float | None  # Against the labels.
    recall: float | None


@dataclass(frozen=True)
class DeviceResult:
    """How a device's values of one output differ from this machine's."""

    kernels: str  # That gave this machine's.
    values: int
    differing: int
    max_lsb: int | None  # None for an output that is computed in float.


@dataclass(frozen=True)
class OutputResult:
    name: str
    dtype: str
    sqnr_db: float
    max_abs_error: float
    mean_error: float
    agreement: float | None  # Of the top class, or of every value of an integer output.
    output_range: tuple[float | None, float | None] | None
    slices: tuple[SliceResult, ...]
    host_sqnr_db: float | None  # With outputs from a device: what this machine's interpreter reaches,
    device_to_host_sqnr_db: float | None  # and how near the device is to that.
    task: str = "regression"
    metrics: dict[str, float] = field(default_factory=dict)  # The task's main one first. Its first output has them.
    task_reason: str = ""  # What the task was inferred from.
    classes: tuple[ClassResult, ...] = ()
    confusion: tuple[tuple[int, int, int], ...] = ()  # The float model's class, the quantized one's, and how often.
    device: DeviceResult | None = None


@dataclass(frozen=True)
class Histogram:
    """Of the reference's values, in the quantized tensor's units: equal bins from `start` to `stop`."""

    start: float
    stop: float
    counts: tuple[int, ...]


@dataclass(frozen=True)
class TensorResult:
    name: str
    op: str
    dtype: str
    shape: tuple[int, ...]
    subgraph: int
    source_name: str  # Differs from the name only for a second copy of a value, in another type or scale.
    quantized_name: str
    matched_by: str
    scale: float | None
    zero_point: int | None
    range: tuple[float, float] | None
    sqnr_db: float
    max_abs_error: float
    mean_error: float
    local_sqnr_db: float | None
    local_max_abs_error: float | None
    local_max_steps: float | None
    histogram: Histogram | None


@dataclass(frozen=True)
class Matched:
    """How many of the values that the quantized model computes were found in the reference."""

    by_name: int
    by_structure: int
    unmatched: tuple[str, ...]


@dataclass(frozen=True)
class AccuracyResult:
    output: str
    reference: float
    quantized: float


@dataclass(frozen=True)
class SampleResult:
    index: int  # Counted from 0, within its signature.
    output: str
    sqnr_db: float
    max_abs_error: float
    reference_class: int | None
    quantized_class: int | None
    label: int | None
    task_sqnr_db: float = 0.0  # Its loss against the task's usual signal. The samples are sorted by it.
    metrics: dict[str, float] = field(default_factory=dict)
    drawing: Drawing | None = None


@dataclass(frozen=True)
class Conditions:
    """What the figures were measured on."""

    data: str
    data_digest: str
    runtime: str
    kernels: str
    device_outputs: str | None


@dataclass(frozen=True)
class Results:
    samples: int
    conditions: Conditions
    outputs: tuple[OutputResult, ...]
    accuracy: AccuracyResult | None
    worst_samples: tuple[SampleResult, ...]
    matched: Matched
    tensors: tuple[TensorResult, ...]
    quantized_bytes: int = 0
    reference_digest: str | None = None  # Only with a baseline, as it reads every weight.
    labelled_predictions: int = 0  # How many `accuracy` was counted on.
