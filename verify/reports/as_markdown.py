"""The report for a pull request or a job summary: short, with the details folded away."""

import re
from collections.abc import Iterable, Iterator, Sequence

from fqtool.verify.diagnosis.finding import Finding
from fqtool.verify.reports import wording
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.wording import figure, printable

_MOST_GATES = 40
_MOST_TENSORS = 15
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&#@$!]|(?<=www)\.|:(?=//|\w+:)")


def as_markdown(report: ReportContent) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: ReportContent) -> Iterator[str]:
    yield f"## fqtool verify: {wording.verdict(report)}"
    yield _text(f"Model {wording.headline(report)}.")
    gates = sorted(report.gates, key=lambda gate: gate.passed)
    yield _table(("Gate", "Measured", "Limit", "Result", ""), map(wording.gate_cells, gates[:_MOST_GATES]))
    if len(gates) > _MOST_GATES:
        yield f"{len(gates) - _MOST_GATES} more gates are in the JSON report."
    if report.findings:
        yield "### Findings"
        yield from (_finding(number, finding) for number, finding in enumerate(report.findings, 1))
    remarks = [*(f"Warning: {note.text}" for note in report.notes if note.warning), *wording.facts(report)]
    yield "### Notes\n\n" + "\n".join(f"- {_text(remark)}" for remark in [*remarks, wording.LEGEND])
    tensors = [wording.tensor_cells(each) for each in wording.worst_tensors(report, _MOST_TENSORS)]
    samples = [
        (str(each.index), each.output, figure(each.sqnr_db, "dB"), wording.sample_classes(each))
        for each in report.worst_samples
    ]
    for title, header, rows in (
        ("Worst tensors", wording.TENSOR_COLUMNS, tensors),
        ("Worst samples", ("Sample", "Output", "SQNR", ""), samples),
    ):
        if rows:
            yield f"<details><summary>{title}</summary>\n\n{_table(header, rows)}\n\n</details>"


def _finding(number: int, finding: Finding) -> str:
    advice = "".join(_code(text) if is_flags else _text(text) for text, is_flags in wording.advice_parts(finding))
    return f"{number}. **{_text(wording.finding_title(finding))}**. {_text(finding.evidence)} {advice}"


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{printable(text)}{fence}"  # Flags neither begin nor end in a backtick, as they are quoted.


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([*map(_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Users' text, which must not become markup, a link or a mention."""
    return _SPECIAL.sub(lambda match: "@&#8203;" if match[0] == "@" else f"\\{match[0]}", printable(text))
