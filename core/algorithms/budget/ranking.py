"""Rank promotions to higher precision by the noise that each removes for its cost."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeVar

import numpy as np

from fqtool.core.algorithms.analysis.isolation import activation_params, isolated
from fqtool.core.algorithms.budget.int16_kernels import int16_noise_shares
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.graph.dtypes import INT4, INT8, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.metrics.reference import Reference
from fqtool.core.passes.patterns import Pattern, find_patterns
from fqtool.core.planning.recipe import LayerType, Rule
from fqtool.core.quantization.weights import Layer

BYTE_WEIGHT = 3.0  # Doubling the file costs as much as promoting every operator this many times.
_MOST_MEASUREMENTS = 128  # Of activations, and of weights. A longer model is measured in chunks.
_MENDED = 0.02  # The most of its noise that a pattern may keep in int16. Rounding alone would keep 1/65536.

_Item = TypeVar("_Item")
_Patterns = Mapping[Operator, Pattern]


class PromotionKind(IntEnum):
    """What a promotion does to its operators."""

    WIDER_WEIGHTS = 1  # From 4 bits to 8.
    INT16 = 2
    FLOAT = 3  # With integer weights.
    FLOAT_WEIGHTS = 4


@dataclass(frozen=True)
class Promotion:
    kind: PromotionKind
    operators: tuple[Operator, ...]  # Whole patterns.
    noise: Array  # That it removes from each output and slice, as a share of the signal.
    size: float = 0.0  # The bytes that it adds.


class Ranking:
    """`promotions` holds every one that the recipe allows, the most worthwhile first."""

    def __init__(self, candidate: Candidate, reference: Reference, size: int) -> None:
        self._candidate, self._patterns = candidate, find_patterns(candidate.graph)
        unrounded = reference.against(candidate.graph)
        measured = list(_measure(candidate, unrounded, self._patterns))
        noise: dict[Operator, float] = defaultdict(float)
        for promotion in (each for each in measured if each.kind is PromotionKind.INT16):
            for op in promotion.operators:
                noise[op] += float(promotion.noise.sum()) / len(promotion.operators)
        self._kept_in_int16 = (
            {} if candidate.recipe.delegate else int16_noise_shares(candidate, unrounded, self._patterns, noise)
        )
        ranked = _ranked(measured, len(candidate.plan.operators), size)
        # What is left once all that is done: saturation in int16, and the noise of weights that went from 4 bits to 8.
        further = {PromotionKind.INT16: PromotionKind.FLOAT, PromotionKind.WIDER_WEIGHTS: PromotionKind.FLOAT_WEIGHTS}
        last = [replace(p, kind=further[p.kind], noise=0 * p.noise) for p in ranked if p.kind in further]
        self.promotions = ranked if candidate.recipe.fully_quantize else ranked + last

    def rules(self, promotions: Sequence[Promotion]) -> list[Rule]:
        furthest: dict[Operator, PromotionKind] = {}
        for promotion in promotions:
            furthest |= {op: max(promotion.kind, furthest.get(op, promotion.kind)) for op in promotion.operators}
        keys: dict[LayerType, set[str]] = defaultdict(set)
        for op, kind in furthest.items():
            if layer_type := self._layer_type(op, kind):
                keys[layer_type].add(op.key)
        rules = [Rule(tensors=frozenset(keys[each]), type=each) for each in LayerType if each in keys]
        wider = frozenset(op.key for p in promotions if p.kind is PromotionKind.WIDER_WEIGHTS for op in p.operators)
        return [*rules, Rule(tensors=wider, weight_bits=8)] if wider else rules

    def _layer_type(self, op: Operator, kind: PromotionKind) -> LayerType | None:
        recipe, kept = self._candidate.recipe, self._kept_in_int16.get(op, 0.0)
        if kind is PromotionKind.WIDER_WEIGHTS:
            return None
        if recipe.fully_quantize:
            return LayerType.INT16 if kept < 1 and not recipe.runtime.obstacle(op, INT16) else None
        plans = self._candidate.plan.operators
        has_kernels = not any(recipe.runtime.obstacle(o, INT16) for o in self._patterns[op].operators if o in plans)
        # The delegate has no int16 kernels, so there float is both finer and far quicker.
        if kind is PromotionKind.INT16 and has_kernels and kept <= _MENDED and not recipe.delegate:
            return LayerType.INT16
        layer_type = LayerType.FLOAT16 if kind is PromotionKind.FLOAT_WEIGHTS else LayerType.WEIGHT_ONLY
        is_small = Layer.of(op, plans[op]) and str(layer_type) not in recipe.runtime.refused_modes
        return layer_type if is_small else LayerType.FLOAT32


def _ranked(promotions: list[Promotion], operators: int, size: int) -> list[Promotion]:
    ranked: list[Promotion] = []
    promoted: set[Operator] = set()
    left = sum((promotion.noise for promotion in promotions), np.zeros(1))

    def cost(promotion: Promotion) -> float:
        return (len(set(promotion.operators) - promoted) + 0.25) / operators + BYTE_WEIGHT * promotion.size / size

    while promotions:
        focus = (left / (left.max() + 1e-300)) ** 2  # The worst outputs count the most.
        ranked.append(promotions.pop(int(np.argmax([each.noise @ focus / cost(each) for each in promotions]))))
        promoted.update(ranked[-1].operators)
        left = np.maximum(left - ranked[-1].noise, 0)
    return ranked


def _measure(candidate: Candidate, unrounded: Reference, patterns: _Patterns) -> Iterator[Promotion]:
    plans, links, params = candidate.plan.operators, Links(candidate.graph), activation_params(candidate)
    layers = [layer for op, plan in plans.items() if (layer := Layer.of(op, plan))]
    layers = [layer for layer in layers if layer.precision.weights is INT4 or not candidate.recipe.fully_quantize]
    chunks = _chunks(_moved_together(candidate, list(params), links, patterns)), _chunks(layers)
    done, total = 0, len(chunks[0]) + len(chunks[1])

    def noise(tensors: list[Tensor], operators: Sequence[Operator]) -> Array:
        nonlocal done
        candidate.model.time_limit.check()
        candidate.model.on_progress("Ranking layers", done := done + 1, total)
        graph = isolated(candidate, {tensor: params[tensor] for tensor in tensors}, operators)
        return np.minimum(list(unrounded.noise(graph).values()), 1e6)

    for groups in chunks[0]:
        tensors = [tensor for group in groups for tensor in group]
        near = dict.fromkeys(each for t in tensors for op in links.users(t) for each in patterns[op].operators)
        operators = tuple(op for op in near if op in plans and op.outputs and plans[op].precision.is_integer)
        kind = PromotionKind.INT16 if any(params[tensor].dtype is INT8 for tensor in tensors) else PromotionKind.FLOAT
        if operators and (kind is PromotionKind.INT16 or not candidate.recipe.fully_quantize):
            yield Promotion(kind, operators, noise(tensors, ()))
    for chunk in chunks[1]:
        narrow, operators = chunk[0].precision.weights is INT4, tuple(layer.op for layer in chunk)
        added = sum(layer.weights.size for layer in chunk) * (0.5 if narrow else 1)
        kind = PromotionKind.WIDER_WEIGHTS if narrow else PromotionKind.FLOAT_WEIGHTS
        yield Promotion(kind, operators, noise([], operators), added)


def _moved_together(
    candidate: Candidate, tensors: list[Tensor], links: Links, patterns: _Patterns
) -> list[list[Tensor]]:
    """The tensors, grouped by the pattern that they lie inside, or else by the parameters that they share."""
    group_of: dict[Tensor, object] = {tensor: group for group in candidate.plan.groups for tensor in group.tensors}
    found: dict[object, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        first, *others = (patterns[op] for op in links.users(tensor))
        is_inside = tensor in links.producer and others and all(each is first for each in others)
        found[first if is_inside else group_of.get(tensor, tensor)].append(tensor)
    return list(found.values())


def _chunks(items: list[_Item]) -> list[list[_Item]]:
    length = len(items) // _MOST_MEASUREMENTS + 1
    return [items[start : start + length] for start in range(0, len(items), length)]
