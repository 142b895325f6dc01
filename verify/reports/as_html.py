"""The report as one page that needs no network. The verdict and the findings need no script either."""

from importlib import resources

from fqtool.core.base.notes import short_name
from fqtool.verify.reports import wording
from fqtool.verify.reports.content import ReportContent


def as_html(report: ReportContent) -> str:
    import jinja2  # Slow to import, and only this form needs it.

    def template(name: str) -> str:
        return (resources.files("fqtool.verify.reports") / "templates" / name).read_text("utf-8")

    def shown(value: object) -> object:
        return wording.printable(value) if type(value) is str else value

    fields = report.to_dict()
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, finalize=shown)
    return environment.from_string(template("report.html")).render(
        report=report,
        wording=wording,
        short_name=short_name,
        data={key: fields[key] for key in ("tensors", "findings")},
        style=template("report.css"),
        script=template("report.js"),
    )
