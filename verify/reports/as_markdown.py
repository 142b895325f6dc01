"""The report for a pull request or a job summary: short, with the details folded away."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from fqtool.verify.diagnosis.finding import Finding
from fqtool.verify.reports import classes, samples, tasks, wording
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.table import TextTable
from fqtool.verify.reports.wording import printable

_MOST_GATES = 40
_MOST_ROWS = 15
_MOST_CLASS_TABLES = 8
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&#@$!]|(?<=www)\.|:(?=//|\w+:)")


def as_markdown(report: ReportContent) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: ReportContent) -> Iterator[str]:
    yield f"## fqtool verify: {wording.verdict(report)}"
    yield md_text(f"Model {wording.headline(report)}.")
    yield "\n".join(_task_lines(report))
    yield md_text(tasks.override_hint(report))
    gates = sorted(report.gates, key=lambda gate: gate.passed)
    yield md_table(("Gate", "Measured", "Limit", "Result", ""), map(wording.gate_cells, gates[:_MOST_GATES]))
    if len(gates) > _MOST_GATES:
        yield f"{len(gates) - _MOST_GATES} more gates are in the JSON report."
    if report.findings:
        yield "### Findings"
        yield from (md_finding(number, finding) for number, finding in enumerate(report.findings, 1))
    remarks = [*(f"Warning: {note.text}" for note in report.notes if note.warning), *wording.facts(report)]
    yield "### Notes\n\n" + "\n".join(f"- {md_text(remark)}" for remark in [*remarks, wording.LEGEND])
    class_tables = [table for output in report.outputs for table in classes.tables(output)]
    yield from map(_folded, class_tables[:_MOST_CLASS_TABLES])
    yield _folded(samples.table(report), samples.EXPLAINED)
    tensors = [wording.tensor_cells(each) for each in wording.worst_tensors(report, _MOST_ROWS)]
    yield _folded(TextTable("Worst tensors", wording.TENSOR_COLUMNS, tensors))


def _task_lines(report: ReportContent) -> Iterator[str]:
    for task in tasks.summaries(report):
        yield f"- **{md_text(task.title)}** {md_text(task.why)}"
        for name, metrics in task.rows():
            figures = (f"{md_text(each.title)} **{each.value}** {each.in_float}".rstrip() for each in metrics)
            # A name that began the item could open a list or a quotation of its own.
            yield "  - " + (f"Output {md_text(name)}: " if name else "") + ", ".join(figures)


def _folded(table: TextTable, remark: str = "") -> str:
    if not table.rows:
        return ""
    blocks = [f"<details><summary>{_html_text(table.title)}</summary>", md_table(table.header, table.rows[:_MOST_ROWS])]
    if len(table.rows) > _MOST_ROWS:
        blocks.append(f"{len(table.rows) - _MOST_ROWS} more rows are in the HTML report.")
    return "\n\n".join(filter(None, [*blocks, md_text(remark), "</details>"]))


def _html_text(text: str) -> str:
    """Within a tag, Markdown's backslashes escape nothing."""
    return html.escape(printable(text)).replace("@", "@&#8203;")


def md_finding(number: int, finding: Finding) -> str:
    advice = "".join(md_code(text) if is_flags else md_text(text) for text, is_flags in wording.advice_parts(finding))
    return f"{number}. **{md_text(wording.finding_title(finding))}**. {md_text(finding.evidence)} {advice}"


def md_code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{printable(text)}{fence}"  # Flags neither begin nor end in a backtick, as they are quoted.


def md_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[*map(md_text, header)], ["---"] * len(header), *([*map(md_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def md_text(text: str) -> str:
    """Users' text, which must not become markup, a link or a mention."""
    return _SPECIAL.sub(lambda match: "@&#8203;" if match[0] == "@" else f"\\{match[0]}", printable(text))
