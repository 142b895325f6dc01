"""What `fqtool verify` prints: the verdict, the tasks' metrics, each figure beside its limit, then the causes."""

from collections.abc import Iterator

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fqtool.cli.render.console import plain, say, stdout
from fqtool.core.base.choices import TaskKind
from fqtool.core.base.notes import counted, short_name
from fqtool.verify.reports import classes, samples, tasks, wording
from fqtool.verify.reports.report import Report

VERDICT_STYLES = {"passed": "bold green", "warned": "bold yellow", "failed": "bold red"}
_MOST_OUTPUTS = 6
_MOST_CHANGES = 3
_FEW_GATES = 10
_MOST_GATES = 30
_MOST_TENSORS = 5
_MOST_SAMPLES = 5
_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}


def show_summary(report: Report) -> None:
    show_verdict(report)
    show_figures(report)
    show_diagnosis(report)


def show_verdict(report: Report) -> None:
    verdict = (wording.verdict(report), VERDICT_STYLES[wording.tone(report.passed, wording.warnings(report))])
    stdout.print(Text.assemble(verdict, "  ", plain(wording.headline(report))), soft_wrap=True)


def show_figures(report: Report) -> None:
    _show_tasks(report)
    _show_gates(report)


def show_diagnosis(report: Report) -> None:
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
    remarks = (*_class_changes(report), samples.sentence(report, _MOST_SAMPLES), *wording.facts(report), wording.LEGEND)
    for remark in filter(None, remarks):
        say(f"  {wording.printable(remark)}")


def _show_tasks(report: Report) -> None:
    for task in tasks.summaries(report):
        say(f"  {wording.printable(f'{task.title} {task.why}')}")
        lines = list(task.lines())
        for line in lines[:_MOST_OUTPUTS]:
            say(f"    {wording.printable(line)}", "bold")
        if len(lines) > _MOST_OUTPUTS:
            say(f"    {len(lines) - _MOST_OUTPUTS} more outputs are in the report.")
    if hint := tasks.override_hint(report):
        say(f"  {hint}", "dim")
    say("")


def _class_changes(report: Report) -> Iterator[str]:
    for output in [each for each in report.outputs if each.task == TaskKind.CLASSIFICATION][:_MOST_OUTPUTS]:
        if changes := classes.changes(output, _MOST_CHANGES):
            listed = ", ".join(f"{wanted} to {got} ({count})" for wanted, got, count in changes)
            yield f"Most frequent changes of class in {short_name(output.name)}: {listed}."


def _show_gates(report: Report) -> None:
    gates = list(report.gates)
    if len(gates) > _FEW_GATES:  # Each output has several gates on its metrics. Those that held would bury the rest.
        gates = sorted((gate for gate in gates if not (gate.passed and gate.metric)), key=lambda gate: gate.passed)
    shown, left_out = gates[:_MOST_GATES], len(report.gates) - min(len(gates), _MOST_GATES)
    table = _table("Gate", "Measured", "Limit", "", text_columns=1)
    for gate in shown:
        title, measured, limit, result, _ = wording.gate_cells(gate)
        table.add_row(wording.printable(title), measured, limit, Text(result, "green" if gate.passed else "bold red"))
    if shown:
        stdout.print(Padding(table, (0, 0, 0, 2), expand=False))
    if left_out:
        say(f"  --report lists the {counted(left_out, 'gate')} not shown here.")
    for gate in shown:
        if not gate.passed:  # Outside the table, whose wrapping would break the flags.
            say(f"  {wording.printable(wording.gate_cells(gate)[0])}: {gate.detail}")


def _table(*titles: str, text_columns: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for position, title in enumerate(titles):
        is_text = position < text_columns
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=position > 0)
    return table
