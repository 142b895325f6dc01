"""The result of `compare`, and its formats by the suffix of the file."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fqtool.core.base.files import PathLike, write_file
from fqtool.verify.reports.as_csv import csv_cell
from fqtool.verify.reports.as_markdown import md_code, md_table, md_text
from fqtool.verify.reports.report import check_format
from fqtool.verify.reports.templating import render
from fqtool.verify.tradeoff import content, plot
from fqtool.verify.tradeoff.content import ComparisonContent

_CSV_COLUMNS = ("name", "bytes", "latency_ms", "partitions", "task_sqnr_db", "unbeaten", "is_weak", "command")


@dataclass(frozen=True, repr=False)
class Comparison(ComparisonContent):
    """The result of `compare`. Its fields are the keys of the JSON form."""

    def save(self, path: PathLike) -> None:
        """Write it in the format that the suffix names: .json, .html, .md or .csv."""
        write_file(path, format_of(path)(self))


def format_of(path: PathLike) -> Callable[[ComparisonContent], str]:
    formats = {".json": as_json, ".html": _as_html, ".md": _as_markdown, ".csv": _as_csv}
    check_format(path, formats)
    return formats[Path(path).suffix.lower()]


def as_json(found: ComparisonContent) -> str:
    return json.dumps(found.to_dict(), indent=2, allow_nan=False) + "\n"


def _as_html(found: ComparisonContent) -> str:
    return render("comparison.html", found=found, content=content, plot=plot)


def _as_markdown(found: ComparisonContent) -> str:
    table, chosen = content.table(found), content.recommended(found)
    remarks = [*(f"Warning: {note.text}" for note in found.notes if note.warning), *content.remarks(found)]
    blocks = [
        f"## fqtool compare: {md_text(content.headline(found))}",
        md_table(table.header, table.rows),
        md_text(content.verdict(found)),
        md_code(chosen.command) if chosen and chosen.command else "",
        "\n".join(f"- {md_text(remark)}" for remark in remarks),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _as_csv(found: ComparisonContent) -> str:
    rows, text = found.to_dict()["models"], io.StringIO()
    metrics = dict.fromkeys(name for row in rows for name in row["metrics"])
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(csv_cell, (*_CSV_COLUMNS, "recommended", "problems", *(f"metrics.{name}" for name in metrics))))
    for row in rows:
        cells = [*map(row.get, _CSV_COLUMNS), row["name"] == found.recommended, " | ".join(row["problems"])]
        writer.writerow(map(csv_cell, (*cells, *map(row["metrics"].get, metrics))))
    return text.getvalue()
