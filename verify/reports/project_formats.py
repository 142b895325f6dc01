"""A project's table in the five formats of a report."""

import csv
import io
import json
from collections.abc import Iterator
from xml.etree import ElementTree

from fqtool.verify.reports import project_content as content
from fqtool.verify.reports.as_csv import csv_cell
from fqtool.verify.reports.as_junit import as_junit as model_junit
from fqtool.verify.reports.as_markdown import md_finding, md_table, md_text
from fqtool.verify.reports.project_content import Figure, ModelResult, ProjectContent
from fqtool.verify.reports.templating import render
from fqtool.verify.reports.wording import printable

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}


def as_json(project: ProjectContent) -> str:
    return json.dumps(project.to_dict(), indent=2, allow_nan=False) + "\n"


def as_csv(project: ProjectContent) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("model", "verdict", "metric", "output", "baseline", "now", "problems", "warnings"))
    for model in project.models:
        problems = " | ".join(content.problems(model))
        verdict = model.verdict.partition(" ")[0]  # One word, to filter by. Warnings have a column of their own.
        for each in model.figures or [Figure("", None, None, None)]:
            row = (model.name, verdict, each.metric, each.output, each.baseline, each.now, problems, model.warnings)
            writer.writerow(map(csv_cell, row))
    return text.getvalue()


def as_markdown(project: ProjectContent) -> str:
    blocks = [
        f"## fqtool verify: {content.verdict(project)}",
        md_text(" ".join([f"{content.headline(project)}.", *(note.text for note in project.notes)])),
        md_table(content.COLUMNS, (row for model in project.models for row in content.rows(model))),
    ]
    for model in project.models:
        if details := list(_markdown_details(model)):
            blocks += [f"### {md_text(model.name)}: {model.verdict}", *details]
    return "\n\n".join(blocks) + "\n"


def _markdown_details(model: ModelResult) -> Iterator[str]:
    if problems := content.problems(model):
        yield "\n".join(f"- {md_text(each)}" for each in problems)
    if model.report is not None:
        yield from (md_finding(number, each) for number, each in enumerate(model.report.findings, 1))
        yield from (md_text(f"{'Warning' if each.warning else 'Note'}: {each.text}") for each in model.report.notes)


def as_html(project: ProjectContent) -> str:
    return render("project.html", project=project, content=content)


def as_junit(project: ProjectContent) -> str:
    root = ElementTree.Element("testsuites", name="fqtool verify")
    root.extend([_suite(model) for model in project.models])
    for element in (root, *root):
        element.attrib |= {count: str(len(element.findall(f".//{tag}"))) for count, tag in _COUNTS.items()}
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(model: ModelResult) -> ElementTree.Element:
    """The model's own suite, under its name, with its rows of the table."""
    if model.report is None:
        suite = ElementTree.Element("testsuite", skipped="0")
        case = ElementTree.SubElement(suite, "testcase", classname="fqtool.input", name="Can be verified")
        ElementTree.SubElement(case, "error", message=printable(content.problems(model)[0]))
    else:
        suite = ElementTree.fromstring(model_junit(model.report))[0]
        table = [f"{title}: baseline {before}, now {now}" for _, _, title, before, now, _ in content.rows(model)]
        for log in suite.findall("system-out"):
            headline, _, remarks = (log.text or "").partition("\n")
            log.text = "\n".join([headline, *map(printable, table), remarks])
    suite.set("name", printable(model.name))
    for case in suite.iter("testcase"):  # A CI server tells cases apart by class and name, not by suite.
        case.set("classname", f"{printable(model.name)}.{case.get('classname')}")
    return suite
