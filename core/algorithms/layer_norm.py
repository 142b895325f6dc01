"""Rebuild a layer normalisation that is spelled out in small operators around one L2_NORMALIZATION.

Spelled out, it stores each squared deviation, and in int8 nearly all of those round to zero. The fused kernel sums
them in 32 bits. Transformers also put huge values into a few channels. Such a channel is divided by a whole number k
in the layer that computes it, and shown k * k times to the kernel, which leaves the norm as it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import FLOAT32, INT8
from fqtool.core.graph.edit import Names, new_options
from fqtool.core.graph.links import Links, activations, upstream
from fqtool.core.graph.model import Array, Graph, Operator, Subgraph, Tensor
from fqtool.core.kernels.reductions import min_max
from fqtool.core.planning.recipe import Recipe
from fqtool.core.runtime.probe import Probe
from fqtool.core.runtime.program import Runner

_ROOTS = frozenset({"RSQRT", "SQRT", "POW"})
# All are smooth, so what they compute together on the samples they compute on any input.
_SMOOTH = _ROOTS | {"ADD", "SUB", "MUL", "DIV", "MEAN", "SUM", "SQUARE", "SQUARED_DIFFERENCE", "RESHAPE"}
_DIVISORS = np.array([1, 2, 3, 4, 5, 8, 15])  # An int8 constant holds 1 beside any of these almost exactly.
_MARK = "/fused_norm/"
_FITTED_SAMPLES = 32
_FITTED_VALUES = 1 << 18
_FEWEST_ROWS = 8
_TOLERANCE = 2e-3  # Far below an int8 step. An epsilon that matters makes the fit miss it.
_WIDEST = 1024  # The kernel's output step is 1/128, and a typical output is 1 / sqrt(channels).


@dataclass(frozen=True)
class _Region:
    """The smooth operators that depend on nothing but `source`, and those of their results that others read."""

    subgraph: Subgraph
    source: Tensor
    operators: list[Operator]
    exits: list[Tensor]


def fuse_layer_norms(model: CalibratedModel, recipe: Recipe) -> CalibratedModel | None:
    """The job with a graph that computes the same in float and is kinder to int8, or None if there is no such part."""
    if not model.samples or not any(op.kind in _ROOTS for op in model.graph.operators()):
        return None
    graph = model.graph.copy()
    links, names = Links(graph), Names(graph.tensors())
    regions = [region for region in _regions(graph, links) if _is_wanted(region, recipe)]
    if not regions:
        return None
    rows, peaks = _measure(graph, regions, model)
    fused = False
    for region in regions:
        if region.source in rows and (found := _fit(region, rows)):
            own = all(op in region.operators for op, _ in links.consumers(region.source))
            can_split = own and region.source not in links.outputs
            divisors = _divisors(peaks[region.source], rows[region.source]) if can_split else None
            _Builder(region, Links(graph), names, model, recipe, found[0], divisors).build(found[1])
            fused = True
    return replace(model, graph=graph, observed=model.observed | _observe(graph, model)) if fused else None


def is_inside_fused_norm(tensor: Tensor) -> bool:
    """Whether the rebuilding made it. It then stands for no tensor of the source, however alike their operators are."""
    return _MARK in tensor.name


def _regions(graph: Graph, links: Links) -> Iterator[_Region]:
    for subgraph in graph.subgraphs:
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
            yield _Region(subgraph, source, members, exits)


def _is_wanted(region: _Region, recipe: Recipe) -> bool:
    source = region.source
    if source.dtype is not FLOAT32 or not source.shape or not 1 < source.shape[-1] <= _WIDEST:
        return False
    kernel = Operator("L2_NORMALIZATION", [source], [source])
    return (
        bool(region.exits)
        and (source.shape_signature or source.shape)[-1] > 0
        and all(tensor.shape == source.shape for tensor in region.exits)
        and not recipe.runtime.obstacle(kernel, INT8)
        and all(_is_plain_int8(op, recipe) for op in region.operators)
    )


def _is_plain_int8(op: Operator, recipe: Recipe) -> bool:
    """Whether no rule would be lost with the operator."""
    return recipe.precision(op).compute is INT8 and not any(rule.matches(op.label, op.outputs) for rule in recipe.rules)


def _measure(
    graph: Graph, regions: list[_Region], model: CalibratedModel
) -> tuple[dict[Tensor, Array], dict[Tensor, Array]]:
    """Matching rows of each region's source and exits, and the largest magnitude in each of their channels."""
    probe = Probe(graph, [t for region in regions for t in (region.source, *region.exits)], model.runtime)
    samples = model.samples[:_FITTED_SAMPLES]

    def measure(runner: Runner, sample: Sample) -> list[tuple[Tensor, Array, Array]]:
        tables = ((t, v.reshape(-1, t.shape[-1])) for seen in probe.watch(runner, sample) for t, v in seen.items())
        return [
            (tensor, table[:: table.size * len(samples) // _FITTED_VALUES | 1].copy(), np.abs(table).max(axis=0))
            for tensor, table in tables
            if table.size
        ]

    parts: dict[Tensor, list[Array]] = {}
    peaks: dict[Tensor, Array] = {}
    for tensor, some, peak in (each for found in probe.program.map(measure, samples) for each in found):
        parts.setdefault(tensor, []).append(some)
        peaks[tensor] = np.maximum(peaks.get(tensor, peak), peak)
    return {tensor: np.concatenate(each) for tensor, each in parts.items()}, peaks


def _fit(region: _Region, rows: dict[Tensor, Array]) -> tuple[bool, list[tuple[Array, Array]]] | None:
    """Whether the region subtracts the mean, and each exit's gain and offset by channel, if it is a normalisation."""
    values = rows[region.source].astype(np.float64)
    for centred in (True, False) if len(values) >= _FEWEST_ROWS and np.isfinite(values).all() else ():
        deviations = values - centred * values.mean(axis=1, keepdims=True)
        unit = deviations / np.sqrt(np.square(deviations).mean(axis=1, keepdims=True) + 1e-30)
        spread, found = unit - unit.mean(axis=0), []
        for result in (rows[tensor] for tensor in region.exits) if spread.std(axis=0).min() > _TOLERANCE else ():
            gain = (spread * result).sum(axis=0) / np.square(spread).sum(axis=0)
            offset = (result - gain * unit).mean(axis=0)
            if np.abs(gain * unit + offset - result).max() <= _TOLERANCE * np.abs(gain).max():
                found.append((gain, offset))
        if len(found) == len(region.exits):
            return centred, found
    return None


def _divisors(peaks: Array, rows: Array) -> Array:
    """Those with the least noise: of rounding the input to its largest value, and of the kernel's fixed output step."""
    norm = float(np.median(np.linalg.norm(rows, axis=1)))
    bounds = peaks.max() * np.exp2(-np.arange(16) / 4)
    options: list[Array] = [_DIVISORS[np.searchsorted(_DIVISORS, peaks / bound - 1e-6)] for bound in bounds]
    return min(options, key=lambda k: float(np.square(k).sum() * (np.square(peaks / k).max() + norm**2)))


def _is_near(values: Array, wanted: float) -> bool:
    return bool(np.abs(values - wanted).max() <= 1e-5)


class _Builder:
    def __init__(
        self,
        region: _Region,
        links: Links,
        names: Names,
        model: CalibratedModel,
        recipe: Recipe,
        centred: bool,
        divisors: Array | None,
    ) -> None:
        self._region, self._links, self._names, self._job, self._recipe = region, links, names, model, recipe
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
        if op and not op.option("fusedActivationFunction") and _is_plain_int8(op, self._recipe):
            first, *others = op.present
            is_dense = op.kind == "FULLY_CONNECTED" and all(t.data is not None for t in others)
            if is_dense and self._has_one_reader(others[0]) and others[0].key not in self._job.learned:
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
        return self._names.fresh(f"{self._region.source.name}{_MARK}{role}")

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


def _observe(graph: Graph, model: CalibratedModel) -> dict[str, TensorStats]:
    """The extremes of the new tensors, on the samples that were kept."""
    probe = Probe(graph, [tensor for tensor in activations(graph) if tensor.key not in model.observed], model.runtime)

    def measure(runner: Runner, sample: Sample) -> list[tuple[str, TensorStats]]:
        watched = (pair for seen in probe.watch(runner, sample) for pair in seen.items())
        return [(tensor.key, TensorStats(*min_max(values))) for tensor, values in watched if values.size]

    found: dict[str, TensorStats] = {}
    for key, extremes in (each for result in probe.program.map(measure, model.samples) for each in result):
        found[key] = found.get(key, extremes).merged(extremes)
    return found
