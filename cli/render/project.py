"""What a bare `fqtool verify` prints: one table of all models, then why any did not pass."""

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fqtool.cli.render.console import say, show_error, show_notes, stdout
from fqtool.cli.render.verify import VERDICT_STYLES
from fqtool.core.base.notes import Note
from fqtool.verify.reports import project_content as content, wording
from fqtool.verify.reports.report import ProjectReport

_TEXT_COLUMNS = 3


def show_table(project: ProjectReport) -> None:
    stdout.print(Text.assemble((content.verdict(project), _style(project)), "  ", content.headline(project)))
    table = Table(box=None, pad_edge=False, header_style="dim")
    for position, title in enumerate(content.COLUMNS):
        is_text = position < _TEXT_COLUMNS
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for model in project.models:
        for row in content.rows(model):
            name, verdict, *cells = map(wording.printable, row)
            table.add_row(name, Text(verdict, _style(model)), *cells)
    stdout.print(Padding(table, (0, 0, 0, 2), expand=False))
    for model in project.models:
        if model.report is not None and (not model.passed or model.report.findings):
            say(f"\n  {wording.printable(model.name)}: {model.verdict}", _style(model))
            for problem in content.problems(model):
                say(f"    {problem}")
            for number, finding in enumerate(model.report.findings, 1):
                say(f"    {number}. {wording.finding_title(finding)}", "bold")
                say(f"       {finding.evidence}")
                say(f"       {finding.advice}")


def _style(result: ProjectReport | content.ModelResult) -> str:
    return VERDICT_STYLES[wording.tone(result.passed, result.warnings)]


def show_messages(project: ProjectReport) -> None:
    """The notes and the errors, each after the name of its model."""
    for model in project.models:
        if model.report is None:
            show_error(f"{model.name}: {model.error}")
        else:
            show_notes(Note(f"{model.name}: {note.text}", note.warning) for note in model.report.notes)
    show_notes(project.notes)


def show_failed_gates(project: ProjectReport) -> None:
    for model in project.models:
        if model.report is not None:
            show_notes(Note(f"{model.name} failed: {problem}", True) for problem in content.problems(model))
