"""The report as one page that needs no network. Only the plot and the table of tensors need a script."""

from fqtool.core.base.notes import short_name
from fqtool.verify.reports import classes, samples, tasks
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.drawings import picture
from fqtool.verify.reports.templating import render, template


def as_html(report: ReportContent) -> str:
    fields = report.to_dict()
    return render(
        "report.html",
        report=report,
        short_name=short_name,
        tasks=tasks,
        samples=samples,
        class_tables=[table for output in report.outputs for table in classes.tables(output)],
        pictures=[picture(sample.drawing) for sample in report.worst_samples],
        data={key: fields[key] for key in ("tensors", "findings")},
        script=template("report.js"),
    )
