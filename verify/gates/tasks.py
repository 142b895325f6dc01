"""The gates on task metrics: each task's own, and those of --min-metric and --max-metric."""

from collections.abc import Collection, Iterator, Sequence

from fqtool.core.base.errors import listing
from fqtool.core.metrics.catalog import title_of, unit_of
from fqtool.core.metrics.evaluation import Check, Evaluation
from fqtool.core.metrics.requirements import Requirement
from fqtool.core.metrics.tasks.task import Task
from fqtool.verify.gates.gate import Gate, would_pass


def required_gates(evaluation: Evaluation, requirements: Sequence[Requirement]) -> Iterator[Gate]:
    return (_gate(check, evaluation) for check in evaluation.required_checks(requirements))


def default_gates(
    evaluation: Evaluation, task: Task, requirements: Sequence[Requirement], replaced: Collection[str]
) -> Iterator[Gate]:
    """Without those on the `replaced` metrics, or on one for which the user set a limit on the same side."""
    given = {
        (each.output, each.limit.metric, each.limit.is_minimum) for each in evaluation.required_checks(requirements)
    }
    for check in evaluation.default_checks(task):
        if (
            check.limit.metric not in replaced
            and (check.output, check.limit.metric, check.limit.is_minimum) not in given
        ):
            yield _gate(check, evaluation)


def _gate(check: Check, evaluation: Evaluation) -> Gate:
    limit, name = check.limit, check.output.name if check.output else None
    kind, title = "min-metric" if limit.is_minimum else "max-metric", title_of(limit.metric)
    title = title if title == limit.metric and "_" in title else title[0].upper() + title[1:]
    detail = ""
    if check.measured is None:
        known = dict.fromkeys(metric for metrics in evaluation.metrics.values() for metric in metrics)
        detail = f"it was not measured for this task, data and labels; those that were are {listing(known, 20)}"
    elif not check.passed:
        is_shared = sum(limit.metric in metrics for metrics in evaluation.metrics.values()) > 1
        subject = f"{name}:{limit.metric}" if is_shared else limit.metric
        detail = "; ".join(filter(None, [limit.detail, would_pass(kind, subject, check.measured, limit.is_minimum)]))
    title += f" ({name})" if name else ""
    return Gate(
        kind, title, name, check.measured, float(limit.value), unit_of(limit.metric), check.passed, detail, limit.metric
    )
