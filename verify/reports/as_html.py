"""The report as one page that needs no network. The verdict and the findings need no script either."""

from fqtool.core.base.notes import short_name
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.templating import render, template


def as_html(report: ReportContent) -> str:
    fields = report.to_dict()
    return render(
        "report.html",
        report=report,
        short_name=short_name,
        data={key: fields[key] for key in ("tensors", "findings")},
        script=template("report.js"),
    )
