"""What `fqtool compare` prints: one table, the recommendation and its command."""

from rich.padding import Padding
from rich.table import Table

from fqtool.cli.render.console import say, stdout
from fqtool.verify.reports.wording import printable
from fqtool.verify.tradeoff import content
from fqtool.verify.tradeoff.formats import Comparison


def show_comparison(found: Comparison) -> None:
    say(content.headline(found), "bold")
    text, chosen = content.table(found), content.recommended(found)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for position, title in enumerate(text.header):
        # A title may wrap, but a figure may not.
        widest = max(len(row[position]) for row in text.rows) if position else None
        is_text = position < text.text_columns
        table.add_column(printable(title), justify="left" if is_text else "right", overflow="fold", min_width=widest)
    for model, row in zip(found.models, text.rows, strict=True):
        table.add_row(*map(printable, row), style="bold" if model is chosen else "red" if model.problems else "")
    stdout.print(Padding(table, (0, 0, 1, 2), expand=False))
    for remark in content.remarks(found):
        say(f"  {printable(remark)}", "dim")
    say(f"\n{content.verdict(found)}", "bold green" if chosen else "bold red")
    if chosen and chosen.command:
        say(f"  {chosen.command}")
