"""Give each activation and data constant an encoding that covers its range and that the kernels accept."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from fqtool.core.base.intervals import Range, magnitude, union, width
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.graph.params import Encoding
from fqtool.core.kernels.reductions import min_max
from fqtool.core.operators.roles import constant_weights, data_inputs, is_conversion, spec_of
from fqtool.core.operators.spec import Scale
from fqtool.core.operators.target import Target
from fqtool.core.planning.plan import Group, Style
from fqtool.core.planning.ranges import Ranges
from fqtool.core.planning.shared_precision import Bond

MOST_RATIO = 250  # XNNPACK refuses a kernel that must scale its sums up by 256 or more.
_MOST_SQUARED_RATIO = 4000  # At 4096, the int8 SQUARED_DIFFERENCE aborts the process.
_ROUNDS = 8  # Raising a scale can raise an earlier one through a loop or a variable.


@dataclass(eq=False)
class _Group:
    """Tensors that share one encoding."""

    dtype: DType
    members: list[Hashable]
    span: Range | None
    pins: set[Encoding] = field(default_factory=set)  # What a kernel or training fixed for some member.
    symmetric: bool = False
    least_scale: float = 0.0

    @property
    def pinned(self) -> Encoding | None:
        """The pin that holds every member. Without one, the pinned members are converted to and fro."""
        for pin in sorted(self.pins, key=lambda pin: (pin.scale, pin.zero_point)):
            (low, high), span = pin.span, self.span or (0.0, 0.0)
            holds = low - 1.5 * pin.scale <= span[0] and span[1] <= high + 1.5 * pin.scale
            if holds and not (self.symmetric and pin.zero_point) and pin.scale >= self.least_scale:
                return pin
        return None

    @property
    def encoding(self) -> Encoding:
        span = self.span if self.span and (width(self.span) or self.least_scale) else (0.0, 1.0)
        return self.pinned or Encoding.covering(
            span, self.dtype, symmetric=self.symmetric, least_scale=self.least_scale
        )


class Scales:
    """A tensor that is used in two integer types has an encoding in each."""

    def __init__(self, links: Links, ranges: Ranges, styles: dict[Operator, Style], bonds: list[Bond], target: Target):
        self._links, self._ranges, self._styles = links, ranges, styles
        self._groups: dict[tuple[Hashable, DType], _Group] = {}
        self.notes: dict[str, Note] = {}
        integer = [op for op, style in styles.items() if style.is_integer]
        self._specs = {op: target.spec(op.kind) or spec_of(op) for op in integer}
        for bond in bonds:
            self._tie_bond(bond)
        for op in sorted(integer, key=lambda op: len(data_inputs(op)) > 1):
            self._tie(op)
        for _ in range(_ROUNDS):
            if not sum(map(self._raise_floor, integer)):
                break

    def of(self, tensor: Tensor, dtype: DType) -> Encoding:
        """For an activation, or a constant that a subgraph returns."""
        return self._group(tensor, INT8 if dtype is UINT8 else dtype).encoding.shifted_to(dtype)

    def of_input(self, op: Operator, position: int) -> Encoding:
        return self._input_group(op, position).encoding

    def of_output(self, op: Operator, tensor: Tensor) -> Encoding:
        dtype, fixed = self._styles[op].compute, self._specs[op].fixed
        return Encoding(dtype, *fixed[dtype]) if dtype in fixed else self.of(tensor, dtype)

    def free_groups(self) -> list[Group]:
        """The groups whose range an accuracy technique may choose: those without constants or a fixed encoding."""
        found = []
        for group in dict.fromkeys(self._groups.values()):
            tensors = [member for member in group.members if isinstance(member, Tensor) and member.data is None]
            if len(tensors) == len(group.members) and group.span and width(group.span) and not group.pinned:
                found.append(Group(tensors, group.span, group.dtype, group.symmetric or group.dtype is INT16))
        return found

    def _group(self, tensor: Tensor, dtype: DType) -> _Group:
        if (tensor, dtype) not in self._groups:
            span = self._ranges.activations.get(tensor) if tensor.data is None else min_max(tensor.data)
            self._groups[tensor, dtype] = _Group(dtype, [tensor], span, set(self._pins(tensor, dtype)))
        return self._groups[tensor, dtype]

    def _pins(self, tensor: Tensor, dtype: DType) -> Iterable[Encoding]:
        producer = self._links.producer.get(tensor)
        pairs = [op.outputs[0] for op, _ in self._links.consumers(tensor) if is_conversion(op)]
        if producer and is_conversion(producer):
            pairs = producer.present
        elif producer and (fixed := spec_of(producer).fixed.get(dtype)) and self._styles[producer].compute is dtype:
            return [Encoding(dtype, *fixed)]
        return [pin for stored in pairs if (pin := Encoding.of(stored).shifted_to(dtype)).dtype is dtype]

    def _input_group(self, op: Operator, position: int) -> _Group:
        """Each use of a constant is a group of its own, unless the operator hands it on to a subgraph or variable."""
        tensor, dtype, use = op.inputs[position], self._styles[op].compute, (op, position)
        assert tensor is not None
        if tensor.data is not None and (tensor, dtype) not in self._groups and (use, dtype) not in self._groups:
            self._groups[use, dtype] = _Group(dtype, [use], self._ranges.constants[use])
        return self._groups.get((use, dtype)) or self._group(tensor, dtype)

    def _merge(self, groups: list[_Group]) -> None:
        first, *others = sorted(dict.fromkeys(groups), key=lambda group: -len(group.members))
        for other in others:
            spans = [span for span in (first.span, other.span) if span]
            first.span = union(spans) if spans else None
            first.members += other.members
            first.pins |= other.pins
            first.symmetric |= other.symmetric
            self._groups |= {(member, other.dtype): first for member in other.members}

    def _tie_bond(self, bond: Bond) -> None:
        style = self._styles.get(bond.operators[0])
        if style and style.is_integer:
            for tie in bond.ties:
                self._merge([self._group(tensor, style.compute) for tensor in tie])

    def _tie(self, op: Operator) -> None:
        spec, dtype = self._specs[op], self._styles[op].compute
        positions = [position for position, tensor in data_inputs(op) if not tensor.is_variable]
        inputs = [self._input_group(op, position) for position in positions]
        outputs = [self._group(tensor, dtype) for tensor in op.outputs if tensor.dtype is FLOAT32]
        if spec.scale is Scale.SAME and len(inputs) > 1 and outputs:
            inputs = [self._copy_if_coarsened(op, *pair, outputs[0]) for pair in zip(positions, inputs, strict=True)]
        for position, group in zip(positions, inputs, strict=True):
            multiplies = spec.weights and spec.weights.data is not None and position == spec.weights.input
            is_weights = multiplies and spec.weights and (spec.weights.required or constant_weights(op))
            group.symmetric |= spec.symmetric or bool(is_weights)
        for group in outputs:
            group.symmetric |= spec.symmetric
        tied = {Scale.SAME: inputs + outputs, Scale.SAME_INPUTS: inputs}.get(spec.scale)
        if tied:
            self._merge(tied)

    def _copy_if_coarsened(self, op: Operator, position: int, group: _Group, result: _Group) -> _Group:
        """Where joining would cost an input's other readers more than a bit, the operator gets a converted copy."""
        tensors = [member for member in group.members if isinstance(member, Tensor)]
        readers = [reader for tensor in tensors for reader, _ in self._links.consumers(tensor)]
        others = any(spec_of(reader).scale is not Scale.SAME for reader in readers)
        others |= not self._links.outputs.isdisjoint(tensors)
        bonded = any(reader.kind in ("WHILE", "IF", "ASSIGN_VARIABLE") for reader in readers)
        if not others or bonded or not group.span or not result.span or 2 * width(group.span) >= width(result.span):
            return group
        copy = self._groups[(op, position), group.dtype] = _Group(group.dtype, [(op, position)], group.span)
        return copy

    def _raise_floor(self, op: Operator) -> bool:
        """Keep the output's scale within the ratio to the inputs' that every kernel can handle."""
        spec, style = self._specs[op], self._styles[op]
        scales = [self.of_input(op, position).scale for position, t in data_inputs(op) if not t.is_variable]
        if not scales or spec.fixed or not op.outputs or op.outputs[0].dtype is not FLOAT32 or spec.scale is Scale.SAME:
            return False
        found, largest_sum = constant_weights(op), 0.0
        if found and found[0].required and found[1].data is not None:
            (where, weights), largest = found, magnitude(min_max(found[1].data))
            terms, bias = math.prod(weights.shape) / max(weights.shape[where.axis], 1), op.input(where.bias)
            term = largest * magnitude(self.of_input(op, where.data or 0).span)
            offset = 0.0 if bias is None or bias.data is None else magnitude(min_max(bias.data))
            largest_sum = term * math.sqrt(terms) + min(offset, term * terms)  # A larger bias is cut to that.
            scales.append(largest / style.weights.limits[1])
        multiplies = spec.scale is Scale.PRODUCT or (spec.weights and spec.weights.required)
        floor = (math.prod(scales) if multiplies else max(scales) if spec.scale is Scale.SUM else 0.0) / MOST_RATIO
        floor = max(floor, max(scales) / spec.gain, largest_sum / 2**30)  # Sums are scaled before they are clamped.
        if op.kind == "SQUARED_DIFFERENCE" and style.compute is INT8:
            floor = max(scales) ** 2 / _MOST_SQUARED_RATIO
        group, name = self._group(op.outputs[0], style.compute), op.outputs[0].name
        if group.span and not width(group.span) and not group.pins and not group.least_scale:
            self.notes[name] = Note(f'"{name}" is zero on every calibration sample; it takes the scale of its input.')
            group.least_scale = max(scales[0], floor)
            return True
        if group.encoding.scale >= floor * 0.999:
            return False
        width_bits = "16" if style.compute is INT16 else "8"
        text = f'widened the range of "{name}": the {width_bits}-bit {op.label} cannot scale its inputs up that far.'
        group.least_scale, self.notes[name] = floor, self.notes.get(name) or Note(text)
        return True
