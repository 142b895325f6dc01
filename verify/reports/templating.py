"""Fill an HTML template. Users' text is escaped, and its control characters are spelled out."""

from importlib import resources

from fqtool.verify.reports import wording


def template(name: str) -> str:
    return (resources.files("fqtool.verify.reports") / "templates" / name).read_text("utf-8")


def render(name: str, **values: object) -> str:
    import jinja2  # Slow to import, and only this form needs it.

    loader = jinja2.FunctionLoader(template)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown)
    environment.globals["wording"] = wording
    return environment.get_template(name).render(style=template("report.css"), **values)


def _shown(value: object) -> object:
    return wording.printable(value) if type(value) is str else value
