"""Among blockwise 4-bit weights, give 8 bits to the few layers whose rounding costs the most for their size.

A run for each layer would take too long. So the layers that have the same place in each block are measured together,
and the noisiest of those groups are bisected.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from fqtool.core.algorithms.analysis.isolation import isolated
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.base.errors import listing
from fqtool.core.base.notes import Note, counted, with_progress
from fqtool.core.graph.dtypes import INT4
from fqtool.core.graph.links import Links
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.recipe import Rule
from fqtool.core.quantization.weights import Layer

_SHARE = 0.05  # Of the 4-bit weights. They add about 4% to the file.
_ABOVE_AVERAGE = 5.0  # Times the model's noise for each weight.
_MOST_GROUPS = 12

_Weights = tuple[Layer, ...]  # The layers that share one matrix.


@dataclass(frozen=True)
class _Group:
    members: list[_Weights]
    noise: float

    @property
    def size(self) -> int:
        return sum(map(_size, self.members))

    @property
    def density(self) -> float:
        return self.noise / self.size


@dataclass(frozen=True)
class EightBitLayers:
    bisections: int = 6
    rows: int = 128  # Of outputs, for each measurement.

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        recipe = candidate.recipe
        # A budget's search promotes layers itself.
        if not recipe.block_size or recipe.held_out or any(rule.weight_bits for rule in recipe.rules):
            return candidate
        alike = _alike(candidate, context)
        total = sum(_size(each) for members in alike for each in members)
        room = _SHARE * total
        if not (alike := [members for members in alike if _size(members[0]) <= room][:_MOST_GROUPS]):
            return candidate
        rows = max(math.prod(each.tensor.shape[:-1]) for each in context.reference.outputs)
        reference = context.reference.first(-(-self.rows // max(rows, 1)))
        chosen, least = list[str](), _ABOVE_AVERAGE * sum(reference.noise(candidate.build().graph).values()) / total
        for group in sorted(self._measured(candidate, reference, alike, room), key=lambda each: -each.density):
            if group.size <= room and group.density > least:
                chosen += [layer.op.key for each in group.members for layer in each]
                room -= group.size
        if not chosen or candidate.model.time_limit.is_up():
            return candidate
        reason = f"kept 8 bits in the {counted(len(chosen), 'layer')} that 4 would harm most: {listing(chosen, 2)}."
        rule = Rule(tensors=frozenset(chosen), weight_bits=8, reason=reason)
        note = Note(f"{reason} A recipe's rule with weight-bits turns that off.")
        return candidate.replanned(recipe=recipe.with_rules(rule)).with_notes(note)

    def _measured(
        self, candidate: Candidate, reference: Reference, alike: list[list[_Weights]], room: float
    ) -> list[_Group]:
        def measured(members: list[_Weights]) -> _Group:
            if candidate.model.time_limit.is_up():
                return _Group(members, 0.0)
            graph = isolated(candidate, {}, {layer.op for each in members for layer in each})
            return _Group(members, sum(reference.noise(graph).values()))

        stage, total = "Choosing 8-bit layers", len(alike) + self.bisections
        groups = list(map(measured, with_progress(alike, stage, total, candidate.model.on_progress)))
        for done in range(len(groups) + 1, total + 1):
            large = (each for each in groups if each.size > room / 2 and len(each.members) > 1)
            if whole := max(large, key=lambda each: each.density, default=None):
                first = measured(whole.members[: len(whole.members) // 2])
                groups.remove(whole)
                groups += [first, _Group(whole.members[len(first.members) :], max(whole.noise - first.noise, 0))]
            candidate.model.on_progress(stage, done, total)
        return groups


def _size(weights: _Weights) -> int:
    return weights[0].weights.size


def _alike(candidate: Candidate, context: Context) -> list[list[_Weights]]:
    """The 4-bit weights, by their shape and their place among the readers of their input. The most numerous first."""
    plans, links = candidate.plan.operators, Links(candidate.graph)
    layers = {op.key: each for op in plans if (each := Layer.of(op, plans[op])) and each.precision.weights is INT4}
    sharing = {op.key: group for group in context.sharing for op in group}
    found: dict[Hashable, list[_Weights]] = defaultdict(list)
    for key, layer in layers.items():
        members = tuple(layers[op.key] for op in sharing.get(key, [layer.op]) if op.key in layers)
        if members[0] is layer:
            readers = [op for op, _ in links.consumers(layer.op.present[layer.where.data or 0])]
            found[layer.tensor.shape, readers.index(layer.op), len(readers)].append(members)
    return sorted(found.values(), key=len, reverse=True)
