"""A recipe: every choice that shapes the quantized model, as settings for all of it and rules for its parts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from fqtool.core.base.choices import Choice, Effort, InferenceType, Mode, Objective, PortType, TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.intervals import Interval
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16, DType
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.operators.delegate import Delegate
from fqtool.core.operators.target import Granularity, Target
from fqtool.core.operators.targets import TARGETS
from fqtool.core.planning.plan import OpPrecision


class LayerType(Choice):
    """How a layer runs. The last three compute in float and differ in how the weights are stored and read."""

    INT8 = "int8"
    INT16 = "int16"
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    DYNAMIC = "dynamic"
    WEIGHT_ONLY = "weight-only"

    @classmethod
    def _missing_(cls, value: object) -> "LayerType | None":
        return cls.FLOAT32 if value == "float" else None


REWRITE_SET = 2
"""Raise it with each new rewrite. A budget's rules hold only for the graph that was searched, so recipes save this."""

_COMPUTE = {LayerType.INT8: INT8, LayerType.INT16: INT16}
_FLOAT_WEIGHTS = {LayerType.FLOAT32: FLOAT32, LayerType.FLOAT16: FLOAT16}


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Applies to the operators that match all of `op`, `name` and `tensors` that it gives. Later rules win."""

    op: str | None = None
    name: str | None = None  # A regular expression, searched for in the names of the outputs.
    tensors: frozenset[str] | None = None  # Exact keys of outputs.
    type: LayerType | None = None
    granularity: Granularity | None = None
    weight_bits: int | None = None
    range: Interval | None = None
    reason: str | None = None  # Why a measurement made the rule. It is not saved.

    def __post_init__(self) -> None:
        try:
            re.compile(self.name or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f'"{self.name}" is not a regular expression: {error}. Escape it with \\.') from None
        if self.weight_bits not in (None, 4, 8):
            raise InputError(f"weight-bits is {self.weight_bits}. Give 8 or 4.")
        if self.range and not -1e37 < self.range[0] < self.range[1] < 1e37:
            raise InputError("range must be two finite numbers, the lower first, such as [-8, 8].")

    def matches(self, label: str | None, outputs: list[Tensor]) -> bool:
        return (
            (self.op is None or self.op.upper() == (label or "").upper())
            and (self.tensors is None or any(tensor.key in self.tensors for tensor in outputs))
            and (self.name is None or any(re.search(self.name, tensor.name) for tensor in outputs))
        )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    inference_type: InferenceType = InferenceType.INT8
    mode: Mode = Mode.STATIC
    effort: Effort = Effort.BALANCED
    target: TargetName = TargetName.LITERT
    fully_quantize: bool = False
    disable_per_channel: bool = False
    input_type: PortType | None = None
    output_type: PortType | None = None
    weight_bits: int = 8
    block_size: int | None = None
    rewrites: bool = True
    rewrite_set: int = REWRITE_SET
    external_normalization: bool = False
    strip_names: bool = False
    held_out: float = 0.0  # The share of the kept samples that tuning leaves for judging a budget.
    output_range: Mapping[str, Interval] = field(default_factory=dict)
    task: tuple[str, ...] = ()  # As --task takes them.
    objective: Objective = Objective.TASK  # What tuning lessens: the tasks' loss, or the plain noise of the outputs.
    rules: tuple[Rule, ...] = ()

    @property
    def runtime(self) -> Target:
        return TARGETS[self.target]

    @cached_property
    def layer_type(self) -> LayerType:
        """Of the layers that no rule names."""
        if self.mode is not Mode.STATIC:
            return LayerType(self.mode.value)
        return LayerType("int8" if self.inference_type is InferenceType.UINT8 else self.inference_type.value)

    @property
    def computes_in_integers(self) -> bool:
        return self.layer_type in _COMPUTE

    @property
    def avoids_float(self) -> bool:
        """Whether any integer form of an operator is better than its float one."""
        return self.fully_quantize or self.runtime.cpu is not None

    @property
    def delegate(self) -> Delegate | None:
        """The delegate to stay inside. With integer inputs or outputs, all else is to be integer too."""
        is_default = self.layer_type is LayerType.INT8 and not self.fully_quantize and not self.has_integer_ports
        return self.runtime.delegate if is_default and self.rewrite_set > 1 else None

    @property
    def port_types(self) -> tuple[DType, DType]:
        """Of the inputs, and of the outputs."""
        return self.port_type(self.input_type), self.port_type(self.output_type)

    @property
    def has_integer_ports(self) -> bool:
        return self.port_types != (FLOAT32, FLOAT32)

    def port_type(self, given: PortType | None) -> DType:
        """The type of the model's float inputs or outputs, given `input_type` or `output_type`."""
        integer = self.fully_quantize or self.inference_type is InferenceType.UINT8
        return DType[(given or (self.inference_type if integer else PortType.FLOAT32)).name]

    def precision(self, op: Operator) -> OpPrecision:
        """How the recipe wants the operator to run, whether or not it can."""
        kind, bits, reason = self.layer_type, self.weight_bits, None
        granularity: Granularity = "block" if self.block_size else "tensor" if self.disable_per_channel else "channel"
        for rule in self.rules:
            if rule.matches(op.label, op.outputs):
                kind, bits, granularity = rule.type or kind, rule.weight_bits or bits, rule.granularity or granularity
                reason = rule.reason or reason
        is_exception = kind not in _COMPUTE and self.computes_in_integers
        reason = (reason or "--keep-float, the recipe or the budget says so") if is_exception else ""
        weights = _FLOAT_WEIGHTS.get(kind, INT4 if bits == 4 else INT8)
        compute, hybrid = _COMPUTE.get(kind, FLOAT32), kind is LayerType.DYNAMIC
        return OpPrecision(compute, weights, granularity, self.block_size or 0, hybrid, reason=reason)

    def is_plain_int8(self, op: Operator) -> bool:
        """Whether it computes in int8, and no rule would be lost if a rewrite replaced it."""
        return self.precision(op).compute is INT8 and not any(rule.matches(op.label, op.outputs) for rule in self.rules)

    def names_type(self, op: Operator) -> bool:
        """Whether a rule gives the operator its type."""
        return any(rule.type and rule.matches(op.label, op.outputs) for rule in self.rules)

    def fixed_range(self, label: str | None, tensor: Tensor) -> Interval | None:
        """The range that a rule gives to a tensor, which the operator `label` writes; a model's input has no label."""
        return next((r.range for r in reversed(self.rules) if r.range and r.matches(label, [tensor])), None)

    def with_rules(self, *rules: Rule) -> "Recipe":
        return replace(self, rules=(*self.rules, *rules))

    def check(self) -> None:
        """Refuse settings that contradict each other or the target."""
        integer = self.computes_in_integers
        how = f"--mode {self.mode}" if self.mode is not Mode.STATIC else f"--inference-type {self.inference_type}"
        ports = {self.input_type, self.output_type} - {None}
        blocks = self.block_size is not None
        faults = {
            f"--weight-bits is {self.weight_bits}. Give 8 or 4.": self.weight_bits not in (4, 8),
            f"{how} computes in float, so it cannot go with --inference-type {self.inference_type}. Drop one.": (
                self.mode is not Mode.STATIC and self.inference_type is not InferenceType.INT8
            ),
            f"{how} computes in float, so it cannot go with --fully-quantize or integer inputs and outputs. "
            "Drop one.": not integer and (self.fully_quantize or bool(ports - {PortType.FLOAT32})),
            f"{how} stores no integer weights. Drop --weight-bits.": (
                self.layer_type is LayerType.FLOAT16 and self.weight_bits != 8
            ),
            "--block-size needs --weight-bits 4, and --mode dynamic or weight-only: the runtime has no other "
            "blockwise kernels.": blocks and (self.weight_bits != 4 or self.mode is Mode.STATIC),
            "--block-size and --disable-per-channel contradict each other. Drop one.": blocks
            and self.disable_per_channel,
            f"--block-size is {self.block_size}. Give an even number; multiples of 32 run fastest.": (
                self.block_size is not None and (self.block_size < 2 or self.block_size % 2 == 1)
            ),
            'a rule asks for granularity "block", but no block-size is set. Set one.': (
                not blocks and any(rule.granularity == "block" for rule in self.rules)
            ),
            f"rewrite-set is {self.rewrite_set}. Give 1 to {REWRITE_SET}, or upgrade fqtool.": (
                not 1 <= self.rewrite_set <= REWRITE_SET
            ),
            f"held-out is {self.held_out}. Give a share from 0 to 0.9.": not 0 <= self.held_out <= 0.9,
        }
        for message, found in faults.items():
            if found:
                raise InputError(message)
        for flag, given in (("--input-type", self.input_type), ("--output-type", self.output_type)):
            if given and DType[given.name] in self.runtime.refused_ports:
                raise InputError(f"--target {self.target} cannot take {flag} {given}. Give uint8 or float32.")
        for kind in (self.layer_type, *(rule.type for rule in self.rules)):
            if reason := self.runtime.refused_modes.get(str(kind)):
                raise InputError(
                    f"--target {self.target} cannot run {kind} layers: {reason.rstrip('.')}. Use static int8 or int16."
                )
