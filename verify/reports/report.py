"""What a verification found, as plain data. docs/report.schema.json describes the same fields."""

import math
import sys
from dataclasses import asdict, dataclass
from typing import Any

from fqtool.core.base.files import PathLike
from fqtool.core.base.notes import Note

SCHEMA = 1


@dataclass(frozen=True)
class Gate:
    """A figure beside its limit. `kind` is the flag that sets the limit, where there is one."""

    kind: str
    title: str
    tensor: str | None
    measured: float | None
    limit: float | None
    unit: str
    passed: bool
    detail: str = ""  # For a failure: what moved, and the limit that would have passed.


@dataclass(frozen=True)
class Finding:
    """Where damage starts and why. `flags` are for `fqtool quantize`, one argument each."""

    tensor: str
    op: str
    cause: str
    severity: str  # "error" explains a failed gate, "warning" a weak result, and "info" asks for nothing.
    evidence: str
    advice: str
    flags: tuple[str, ...] = ()
    fallback_flags: tuple[str, ...] = ()  # To try if those are not enough.
    effect_db: float | None = None  # The outputs' SQNR if this operator alone were quantized.


@dataclass(frozen=True)
class SliceResult:
    name: str
    axis: int
    start: int
    stop: int
    sqnr_db: float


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


@dataclass(frozen=True)
class Conditions:
    """What the figures were measured on."""

    data: str
    data_digest: str
    runtime: str
    kernels: str
    device_outputs: str | None


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `verify_models`. Its fields are the keys of the JSON report."""

    passed: bool
    reference: str
    quantized: str
    samples: int
    conditions: Conditions
    gates: tuple[Gate, ...]
    findings: tuple[Finding, ...]
    outputs: tuple[OutputResult, ...]
    accuracy: AccuracyResult | None
    worst_samples: tuple[SampleResult, ...]
    matched: Matched
    notes: tuple[Note, ...]
    tensors: tuple[TensorResult, ...]

    def __repr__(self) -> str:
        return f"<Report: passed={self.passed}, {self.samples} samples, {len(self.findings)} findings>"

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. It is strict: an infinite error becomes the largest finite number."""
        return {"schema": SCHEMA, **_strict(asdict(self))}

    def save(self, path: PathLike) -> None:
        """Write the report in the form that the suffix names: .json, .html, .md, .csv, or .xml for JUnit."""
        from fqtool.verify.reports.formats import save

        save(self, path)


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else -sys.float_info.max if value < 0 else sys.float_info.max
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    return [_strict(each) for each in value] if isinstance(value, list | tuple) else value
