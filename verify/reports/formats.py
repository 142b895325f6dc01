"""The forms of a report, by the suffix of its file."""

import json
from collections.abc import Callable
from pathlib import Path

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, write_file
from fqtool.verify.reports.as_csv import as_csv
from fqtool.verify.reports.as_html import as_html
from fqtool.verify.reports.as_junit import as_junit
from fqtool.verify.reports.as_markdown import as_markdown
from fqtool.verify.reports.report import Report


def as_json(report: Report) -> str:
    """Indented, but with each tensor on one line, as there may be thousands."""
    fields = report.to_dict()
    tensors = ",".join(f"\n    {json.dumps(each, allow_nan=False)}" for each in fields.pop("tensors"))
    return json.dumps(fields, indent=2, allow_nan=False).removesuffix("\n}") + f',\n  "tensors": [{tensors}\n  ]\n}}\n'


_FORMS: dict[str, Callable[[Report], str]] = {
    ".json": as_json,
    ".html": as_html,
    ".md": as_markdown,
    ".csv": as_csv,
    ".xml": as_junit,
}


def check_form(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMS:
        raise InputError(f"the suffix of the report {path} names no form. End it in one of {', '.join(_FORMS)}.")


def save(report: Report, path: PathLike) -> None:
    check_form(path)
    write_file(path, _FORMS[Path(path).suffix.lower()](report))
