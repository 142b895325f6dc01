"""`--min-metric` and `--max-metric`: the bounds that a user sets, as `[OUTPUT:]NAME=VALUE`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from fqtool.core.base.choices import fold
from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.options import named_numbers
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import output_keys
from fqtool.core.metrics.catalog import METRIC_NAMES, unit_of
from fqtool.core.metrics.custom import CustomMetric
from fqtool.core.metrics.tasks.task import Limit

MetricBounds = Mapping[str, float] | Iterable[str] | str
"""Bounds by the names of metrics, or texts as the flags take them."""


@dataclass(frozen=True)
class Requirement:
    limit: Limit
    key: str | None = None  # Of the one output that it is for. Without, it is for all that have the metric.


def requirements(
    minima: MetricBounds | None, maxima: MetricBounds | None, custom: Sequence[CustomMetric], graph: Graph
) -> tuple[Requirement, ...]:
    """Of two for the same metric and output, the later one counts."""
    own = [each.name for each in custom]
    known, found = {fold(name): name for name in (*METRIC_NAMES, *own)}, {}
    for flag, given in (("--min-metric", minima), ("--max-metric", maxima)):
        for text, value in named_numbers(given, flag, "mask_iou=0.95"):
            output, _, name = text.rpartition(":")
            if (metric := known.get(fold(name))) is None:
                raise InputError(f'{flag}: there is no metric "{name}". {suggestion(name, known.values())}')
            is_share = unit_of(metric) == "%" and metric not in own
            if not isinstance(value, Real) or not math.isfinite(value) or (is_share and float(value) > 1):
                wanted = "a fraction, such as 0.01 for 1%" if is_share else "a finite number"
                raise InputError(f"{flag} {text} is {value!r}. Give {wanted}.")
            for key in output_keys(graph, output, f"{flag}: ") if output else [None]:
                found[flag, metric, key] = Requirement(Limit(metric, float(value), flag == "--min-metric"), key)
    return tuple(found.values())
