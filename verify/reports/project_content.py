"""A project's table as plain data, and the cells and sentences that its formats share."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from fqtool.core.base.notes import Note, counted
from fqtool.verify.gates.baseline import Baseline
from fqtool.verify.reports import wording
from fqtool.verify.reports.content import ReportContent

SCHEMA = 1
COLUMNS = ("Model", "Verdict", "Metric", "Baseline", "Now", "Change")
_TITLES = {"sqnr_db": "SQNR", "float_accuracy": "float accuracy", "bytes": "size"}
_FORMATS = {"sqnr_db": "{:.1f} dB", "bytes": "{:,.0f} B"}


@dataclass(frozen=True)
class Figure:
    """A row of the table. None is a figure that this side lacks."""

    metric: str  # "sqnr_db", a task's metric, "accuracy", "float_accuracy" or "bytes".
    output: str | None
    baseline: float | None
    now: float | None


@dataclass(frozen=True)
class ModelResult:
    name: str
    passed: bool
    error: str | None  # Why it could not be verified, in which case it has no figures and no report.
    figures: tuple[Figure, ...]
    report: ReportContent | None

    @property
    def verdict(self) -> str:
        return "ERROR" if self.report is None else wording.verdict(self.report)


@dataclass(frozen=True, repr=False)
class ProjectContent:
    passed: bool
    models: tuple[ModelResult, ...]
    notes: tuple[Note, ...]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<ProjectReport: {headline(self)}>"

    def to_dict(self) -> dict[str, Any]:
        """The JSON table. It has each model's report without the tensors, of which there may be thousands."""
        models = []
        for model in self.models:
            report = None if model.report is None else {**model.report.to_dict(), "tensors": []}
            models.append(vars(model) | {"figures": [asdict(each) for each in model.figures], "report": report})
        return {"schema": SCHEMA, "passed": self.passed, "models": models, "notes": [*map(asdict, self.notes)]}


def figures(before: Baseline | None, now: Baseline) -> tuple[Figure, ...]:
    old, new = _values(before) if before else {}, _values(now)
    return tuple(Figure(*key, old.get(key), new.get(key)) for key in new | old)


def _values(baseline: Baseline) -> dict[tuple[str, str | None], float | None]:
    values: dict[tuple[str, str | None], float | None] = {}
    for output, sqnr_db in baseline.outputs.items():
        values |= {(metric, output): value for metric, value in baseline.metrics.get(output, {}).items()}
        values["sqnr_db", output] = sqnr_db
    if accuracy := baseline.accuracy:
        values["accuracy", accuracy.output] = accuracy.quantized
        values["float_accuracy", accuracy.output] = accuracy.reference
    if baseline.quantized_bytes is not None:
        values["bytes", None] = baseline.quantized_bytes
    return values


def verdict(project: ProjectContent) -> str:
    return "PASSED" if project.passed else "FAILED"


def headline(project: ProjectContent) -> str:
    passed, errors = sum(each.passed for each in project.models), sum(each.report is None for each in project.models)
    unverified = f", {errors} could not be verified" if errors else ""
    return f"{passed} of {counted(len(project.models), 'model')} passed{unverified}"


def rows(model: ModelResult) -> Iterator[tuple[str, ...]]:
    """The cells under COLUMNS. Only a model's first row has its name and verdict."""
    first, *others = [_cells(each) for each in model.figures] or [("", "", "", "")]
    yield model.name, model.verdict, *first
    yield from (("", "", *cells) for cells in others)


def problems(model: ModelResult) -> list[str]:
    """Why it did not pass."""
    if model.report is None:
        return [" ".join(line.strip() for line in str(model.error).splitlines())]
    return wording.failed_gates(model.report)


def _cells(figure: Figure) -> tuple[str, str, str, str]:
    title = _TITLES.get(figure.metric, figure.metric) + ("" if figure.output is None else f" of {figure.output}")
    form, before, now = _FORMATS.get(figure.metric, "{:.4g}"), figure.baseline, figure.now
    change = "" if before is None or now is None or before == now else form.replace(":", ":+").format(now - before)
    return title, "-" if before is None else form.format(before), "-" if now is None else form.format(now), change
