"""Rank what could be made more precise by the noise that it would remove for what it would cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeVar

import numpy as np

from fqtool.core.algorithms.analysis.isolation import encodings, isolated
from fqtool.core.algorithms.candidate import Design
from fqtool.core.graph.dtypes import FLOAT32, INT4, INT8, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Operator, Tensor
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.recipe import LayerType, Rule
from fqtool.core.quantization.weights import Layer

_MOST_MEASUREMENTS = 128  # Of activations, and of weights. A longer model is measured in stretches.
_BYTE_WEIGHT = 3.0  # Doubling the file costs as much as moving every operator this many times.

_Item = TypeVar("_Item")


class Step(IntEnum):
    """What a move does to its operators."""

    WIDER_WEIGHTS = 1  # From 4 bits to 8.
    INT16 = 2
    FLOAT = 3  # With integer weights.
    FLOAT_WEIGHTS = 4


@dataclass(frozen=True)
class Move:
    step: Step
    operators: tuple[Operator, ...]
    noise: Array  # That it removes from each output and slice, as a share of the signal.
    size: float = 0.0  # The bytes that it adds.


def rank_moves(design: Design, reference: Reference, size: int) -> list[Move]:
    """Every move that the recipe allows, the most worthwhile first."""
    moves = list(_measure(design, reference))
    ranked: list[Move] = []
    moved: set[Operator] = set()
    left = sum((move.noise for move in moves), np.zeros(1))
    while moves:
        focus = (left / (left.max() + 1e-300)) ** 2  # The worst outputs count the most.
        costs = [
            (len(set(move.operators) - moved) + 0.25) / len(design.plan.steps) + _BYTE_WEIGHT * move.size / size
            for move in moves
        ]
        ranked.append(
            moves.pop(int(np.argmax([move.noise @ focus / cost for move, cost in zip(moves, costs, strict=True)])))
        )
        moved.update(ranked[-1].operators)
        left = np.maximum(left - ranked[-1].noise, 0)
    if design.recipe.fully_quantize:
        return ranked
    # What is left once all that is done: saturation in int16, and the noise of weights that went from 4 bits to 8.
    further = {Step.INT16: Step.FLOAT, Step.WIDER_WEIGHTS: Step.FLOAT_WEIGHTS}
    return ranked + [
        replace(move, step=further[move.step], noise=0 * move.noise) for move in ranked if move.step in further
    ]


def rules_for(design: Design, moves: Sequence[Move]) -> list[Rule]:
    steps: dict[Operator, Step] = {}
    for move in moves:
        steps |= {op: max(move.step, steps.get(op, move.step)) for op in move.operators}
    keys: dict[LayerType, set[str]] = defaultdict(set)
    for op, step in steps.items():
        if kind := _layer_type(design, op, step):
            keys[kind].add(op.key)
    rules = [Rule(tensors=frozenset(keys[kind]), type=kind) for kind in LayerType if kind in keys]
    wider = frozenset(op.key for move in moves if move.step is Step.WIDER_WEIGHTS for op in move.operators)
    return [*rules, Rule(tensors=wider, weight_bits=8)] if wider else rules


def _layer_type(design: Design, op: Operator, step: Step) -> LayerType | None:
    recipe = design.recipe
    if step is Step.WIDER_WEIGHTS:
        return None
    if step is Step.INT16 and not recipe.runtime.obstacle(op, INT16):
        return LayerType.INT16
    if recipe.fully_quantize:
        return None
    kind = LayerType.FLOAT16 if step is Step.FLOAT_WEIGHTS else LayerType.WEIGHT_ONLY
    has_weights = Layer.of(op, design.plan.steps[op])
    return kind if has_weights and str(kind) not in recipe.runtime.refused_modes else LayerType.FLOAT32


def _measure(design: Design, reference: Reference) -> Iterator[Move]:
    steps, links, grids = design.plan.steps, Links(design.graph), encodings(design)
    layers = [layer for op, step in steps.items() if (layer := Layer.of(op, step))]
    layers = [layer for layer in layers if layer.style.weights is INT4 or not design.recipe.fully_quantize]
    stretches = _stretches(_sharing(design, list(grids))), _stretches(layers)
    done, total = 0, len(stretches[0]) + len(stretches[1])
    unrounded = reference.against(design.graph)

    def noise(tensors: list[Tensor], operators: Sequence[Operator]) -> Array:
        nonlocal done
        design.job.on_progress("Ranking layers", done := done + 1, total)
        graph = isolated(design, {tensor: grids[tensor] for tensor in tensors}, operators)
        return np.minimum(list(unrounded.noise(unrounded.run(graph)).values()), 1e6)

    for groups in stretches[0]:
        tensors = [tensor for group in groups for tensor in group]
        near = [op for t in tensors for op in (links.producer.get(t), *(reader for reader, _ in links.consumers(t)))]
        operators = tuple(
            op for op in dict.fromkeys(near) if op in steps and op.outputs and steps[op].style.compute is not FLOAT32
        )
        step = Step.INT16 if any(grids[tensor].dtype is INT8 for tensor in tensors) else Step.FLOAT
        if operators and (step is Step.INT16 or not design.recipe.fully_quantize):
            yield Move(step, operators, noise(tensors, ()))
    for stretch in stretches[1]:
        narrow, operators = stretch[0].style.weights is INT4, tuple(layer.op for layer in stretch)
        added = sum(layer.weights.size for layer in stretch) * (0.5 if narrow else 1)
        yield Move(Step.WIDER_WEIGHTS if narrow else Step.FLOAT_WEIGHTS, operators, noise([], operators), added)


def _sharing(design: Design, tensors: list[Tensor]) -> list[list[Tensor]]:
    """The tensors, with those that share an encoding together."""
    group_of: dict[Tensor, object] = {tensor: group for group in design.plan.groups for tensor in group.tensors}
    found: dict[object, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        found[group_of.get(tensor, tensor)].append(tensor)
    return list(found.values())


def _stretches(items: list[_Item]) -> list[list[_Item]]:
    length = len(items) // _MOST_MEASUREMENTS + 1
    return [items[start : start + length] for start in range(0, len(items), length)]
