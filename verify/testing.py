"""An assertion for pytest and unittest."""

from typing import Any

from fqtool.core.data.sources import Data
from fqtool.core.graph.reader import Model
from fqtool.verify.pipeline import verify_models
from fqtool.verify.reports import wording
from fqtool.verify.reports.report import Report


def assert_verified(
    original: Model, quantized: Model | None = None, data: Data | None = None, **options: Any
) -> Report:
    """Like `verify_models`, but raises an AssertionError that holds the failed gates and the findings."""
    __tracebackhide__ = True
    report = verify_models(original, quantized, data, **options)
    if not report.passed:
        failed = (wording.gate_cells(gate) for gate in report.gates if not gate.passed)
        lines = [
            wording.headline(report),
            *(f"  {title}: {measured}, limit {limit}; {detail}" for title, measured, limit, _, detail in failed),
            *(f"  {wording.finding_title(each)}. {each.evidence} {each.advice}" for each in report.findings),
            *(f"  Warning: {note.text}" for note in report.notes if note.warning),
        ]
        raise AssertionError("\n".join(map(wording.printable, lines)))
    return report
