"""Give each activation and data constant a scale and zero point that cover its range and that kernels accept."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from fqtool.core.base.intervals import Interval, magnitude, union, width
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.kernels.reductions import min_max
from fqtool.core.operators.roles import constant_weights, data_inputs, is_conversion, spec_of
from fqtool.core.operators.spec import Scale
from fqtool.core.planning.plan import ActivationGroup, Precisions
from fqtool.core.planning.ranges import Ranges
from fqtool.core.planning.recipe import Recipe
from fqtool.core.planning.shared_precision import SharedPrecisionGroup

MOST_RATIO = 250  # XNNPACK refuses a kernel that must scale its sums up by 256 or more.
_ROUNDS = 8  # Raising a scale can raise an earlier one through a loop or a variable.


@dataclass(eq=False)
class _SharedParams:
    """Tensors that share one scale and zero point."""

    dtype: DType
    members: list[Hashable]
    interval: Interval | None
    pins: set[QuantParams] = field(default_factory=set)  # What a kernel or training fixed for some member.
    symmetric: bool = False
    least_scale: float = 0.0

    @property
    def pinned(self) -> QuantParams | None:
        """The fixed parameters that cover every member. Without any, the fixed members are requantized."""
        for pin in sorted(self.pins, key=lambda pin: (pin.scale, pin.zero_point)):
            (low, high), interval = pin.interval, self.interval or (0.0, 0.0)
            holds = low - 1.5 * pin.scale <= interval[0] and interval[1] <= high + 1.5 * pin.scale
            if holds and not (self.symmetric and pin.zero_point) and pin.scale >= self.least_scale:
                return pin
        return None

    @property
    def params(self) -> QuantParams:
        interval = self.interval if self.interval and (width(self.interval) or self.least_scale) else (0.0, 1.0)
        return self.pinned or QuantParams.covering(
            interval, self.dtype, symmetric=self.symmetric, least_scale=self.least_scale
        )


class Scales:
    """A tensor that is used in two integer types has parameters for each."""

    def __init__(
        self, links: Links, ranges: Ranges, precisions: Precisions, shared: list[SharedPrecisionGroup], recipe: Recipe
    ):
        self._links, self._ranges, self._precisions = links, ranges, precisions
        self._groups: dict[tuple[Hashable, DType], _SharedParams] = {}
        self._delegate = recipe.delegate
        self.notes: dict[str, Note] = {}
        integer = [op for op, precision in precisions.items() if precision.is_integer]
        self._specs = {
            op: recipe.runtime.placed(op, precisions[op].compute).spec(op.kind) or spec_of(op) for op in integer
        }
        for each in shared:
            self._tie_shared(each)
        for op in sorted(integer, key=lambda op: len(data_inputs(op)) > 1):
            self._tie(op)
        for _ in range(_ROUNDS):
            if not sum(map(self._raise_floor, integer)):
                break

    def of(self, tensor: Tensor, dtype: DType) -> QuantParams:
        """For an activation, or a constant that a subgraph returns."""
        return self._group(tensor, INT8 if dtype is UINT8 else dtype).params.shifted_to(dtype)

    def of_input(self, op: Operator, position: int) -> QuantParams:
        return self._input_group(op, position).params

    def of_output(self, op: Operator, tensor: Tensor) -> QuantParams:
        dtype, fixed = self._precisions[op].compute, self._specs[op].fixed
        return QuantParams(dtype, *fixed[dtype]) if dtype in fixed else self.of(tensor, dtype)

    def free_groups(self) -> list[ActivationGroup]:
        """The groups whose range an algorithm may choose: those without fixed parameters, or constants other than 0."""
        found, zeros = [], {use for use, interval in self._ranges.constants.items() if interval == (0, 0)}
        for group in dict.fromkeys(self._groups.values()):
            members = [member for member in group.members if member not in zeros]
            tensors = [member for member in members if isinstance(member, Tensor) and member.data is None]
            if len(tensors) == len(members) and group.interval and width(group.interval) and not group.pinned:
                symmetric = group.symmetric or group.dtype is INT16
                found.append(ActivationGroup(tensors, group.interval, group.dtype, symmetric))
        return found

    def refused_by_delegate(self) -> list[Operator]:
        """The int8 operators that the delegate would not take with these scales."""

        def scales(op: Operator) -> tuple[list[float], float]:
            inputs = [self.of_input(op, position).scale for position, _ in data_inputs(op)]
            return inputs, self.of_output(op, op.outputs[0]).scale

        if not (delegate := self._delegate):
            return []
        limited = (op for op in self._specs if op.kind in delegate.gains and self._precisions[op].compute is INT8)
        return [op for op in limited if not delegate.takes_scales(op, *scales(op))]

    def _group(self, tensor: Tensor, dtype: DType) -> _SharedParams:
        if (tensor, dtype) not in self._groups:
            interval = self._ranges.activations.get(tensor) if tensor.data is None else min_max(tensor.data)
            self._groups[tensor, dtype] = _SharedParams(dtype, [tensor], interval, set(self._pins(tensor, dtype)))
        return self._groups[tensor, dtype]

    def _pins(self, tensor: Tensor, dtype: DType) -> Iterable[QuantParams]:
        producer = self._links.producer.get(tensor)
        pairs = [op.outputs[0] for op, _ in self._links.consumers(tensor) if is_conversion(op)]
        if producer and is_conversion(producer):
            pairs = producer.present
        elif producer and (fixed := spec_of(producer).fixed.get(dtype)) and self._precisions[producer].compute is dtype:
            return [QuantParams(dtype, *fixed)]
        return [pin for stored in pairs if (pin := QuantParams.of(stored).shifted_to(dtype)).dtype is dtype]

    def _input_group(self, op: Operator, position: int) -> _SharedParams:
        """Each use of a constant is a group of its own, unless the operator hands it on to a subgraph or variable."""
        tensor, dtype, use = op.inputs[position], self._precisions[op].compute, (op, position)
        assert tensor is not None
        if tensor.data is not None and (tensor, dtype) not in self._groups and (use, dtype) not in self._groups:
            self._groups[use, dtype] = _SharedParams(dtype, [use], self._ranges.constants[use])
        return self._groups.get((use, dtype)) or self._group(tensor, dtype)

    def _merge(self, groups: list[_SharedParams]) -> None:
        first, *others = sorted(dict.fromkeys(groups), key=lambda group: -len(group.members))
        for other in others:
            intervals = [interval for interval in (first.interval, other.interval) if interval]
            first.interval = union(intervals) if intervals else None
            first.members += other.members
            first.pins |= other.pins
            first.symmetric |= other.symmetric
            self._groups |= {(member, other.dtype): first for member in other.members}

    def _tie_shared(self, shared: SharedPrecisionGroup) -> None:
        precision = self._precisions.get(shared.operators[0])
        if precision and precision.is_integer:
            for tie in shared.ties:
                self._merge([self._group(tensor, precision.compute) for tensor in tie])

    def _tie(self, op: Operator) -> None:
        spec, dtype = self._specs[op], self._precisions[op].compute
        positions = [position for position, tensor in data_inputs(op) if not tensor.is_variable]
        inputs = [self._input_group(op, position) for position in positions]
        outputs = [self._group(tensor, dtype) for tensor in op.outputs if tensor.dtype is FLOAT32]
        if spec.scale is Scale.SAME and len(inputs) > 1 and outputs:
            inputs = [self._copy_if_coarsened(op, *pair, outputs[0]) for pair in zip(positions, inputs, strict=True)]
        for position, group in zip(positions, inputs, strict=True):
            multiplies = spec.weights and spec.weights.data is not None and position == spec.weights.input
            is_weights = (
                multiplies and spec.weights and (spec.weights.required or constant_weights(op) or self._delegate)
            )
            group.symmetric |= spec.symmetric or bool(is_weights)
        for group in outputs:
            group.symmetric |= spec.symmetric
        tied = {Scale.SAME: inputs + outputs, Scale.SAME_INPUTS: inputs}.get(spec.scale)
        if tied:
            self._merge(tied)

    def _copy_if_coarsened(
        self, op: Operator, position: int, group: _SharedParams, result: _SharedParams
    ) -> _SharedParams:
        """Where joining would cost an input's other readers more than a bit, the operator gets a converted copy."""
        tensors = [member for member in group.members if isinstance(member, Tensor)]
        readers = [reader for tensor in tensors for reader, _ in self._links.consumers(tensor)]
        others = any(spec_of(reader).scale is not Scale.SAME for reader in readers)
        others |= not self._links.outputs.isdisjoint(tensors)
        is_tied = any(spec_of(reader).control or spec_of(reader).accesses_variable for reader in readers)
        loses_a_bit = group.interval and result.interval and 2 * width(group.interval) < width(result.interval)
        if not others or is_tied or not loses_a_bit:
            return group
        copy = self._groups[(op, position), group.dtype] = _SharedParams(group.dtype, [(op, position)], group.interval)
        return copy

    def _raise_floor(self, op: Operator) -> bool:
        """Keep the output's scale within the ratio to the inputs' that every kernel can handle."""
        spec, precision = self._specs[op], self._precisions[op]
        scales = [self.of_input(op, position).scale for position, t in data_inputs(op) if not t.is_variable]
        if not scales or spec.fixed or not op.outputs or op.outputs[0].dtype is not FLOAT32 or spec.scale is Scale.SAME:
            return False
        found, largest_sum = constant_weights(op), 0.0
        if found and found[0].required and found[1].data is not None:
            (where, weights), largest = found, magnitude(min_max(found[1].data))
            terms, bias = math.prod(weights.shape) / max(weights.shape[where.axis], 1), op.input(where.bias)
            term = largest * magnitude(self.of_input(op, where.data or 0).interval)
            offset = 0.0 if bias is None or bias.data is None else magnitude(min_max(bias.data))
            largest_sum = term * math.sqrt(terms) + min(offset, term * terms)  # A larger bias is cut to that.
            scales.append(largest / precision.weights.limits[1])
        multiplies = spec.scale is Scale.PRODUCT or (spec.weights and spec.weights.required)
        floor = (math.prod(scales) if multiplies else max(scales) if spec.scale is Scale.SUM else 0.0) / MOST_RATIO
        floor = max(floor, max(scales) / spec.gain, largest_sum / 2**30)  # Sums are scaled before they are clamped.
        if precision.compute in spec.squared_gain:
            floor = max(scales) ** 2 / spec.squared_gain[precision.compute]
        group, name = self._group(op.outputs[0], precision.compute), op.outputs[0].name
        if group.interval and not width(group.interval) and not group.pins and not group.least_scale:
            self.notes[name] = Note(f'"{name}" is zero on every calibration sample; it takes the scale of its input.')
            group.least_scale = max(scales[0], floor)
            return True
        if group.params.scale >= floor * 0.999:
            return False
        width_bits = "16" if precision.compute is INT16 else "8"
        text = f'widened the range of "{name}": the {width_bits}-bit {op.label} cannot scale its inputs up that far.'
        group.least_scale, self.notes[name] = floor, self.notes.get(name) or Note(text)
        return True
