"""Range search: for each activation, the range of least MSE or a percentile (Nagel et al., 2021, arXiv:2106.08295).

costs.py estimates each range's error. The choice is then made on the real interpreter, since a detector or a segmenter
can have huge values that dominate any squared error and that no output depends on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from fqtool.core.algorithms.analysis.isolation import clipped, isolated
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.algorithms.range_search.costs import RangeCosts, estimate_costs
from fqtool.core.algorithms.range_search.line_search import MOST_PROBES, line_search
from fqtool.core.base.intervals import Interval, clamp, width
from fqtool.core.base.notes import Note
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.params import QuantParams
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.plan import ActivationGroup

_Rule = Callable[[RangeCosts], Interval]
# From the range of least MSE, rules that clip ever more, and ever less. Each has a penalty on its noise: a narrower
# range overfits, as it is judged on the samples that set it.
_NARROWER = tuple((partial(RangeCosts.by_percentile, share=share), 2.0) for share in (1e-3, 1e-2))
_WIDER = tuple((partial(RangeCosts.by_mse, weight=weight), 1.15) for weight in (16.0, 1024.0))
_PROMISING = 1.05
_RANKING_SHARE = 0.25  # The share of the samples on which groups are ranked.
_NOTABLE = 0.01  # The share of the noise from which a group's own range is worth a search.
_LEAST_GAIN = 0.05
_LEAST_INPUT_GAIN = 0.4  # Clipping an input must gain much, as the application may rely on its range.
_MOSTLY = 0.75  # An input that keeps less of its range gets a note.

Intervals = dict[ActivationGroup, Interval]


@dataclass(frozen=True)
class RangeSearch:
    work: float = 2.5e9  # Bounds the runs over the samples, as does `most_runs`.
    most_runs: int = 0  # With many, each noisy tensor gets a line search.
    tail_weight: float = 1.0  # Of the saturation that is extrapolated to unseen samples. Less gives less headroom.

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        if not candidate.plan.groups:
            return candidate
        estimates = estimate_costs(candidate, context)
        costs = [replace(each, extrapolated=each.extrapolated * self.tail_weight) for each in estimates]
        selector = _RangeSelector(candidate, context.reference, min(self.work / context.work, self.most_runs))
        chosen = selector.refine(
            [each for each in costs if each.clipped_share is not None], selector.best_rule(costs, context.screening)
        )
        narrowed = [each.group for each in costs if width(chosen[each.group]) < width(each.by_mse())]
        return candidate.replanned(
            ranges={tensor.key: interval for group, interval in chosen.items() for tensor in group.tensors},
            safely_clipped=tuple(tensor.key for group in narrowed for tensor in group.tensors),
        ).with_notes(*_clipped_inputs(candidate, chosen))


def _clipped_inputs(candidate: Candidate, intervals: Intervals) -> Iterator[Note]:
    inputs = Links(candidate.graph).inputs
    for group, (low, high) in intervals.items():
        if width(clamp((low, high), group.interval)) < _MOSTLY * width(group.interval):
            for tensor in (tensor for tensor in group.tensors if tensor in inputs):
                yield Note(
                    f'the input "{tensor.name}" saturates outside {low + 0:.3g} to {high:.3g}, although its samples '
                    f"run from {group.interval[0]:.3g} to {group.interval[1]:.3g}: its finer scale gives a better SQNR."
                )


class _RangeSelector:
    def __init__(self, candidate: Candidate, reference: Reference, runs: float) -> None:
        self._candidate, self._reference, self._runs = candidate, reference, runs
        self._weights = np.ones(1)

    def best_rule(self, all_costs: Sequence[RangeCosts], screening: Reference) -> Intervals:
        """One rule for all groups. Each side is followed for as long as it gains."""

        def measured(rule: _Rule) -> tuple[Intervals, Array]:
            intervals = {each.group: rule(each) for each in all_costs}
            # Headroom is for other samples, so on these it would only count against the rules that leave some.
            tight = {group: clamp(interval, group.interval) for group, interval in intervals.items()}
            return intervals, self._noises(self._rounded(tight), screening)

        best, noises = measured(RangeCosts.by_mse)
        self._weights = 1 / np.sqrt(noises + 1e-20)  # The worst output counts the most, but none is given up for it.
        least = plain = noises @ self._weights
        for rules in (_NARROWER, _WIDER):
            for rule, penalty in rules:
                intervals, noises = measured(rule)
                if (cost := noises @ self._weights) * penalty < least:
                    best, least = intervals, cost * penalty
                if cost * _PROMISING >= plain:
                    break
        return best

    def refine(self, all_costs: Sequence[RangeCosts], intervals: Intervals) -> Intervals:
        """Give the noisiest groups ranges of their own, worst first, if the runs suffice to rank them all."""
        if self._runs < len(all_costs) * _RANKING_SHARE + 2 * MOST_PROBES:
            return intervals
        exact, intervals = self._reference.against(self._candidate.graph), dict(intervals)
        few, inputs = exact.first(max(int(len(exact.samples) * _RANKING_SHARE), 1)), Links(self._candidate.graph).inputs
        noises = {each: self._cost(self._rounded({each.group: intervals[each.group]}), few) for each in all_costs}
        for each in sorted(noises, key=lambda each: -noises[each]):
            is_notable = noises[each] > _NOTABLE * sum(noises.values())
            if is_notable and self._runs >= MOST_PROBES and not self._candidate.model.time_limit.is_up():
                gain = _LEAST_GAIN if inputs.isdisjoint(each.group.tensors) else _LEAST_INPUT_GAIN
                intervals[each.group] = self._best_interval(each, intervals[each.group], exact, gain)
        return intervals

    def _best_interval(self, costs: RangeCosts, interval: Interval, exact: Reference, least_gain: float) -> Interval:
        """Rounding noise is measured once and scaled with the width: separate measurements are too noisy to compare."""

        def saturating(interval: Interval) -> Graph:
            return clipped(self._candidate.graph, {tensor.key: interval for tensor in costs.group.tensors})

        @cache
        def saturation(interval: Interval) -> float:
            return self._cost(saturating(interval), exact, standard_errors=1.0)

        self._runs -= 1
        rounding = self._cost(self._rounded({costs.group: interval}), exact.against(saturating(interval)))
        return line_search(interval, costs, rounding, saturation, least_gain)

    def _rounded(self, intervals: Intervals) -> Graph:
        """The float graph with only these groups rounded."""
        params = {g: QuantParams.covering(each, g.dtype, symmetric=g.symmetric) for g, each in intervals.items()}
        return isolated(self._candidate, {tensor: each for group, each in params.items() for tensor in group.tensors})

    def _cost(self, graph: Graph, reference: Reference, standard_errors: float = 0.0) -> float:
        return float(self._noises(graph, reference, standard_errors) @ self._weights)

    def _noises(self, graph: Graph, reference: Reference, standard_errors: float = 0.0) -> Array:
        self._runs -= len(reference.samples) / len(self._reference.samples)
        return np.minimum(list(reference.noise(graph, standard_errors).values()), 1e6)
