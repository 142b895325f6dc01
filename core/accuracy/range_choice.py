"""Settle the activations' ranges on the real interpreter, since no estimate knows what saturation does downstream.

A detector or a segmenter can have huge values that dominate any squared error and that nothing depends on.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fqtool.core.accuracy.clipping import Tradeoff
from fqtool.core.accuracy.isolation import isolated
from fqtool.core.accuracy.reference import Reference
from fqtool.core.graph.model import Array
from fqtool.core.graph.record import Range
from fqtool.core.planning.plan import Encoding, Group
from fqtool.core.planning.spans import clamp, width
from fqtool.core.quantization.design import Design

# Each rule, with a handicap for its noise. Trimming flatters itself, since it is judged on the samples that set it.
_RULES: tuple[tuple[Callable[[Tradeoff], Range], float], ...] = (
    (lambda each: each.by_error(), 1.0),
    (lambda each: each.by_share(1e-3), 2.0),
    (lambda each: each.by_error(16.0), 1.3),
    (lambda each: each.by_share(1e-4), 2.0),
    (lambda each: each.by_share(1e-2), 2.0),
)
_GLANCE = 0.25  # The share of the samples on which groups are ranked.
_NOTABLE = 0.03  # The share of the noise from which a group's own range is worth a search.
_STRIDE = 2**0.25
_MOST_STRIDES = 16
_SURPRISE = 0.03  # The chance allowed for that other samples are two strides larger than these.
_CLEARLY_BETTER = 0.6  # Smaller gains are mostly luck, which other samples do not share.

Spans = dict[Group, Range]


def choose_ranges(design: Design, tradeoffs: Sequence[Tradeoff], reference: Reference, runs: float) -> Design:
    """The design with its `limits`, found in about that many runs over the reference's samples."""
    search = _Search(design, reference, runs)
    spans = search.best_rule(tradeoffs)
    for group in search.noisiest({each.group: spans[each.group] for each in tradeoffs if each.rounding}):
        for side in (1, 0):
            spans[group] = search.best_end(group, spans[group], side)
    cut = [each.group for each in tradeoffs if width(spans[each.group]) < width(each.by_error())]
    limits = {tensor.key: span for group, span in spans.items() for tensor in group.tensors}
    return replace(design, limits=limits, harmless=[tensor.key for group in cut for tensor in group.tensors])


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
        noises = [self._noises(spans, self._reference) for spans in tight]
        self._weights = 1 / np.sqrt(noises[0] + 1e-20)  # The worst output counts the most, but none is given up for it.
        costs = [noise @ self._weights * handicap for noise, (_, handicap) in zip(noises, rules, strict=True)]
        return candidates[int(np.argmin(costs))]

    def noisiest(self, spans: Spans) -> list[Group]:
        """The groups that make a notable share of the noise, worst first, if the runs suffice to measure them all."""
        if self._runs < len(spans) * _GLANCE + _MOST_STRIDES:
            return []
        few = self._reference.first(max(int(len(self._reference.samples) * _GLANCE), 1))
        noises = {group: self._noises({group: span}, few) @ self._weights for group, span in spans.items()}
        notable = [group for group, noise in noises.items() if noise > _NOTABLE * sum(noises.values())]
        return sorted(notable, key=lambda group: -noises[group])

    def best_end(self, group: Group, span: Range, side: int) -> Range:
        """Move one end inwards for as long as that pays, but not up to a cliff."""

        def moved(strides: int) -> Range:
            end = span[side] * _STRIDE**-strides
            both = (span[0] * _STRIDE**-strides, span[1] * _STRIDE**-strides)
            return both if group.symmetric else (span[0], end) if side else (end, span[1])

        @cache
        def noise(strides: int) -> float:
            return float(self._noises({group: moved(strides)}, self._reference, doubt=1.0) @ self._weights)

        if abs(span[side]) < (span[1] - span[0]) / 4 or self._runs < 4:
            return span
        costs = {0: noise(0) * _CLEARLY_BETTER}
        for strides in range(1, _MOST_STRIDES):
            if self._runs <= 0 or noise(strides) > 2.5 * min(costs.values()):
                break
            costs[strides] = noise(strides) + _SURPRISE * noise(strides + 2)
        return moved(min(costs, key=costs.__getitem__))

    def _noises(self, spans: Spans, reference: Reference, doubt: float = 0.0) -> Array:
        """Of each output, with only these groups rounded."""
        self._runs -= len(reference.samples) / len(self._reference.samples)
        grids = {
            group: Encoding.covering(span, group.dtype, symmetric=group.symmetric) for group, span in spans.items()
        }
        graph = isolated(self._design, {tensor: grid for group, grid in grids.items() for tensor in group.tensors})
        return np.minimum(list(reference.noise(reference.run(graph), doubt).values()), 1e6)
