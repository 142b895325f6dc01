"""Rewrite a layer normalisation that is spelled out in small operators around one L2_NORMALIZATION.

It needs constants that are measured on samples, so algorithms/layer_norm.py calls it, and it is not among `PASSES`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import FUSED_NORM, Names, new_options
from fqtool.core.graph.links import Links, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor

_ROOTS = frozenset({"RSQRT", "SQRT", "POW"})
# All are smooth, so what they compute together on the samples they compute on any input.
_SMOOTH = _ROOTS | {"ADD", "SUB", "MUL", "DIV", "MEAN", "SUM", "SQUARE", "SQUARED_DIFFERENCE", "RESHAPE"}

OpTest = Callable[[Operator], bool]


@dataclass(frozen=True)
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
    return bool(np.abs(values - wanted).max() <= 1e-5)


class NormBuilder:
    """`divisors` shrink outlier channels, within the operators before the region that `can_edit` allows."""

    def __init__(
        self, graph: Graph, region: NormRegion, can_edit: OpTest, centred: bool, divisors: Array | None
    ) -> None:
        self._region, self._links, self._names = region, Links(graph), Names(graph.tensors())
        self._learned, self._can_edit = graph.learned, can_edit
        self._centred, self._channels, self._folds = centred, region.source.shape[-1], divisors is not None
        self._divisors = np.ones(self._channels, np.int64) if divisors is None else divisors
        self._new: list[Operator] = []

    def build(self, affines: list[tuple[Array, Array]]) -> None:
        region, channels, divisors = self._region, self._channels, self._divisors
        data = self._prepared(region.source, folds=self._folds)
        if (divisors > 1).any():
            shown = np.concatenate([np.arange(channels), np.repeat(np.arange(channels), divisors**2 - 1)])
            wide = self._gathered(data, shown, "repeated")
            unit = self._gathered(self._op("L2_NORMALIZATION", [wide], "unit"), np.arange(channels), "unit")
        else:
            unit = self._op("L2_NORMALIZATION", [data], "unit")
        pending = dict(zip(region.exits, affines, strict=True))
        if len(pending) > 1 or (divisors > 1).any():
            plain = next(
                (t for t, (gain, offset) in pending.items() if _is_near(gain, 1) and _is_near(offset, 0)), None
            )
            unit = self._op("MUL", [unit, divisors * channels**0.5], "normalized")
            if plain:
                del pending[plain]
                self._new[-1].outputs[0] = unit = plain
        else:
            pending = {tensor: (gain * channels**0.5, offset) for tensor, (gain, offset) in pending.items()}
        for tensor, (gain, offset) in pending.items():
            scaled = self._op("MUL", [unit, gain], "scaled")
            if not _is_near(offset / np.abs(gain).max(), 0):
                self._op("ADD", [scaled, offset], "shifted")
            self._new[-1].outputs[0] = tensor
        operators, first = region.subgraph.operators, region.subgraph.operators.index(region.operators[0])
        rest = [op for op in operators[first:] if op not in region.operators]
        region.subgraph.operators = [*operators[:first], *self._new, *rest]
        region.subgraph.operators = upstream(region.subgraph, region.subgraph.outputs)

    def _prepared(self, tensor: Tensor, *, folds: bool) -> Tensor:
        """The tensor centred and divided: by the layers that compute it where that is free, and before they round."""
        op = self._links.producer.get(tensor) if folds else None
        if tensor.data is not None:
            return self._constant(self._changed(tensor.data))
        if op and not op.option("fusedActivationFunction") and self._can_edit(op):
            first, *others = op.present
            is_dense = op.kind == "FULLY_CONNECTED" and all(t.data is not None for t in others)
            if is_dense and self._has_one_reader(others[0]) and others[0].key not in self._learned:
                parameters = [t and self._constant(self._changed(np.asarray(t.data).T).T) for t in op.inputs[1:]]
                return self._copy(op, [first, *parameters])
            parts = {"ADD": op.present, "RESHAPE": [first]}.get(op.kind, [])
            if parts and all(part.shape[-1:] == (self._channels,) for part in parts):
                changed = [self._prepared(part, folds=self._has_one_reader(part)) for part in parts]
                return self._copy(op, [*changed, *op.inputs[len(parts) :]])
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
