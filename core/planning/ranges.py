"""The range to quantize each tensor over: the observed one, clipped to the effective range of its consumers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fqtool.core.base.intervals import UNBOUNDED, Interval, clamp, hull, magnitude, union, width
from fqtool.core.base.notes import Note
from fqtool.core.calibration.statistics import SENTINEL, TensorStats
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, DType
from fqtool.core.graph.links import Links, activations
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.kernels.reductions import min_max
from fqtool.core.operators.roles import MONOTONE_ACTIVATIONS, data_inputs, fused_bounds, is_conversion, spec_of
from fqtool.core.operators.spec import Flow, Scale
from fqtool.core.passes.elementwise import ElementwiseFunction, find_functions
from fqtool.core.planning.function_ranges import effective_ranges
from fqtool.core.planning.range_propagation import propagate_backward, propagate_forward
from fqtool.core.planning.recipe import Recipe

_DRASTIC = 32  # Without `clip_all`, min/max is clipped only where that makes the scale this many times finer.
_INT8_TOLERANCE, _FINE_TOLERANCE = 2.0**-12, 2.0**-20  # Of a range: 1/16 LSB, in int8 and in int16.
_GAP = 8  # Ordinary values stay this far under the least sentinel, unless the large ones are ordinary too.


@dataclass
class Ranges:
    activations: dict[Tensor, Interval] = field(default_factory=dict)  # Lacks those that no sample reached.
    constants: dict[tuple[Operator, int], Interval] = field(default_factory=dict)  # Each use has its own copy.
    effective: dict[Tensor, Interval] = field(default_factory=dict)  # Where that is less than what was observed.
    sentinel_dominated: set[Tensor] = field(default_factory=set)  # A sentinel that cannot be clipped sets their range.
    anticipated: set[Tensor] = field(default_factory=set)  # Their range has room for a mask that no sample switched on.
    notes: list[tuple[Tensor, Note]] = field(default_factory=list)

    def of_input(self, op: Operator, position: int) -> Interval | None:
        tensor = op.inputs[position]
        return self.constants.get((op, position)) or (self.activations.get(tensor) if tensor else None)


def find_ranges(
    graph: Graph, links: Links, observed: Mapping[str, TensorStats], recipe: Recipe, clip_all: bool
) -> Ranges:
    """Propagate effective ranges backwards through the graph, then the resulting ranges forwards."""
    propagation = _RangePropagation(graph, links, observed, recipe, clip_all)
    propagation.follow_sentinels(graph)
    for subgraph in graph.subgraphs:
        functions = {function.operators[-1]: function for function in find_functions(subgraph)}
        for op in reversed(subgraph.operators):
            if op in functions:
                propagation.enter(functions[op])
            propagation.backward(op)
        for tensor in subgraph.inputs:
            propagation.settle(tensor)
    ranges = propagation.ranges
    ranges.activations |= propagation.fixed
    for op in graph.operators():
        propagation.forward(op)
    ranges.sentinel_dominated = {tensor for tensor in propagation.masked if propagation.is_sentinel_dominated(tensor)}
    return ranges


class _RangePropagation:
    def __init__(self, graph: Graph, links: Links, observed: Mapping[str, TensorStats], recipe: Recipe, clip_all: bool):
        self._links, self._observed, self._recipe, self._clip_all = links, observed, recipe, clip_all
        self._applied_bounds: dict[tuple[Operator, int], Interval] = {}  # For each use of a tensor.
        self._tightest_bounds: dict[tuple[Operator, int], Interval] = {}  # The same, as with `clip_all`.
        self._function_bounds: dict[tuple[Operator, Tensor], Interval] = {}  # For uses in elementwise functions.
        self.masked: set[Tensor] = set()  # Those that a sentinel reaches.
        self._capped: set[Tensor] = set()  # Those that stay under what was observed, once inputs are rounded.
        self.ranges = Ranges()
        self.fixed: dict[Tensor, Interval] = {}
        for tensor in activations(graph):
            if (found := observed.get(tensor.key)) and found.low <= found.high:
                self.ranges.activations[tensor] = (found.low, found.high)
            producer = links.producer.get(tensor)
            if interval := recipe.fixed_range(producer.label if producer else None, tensor):
                self.fixed[tensor] = self.ranges.activations[tensor] = interval
        for op in graph.operators():
            for position, tensor in data_inputs(op):
                if tensor.data is not None:
                    self.ranges.constants[op, position] = min_max(tensor.data)

    def follow_sentinels(self, graph: Graph) -> None:
        """Find the tensors that sentinels reach, and leave room for a mask that no sample happened to switch on."""
        found = self.ranges.activations
        unseen = self.ranges.anticipated
        self.masked = {tensor for tensor in self._links.inputs if self.is_sentinel_dominated(tensor)}
        for op in graph.operators():
            marks = [t for t in op.present if t in self.masked or _holds_sentinel(op, t)]
            if not marks:
                continue
            is_new = any(t.data is not None and t.data.size == 1 for t in marks) and self._switch_on(op)
            intervals = [each for position, _ in data_inputs(op) if (each := self.ranges.of_input(op, position))]
            given = propagate_forward(op, intervals) if intervals and (is_new or not unseen.isdisjoint(marks)) else None
            for tensor in (tensor for tensor in op.outputs if tensor in found and tensor not in self.fixed):
                if given and magnitude(found[tensor]) < SENTINEL <= magnitude(given):
                    found[tensor] = union([found[tensor], *((end, end) for end in given if abs(end) >= SENTINEL)])
                    unseen.add(tensor)
                if magnitude(found[tensor]) >= SENTINEL:
                    self.masked.add(tensor)

    def _switch_on(self, op: Operator) -> bool:
        """Whether the samples decide if the sentinel gets through. A mask that was always 0 is widened to reach 1."""
        switch = next((tensor for tensor in op.present if tensor.data is None), None)
        if spec_of(op).flow is not Flow.MULTIPLIES:
            return spec_of(op).flow is Flow.MOVES and switch is not None and switch.dtype is not FLOAT32
        if switch is None or self.ranges.activations.get(switch) != (0, 0):
            return False
        producer, one = self._links.producer.get(switch), 1.0
        if producer and len(operands := data_inputs(producer)) == 2:  # Such as 1 - keep, or keep - 1.
            at_zero = [(0.0, 0.0) if t.data is None else min_max(t.data) for _, t in operands]
            one = -1.0 if propagate_forward(producer, at_zero) == (-1, -1) else 1.0
        self.ranges.activations[switch] = hull((0.0, one))
        self.ranges.anticipated.add(switch)
        return True

    def is_sentinel_dominated(self, tensor: Tensor) -> bool:
        interval, seen = self.ranges.activations.get(tensor), self._observed.get(tensor.key)
        return bool(interval and seen and 0 < seen.ordinary * _GAP < SENTINEL <= magnitude(interval))

    def _bounds(self, tensor: Tensor, by_use: dict[tuple[Operator, int], Interval]) -> Interval:
        uses = [by_use.get(use, UNBOUNDED) for use in self._links.consumers(tensor)]
        if tensor in self._links.outputs or not uses:
            uses.append(self._recipe.output_range.get(tensor.key, UNBOUNDED))
        return self.fixed.get(tensor) or union(uses)

    def settle(self, tensor: Tensor) -> Interval:
        """Clip a tensor to the effective range of its consumers, which have all been visited, and return that."""
        bounds, interval = self._bounds(tensor, self._applied_bounds), self.ranges.activations.get(tensor)
        least = self._bounds(tensor, self._tightest_bounds)
        if interval and width(clamp(interval, least)) * _DRASTIC < width(interval):
            bounds = clamp(bounds, least)
        if interval is None and math.isfinite(width(bounds)) and self._is_learned(tensor):
            self.ranges.activations[tensor] = bounds
        elif interval and (clamp(interval, bounds) != interval or tensor in self.fixed):
            self.ranges.activations[tensor], self.ranges.effective[tensor] = clamp(interval, bounds), bounds
        return bounds

    def _is_learned(self, tensor: Tensor) -> bool:
        return tensor not in self._links.outputs and all(
            is_conversion(op) or (spec_of(op).flow in (Flow.MOVES, Flow.PICKS) and self._is_learned(op.outputs[0]))
            for op, _ in self._links.consumers(tensor)
        )

    def enter(self, function: ElementwiseFunction) -> None:
        """Work out what its operators can see together, before they are visited one by one."""
        found, tensors = self.ranges.activations, function.tensors
        is_int8 = all(self._recipe.precision(op).compute is INT8 for op in function.operators)
        exits = {n: found.get(tensors[n], (0.0, 0.0)) for n in function.exits(self._links)}
        interval = found.get(tensors[0], UNBOUNDED)
        # Beside a sentinel, any error would look small.
        if not math.isfinite(width(interval)) or any(magnitude(each) >= SENTINEL for n, each in exits.items() if n):
            return
        share = _INT8_TOLERANCE if is_int8 else _FINE_TOLERANCE
        seen = {n: clamp(each, self._bounds(tensors[n], self._tightest_bounds)) for n, each in exits.items()}
        tolerances = tuple((n, share * width(each)) for n, each in seen.items())
        for position, bounds in effective_ranges(function.steps, interval, tolerances).items():
            if any(spec_of(op).scale is Scale.SAME_INPUTS for op, _ in self._links.consumers(tensors[position])):
                bounds = union([bounds, (-1.0, 1.0)])  # The comparisons have no kernel for a tiny scale.
            self._function_bounds |= {(op, tensors[position]): bounds for op in function.operators}

    def backward(self, op: Operator) -> None:
        """Work out the effective range of each input."""
        after = union([self.settle(tensor) for tensor in op.outputs] or [UNBOUNDED])
        tightest = union([self._bounds(tensor, self._tightest_bounds) for tensor in op.outputs] or [UNBOUNDED])
        tightest = clamp(tightest, fused_bounds(op))
        for position, tensor in data_inputs(op):
            interval, bounds = self.ranges.of_input(op, position), self._propagate_backward(op, position, after)
            least = bounds
            if interval:
                least = clamp(self._propagate_backward(op, position, tightest), self._own_bounds(op, tensor))
                least = clamp(least, self._function_bounds.get((op, tensor), UNBOUNDED))
                drastic = width(clamp(interval, least)) * _DRASTIC < width(clamp(interval, bounds))
                bounds = least if drastic or self._clip_all else bounds
                if drastic and magnitude(interval) >= SENTINEL:
                    self._note(tensor, interval, clamp(interval, least), f"{op.label} cannot tell the difference")
                if tensor.data is not None:
                    self.ranges.constants[op, position] = clamp(interval, bounds)
            self._applied_bounds[op, position], self._tightest_bounds[op, position] = bounds, least

    def _own_bounds(self, op: Operator, tensor: Tensor) -> Interval:
        """The effective range that the operator itself sets, whatever follows it."""
        spec, seen = spec_of(op), self._observed.get(tensor.key)
        results = [interval for each in op.outputs if (interval := self.ranges.activations.get(each))]
        compute = self._recipe.precision(op).compute
        resolution = math.log(512 if compute is INT8 else 131072)  # Of half an output LSB.
        if spec.saturates:
            return -resolution / spec.saturates - 1, resolution / spec.saturates + 1
        if spec.flow is Flow.PICKS and results and op.option("fusedActivationFunction") in MONOTONE_ACTIVATIONS:
            return union([results[0], (0.0, 0.0)])
        if spec.selects and results and seen and tensor not in self.masked:  # What it never picks.
            low, high = union([results[0], (0.0, 0.0)])
            return low if seen.low < low else -math.inf, high if seen.high > high else math.inf
        if spec.shift_invariant and seen and math.isfinite(seen.least_peak) and op.option("beta", 1.0) > 0:
            if spec.flow is Flow.NORMALIZES:
                depth = (resolution + math.log(max([2, *tensor.shape[-1:]]))) / op.option("beta", 1.0)
                return seen.least_peak - depth, math.inf
            if compute in spec.fixed:
                return seen.least_peak + QuantParams(compute, *spec.fixed[compute]).interval[0], math.inf
        if spec.exponential and results and 0 < results[0][1] < math.inf:
            return math.log(results[0][1]) - resolution - 1, math.inf
        drops = spec.flow is Flow.MOVES or spec.ranks
        if drops and seen and self.is_sentinel_dominated(tensor) and all(magnitude(x) < SENTINEL for x in results):
            return -1.25 * seen.ordinary, 1.25 * seen.ordinary  # A sentinel still ranks past every real value.
        return spec.effective_range

    def _propagate_backward(self, op: Operator, position: int, after: Interval) -> Interval:
        if is_conversion(op):
            return QuantParams.of(op.outputs[0]).interval
        other = self.ranges.of_input(op, 1 - position) if len(op.inputs) == 2 else None
        return propagate_backward(op, position, self.ranges.of_input(op, position), other, after)

    def forward(self, op: Operator) -> None:
        """Narrow the outputs' ranges to what the quantized inputs can give."""
        spec, found = spec_of(op), self.ranges.activations
        if is_conversion(op) and op.outputs[0].dtype is FLOAT32:
            held = QuantParams.of(op.present[0]).interval
            is_wide = op.present[0].dtype is INT16 and op.outputs[0] in found  # Too wide for an int8 reader.
            found[op.outputs[0]] = clamp(found[op.outputs[0]], held) if is_wide else held
        known = [interval for position, _ in data_inputs(op) if (interval := self.ranges.of_input(op, position))]
        if not known or len(known) < len(data_inputs(op)):
            return
        for tensor in (tensor for tensor in op.outputs if tensor not in self.fixed):
            interval = found.get(tensor)
            if interval and not self._capped.isdisjoint(op.present) and (given := propagate_forward(op, known)):
                if clamp(interval, given) != interval:
                    found[tensor], self.ranges.effective[tensor] = clamp(interval, given), given
                    self._capped.add(tensor)
            elif spec.scale is Scale.SAME and (spec.flow is not Flow.OPAQUE or not spec.symmetric):
                given = union([*known, (0.0, 0.0)])
                found[tensor] = clamp(interval or given, given)
            elif spec.fixed and interval is None:
                found[tensor] = QuantParams(INT8, *spec.fixed[INT8]).interval
            elif interval and tensor in self.masked and (compute := self._recipe.precision(op).compute) in spec.fixed:
                held = QuantParams(compute, *spec.fixed[compute]).interval
                found[tensor], self.ranges.effective[tensor] = clamp(interval, held), held
            elif spec.pole and interval and (compute := self._input_type(op)) is not FLOAT32:
                most = (QuantParams.covering(known[0], compute).scale / 2) ** -spec.pole
                if interval[1] > most > interval[0]:
                    found[tensor], self.ranges.effective[tensor] = (interval[0], most), (-math.inf, most)
                    self._capped.add(tensor)
                    self._note(
                        tensor, interval, found[tensor], f"larger values need an input of {op.label} that rounds to 0"
                    )

    def _input_type(self, op: Operator) -> DType:
        """Even a float operator reads rounded values if an integer one wrote them."""
        own, producer = self._recipe.precision(op).compute, self._links.producer.get(op.present[0])
        return self._recipe.precision(producer).compute if own is FLOAT32 and producer else own

    def _note(self, tensor: Tensor, before: Interval, after: Interval, why: str) -> None:
        intervals = [f"[{low:.4g}, {high:.4g}]" for low, high in (before, after)]
        note = Note(f'narrowed "{tensor.name}" from {intervals[0]} to {intervals[1]}: {why}.')
        self.ranges.notes.append((tensor, note))


def _holds_sentinel(op: Operator, tensor: Tensor) -> bool:
    """Whether it is a constant with a huge value. A layer's bias may be one: converters fold masks into it."""
    where = spec_of(op).weights
    if tensor.data is None or tensor.dtype is not FLOAT32 or (where and tensor is op.input(where.input)):
        return False
    return tensor.data.size > 0 and magnitude(min_max(tensor.data)) >= SENTINEL
