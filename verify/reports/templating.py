"""Fill an HTML template. Users' text is escaped, and its control characters are spelled out."""

from importlib import resources

from fqtool.verify.reports import wording


def template(name: str) -> str:
    return (resources.files("fqtool.verify.reports") / "templates" / name).read_text("utf-8")


def render(name: str, **values: object) -> str:
    import jinja2  # Slow to import, and only this form needs it.

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown)
    return environment.from_string(template(name)).render(wording=wording, style=template("report.css"), **values)


def _shown(value: object) -> object:
    return wording.printable(value) if type(value) is str else value
