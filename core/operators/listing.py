"""What can be quantized on a target, read from the table."""

from dataclasses import dataclass

from fqtool.core.base.choices import TargetName
from fqtool.core.graph.dtypes import FLOAT32, INT8, DType
from fqtool.core.operators.spec import OpSpec, Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.core.operators.target import Target
from fqtool.core.operators.targets import TARGETS

SCHEMA = 1


@dataclass(frozen=True)
class SupportedOp:
    """A builtin operator that can be quantized. A weight format looks like "int8 per-channel"."""

    name: str
    types: tuple[str, ...]  # That it can compute in: "int8", "int16".
    weights: tuple[str, ...]  # The forms that its int8 kernel reads.
    dynamic: tuple[str, ...]  # The forms that its hybrid kernel reads, for `mode="dynamic"`.
    scales: str  # "free", "same" for all its data, "same inputs", or "fixed output".
    delegated: tuple[str, ...] = ()  # The types in which the target's delegate takes it: "int8", "float32".


def supported_ops(target: TargetName | str = "litert") -> list[SupportedOp]:
    """The operators that can be quantized for a target, by name. All others stay in float."""
    runtime = TARGETS[TargetName.parse(target, "target")]
    rows = (_described(kind, spec, runtime) for kind in sorted(OPERATORS) if (spec := runtime.spec(kind)))
    return [row for row in rows if row.types or row.dynamic]


def _described(kind: str, spec: OpSpec, target: Target) -> SupportedOp:
    def forms(compute: DType) -> tuple[str, ...]:
        if OPERATORS[kind].hybrid_inputs:
            return ("int8 per-tensor",) if compute is FLOAT32 or compute in spec.versions else ()
        known = sorted(target.weights.get(kind, ()))
        return tuple(f"{stored} per-{granularity}" for each, stored, granularity in known if each is compute)

    scales = {Scale.SAME: "same", Scale.SAME_INPUTS: "same inputs"}.get(spec.scale, "free")
    return SupportedOp(
        name=kind,
        types=tuple(map(str, spec.versions)),
        weights=forms(INT8),
        dynamic=() if "dynamic" in target.refused_modes else forms(FLOAT32),
        scales="fixed output" if spec.fixed else scales,
        delegated=tuple(str(t) for t, kinds in target.delegate.kernels.items() if kind in kinds)
        if target.delegate
        else (),
    )
