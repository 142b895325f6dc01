"""What a runtime can load, as a record. Code consults a Target's fields, never its name."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, Literal

from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Operator
from fqtool.core.operators.delegate import Delegate
from fqtool.core.operators.kernel_memory import KernelMemory
from fqtool.core.operators.spec import Obstacle, OpSpec
from fqtool.core.operators.table import OPERATORS

Granularity = Literal["tensor", "channel", "block"]
WeightForm = tuple[DType, DType, Granularity]
"""The type that an operator computes in, the type of its weights, and their granularity."""
WeightForms = Mapping[WeightForm, Callable[[Operator], bool]]
"""The forms that a kernel reads, each with the shapes that it is right for."""


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    title: str  # The display name, with the release that these facts were measured on.
    package: str  # The Python package that holds the runtime.
    release: tuple[int, ...] | None = None  # Of that package, if later ones add operators and versions.
    versions: Mapping[str, float]  # Each builtin operator that it registers, and the highest version that it loads.
    custom: Collection[str]  # The custom operators that it registers by itself.
    lacks: Mapping[DType, Collection[str]]  # The rows for which it has no kernel of that type, or a wrong one.
    only: Mapping[DType, Collection[str]] = field(default_factory=dict)  # The few rows that it runs in other types.
    absent_types: Collection[DType] = ()
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Columns that differ here, by row.
    limits: Mapping[str, tuple[Obstacle, ...]] = field(default_factory=dict)  # They hold for float operators too.
    cautions: Mapping[str, str] = field(default_factory=dict)  # By row, where a kernel works but behaves differently.
    weights: Mapping[str, WeightForms]
    conversions: Collection[tuple[DType, DType]]  # What one QUANTIZE does.
    layer_gain: float = inf  # Input scale x weight scale / output scale must stay under this.
    any_output_scale: Collection[str] = ()  # Rows whose fixed output scale it does not insist on.
    needs_bias: Collection[str] = ()  # Layers that it refuses without one.
    densifies_int8: bool = True  # FULLY_CONNECTED takes int8 weights straight from DENSIFY.
    reads_offset_buffers: bool = True
    resizes_tensors: bool = True
    has_signatures: bool = True
    refused_ports: Collection[DType] = ()  # The types that a model's inputs and outputs cannot have.
    copies_pixels: bool = False  # It fills a uint8 input with raw pixels, whatever its scale, and with nothing else.
    memory: Callable[[Operator], KernelMemory] | None = None  # For a microcontroller: a kernel's part of the arena.
    vendor_kernels: tuple["Target", ...] = ()  # They may replace its own, so weights get a form that all of them read.
    cpu: "Target | None" = None  # For an NPU: what runs the operators that it does not take.
    delegate: Delegate | None = None  # The one that it applies by default, if that takes int8.
    refused_modes: Mapping[str, str] = field(default_factory=dict)  # "dynamic", "float16", "sparse"...: the reason.

    def spec(self, kind: str) -> OpSpec | None:
        """The operator's row as it holds on this target."""
        if (row := OPERATORS.get(kind)) is None or kind not in self.versions:
            return None
        versions = {dtype: n for dtype, n in row.versions.items() if kind not in self.lacks.get(dtype, ())}
        hybrid_inputs = () if "dynamic" in self.refused_modes else row.hybrid_inputs
        return replace(row, versions=versions, hybrid_inputs=hybrid_inputs, **self.changes.get(kind, {}))

    def obstacle(self, op: Operator, dtype: DType) -> str | None:
        """Why this float operator cannot run in int8 or int16 here, if it cannot."""
        if op.kind not in OPERATORS:
            return "it is a custom operator" if op.custom_code else "the runtime has no integer kernel for it"
        spec = self.spec(op.kind)
        if spec is None or dtype not in spec.versions:
            return f"{self.name} has no {dtype} kernel for it"
        return self.limit(op, dtype) or (spec.obstacle and spec.obstacle(op, dtype))

    def placed(self, op: Operator, dtype: DType) -> "Target":
        """What runs this float operator in that type: the target itself, or an NPU's CPU."""
        return self.cpu if self.cpu and self.obstacle(op, dtype) else self

    def limit(self, op: Operator, dtype: DType) -> str | None:
        """Why the kernel of that type cannot run this operator's shapes or options, if it cannot."""
        return next(filter(None, (check(op, dtype) for check in self.limits.get(op.kind, ()))), None)

    def takes_weights(self, op: Operator, compute: DType, stored: DType, granularity: Granularity) -> bool:
        """Whether the operator reads weights in that form. `compute` is float32 for a hybrid kernel or a DEQUANTIZE."""
        fits = self.weights.get(op.kind, {}).get((compute, stored, granularity))
        return fits is not None and fits(op)

    def is_safe_form(self, op: Operator, compute: DType, stored: DType, granularity: Granularity) -> bool:
        """Whether the vendors' kernels take such weights too."""
        return all(each.takes_weights(op, compute, stored, granularity) for each in (self, *self.vendor_kernels))

    def converts(self, source: DType, result: DType) -> bool:
        """Whether one QUANTIZE turns the one type into the other."""
        return (source, result) in self.conversions
