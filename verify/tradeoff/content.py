"""A comparison as plain data, and the table and sentences that its formats share."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from fqtool.core.base.notes import Note, counted, short_name
from fqtool.core.metrics.catalog import figure_text, title_of, unit_of
from fqtool.core.metrics.error import LIMIT_DB
from fqtool.verify.reports.content import null_nan_metrics, strict
from fqtool.verify.reports.table import TextTable

SCHEMA = 1
FLOAT = "float"
LEGEND = "* No other model is as good in size, latency and task SQNR, and better in one of them."


@dataclass(frozen=True)
class ComparedModel:
    name: str  # "float", a form such as "int8", or the path of a file that was given.
    bytes: int
    latency_ms: float
    partitions: int
    metrics: dict[str, float]  # Named as --min-metric takes them: OUTPUT:METRIC where there are several tasks.
    task_sqnr_db: float  # Of the worst part of the tasks' loss.
    problems: tuple[str, ...]  # The gates that it fails, and what stops it from running on the target.
    is_weak: bool  # An output is under the SQNR that counts as sound.
    command: str | None  # That makes it. None for a model that was given.
    unbeaten: bool = False


@dataclass(frozen=True, repr=False)
class ComparisonContent:
    reference: str
    target: str
    samples: int
    timed_on: str
    models: tuple[ComparedModel, ...]  # The float model comes first.
    main_metrics: tuple[str, ...]  # Those that the table shows.
    recommended: str | None
    reason: str
    skipped: dict[str, str]  # Why a form could not be made.
    notes: tuple[Note, ...]

    def __repr__(self) -> str:
        return f"<Comparison: {len(self.models)} models, recommended={self.recommended!r}>"

    def to_dict(self) -> dict[str, Any]:
        """The content of `fqtool compare --json`."""
        fields = asdict(self)
        null_nan_metrics(fields["models"])
        return {"schema": SCHEMA, **strict(fields)}


def headline(found: ComparisonContent) -> str:
    return f"{found.reference} for {found.target}, on {counted(found.samples, 'sample')}"


def recommended(found: ComparisonContent) -> ComparedModel | None:
    return next((each for each in found.models if each.name == found.recommended), None)


def verdict(found: ComparisonContent) -> str:
    return f"Recommended: {found.recommended}. {found.reason}" if found.recommended else found.reason


def table(found: ComparisonContent) -> TextTable:
    """A row for each model, in order."""
    first, metrics = found.models[0], [name.rpartition(":") for name in found.main_metrics]
    titles = [title_of(metric) + (f" ({short_name(output, 24)})" if output else "") for output, _, metric in metrics]
    header = ["Model", "Gates", "Bytes", "Size", "Latency", "Over float", "Partitions", "Task SQNR"]
    rows = [
        [
            each.name + " *" * each.unbeaten,
            "" if each is first else "FAIL" if each.problems else "weak" if each.is_weak else "ok",
            f"{each.bytes:,}",
            f"{each.bytes / first.bytes:.0%}",
            milliseconds(each.latency_ms),
            f"{each.latency_ms / first.latency_ms:.2f}",
            str(each.partitions),
            "exact" if each.task_sqnr_db >= LIMIT_DB else figure_text(each.task_sqnr_db, "dB"),
            *(_metric_cell(each, name) for name in found.main_metrics),
        ]
        for each in found.models
    ]
    return TextTable("", [*header, *(title[0].upper() + title[1:] for title in titles)], rows, text_columns=2)


def milliseconds(value: float) -> str:
    return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"


def _metric_cell(model: ComparedModel, name: str) -> str:
    return figure_text(model.metrics[name], unit_of(name.rpartition(":")[2])) if name in model.metrics else "-"


def remarks(found: ComparisonContent) -> Iterator[str]:
    yield LEGEND
    yield f"Latency is this computer's ({found.timed_on}). A phone or a microcontroller may rank the models otherwise."
    for each in found.models[1:]:
        if each.problems:
            more = f", and {len(each.problems) - 1} more" * (len(each.problems) > 1)
            yield f"{each.name} fails: {each.problems[0]}{more}."
    yield from (f"No {name} form: {reason}" for name, reason in found.skipped.items())
