"""What every format leads with: each task, why it was chosen, and its main metrics."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fqtool.core.base.notes import short_name
from fqtool.core.metrics.catalog import METRIC_NAMES, main_metrics, title_of, unit_of
from fqtool.verify.compare.results import OutputResult
from fqtool.verify.reports.content import ReportContent
from fqtool.verify.reports.wording import figure

_MOST_NAMES = 4


@dataclass(frozen=True)
class MetricText:
    title: str
    value: str
    in_float: str  # Such as "(float 91.0%)", for a metric that the float model has too.

    def __str__(self) -> str:
        return f"{self.title} {self.value} {self.in_float}".rstrip()


@dataclass(frozen=True)
class TaskSummary:
    """The outputs that are of one kind for one reason."""

    kind: str
    reason: str
    outputs: tuple[OutputResult, ...]

    @property
    def is_inferred(self) -> bool:
        return not self.reason.startswith("--task")

    @property
    def title(self) -> str:
        names = ", ".join(short_name(each.name) for each in self.outputs[:_MOST_NAMES])
        more = f" and {len(self.outputs) - _MOST_NAMES} more" if len(self.outputs) > _MOST_NAMES else ""
        return f"{self.kind.capitalize()} ({names}{more})"

    @property
    def why(self) -> str:
        return f"since {self.reason}" if self.reason else ""

    def rows(self) -> list[tuple[str, list[MetricText]]]:
        """The main metrics of each output that has any, with its name if there are several such outputs."""
        measured = [each for each in self.outputs if each.metrics]
        return [(short_name(each.name) if len(measured) > 1 else "", _main_texts(each)) for each in measured]

    def lines(self) -> Iterator[str]:
        for name, metrics in self.rows():
            yield (f"{name}: " if name else "") + ", ".join(map(str, metrics))


def summaries(report: ReportContent) -> list[TaskSummary]:
    groups: dict[tuple[str, str], list[OutputResult]] = defaultdict(list)
    for output in report.outputs:
        groups[output.task, output.task_reason].append(output)
    return [TaskSummary(*key, tuple(outputs)) for key, outputs in groups.items()]


def override_hint(report: ReportContent) -> str:
    inferred = [each for each in summaries(report) if each.is_inferred]
    if len(inferred) > 1:
        return "Tasks are inferred unless given; --task OUTPUT=KIND overrides one."
    return f"The {inferred[0].kind} task was inferred; --task overrides it." if inferred else ""


def metric_value(metric: str, value: float | None) -> str:
    return figure(value, unit_of(metric), digits=4)


def _main_texts(output: OutputResult) -> list[MetricText]:
    return [_text(output, name) for name in main_metrics(output.task, output.metrics)]


def _text(output: OutputResult, metric: str) -> MetricText:
    in_float = output.metrics.get(f"float_{metric}") if metric in METRIC_NAMES else None
    beside = "" if in_float is None else f"(float {metric_value(metric, in_float)})"
    return MetricText(title_of(metric), metric_value(metric, output.metrics[metric]), beside)
