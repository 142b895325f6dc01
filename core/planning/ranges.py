"""The range that each tensor's encoding has to cover: what was observed, less what nothing downstream can see."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fqtool.core.base.intervals import UNBOUNDED, Range, clamp, hull, magnitude, union, width
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import SENTINEL, Extremes
from fqtool.core.graph.dtypes import FLOAT32, INT8, DType
from fqtool.core.graph.links import Links, activations
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.params import Encoding
from fqtool.core.kernels.reductions import min_max
from fqtool.core.operators.roles import data_inputs, is_conversion, normalizes, spec_of
from fqtool.core.operators.spec import Flow, Scale
from fqtool.core.planning.range_propagation import MONOTONE_ACTIVATIONS, passed_back, passed_on
from fqtool.core.planning.recipe import Recipe

_DRASTIC = 32  # Plain min/max is overruled only where that makes the steps this many times finer.
_RANKINGS = ("ARG_MAX", "ARG_MIN", "TOPK_V2")
_GAP = 8  # Ordinary values stay this far under the least sentinel, unless the large ones are ordinary too.


@dataclass
class Ranges:
    activations: dict[Tensor, Range] = field(default_factory=dict)  # Lacks those that no sample reached.
    constants: dict[tuple[Operator, int], Range] = field(default_factory=dict)  # For each use, which has its own copy.
    visible: dict[Tensor, Range] = field(default_factory=dict)  # Where that is less than what was observed.
    swamped: set[Tensor] = field(default_factory=set)  # Those in which a sentinel that matters drowns the rest.
    notes: list[Note] = field(default_factory=list)

    def of_input(self, op: Operator, position: int) -> Range | None:
        tensor = op.inputs[position]
        return self.constants.get((op, position)) or (self.activations.get(tensor) if tensor else None)


def find_ranges(
    graph: Graph,
    links: Links,
    observed: Mapping[str, Extremes],
    recipe: Recipe,
    thorough: bool,
) -> Ranges:
    """Unless `thorough`, only drastic cuts are made."""
    finder = _Finder(graph, links, observed, recipe, thorough)
    finder.follow_sentinels(graph)
    for subgraph in graph.subgraphs:
        for op in reversed(subgraph.operators):
            finder.look_back(op)
        for tensor in subgraph.inputs:
            finder.settle(tensor)
    ranges = finder.ranges
    ranges.activations |= finder.fixed
    for op in graph.operators():
        finder.look_ahead(op)
    ranges.swamped = {tensor for tensor in finder.masked if finder.is_swamped(tensor)}
    return ranges


class _Finder:
    def __init__(self, graph: Graph, links: Links, observed: Mapping[str, Extremes], recipe: Recipe, thorough: bool):
        self._links, self._extremes, self._recipe, self._thorough = links, observed, recipe, thorough
        self._seen_by: dict[tuple[Operator, int], Range] = {}  # The cuts that are made.
        self._seeable_by: dict[tuple[Operator, int], Range] = {}  # All that could be.
        self.masked: set[Tensor] = set()  # Those that a sentinel reaches.
        self._capped: set[Tensor] = set()  # Those that stay under what was observed, once inputs are rounded.
        self.ranges = Ranges()
        self.fixed: dict[Tensor, Range] = {}
        for tensor in activations(graph):
            if (found := observed.get(tensor.key)) and found.low <= found.high:
                self.ranges.activations[tensor] = (found.low, found.high)
            producer = links.producer.get(tensor)
            if span := recipe.fixed_range(producer.label if producer else None, tensor):
                self.fixed[tensor] = self.ranges.activations[tensor] = span
        for op in graph.operators():
            for position, tensor in data_inputs(op):
                if tensor.data is not None:
                    self.ranges.constants[op, position] = min_max(tensor.data)

    def follow_sentinels(self, graph: Graph) -> None:
        """Find the tensors that sentinels reach, and leave room for a mask that no sample happened to switch on."""
        found = self.ranges.activations
        unseen: set[Tensor] = set()
        self.masked = {tensor for tensor in self._links.inputs if self.is_swamped(tensor)}
        for op in graph.operators():
            marks = [t for t in op.present if t in self.masked or _holds_sentinel(op, t)]
            if not marks:
                continue
            is_new = any(t.data is not None and t.data.size == 1 for t in marks) and self._switch_on(op)
            spans = [span for position, _ in data_inputs(op) if (span := self.ranges.of_input(op, position))]
            given = passed_on(op, spans) if spans and (is_new or not unseen.isdisjoint(marks)) else None
            for tensor in (tensor for tensor in op.outputs if tensor in found and tensor not in self.fixed):
                if given and magnitude(found[tensor]) < SENTINEL <= magnitude(given):
                    found[tensor] = union([found[tensor], *((end, end) for end in given if abs(end) >= SENTINEL)])
                    unseen.add(tensor)
                if magnitude(found[tensor]) >= SENTINEL:
                    self.masked.add(tensor)

    def _switch_on(self, op: Operator) -> bool:
        """Whether the samples decide if the operator lets its sentinel through. A mask of only zeros gets its one."""
        switch = next((tensor for tensor in op.present if tensor.data is None), None)
        if spec_of(op).flow is not Flow.MULTIPLIES:
            return spec_of(op).flow is Flow.MOVES and switch is not None and switch.dtype is not FLOAT32
        if switch is None or self.ranges.activations.get(switch) != (0, 0):
            return False
        producer, one = self._links.producer.get(switch), 1.0
        if producer and len(operands := data_inputs(producer)) == 2:  # Such as 1 - keep, or keep - 1.
            given = passed_on(producer, [(0.0, 0.0) if t.data is None else min_max(t.data) for _, t in operands])
            one = -1.0 if given == (-1, -1) else 1.0
        self.ranges.activations[switch] = hull((0.0, one))
        return True

    def is_swamped(self, tensor: Tensor) -> bool:
        span, seen = self.ranges.activations.get(tensor), self._extremes.get(tensor.key)
        return bool(span and seen and 0 < seen.ordinary * _GAP < SENTINEL <= magnitude(span))

    def _bounds(self, tensor: Tensor, by_use: dict[tuple[Operator, int], Range]) -> Range:
        uses = [by_use.get(use, UNBOUNDED) for use in self._links.consumers(tensor)]
        if tensor in self._links.outputs or not uses:
            uses.append(self._recipe.output_range.get(tensor.key, UNBOUNDED))
        return self.fixed.get(tensor) or union(uses)

    def settle(self, tensor: Tensor) -> Range:
        """Cut a tensor to what its consumers, which have all been visited, can see, and return those bounds."""
        bounds, span = self._bounds(tensor, self._seen_by), self.ranges.activations.get(tensor)
        if span and width(clamp(span, least := self._bounds(tensor, self._seeable_by))) * _DRASTIC < width(span):
            bounds = clamp(bounds, least)
        if span is None and math.isfinite(width(bounds)) and self._is_learned(tensor):
            self.ranges.activations[tensor] = bounds
        elif span and (clamp(span, bounds) != span or tensor in self.fixed):
            self.ranges.activations[tensor], self.ranges.visible[tensor] = clamp(span, bounds), bounds
        return bounds

    def _is_learned(self, tensor: Tensor) -> bool:
        return tensor not in self._links.outputs and all(
            is_conversion(op) or (spec_of(op).flow in (Flow.MOVES, Flow.PICKS) and self._is_learned(op.outputs[0]))
            for op, _ in self._links.consumers(tensor)
        )

    def look_back(self, op: Operator) -> None:
        """Work out what the operator can see of each input."""
        after = union([self.settle(tensor) for tensor in op.outputs] or [UNBOUNDED])
        seeable = union([self._bounds(tensor, self._seeable_by) for tensor in op.outputs] or [UNBOUNDED])
        for position, tensor in data_inputs(op):
            span, bounds = self.ranges.of_input(op, position), self._passed_back(op, position, after)
            least = bounds
            if span:
                least = clamp(self._passed_back(op, position, seeable), self._own_bounds(op, tensor))
                drastic = width(clamp(span, least)) * _DRASTIC < width(clamp(span, bounds))
                bounds = least if drastic or self._thorough else bounds
                if drastic and magnitude(span) >= SENTINEL:
                    self._note(tensor, span, clamp(span, least), f"{op.label} cannot tell the difference")
                if tensor.data is not None:
                    self.ranges.constants[op, position] = clamp(span, bounds)
            self._seen_by[op, position], self._seeable_by[op, position] = bounds, least

    def _own_bounds(self, op: Operator, tensor: Tensor) -> Range:
        """What the operator ignores whatever follows it."""
        spec, seen = spec_of(op), self._extremes.get(tensor.key)
        results = [span for each in op.outputs if (span := self.ranges.activations.get(each))]
        compute = self._recipe.style(op).compute
        resolution = math.log(512 if compute is INT8 else 131072)  # Of half an output step.
        if spec.saturates:
            return -resolution / spec.saturates - 1, resolution / spec.saturates + 1
        if spec.flow is Flow.PICKS and results and op.option("fusedActivationFunction") in MONOTONE_ACTIVATIONS:
            return union([results[0], (0.0, 0.0)])
        if normalizes(op) and seen and math.isfinite(seen.least_peak) and op.option("beta", 1.0) > 0:
            if spec.flow is Flow.NORMALIZES:
                depth = (resolution + math.log(max([2, *tensor.shape[-1:]]))) / op.option("beta", 1.0)
                return seen.least_peak - depth, math.inf
            if compute in spec.fixed:
                return seen.least_peak + Encoding(compute, *spec.fixed[compute]).span[0], math.inf
        if op.kind == "EXP" and results and 0 < results[0][1] < math.inf:
            return math.log(results[0][1]) - resolution - 1, math.inf
        drops = spec.flow is Flow.MOVES or op.kind in _RANKINGS
        if drops and seen and self.is_swamped(tensor) and all(magnitude(span) < SENTINEL for span in results):
            return -1.25 * seen.ordinary, 1.25 * seen.ordinary  # A sentinel still ranks past every real value.
        return spec.visible

    def _passed_back(self, op: Operator, position: int, after: Range) -> Range:
        if is_conversion(op):
            return Encoding.of(op.outputs[0]).span
        other = self.ranges.of_input(op, 1 - position) if len(op.inputs) == 2 else None
        return passed_back(op, position, self.ranges.of_input(op, position), other, after)

    def look_ahead(self, op: Operator) -> None:
        """Narrow the outputs to what the inputs, as they will be stored, can give."""
        spec, found = spec_of(op), self.ranges.activations
        if op.kind == "DEQUANTIZE" and is_conversion(op):
            found[op.outputs[0]] = Encoding.of(op.present[0]).span
        known = [span for position, _ in data_inputs(op) if (span := self.ranges.of_input(op, position))]
        if not known or len(known) < len(data_inputs(op)):
            return
        for tensor in (tensor for tensor in op.outputs if tensor not in self.fixed):
            span = found.get(tensor)
            if span and not self._capped.isdisjoint(op.present) and (given := passed_on(op, known)):
                if clamp(span, given) != span:
                    found[tensor], self.ranges.visible[tensor] = clamp(span, given), given
                    self._capped.add(tensor)
            elif spec.scale is Scale.SAME and (spec.flow is not Flow.OPAQUE or not spec.symmetric):
                given = union([*known, (0.0, 0.0)])
                found[tensor] = clamp(span or given, given)
            elif spec.fixed and span is None:
                found[tensor] = Encoding(INT8, *spec.fixed[INT8]).span
            elif span and tensor in self.masked and (compute := self._recipe.style(op).compute) in spec.fixed:
                held = Encoding(compute, *spec.fixed[compute]).span
                found[tensor], self.ranges.visible[tensor] = clamp(span, held), held
            elif spec.pole and span and (compute := self._input_type(op)) is not FLOAT32:
                most = (Encoding.covering(known[0], compute).scale / 2) ** -spec.pole
                if span[1] > most > span[0]:
                    found[tensor], self.ranges.visible[tensor] = (span[0], most), (-math.inf, most)
                    self._capped.add(tensor)
                    self._note(
                        tensor, span, found[tensor], f"larger values need an input of {op.label} that rounds to 0"
                    )

    def _input_type(self, op: Operator) -> DType:
        """Even a float operator reads rounded values if an integer one wrote them."""
        own, producer = self._recipe.style(op).compute, self._links.producer.get(op.present[0])
        return self._recipe.style(producer).compute if own is FLOAT32 and producer else own

    def _note(self, tensor: Tensor, before: Range, after: Range, why: str) -> None:
        spans = [f"[{low:.4g}, {high:.4g}]" for low, high in (before, after)]
        self.ranges.notes.append(Note(f'narrowed "{tensor.name}" from {spans[0]} to {spans[1]}: {why}.'))


def _holds_sentinel(op: Operator, tensor: Tensor) -> bool:
    """Whether it is a constant with a huge value. A layer's bias may be one: converters fold masks into it."""
    where = spec_of(op).weights
    if tensor.data is None or tensor.dtype is not FLOAT32 or (where and tensor is op.input(where.input)):
        return False
    return tensor.data.size > 0 and magnitude(min_max(tensor.data)) >= SENTINEL
