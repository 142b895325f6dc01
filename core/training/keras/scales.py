"""Decide which tensors are rounded, and which of them share a scale."""

from dataclasses import dataclass, field

from fqtool.core.base.intervals import Interval
from fqtool.core.training.keras.roles import Role, fixed_range
from fqtool.core.training.keras.tracing import Step, Tensor

_KEEP_SCALE = (Role.MOVES, Role.IDENTITY, Role.AVERAGES)


@dataclass(eq=False)
class Group:
    """Tensors with one scale."""

    members: list[int]  # The ids of those whose values set the range.
    fixed: Interval | None = None
    is_read: bool = False  # By an operator that computes.
    tensors: list[int] = field(default_factory=list)


class Scales:
    """Inputs, and what layers that are left to calibration give, are rounded only for the readers that need it.

    They may be ids, or features in different units, which one scale would ruin for the other readers.
    """

    def __init__(self, steps: list[Step]) -> None:
        self.groups: dict[int, Group] = {}
        self._rounded_on_read: set[int] = set()
        self.integer_steps: set[Step] = set()
        for step in steps:
            rounds = step.role not in (Role.MOVES, Role.IDENTITY) or any(map(self.is_rounded, step.inputs))
            if rounds and step.role is not Role.UNKNOWN:
                self._add(step)

    def is_rounded(self, tensor: Tensor) -> bool:
        """For all its readers."""
        return id(tensor) in self.groups and id(tensor) not in self._rounded_on_read

    def _add(self, step: Step) -> None:
        self.integer_steps.add(step)
        self._rounded_on_read.update(id(each) for each in step.inputs if id(each) not in self.groups)
        groups = [self.groups.get(id(each)) or self._new(each) for each in step.inputs]
        for group in groups:
            group.is_read |= step.role not in (Role.MOVES, Role.IDENTITY)
        if step.role in _KEEP_SCALE:
            self._merge(groups, step.outputs)
        else:
            self._new(step.outputs[0]).fixed = fixed_range(step.operation) if step.role is Role.FIXED else None

    def _new(self, tensor: Tensor) -> Group:
        return self.groups.setdefault(id(tensor), Group([id(tensor)], tensors=[id(tensor)]))

    def _merge(self, groups: list[Group], outputs: list[Tensor]) -> None:
        first, *others = dict.fromkeys(groups)
        for other in others:
            first.members += other.members
            first.tensors += other.tensors
            first.is_read |= other.is_read
            first.fixed = first.fixed if first.fixed == other.fixed else None
        first.tensors += map(id, outputs)
        self.groups |= dict.fromkeys(first.tensors, first)
