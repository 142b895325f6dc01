"""Settle the activations' ranges on the real interpreter, since no estimate knows what saturation does downstream.

A detector or a segmenter can have huge values that dominate any squared error and that nothing depends on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fqtool.core.algorithms.analysis.isolation import clipped, isolated
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.range_search.costs import RangeCosts
from fqtool.core.algorithms.range_search.line_search import MOST_PROBES, line_search
from fqtool.core.base.intervals import Interval, clamp, width
from fqtool.core.base.notes import Note
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.params import QuantParams
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.plan import ActivationGroup

# Each rule, with a handicap for its noise. Trimming flatters itself, since it is judged on the samples that set it.
_RULES: tuple[tuple[Callable[[RangeCosts], Interval], float], ...] = (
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

Intervals = dict[ActivationGroup, Interval]


def choose_ranges(
    candidate: Candidate, all_costs: Sequence[RangeCosts], reference: Reference, runs: float
) -> Candidate:
    """The design with its `limits`, found in about that many runs over the reference's samples."""
    search = _Search(candidate, reference, runs)
    intervals = search.refine([each for each in all_costs if each.beyond is not None], search.best_rule(all_costs))
    cut = [each.group for each in all_costs if width(intervals[each.group]) < width(each.by_error())]
    limits = {tensor.key: interval for group, interval in intervals.items() for tensor in group.tensors}
    harmless = [tensor.key for group in cut for tensor in group.tensors]
    return replace(
        candidate, limits=limits, harmless=harmless, notes=[*candidate.notes, *_trimmed_inputs(candidate, intervals)]
    )


def _trimmed_inputs(candidate: Candidate, intervals: Intervals) -> Iterator[Note]:
    inputs = Links(candidate.graph).inputs
    for group, interval in intervals.items():
        if width(clamp(interval, group.interval)) < _MOSTLY * width(group.interval):
            for tensor in (tensor for tensor in group.tensors if tensor in inputs):
                yield Note(
                    f'the input "{tensor.name}" saturates outside {interval[0]:.3g} to {interval[1]:.3g}, although its samples '
                    f"run from {group.interval[0]:.3g} to {group.interval[1]:.3g}: the finer steps gain more than that loses."
                )


class _Search:
    def __init__(self, candidate: Candidate, reference: Reference, runs: float) -> None:
        self._design, self._reference, self._runs = candidate, reference, runs
        self._weights = np.ones(1)

    def best_rule(self, all_costs: Sequence[RangeCosts]) -> Intervals:
        """One rule for all groups."""
        rules = _RULES[: max(int(self._runs), 1)]
        candidates = [{each.group: rule(each) for each in all_costs} for rule, _ in rules]
        if len(rules) == 1:
            return candidates[0]
        # Headroom is for other samples, so on these it would only count against the rules that leave some.
        tight = [
            {group: clamp(interval, group.interval) for group, interval in intervals.items()}
            for intervals in candidates
        ]
        noises = [self._noises(self._rounded(intervals), self._reference) for intervals in tight]
        self._weights = 1 / np.sqrt(noises[0] + 1e-20)  # The worst output counts the most, but none is given up for it.
        costs = [noise @ self._weights * handicap for noise, (_, handicap) in zip(noises, rules, strict=True)]
        return candidates[int(np.argmin(costs))]

    def refine(self, all_costs: Sequence[RangeCosts], intervals: Intervals) -> Intervals:
        """Give the noisiest groups ranges of their own, worst first, if the runs suffice to rank them all."""
        if self._runs < len(all_costs) * _GLANCE + 2 * MOST_PROBES:
            return intervals
        exact, intervals = self._reference.against(self._design.graph), dict(intervals)
        few, inputs = exact.first(max(int(len(exact.samples) * _GLANCE), 1)), Links(self._design.graph).inputs
        noises = {each: self._cost(self._rounded({each.group: intervals[each.group]}), few) for each in all_costs}
        for each in sorted(noises, key=lambda each: -noises[each]):
            if self._runs >= MOST_PROBES and noises[each] > _NOTABLE * sum(noises.values()):
                gain = _LEAST_GAIN if inputs.isdisjoint(each.group.tensors) else _LEAST_INPUT_GAIN
                intervals[each.group] = self._best_span(each, intervals[each.group], exact, gain)
        return intervals

    def _best_span(self, costs: RangeCosts, interval: Interval, exact: Reference, least_gain: float) -> Interval:
        """Rounding noise is measured once and then scaled with the width: measured anew for each, luck would decide."""

        def saturating(interval: Interval) -> Graph:
            return clipped(self._design.graph, {tensor.key: interval for tensor in costs.group.tensors})

        @cache
        def saturation(interval: Interval) -> float:
            return self._cost(saturating(interval), exact, doubt=1.0)

        self._runs -= 1
        rounding = self._cost(self._rounded({costs.group: interval}), exact.against(saturating(interval)))
        return line_search(interval, costs, rounding, saturation, least_gain)

    def _rounded(self, intervals: Intervals) -> Graph:
        """The float graph with only these groups rounded."""
        grids = {
            group: QuantParams.covering(interval, group.dtype, symmetric=group.symmetric)
            for group, interval in intervals.items()
        }
        return isolated(self._design, {tensor: grid for group, grid in grids.items() for tensor in group.tensors})

    def _cost(self, graph: Graph, reference: Reference, doubt: float = 0.0) -> float:
        return float(self._noises(graph, reference, doubt) @ self._weights)

    def _noises(self, graph: Graph, reference: Reference, doubt: float = 0.0) -> Array:
        self._runs -= len(reference.samples) / len(self._reference.samples)
        return np.minimum(list(reference.noise(reference.run(graph), doubt).values()), 1e6)
