"""`--output-range NAME=MIN:MAX`: the range of an output's values that the application uses."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from fqtool.core.base.errors import InputError
from fqtool.core.base.intervals import Interval
from fqtool.core.base.options import as_items
from fqtool.core.graph.model import Graph
from fqtool.core.graph.signatures import output_keys

OutputRanges = Mapping[str, tuple[float | None, float | None]] | Iterable[str] | str
"""Ranges by output name, or texts as the flag takes them. None is an open end."""


def resolve_output_ranges(given: OutputRanges | None, graph: Graph) -> dict[str, Interval]:
    """The ranges by the keys of the graph's outputs."""
    pairs = (_parse(each) if isinstance(each, str) else _closed(*each) for each in as_items(given))
    ranges: dict[str, Interval] = {}
    for name, (low, high) in pairs:
        if not low < high:
            raise InputError(f'the range of output "{name}" is {low:g}:{high:g}. Put the minimum first.')
        ranges |= dict.fromkeys(output_keys(graph, name), (low, high))
    return ranges


def _closed(name: str, ends: Any) -> tuple[str, Interval]:
    try:
        low, high = ends
        return name, (-math.inf if low is None else float(low), math.inf if high is None else float(high))
    except (TypeError, ValueError):
        advice = "Give (minimum, maximum), with None for an open end."
        raise InputError(f'the range of output "{name}" is {ends!r}. {advice}') from None


def _parse(text: str) -> tuple[str, Interval]:
    name, _, limits = text.rpartition("=")
    try:
        low, high = limits.split(":")
        return name, (float(low.strip() or -math.inf), float(high.strip() or math.inf))
    except ValueError:
        raise InputError(f'--output-range "{text}" is not NAME=MIN:MAX. Write it like logits=-8:8.') from None
