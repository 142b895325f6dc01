"""What `fqtool compare` prints: one table, the recommendation and its command."""

from rich.cells import cell_len
from rich.table import Table

from fqtool.cli.render.console import say, stdout
from fqtool.verify.reports.wording import printable
from fqtool.verify.tradeoff import content
from fqtool.verify.tradeoff.formats import Comparison

_GAP = 2
_NAME_WIDTH = 14  # A longer name may wrap.
_DISPENSABLE = ("Size", "Over float")  # They follow from other columns.


def show_comparison(found: Comparison) -> None:
    say(content.headline(found), "bold")
    chosen = content.recommended(found)
    stdout.print(_table(found), crop=False)
    say("")
    for remark in content.remarks(found):
        say(f"  {printable(remark)}", "dim")
    say(f"\n{content.verdict(found)}", "bold green" if chosen else "bold red")
    if chosen and chosen.command:
        say(f"  {chosen.command}")


def _table(found: Comparison) -> Table:
    """In a narrow terminal, titles wrap and some columns go, but no figure is cut."""
    text = content.table(found)
    columns = [[*map(printable, column)] for column in zip(text.header, *text.rows, strict=True)]
    widths = [max(map(cell_len, (*title.split(), *cells))) for title, *cells in columns]
    widths[0] = min(widths[0], _NAME_WIDTH)
    is_narrow = sum(widths) + _GAP * len(widths) > stdout.width
    shown = [n for n, title in enumerate(text.header) if not (is_narrow and title in _DISPENSABLE)]
    table = Table(box=None, padding=(0, 0, 0, _GAP), header_style="dim")
    for n in shown:
        is_text, width = n < text.text_columns, widths[n] if n and is_narrow else None
        table.add_column(
            columns[n][0], justify="left" if is_text else "right", overflow="fold", width=width, min_width=widths[n]
        )
    for number, model in enumerate(found.models, 1):
        style = "bold" if model.name == found.recommended else "red" if model.problems else ""
        table.add_row(*(columns[n][number] for n in shown), style=style)
    return table
