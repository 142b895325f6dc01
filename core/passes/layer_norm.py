"""Rewrite a layer normalisation that is spelled out in small operators around one L2_NORMALIZATION.

It needs constants that are measured on samples, so algorithms/layer_norm.py calls it, and it is not among `PASSES`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import FUSED_NORM, Names, new_options
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor
from fqtool.core.operators.roles import is_ungrouped

_ROOTS = frozenset({"RSQRT", "SQRT", "POW"})
# All are smooth, so what they compute together on the samples they compute on any input.
_SMOOTH = _ROOTS | {"ADD", "SUB", "MUL", "DIV", "MEAN", "SUM", "SQUARE", "SQUARED_DIFFERENCE", "RESHAPE"}
_NEGLIGIBLE = 2e-3  # Of a gain, which is under half its LSB.

OpTest = Callable[[Operator], bool]


@dataclass(frozen=True, eq=False)
class NormRegion:
    """The smooth operators that depend on nothing but `source`, and those of their results that others read."""

    subgraph: Subgraph
    source: Tensor
    operators: list[Operator]
    exits: list[Tensor]


def find_norm_regions(graph: Graph, links: Links) -> Iterator[NormRegion]:
    for subgraph in graph.subgraphs:
        if _ROOTS.isdisjoint(op.kind for op in subgraph.operators):
            continue
        taken: set[Operator] = set()
        for start in subgraph.operators:
            squares = start.kind in ("SQUARE", "POW") or (start.kind == "MUL" and len(set(start.inputs)) == 1)
            if start in taken or not (start.kind == "MEAN" or squares):
                continue
            source, members = start.present[0], list[Operator]()
            known = {source}
            for op in subgraph.operators:
                computed = [tensor for tensor in op.present if tensor.data is None]
                is_smooth = op.kind in _SMOOTH and not op.option("fusedActivationFunction")
                if is_smooth and computed and known.issuperset(computed):
                    members.append(op)
                    known.update(op.outputs)
            if _ROOTS.isdisjoint(op.kind for op in members) or not taken.isdisjoint(members):
                continue
            taken.update(members)
            results = [op.outputs[0] for op in members]
            exits = [t for t in results if t in links.outputs or any(c not in members for c, _ in links.consumers(t))]
            yield NormRegion(subgraph, source, members, exits)


def _is_near(values: Array, wanted: float) -> bool:
    return bool(np.abs(values - wanted).max() <= _NEGLIGIBLE)


@dataclass(eq=False)
class ResidualStream:
    """Tensors that only add up, and that nothing reads but these norms. So all may be centred and divided alike."""

    regions: list[NormRegion]
    tensors: set[Tensor]
    centred: bool
    divisors: Array  # Of the channels.
    prepared: dict[Tensor, Tensor] = field(default_factory=dict)  # Those that were centred and divided so far.


def find_streams(links: Links, centred: Mapping[NormRegion, bool]) -> list[ResidualStream]:
    """One for each set of norms. That of a norm whose input has other readers too has no tensors."""
    inside = {op: region for region in centred for op in region.operators}
    streams = {
        region: ResidualStream([region], set(), centred[region], np.ones(region.source.shape[-1], np.int64))
        for region in centred
    }
    norms: dict[Tensor, NormRegion] = {}  # One that the tensor leads to.
    for op in reversed(list(links.producer.values())):
        tensor, readers = op.outputs[0], [reader for reader, _ in links.consumers(op.outputs[0])]
        after = [inside.get(each) or (norms.get(each.outputs[0]) if _carries(each) else None) for each in readers]
        found = list(dict.fromkeys(streams[each] for each in after if each))
        is_own = all(inside[each].source is tensor for each in readers if each in inside)
        if (
            not after
            or None in after
            or not is_own
            or tensor in links.outputs
            or len({each.centred for each in found}) > 1
        ):
            continue
        for other in found[1:]:
            found[0].regions += other.regions
            found[0].tensors |= other.tensors
            streams |= dict.fromkeys(other.regions, found[0])
        found[0].tensors.add(tensor)
        norms[tensor] = found[0].regions[0]
    return list(dict.fromkeys(streams.values()))


def _carries(op: Operator) -> list[Tensor]:
    """The inputs of an operator that only adds or moves whole rows of channels."""
    is_stacking = op.kind == "CONCATENATION" and op.option("axis") not in (-1, len(op.outputs[0].shape) - 1)
    parts = op.present if op.kind == "ADD" or is_stacking else op.present[:1] if op.kind == "RESHAPE" else []
    has_rows = all(part.shape[-1:] == op.outputs[0].shape[-1:] for part in parts)
    return parts if has_rows and not op.option("fusedActivationFunction") else []


class NormBuilder:
    """The stream's divisors shrink outlier channels, within the operators before the region that `can_edit` allows."""

    def __init__(self, graph: Graph, region: NormRegion, can_edit: OpTest, stream: ResidualStream) -> None:
        self._region, self._links, self._names = region, Links(graph), Names(graph.tensors())
        self._learned, self._can_edit, self._stream = graph.learned, can_edit, stream
        self._centred, self._channels, self._divisors = stream.centred, region.source.shape[-1], stream.divisors
        self._new: list[Operator] = []

    def build(self, affines: list[tuple[Array, Array]]) -> None:
        region, channels, divisors = self._region, self._channels, self._divisors
        data = self._prepared(region.source, folds=False)
        if (divisors > 1).any():
            shown = np.concatenate([np.arange(channels), np.repeat(np.arange(channels), divisors**2 - 1)])
            wide = self._gathered(data, shown, "repeated")
            unit = self._gathered(self._op("L2_NORMALIZATION", [wide], "unit"), np.arange(channels), "unit")
        else:
            unit = self._op("L2_NORMALIZATION", [data], "unit")
        pending = dict(zip(region.exits, affines, strict=True))
        lift = 1.0  # Of the gains, over those of a norm with a variance of 1.
        if len(pending) > 1 or (divisors > 1).any():
            plain = next(
                (t for t, (gain, offset) in pending.items() if _is_near(gain, 1) and _is_near(offset, 0)), None
            )
            unit = self._op("MUL", [unit, divisors * channels**0.5], "normalized")
            if plain:
                del pending[plain]
                self._new[-1].outputs[0] = unit = plain
        else:
            lift = channels**0.5
            pending = {tensor: (gain * lift, offset) for tensor, (gain, offset) in pending.items()}
        for tensor, (gain, offset) in pending.items():
            scaled = self._op("MUL", [unit, gain], "scaled")
            if (np.abs(offset) > _NEGLIGIBLE * np.abs(gain) / lift).any():
                self._op("ADD", [scaled, offset], "shifted")
            self._new[-1].outputs[0] = tensor
        operators, first = region.subgraph.operators, region.subgraph.operators.index(region.operators[0])
        rest = [op for op in operators[first:] if op not in region.operators]
        region.subgraph.operators = [*operators[:first], *self._new, *rest]
        region.subgraph.operators = upstream(region.subgraph, region.subgraph.outputs)

    def _prepared(self, tensor: Tensor, *, folds: bool) -> Tensor:
        """The tensor centred and divided: by the layers that compute it where that is free, and before they round."""
        if tensor not in self._stream.prepared:
            op = self._links.producer.get(tensor) if folds or tensor in self._stream.tensors else None
            self._stream.prepared[tensor] = (op and self._folded(op)) or self._applied(tensor)
        return self._stream.prepared[tensor]

    def _folded(self, op: Operator) -> Tensor | None:
        if op.option("fusedActivationFunction") or not self._can_edit(op):
            return None
        first, *others = op.present
        is_layer = op.kind in ("FULLY_CONNECTED", "CONV_2D") and all(t.data is not None for t in others)
        is_grouped = op.kind == "CONV_2D" and not is_ungrouped(op)
        if is_layer and not is_grouped and self._has_one_reader(others[0]) and others[0].key not in self._learned:
            parameters = [t and self._constant(self._changed(np.asarray(t.data).T).T) for t in op.inputs[1:]]
            return self._copy(op, [first, *parameters])
        if parts := _carries(op):
            changed = [self._prepared(part, folds=self._has_one_reader(part)) for part in parts]
            return self._copy(op, [*changed, *op.inputs[len(parts) :]])
        if source := self._reshaped_from(op):
            shape = self._constant(np.array(op.outputs[0].shape, np.int32))
            reshape = Operator("RESHAPE", [], op.outputs)
            return self._copy(reshape, [self._prepared(source, folds=True), shape])
        return None

    def _reshaped_from(self, op: Operator | None) -> Tensor | None:
        """PyTorch flattens an image's patches between two transpositions, which together leave the order as it was."""
        steps: list[Operator] = []
        for kind in ("TRANSPOSE", "RESHAPE", "TRANSPOSE"):
            if not op or op.kind != kind or not self._can_edit(op) or not self._has_one_reader(op.present[0]):
                return None
            steps.insert(0, op)
            op = self._links.producer.get(op.present[0])
        source, (before, _, after) = steps[0].present[0], (each.present[-1].data for each in steps)
        if (
            before is None
            or after is None
            or -1 in (source.shape_signature or ())
            or source.shape[-1] != self._channels
        ):
            return None
        order = np.arange(math.prod(source.shape))
        moved = order.reshape(source.shape).transpose(before).reshape(steps[1].outputs[0].shape).transpose(after)
        return source if np.array_equal(moved.ravel(), order) else None

    def _applied(self, tensor: Tensor) -> Tensor:
        if tensor.data is not None:
            return self._constant(self._changed(tensor.data))
        if self._centred:
            mean = self._op("MEAN", [tensor, np.array([len(tensor.shape) - 1], np.int32)], "mean", 1, keepDims=True)
            tensor = self._op("SUB", [tensor, mean], "centred")
        return self._op("MUL", [tensor, 1 / self._divisors], "divided") if (self._divisors > 1).any() else tensor

    def _has_one_reader(self, tensor: Tensor) -> bool:
        return len(self._links.consumers(tensor)) == 1 and tensor not in self._links.outputs

    def _changed(self, values: Array) -> Array:
        return np.asarray((values - self._centred * values.mean(axis=-1, keepdims=True)) / self._divisors)

    def _gathered(self, tensor: Tensor, indices: Array, role: str) -> Tensor:
        return self._op("GATHER", [tensor, indices.astype(np.int32)], role, len(indices), axis=len(tensor.shape) - 1)

    def _name(self, role: str) -> str:
        return self._names.fresh(f"{self._region.source.name}{FUSED_NORM}{role}")

    def _constant(self, values: Array) -> Tensor:
        data = values if values.dtype == np.int32 else np.ascontiguousarray(values, np.float32)
        return Tensor.constant(self._name("constant"), data)

    def _copy(self, op: Operator, inputs: list[Tensor | None]) -> Tensor:
        self._new.append(replace(op, inputs=inputs, outputs=[op.outputs[0].like(self._name(op.kind.lower()), FLOAT32)]))
        return self._new[-1].outputs[0]

    def _op(self, kind: str, inputs: list[Any], role: str, channels: int | None = None, **options: Any) -> Tensor:
        result: Tensor = inputs[0].like(self._name(role), FLOAT32)
        if channels is not None:
            result.shape = (*result.shape[:-1], channels)
            result.shape_signature = result.shape_signature and (*result.shape_signature[:-1], channels)
        table = {"MEAN": "Reducer", "L2_NORMALIZATION": "L2Norm"}.get(kind, kind.title())
        tensors = [each if isinstance(each, Tensor) else self._constant(each) for each in inputs]
        self._new.append(Operator(kind, list(tensors), [result], new_options(f"{table}Options", **options)))
        return result
