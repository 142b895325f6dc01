"""Settle the activations' ranges on the real interpreter, since no estimate knows what saturation does downstream.

A detector or a segmenter can have huge values that dominate any squared error and that nothing depends on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fqtool.core.algorithms.analysis.isolation import clipped, isolated
from fqtool.core.algorithms.candidate import Design
from fqtool.core.algorithms.range_search.costs import Tradeoff
from fqtool.core.algorithms.range_search.line_search import MOST_PROBES, narrowed
from fqtool.core.base.intervals import Range, clamp, width
from fqtool.core.base.notes import Note
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.params import Encoding
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.plan import Group

# Each rule, with a handicap for its noise. Trimming flatters itself, since it is judged on the samples that set it.
_RULES: tuple[tuple[Callable[[Tradeoff], Range], float], ...] = (
    (lambda each: each.by_error(), 1.0),
    (lambda each: each.by_share(1e-3), 2.0),
    (lambda each: each.by_error(16.0), 1.3),
    (lambda each: each.by_share(1e-4), 2.0),
    (lambda each: each.by_share(1e-2), 2.0),
)
_GLANCE = 0.25  # The share of the samples on which groups are ranked.
_NOTABLE = 0.01  # The share of the noise from which a group's own range is worth a search.
_LEAST_GAIN = 0.05
_LEAST_INPUT_GAIN = 0.4  # An input's range is the application's to know.
_MOSTLY = 0.75  # An input that keeps less of its range gets a note.

Spans = dict[Group, Range]


def choose_ranges(design: Design, tradeoffs: Sequence[Tradeoff], reference: Reference, runs: float) -> Design:
    """The design with its `limits`, found in about that many runs over the reference's samples."""
    search = _Search(design, reference, runs)
    spans = search.refine([each for each in tradeoffs if each.beyond is not None], search.best_rule(tradeoffs))
    cut = [each.group for each in tradeoffs if width(spans[each.group]) < width(each.by_error())]
    limits = {tensor.key: span for group, span in spans.items() for tensor in group.tensors}
    harmless = [tensor.key for group in cut for tensor in group.tensors]
    return replace(design, limits=limits, harmless=harmless, notes=[*design.notes, *_trimmed_inputs(design, spans)])


def _trimmed_inputs(design: Design, spans: Spans) -> Iterator[Note]:
    inputs = Links(design.graph).inputs
    for group, span in spans.items():
        if width(clamp(span, group.span)) < _MOSTLY * width(group.span):
            for tensor in (tensor for tensor in group.tensors if tensor in inputs):
                yield Note(
                    f'the input "{tensor.name}" saturates outside {span[0]:.3g} to {span[1]:.3g}, although its samples '
                    f"run from {group.span[0]:.3g} to {group.span[1]:.3g}: the finer steps gain more than that loses."
                )


class _Search:
    def __init__(self, design: Design, reference: Reference, runs: float) -> None:
        self._design, self._reference, self._runs = design, reference, runs
        self._weights = np.ones(1)

    def best_rule(self, tradeoffs: Sequence[Tradeoff]) -> Spans:
        """One rule for all groups."""
        rules = _RULES[: max(int(self._runs), 1)]
        candidates = [{each.group: rule(each) for each in tradeoffs} for rule, _ in rules]
        if len(rules) == 1:
            return candidates[0]
        # Headroom is for other samples, so on these it would only count against the rules that leave some.
        tight = [{group: clamp(span, group.span) for group, span in spans.items()} for spans in candidates]
        noises = [self._noises(self._rounded(spans), self._reference) for spans in tight]
        self._weights = 1 / np.sqrt(noises[0] + 1e-20)  # The worst output counts the most, but none is given up for it.
        costs = [noise @ self._weights * handicap for noise, (_, handicap) in zip(noises, rules, strict=True)]
        return candidates[int(np.argmin(costs))]

    def refine(self, tradeoffs: Sequence[Tradeoff], spans: Spans) -> Spans:
        """Give the noisiest groups ranges of their own, worst first, if the runs suffice to rank them all."""
        if self._runs < len(tradeoffs) * _GLANCE + 2 * MOST_PROBES:
            return spans
        exact, spans = self._reference.against(self._design.graph), dict(spans)
        few, inputs = exact.first(max(int(len(exact.samples) * _GLANCE), 1)), Links(self._design.graph).inputs
        noises = {each: self._cost(self._rounded({each.group: spans[each.group]}), few) for each in tradeoffs}
        for each in sorted(noises, key=lambda each: -noises[each]):
            if self._runs >= MOST_PROBES and noises[each] > _NOTABLE * sum(noises.values()):
                gain = _LEAST_GAIN if inputs.isdisjoint(each.group.tensors) else _LEAST_INPUT_GAIN
                spans[each.group] = self._best_span(each, spans[each.group], exact, gain)
        return spans

    def _best_span(self, tradeoff: Tradeoff, span: Range, exact: Reference, least_gain: float) -> Range:
        """Rounding noise is measured once and then scaled with the width: measured anew for each, luck would decide."""

        def saturating(span: Range) -> Graph:
            return clipped(self._design.graph, {tensor.key: span for tensor in tradeoff.group.tensors})

        @cache
        def saturation(span: Range) -> float:
            return self._cost(saturating(span), exact, doubt=1.0)

        self._runs -= 1
        rounding = self._cost(self._rounded({tradeoff.group: span}), exact.against(saturating(span)))
        return narrowed(span, tradeoff, rounding, saturation, least_gain)

    def _rounded(self, spans: Spans) -> Graph:
        """The float graph with only these groups rounded."""
        grids = {
            group: Encoding.covering(span, group.dtype, symmetric=group.symmetric) for group, span in spans.items()
        }
        return isolated(self._design, {tensor: grid for group, grid in grids.items() for tensor in group.tensors})

    def _cost(self, graph: Graph, reference: Reference, doubt: float = 0.0) -> float:
        return float(self._noises(graph, reference, doubt) @ self._weights)

    def _noises(self, graph: Graph, reference: Reference, doubt: float = 0.0) -> Array:
        self._runs -= len(reference.samples) / len(self._reference.samples)
        return np.minimum(list(reference.noise(reference.run(graph), doubt).values()), 1e6)
