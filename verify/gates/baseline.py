"""The drift gate: keep today's figures in a small file, and fail a later model that falls short of them."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from fqtool.core.base.choices import TaskKind
from fqtool.core.base.documents import check_version, read_json, typed
from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.files import PathLike, reading
from fqtool.core.base.notes import Note
from fqtool.core.metrics.catalog import METRIC_NAMES
from fqtool.verify.compare.results import Results
from fqtool.verify.gates.gate import Gate, at_most
from fqtool.verify.gates.metric_drift import (
    CEILING_DB,
    DETECTIONS,
    GATED_METRICS,
    StoredAccuracy,
    accuracy_gate,
    metric_gate,
)

VERSION = 2
MAX_DRIFT_DB = 1.0
_CONDITIONS = {
    "data": "other data",
    "runtime": "another runtime",
    "kernels": "other kernels",
    "output_ranges": "other output ranges",
}
_NOTABLE_CHANGE = 0.05  # Of a user's metric, for which it is not known whether more is better.
_SLICE = "[..., "

Figures = dict[str, float]
Metrics = dict[str, float | None]  # None could not be measured.


@dataclass(frozen=True)
class _BaselineRow:
    sqnr_db: float
    local_sqnr_db: float | None = None
    task: str | None = None
    metrics: Metrics = field(default_factory=dict)


@dataclass(frozen=True)
class _BaselineDocument:
    data: str
    runtime: str
    kernels: str
    output_ranges: str
    reference_digest: str | None = None
    quantized_bytes: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    accuracy: StoredAccuracy | None = None
    outputs: dict[str, _BaselineRow] = field(default_factory=dict)
    tensors: dict[str, _BaselineRow] = field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    conditions: dict[str, str]
    outputs: Figures
    tensors: Figures
    local: Figures
    # Version 1 has none of these.
    tasks: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Metrics] = field(default_factory=dict)  # By output.
    accuracy: StoredAccuracy | None = None
    quantized_bytes: int | None = None
    reference_digest: str | None = None

    @classmethod
    def of(cls, results: Results) -> "Baseline":
        given = results.conditions
        ranges = (f"{each.name}={each.output_range}" for each in results.outputs if each.output_range)
        conditions = {
            "data": f"{results.samples} samples, digest {given.data_digest}",
            "runtime": given.runtime,
            "kernels": given.kernels + (", outputs from a device" if given.device_outputs else ""),
            "output_ranges": ", ".join(ranges) or "none",
        }
        accuracy = None
        if found := results.accuracy:
            shares = _rounded(found.reference), _rounded(found.quantized)
            accuracy = StoredAccuracy(found.output, *shares, results.labelled_predictions or results.samples)
        return cls(
            conditions,
            {each.name: _kept(each.sqnr_db) for each in results.outputs}
            | {each.name: _kept(each.sqnr_db) for output in results.outputs for each in output.slices},
            {each.name: _kept(each.sqnr_db) for each in results.tensors},
            {each.name: _kept(each.local_sqnr_db) for each in results.tensors if each.local_sqnr_db is not None},
            {each.name: each.task for each in results.outputs},
            {each.name: _kept_metrics(each.metrics) for each in results.outputs},
            accuracy,
            results.quantized_bytes,
            results.reference_digest,
        )

    @classmethod
    def read(cls, path: PathLike) -> "Baseline":
        if not Path(path).exists():
            raise InputError(f"the baseline {path} does not exist. Make it with --update-baseline.")
        document = read_json(path)
        if not isinstance(document, Mapping) or "fqtool_baseline" not in document:
            raise InputError(f"{path} is not a baseline of fqtool. Make one, under a new name, with --update-baseline.")
        check_version(document["fqtool_baseline"], VERSION, str(path))
        stored = typed(document, _BaselineDocument, str(path))
        return cls(
            {key: getattr(stored, key) for key in _CONDITIONS},
            {name: row.sqnr_db for name, row in stored.outputs.items()},
            {name: row.sqnr_db for name, row in stored.tensors.items()},
            {name: row.local_sqnr_db for name, row in stored.tensors.items() if row.local_sqnr_db is not None},
            {name: row.task for name, row in stored.outputs.items() if row.task is not None},
            {name: row.metrics for name, row in stored.outputs.items() if row.task is not None},
            stored.accuracy,
            stored.quantized_bytes,
            stored.reference_digest,
        )

    def text(self) -> str:
        """JSON with one line for each output and tensor, so that a diff shows just what moved."""

        def section(figures: Figures, **columns: Mapping[str, Any]) -> str:
            lines = []
            for name, sqnr_db in figures.items():
                row = {"sqnr_db": sqnr_db} | {key: column[name] for key, column in columns.items() if name in column}
                lines.append(f"\n    {json.dumps(name)}: {json.dumps(row)}")
            return "{" + ",".join(lines) + "\n  }"

        head = {
            "fqtool_baseline": VERSION,
            **self.conditions,
            "reference_digest": self.reference_digest,
            "quantized_bytes": self.quantized_bytes,
            "accuracy": asdict(self.accuracy) if self.accuracy else None,
        }
        fields = {key: json.dumps(value) for key, value in head.items()}
        fields["outputs"] = section(self.outputs, task=self.tasks, metrics=self.metrics)
        fields["tensors"] = section(self.tensors, local_sqnr_db=self.local)
        return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in fields.items()) + "\n}\n"


def check_replaceable(path: PathLike) -> None:
    """Refuse to write a baseline over a file of another kind. One with merge conflicts may be replaced."""
    if Path(path).is_file() and Path(path).stat().st_size:
        with reading(path) as file:
            if b"fqtool_baseline" not in file.read(4096).replace(b"\0", b""):
                raise InputError(f"{path} is not a baseline of fqtool, and would be lost. Choose another path.")


def _kept(sqnr_db: float) -> float:
    return round(min(sqnr_db, CEILING_DB), 2)


def _kept_metrics(metrics: Mapping[str, float | None]) -> Metrics:
    """JSON has no NaN."""
    return {name: None if x is None or not math.isfinite(x) else _rounded(x) for name, x in metrics.items()}


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


class Drift:
    """How a run differs from its baseline."""

    def __init__(self, before: Baseline, results: Results, limit: float) -> None:
        self._before, self._now, self._limit = before, Baseline.of(results), limit
        self._results = results
        # After retraining, a tensor holds other values under the same name, so its drift says little.
        self._retrained = before.reference_digest not in (None, results.reference_digest)

    def gates(self) -> Iterator[Gate]:
        before, now = self._before, self._now
        for name in (output.name for output in self._results.outputs if output.name not in before.outputs):
            detail = "the baseline has no such output; if the model changed on purpose, add --update-baseline"
            yield Gate("max-drift", f"Drift of {name}", name, None, self._limit, "dB", False, detail)
        for name in (name for name in before.outputs if name not in now.outputs and _SLICE not in name):
            detail = "the model no longer has this output; if that is on purpose, add --update-baseline"
            yield Gate("max-drift", f"Drift of {name}", name, None, self._limit, "dB", False, detail)
        # A detector's plain SQNR moves with the order of near ties, and with values that nothing reads.
        has_detections = bool(_metric(before, DETECTIONS))
        detectors = {name for name, task in before.tasks.items() if has_detections and task == TaskKind.DETECTION}
        for name in (name for name in before.outputs if name in now.outputs):
            if name.partition(_SLICE)[0] not in detectors:
                yield from self._gate("Drift of", {name: before.outputs[name]}, now.outputs)
        for metric in GATED_METRICS:
            for name, value in _metric(before, metric).items():
                yield metric_gate(name, metric, value, _metric(now, metric).get(name), self._limit)
        if before.accuracy:
            yield accuracy_gate(before.accuracy, now.accuracy)
        if not self._retrained:
            yield from self._gate("Drift of tensors, worst at", before.tensors, now.tensors)
            yield from self._gate("Drift of per-layer errors, worst at", before.local, now.local)

    def worsened_layers(self) -> Iterator[tuple[str, str]]:
        """The layers whose per-layer SQNR fails the gate, worst first, each with how it moved."""
        before, now = self._before.local, self._now.local
        return ((name, _moved(name, before, now)) for name in self._fallen(before, now) if not self._retrained)

    def notes(self, *, with_tensors: bool = True) -> Iterator[Note]:
        before, now = self._before, self._now
        for key in (key for key in _CONDITIONS if before.conditions[key] != now.conditions[key]):
            yield Note(
                f"The baseline was made with {_CONDITIONS[key]} "
                f"({before.conditions[key]}; now {now.conditions[key]}), so some drift may not be the model's.",
                warning=True,
            )
        if self._retrained:
            fallen = dict.fromkeys(self._fallen(before.local, now.local) + self._fallen(before.tensors, now.tensors))
            moved = f" These lost more than {self._limit:g} dB: {listing(fallen, 4)}." if fallen else ""
            yield Note(f"The float model has changed since the baseline, so inner tensors are not gated.{moved}")
        if now.accuracy and not before.accuracy and before.reference_digest:
            yield Note("The baseline was made without labels, so accuracy is not held to it.", True)
        yield from self._moved_custom_metrics()
        if before.tensors and not with_tensors:
            yield Note("With --outputs-only, the baseline's inner tensors are not checked.")
        elif gone := [name for name in before.tensors if name not in now.tensors]:
            yield Note(f"These tensors of the baseline are gone, and were not checked: {listing(gone, 4)}.", True)
        if new := [name for name in now.tensors if name not in before.tensors]:
            yield Note(f"These tensors are not in the baseline, and were not checked: {listing(new, 4)}.", True)

    def _moved_custom_metrics(self) -> Iterator[Note]:
        for output, metrics in self._before.metrics.items():
            for name in (name for name in metrics if name not in METRIC_NAMES):
                old, new = metrics[name], self._now.metrics.get(output, {}).get(name)
                if old is not None and new is not None and abs(new - old) > _NOTABLE_CHANGE * abs(old):
                    text = f"The metric {name} went from {old:.4g} in the baseline to {new:.4g}."
                    yield Note(f"{text} --min-metric or --max-metric gates it.", warning=True)

    def _fallen(self, before: Figures, now: Figures) -> list[str]:
        return [name for name, lost in _losses(before, now).items() if lost > self._limit]

    def _gate(self, title: str, before: Figures, now: Figures) -> Iterator[Gate]:
        if losses := _losses(before, now):
            worst, *others = losses
            moved = [name for name in others if losses[name] > self._limit]
            detail = f"fell {_moved(worst, before, now)}" + (f"; also {listing(moved, 3)}" if moved else "")
            yield at_most("max-drift", f"{title} {worst}", worst, losses[worst], self._limit, "dB", detail)


def _metric(baseline: Baseline, metric: str) -> Figures:
    """By output, for those that have it."""
    return {name: value for name, metrics in baseline.metrics.items() if (value := metrics.get(metric)) is not None}


def _losses(before: Figures, now: Figures) -> Figures:
    """The greatest first."""
    losses = {name: round(before[name] - now[name], 2) for name in before if name in now}
    return dict(sorted(losses.items(), key=lambda item: -item[1]))


def _moved(name: str, before: Figures, now: Figures) -> str:
    return f"from {before[name]:.1f} to {now[name]:.1f} dB"
