"""The sentences and figures that every format of the report shares."""

import math
import re
import shlex
from collections.abc import Iterator

from fqtool.core.base.choices import Kernels
from fqtool.core.base.notes import counted, short_name
from fqtool.core.metrics.catalog import figure_text
from fqtool.core.metrics.error import SQNR_EXPLAINED
from fqtool.verify.compare.results import TensorResult
from fqtool.verify.diagnosis.finding import Finding
from fqtool.verify.gates.gate import Gate
from fqtool.verify.reports.content import ReportContent

LEGEND = f"{SQNR_EXPLAINED} An LSB is one quantization step."
TENSOR_COLUMNS = ("Tensor", "Operator", "Per-layer SQNR", "Cumulative SQNR", "Max LSB")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """With control characters spelled out: XML forbids them, and they would break a row of a table."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def warnings(report: ReportContent) -> int:
    return sum(note.warning for note in report.notes) + sum(each.severity != "info" for each in report.findings)


def verdict_of(passed: bool, warning_count: int = 0) -> str:
    if not passed:
        return "FAILED"
    return f"PASSED with {counted(warning_count, 'warning')}" if warning_count else "PASSED"


def verdict(report: ReportContent) -> str:
    return verdict_of(report.passed, warnings(report))


def tone(passed: bool, warning_count: int) -> str:
    """What sets a verdict's colour."""
    return "failed" if not passed else "warned" if warning_count else "passed"


def headline(report: ReportContent) -> str:
    failed, gates = sum(not gate.passed for gate in report.gates), counted(len(report.gates), "gate")
    subject = " against ".join(dict.fromkeys([report.quantized, report.reference]))
    outcome = f"{failed} of {gates} failed" if failed else f"{gates} held"
    return f"{subject}: {outcome}, on {counted(report.samples, 'sample')}"


def figure(value: float | None, unit: str = "", digits: int = 3) -> str:
    if value is None:
        return "-"
    if unit in ("dB", "%", "count") or not math.isfinite(value):
        return figure_text(value, unit)
    return f"{value:.{digits}g} {unit}".strip()


def gate_cells(gate: Gate) -> tuple[str, str, str, str, str]:
    """The title, the figure, the limit, the verdict and what would have passed."""
    unit = "LSB" if gate.unit == "steps" else gate.unit  # "steps" is what the JSON report stores.
    measured, limit = figure(gate.measured, unit), figure(gate.limit, unit)
    if measured == limit and not gate.passed and gate.measured is not None:
        measured = f"{gate.measured:.4%}" if unit == "%" else f"{gate.measured:.6g} {unit}".strip()
    title = gate.title.replace(gate.tensor, short_name(gate.tensor)) if gate.tensor else gate.title
    return title, measured, limit, "ok" if gate.passed else "FAIL", gate.detail


def failed_gates(report: ReportContent) -> list[str]:
    failed = (gate_cells(gate) for gate in report.gates if not gate.passed)
    return [f"{title}: {measured}, limit {limit}; {detail}" for title, measured, limit, _, detail in failed]


def effect(finding: Finding) -> str:
    text = "; quantizing only this layer gives an output SQNR of"
    return "" if finding.effect_db is None else f"{text} {finding.effect_db:.1f} dB"


def finding_title(finding: Finding) -> str:
    label = "Warning: " if finding.severity == "warning" else ""
    return f"{label}{short_name(finding.tensor)} ({finding.op}): {finding.cause}{effect(finding)}"


def advice_parts(finding: Finding) -> Iterator[tuple[str, bool]]:
    """The advice in pieces, each with whether it is flags to paste."""
    flags = [shlex.join(each) for each in (finding.flags, finding.fallback_flags) if each]
    pattern = "|".join(map(re.escape, sorted(flags, key=len, reverse=True)))
    pieces = re.split(f"({pattern})", finding.advice) if flags else [finding.advice]
    return ((piece, bool(position % 2)) for position, piece in enumerate(pieces) if piece)


def facts(report: ReportContent) -> Iterator[str]:
    """What was compared, and how."""
    for output in report.outputs:
        name = short_name(output.name)
        if output.output_range:
            low, high = ("" if end is None else f"{end:g}" for end in output.output_range)
            yield f"{name} was clipped to {low}:{high} in both models."
        if output.host_sqnr_db is not None:
            yield (
                f"{name} comes from the device. The {report.conditions.kernels} kernels here reach "
                f"{figure(output.host_sqnr_db, 'dB')}, and it is "
                f"{figure(output.device_to_host_sqnr_db, 'dB')} from them."
            )
        if device := output.device:
            by = f", by at most {device.max_lsb:,} LSB" if device.max_lsb else ""
            kernels = (
                "TFLite Micro's arithmetic" if device.kernels == Kernels.MICRO else f"the {device.kernels} kernels"
            )
            yield f"{device.differing:,} of its {device.values:,} values differ from those of {kernels} here{by}."
    if report.delegation:
        yield f"{report.delegation}."
    matched, conditions = report.matched, report.conditions
    found = matched.by_name + matched.by_structure
    total = found + len(matched.unmatched)
    ways = f"{matched.by_name} by name, {matched.by_structure} by structure"
    compared = f"Matched {found} of {counted(total, 'tensor')}: {ways}" if total else "Compared the outputs alone"
    yield f"{compared}. Ran on {conditions.runtime} with {conditions.kernels} kernels."


def worst_tensors(report: ReportContent, count: int) -> list[TensorResult]:
    """By their per-layer error."""
    measured = (each for each in report.tensors if each.local_sqnr_db is not None)
    return sorted(measured, key=lambda each: each.local_sqnr_db or 0)[:count]


def tensor_cells(tensor: TensorResult) -> tuple[str, ...]:
    figures = figure(tensor.local_sqnr_db, "dB"), figure(tensor.sqnr_db, "dB"), figure(tensor.local_max_steps)
    return short_name(tensor.name), tensor.op, *figures
