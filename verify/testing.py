"""An assertion for pytest and unittest."""

from fqtool.core.base.options import takes_options
from fqtool.verify.options import VerifyOptions
from fqtool.verify.pipeline import verify
from fqtool.verify.reports import wording
from fqtool.verify.reports.report import Report


@takes_options(VerifyOptions)
def assert_verified(options: VerifyOptions) -> Report:
    """Like `verify_models`, but raises an AssertionError that holds the failed gates and the findings."""
    __tracebackhide__ = True
    report = verify(options)
    if not report.passed:
        lines = [
            wording.headline(report),
            *(f"  {failure}" for failure in wording.failed_gates(report)),
            *(f"  {wording.finding_title(each)}. {each.evidence} {each.advice}" for each in report.findings),
            *(f"  Warning: {note.text}" for note in report.notes if note.warning),
        ]
        raise AssertionError("\n".join(map(wording.printable, lines)))
    return report
