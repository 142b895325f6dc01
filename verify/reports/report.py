"""The reports of a model and of a project, and their formats by the suffix of the file."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, write_file
from fqtool.verify.reports import project_formats
from fqtool.verify.reports.as_csv import as_csv
from fqtool.verify.reports.as_html import as_html
from fqtool.verify.reports.as_json import as_json
from fqtool.verify.reports.as_junit import as_junit
from fqtool.verify.reports.as_markdown import as_markdown
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.project_content import ProjectContent

_FORMATS: dict[str, Callable[[ReportContent], str]] = {
    ".json": as_json,
    ".html": as_html,
    ".md": as_markdown,
    ".csv": as_csv,
    ".xml": as_junit,
}
_PROJECT_FORMATS: dict[str, Callable[[ProjectContent], str]] = {
    ".json": project_formats.as_json,
    ".html": project_formats.as_html,
    ".md": project_formats.as_markdown,
    ".csv": project_formats.as_csv,
    ".xml": project_formats.as_junit,
}


@dataclass(frozen=True, repr=False)
class Report(ReportContent):
    """The result of `verify_models`. Its fields are the keys of the JSON report."""

    def save(self, path: PathLike) -> None:
        """Write the report in the format that the suffix names: .json, .html, .md, .csv, or .xml for JUnit."""
        check_format(path)
        write_file(path, _FORMATS[Path(path).suffix.lower()](self))


@dataclass(frozen=True, repr=False)
class ProjectReport(ProjectContent):
    """The result of `verify_project`: each model's verdict, and its figures beside its baseline's."""

    def save(self, path: PathLike) -> None:
        """Write the table in the format that the suffix names: .json, .html, .md, .csv, or .xml for JUnit."""
        check_format(path)
        write_file(path, _PROJECT_FORMATS[Path(path).suffix.lower()](self))


def check_format(path: PathLike, suffixes: Collection[str] = _FORMATS) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"the suffix of the report {path} names no format. End it in one of {', '.join(suffixes)}.")
