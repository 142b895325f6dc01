"""The report as JUnit XML: a test case for each gate."""

from collections.abc import Iterator
from xml.etree import ElementTree

from fqtool.core.metrics.catalog import main_metrics
from fqtool.verify.reports import samples, tasks, wording
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.wording import printable


def as_junit(report: ReportContent) -> str:
    failures = sum(not gate.passed for gate in report.gates)
    counts = {"tests": str(len(report.gates)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name="fqtool verify")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(report.quantized), skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in _properties(report):
        ElementTree.SubElement(properties, "property", name=printable(name), value=value)
    findings = [
        printable(line)
        for finding in report.findings
        for line in (wording.finding_title(finding), f"  {finding.evidence}", f"  {finding.advice}")
    ]
    for gate in report.gates:
        title, measured, limit, _, detail = map(printable, wording.gate_cells(gate))
        # A CI server follows a case from run to run by its name, so the worst tensor's is left out of it.
        name = printable(gate.title).partition(", worst at ")[0]
        case = ElementTree.SubElement(suite, "testcase", classname=f"fqtool.{gate.kind}", name=name)
        result = f"{title}: {measured}, limit {limit}"
        if gate.passed:
            ElementTree.SubElement(case, "system-out").text = result
        else:
            ElementTree.SubElement(case, "failure", message=f"{result}; {detail}").text = "\n".join(findings)
    ElementTree.SubElement(suite, "system-out").text = "\n".join([*map(printable, _remarks(report)), *findings])
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _properties(report: ReportContent) -> Iterator[tuple[str, str]]:
    yield "verdict", wording.verdict(report)
    for output in report.outputs:
        for name in main_metrics(output.task, output.metrics):
            yield f"{output.name}:{name}", str(output.metrics[name])


def _remarks(report: ReportContent) -> Iterator[str]:
    yield f"{wording.verdict(report)}  {wording.headline(report)}"
    for task in tasks.summaries(report):
        yield f"{task.title} {task.why}"
        yield from (f"  {line}" for line in task.lines())
    yield from filter(None, [tasks.override_hint(report), samples.sentence(report, len(report.worst_samples))])
    yield from wording.facts(report)
    yield from (note.text for note in report.notes)
