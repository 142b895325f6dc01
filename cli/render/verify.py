"""What `fqtool verify` prints: the verdict, each figure beside its limit, then the causes."""

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fqtool.cli.render.console import plain, say, stdout
from fqtool.verify.reports import wording
from fqtool.verify.reports.report import Report

_MOST_GATES = 30
_MOST_TENSORS = 5
_MOST_SAMPLES = 5
_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}


def show_summary(report: Report) -> None:
    verdict = (wording.verdict(report), "bold green" if report.passed else "bold red")
    stdout.print(Text.assemble(verdict, "  ", plain(wording.headline(report))), soft_wrap=True)
    _show_gates(report)
    for number, finding in enumerate(report.findings, 1):
        say(f"\n  {number}. {wording.finding_title(finding)}", _STYLES[finding.severity])
        say(f"     {finding.evidence}")
        say(f"     {finding.advice}")
    if tensors := wording.worst_tensors(report, _MOST_TENSORS):
        table = _table("Largest per-layer errors", *wording.TENSOR_COLUMNS[1:], text_columns=2)
        for each in tensors:
            table.add_row(*map(wording.printable, wording.tensor_cells(each)))
        stdout.print(Padding(table, (1, 0, 0, 2), expand=False))
    say("")
    if samples := report.worst_samples[:_MOST_SAMPLES]:
        say(f"  Worst samples: {', '.join(f'{each.index} ({each.sqnr_db:.1f} dB)' for each in samples)}.")
    for fact in (*wording.facts(report), wording.LEGEND):
        say(f"  {fact}")


def _show_gates(report: Report) -> None:
    gates = report.gates if len(report.gates) <= _MOST_GATES else sorted(report.gates, key=lambda gate: gate.passed)
    table = _table("Gate", "Measured", "Limit", "", text_columns=1)
    for gate in gates[:_MOST_GATES]:
        title, measured, limit, result, _ = wording.gate_cells(gate)
        table.add_row(wording.printable(title), measured, limit, Text(result, "green" if gate.passed else "bold red"))
    stdout.print(Padding(table, (0, 0, 0, 2), expand=False))
    if len(gates) > _MOST_GATES:
        say(f"  {len(gates) - _MOST_GATES} more gates are in the report.")
    for gate in gates[:_MOST_GATES]:
        if not gate.passed:  # Outside the table, whose wrapping would break the flags.
            say(f"  {gate.title}: {gate.detail}")


def _table(*titles: str, text_columns: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for position, title in enumerate(titles):
        is_text = position < text_columns
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=position > 0)
    return table
