"""A project's table as plain data, and the cells and sentences that its formats share."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from fqtool.core.base.notes import Note, counted, short_name
from fqtool.core.metrics.catalog import main_metrics, title_of
from fqtool.verify.gates.baseline import Baseline
from fqtool.verify.reports import tasks, wording
from fqtool.verify.reports.content import ReportContent

SCHEMA = 1
COLUMNS = ("Model", "Verdict", "Metric", "Baseline", "Now", "Change")
_TITLES = {"sqnr_db": "SQNR", "bytes": "size"}  # The figures that are no task's metrics.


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

    @property
    def warnings(self) -> int:
        return 0 if self.report is None else wording.warnings(self.report)


@dataclass(frozen=True, repr=False)
class ProjectContent:
    passed: bool
    models: tuple[ModelResult, ...]
    notes: tuple[Note, ...]

    def __bool__(self) -> bool:
        return self.passed

    @property
    def warnings(self) -> int:
        return sum(note.warning for note in self.notes) + sum(model.warnings for model in self.models)

    def __repr__(self) -> str:
        return f"<ProjectReport: {headline(self)}>"

    def to_dict(self) -> dict[str, Any]:
        """The JSON table. It has each model's report without the tensors and the drawings, which are large."""
        models = []
        for model in self.models:
            report = None if model.report is None else _brief(model.report)
            models.append(vars(model) | {"figures": [asdict(each) for each in model.figures], "report": report})
        return {"schema": SCHEMA, "passed": self.passed, "models": models, "notes": [*map(asdict, self.notes)]}


def _brief(report: ReportContent) -> dict[str, Any]:
    fields = report.to_dict()
    return fields | {"tensors": [], "worst_samples": [each | {"drawing": None} for each in fields["worst_samples"]]}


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
    return wording.verdict_of(project.passed, project.warnings)


def headline(project: ProjectContent) -> str:
    passed, errors = sum(each.passed for each in project.models), sum(each.report is None for each in project.models)
    unverified = f", {errors} could not be verified" if errors else ""
    return f"{passed} of {counted(len(project.models), 'model')} passed{unverified}"


def rows(model: ModelResult) -> Iterator[tuple[str, ...]]:
    """The cells under COLUMNS. Only a model's first row has its name and verdict."""
    first, *others = [_cells(each) for each in _main_figures(model)] or [("", "", "", "")]
    yield model.name, model.verdict, *first
    yield from (("", "", *cells) for cells in others)


def problems(model: ModelResult) -> list[str]:
    """Why it did not pass."""
    if model.report is None:
        return [" ".join(line.strip() for line in str(model.error).splitlines())]
    return wording.failed_gates(model.report)


def _main_figures(model: ModelResult) -> list[Figure]:
    outputs = model.report.outputs if model.report is not None else ()
    main = {(metric, each.name) for each in outputs for metric in main_metrics(each.task, each.metrics)}
    always = {"accuracy", "float_accuracy", "bytes"}
    if {each.metric for each in model.figures if each.baseline is not None} == {"sqnr_db"}:
        always.add("sqnr_db")  # A baseline of version 1 has nothing else to compare.
    return [each for each in model.figures if each.metric in always or (each.metric, each.output) in main]


def _cells(figure: Figure) -> tuple[str, str, str, str]:
    metric, before, now = figure.metric, figure.baseline, figure.now
    title = _TITLES.get(metric) or title_of(metric)
    if figure.output is not None:
        title += f" of {short_name(figure.output)}"
    change = ""
    if before is not None and now is not None and _text(metric, before) != _text(metric, now):
        change = ("+" if now > before else "-") + _text(metric, abs(now - before))
    return title, _text(metric, before), _text(metric, now), change


def _text(metric: str, value: float | None) -> str:
    if metric == "bytes" and value is not None:
        return f"{value:,.0f} B"
    return wording.figure(value, "dB") if metric == "sqnr_db" else tasks.metric_value(metric, value)
