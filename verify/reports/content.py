"""A report as plain data, which every format is made from. docs/report.schema.json describes the same fields."""

import math
import sys
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fqtool.core.base.notes import Note
from fqtool.core.runtime.delegation import Delegation
from fqtool.verify.compare.results import AccuracyResult, Conditions, Matched, OutputResult, SampleResult, TensorResult
from fqtool.verify.diagnosis.finding import Finding
from fqtool.verify.gates.gate import Gate

SCHEMA = 1


@dataclass(frozen=True, repr=False)
class ReportContent:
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
    quantized_bytes: int = 0
    reference_digest: str | None = None
    labelled_predictions: int = 0
    delegation: Delegation | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Report: passed={self.passed}, {self.samples} samples, {len(self.findings)} findings>"

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. It is strict: an infinite error becomes the largest finite number."""
        fields = asdict(self)
        null_nan_metrics([*fields["outputs"], *fields["worst_samples"]])
        return {"schema": SCHEMA, **strict(fields)}


def null_nan_metrics(rows: list[dict[str, Any]]) -> None:
    """As a large number, NaN would pass for a good score."""
    for row in rows:
        row["metrics"] = {name: None if x is None or math.isnan(x) else x for name, x in row["metrics"].items()}


def strict(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else -sys.float_info.max if value < 0 else sys.float_info.max
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    return [strict(each) for each in value] if isinstance(value, list | tuple) else value
