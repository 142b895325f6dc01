"""Gather the evidence on a layer: its values, its neighbours', and which kind of error reaches the outputs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import callees
from fqtool.core.graph.model import Array, Operator
from fqtool.core.graph.value_graph import scale_of
from fqtool.core.graph.values import to_real, to_stored
from fqtool.core.metrics.error import Error
from fqtool.core.passes.fusion import clamp_of
from fqtool.verify.compare.measurements import Measurements
from fqtool.verify.compare.paired_run import PairedRunner, SubgraphRun, sampled_rows
from fqtool.verify.compare.pairs import Pairing, TensorPair
from fqtool.verify.compare.piecewise import piecewise_runs
from fqtool.verify.diagnosis.bisection import Segment
from fqtool.verify.diagnosis.replay import Replay, noises

_MOST_NEIGHBOURS = 8
_MOST_PASSES = 64
_PUSHED = 10.0  # Times the noise of clipping the original's own values.
_MOSTLY = 0.75


class ErrorKind(Enum):
    CLIPPING = auto()  # Values lie outside the tensor's range.
    ROUNDING = auto()  # Its scale is too coarse.
    OPERATOR = auto()  # What remains: weights, bias, constants and the kernel.


@dataclass(frozen=True)
class LayerEvidence:
    pairing: Pairing
    pair: TensorPair
    effect: float
    error_kind: ErrorKind
    residual: Array  # The part of the per-layer error that is neither clipping nor rounding, as rows of channels.
    values: dict[TensorPair, Array]  # The reference's, in the quantized tensors' units: its own and its neighbours'.
    computed: Array  # What the operator gave, in the rows of `residual`.
    clips_inherited_error: bool  # What it clips comes mostly from earlier errors, not from the original's values.
    on_calibration: bool  # The samples are those that the model was calibrated on.
    alike: int = 0  # How many patterns, such as layer norms, it stands for, if it was merged with others.

    @property
    def source_op(self) -> Operator | None:
        """Where only activations were fused into a layer, the layer, since its constants can still be compared."""
        if (op := self.pairing.reference.producer(self.pair.reference)) is None:
            return None
        first, *fused = self.pairing.fused_with(op)
        return first if all(map(clamp_of, fused)) else op


def inputs_of(pairing: Pairing, pair: TensorPair) -> list[TensorPair]:
    read = (pairing.pair_of.get(tensor) for tensor in pair.op.present) if pair.op else ()
    return [each for each in read if each and each.listed]


def same_scale(pairing: Pairing, pair: TensorPair) -> list[TensorPair]:
    """The later tensors that must have its scale, and which may therefore have dictated it."""
    found, scale = [pair], pair.scale
    for each in found:
        for op, _ in pairing.quantized.links.consumers(each.tensor):
            later = (pairing.pair_of.get(tensor) for tensor in op.outputs if scale and scale_of(tensor) == scale)
            found += [other for other in later if other and other not in found and len(found) <= _MOST_NEIGHBOURS]
    return found[1:]


def examine(
    measured: Measurements, paired: PairedRunner, replay: Replay, segments: list[Segment], by_size: bool = False
) -> list[LayerEvidence]:
    """`by_size` is for errors that the float operators of a replay would undo, so that it cannot rank their parts."""
    if not segments:
        return []
    pairing = measured.pairing
    pairs = [_innermost(measured, replay.pairs[segment.start]) for segment in segments]
    nearby = {each for pair in pairs for each in (pair, *inputs_of(pairing, pair), *same_scale(pairing, pair))}
    rows: dict[TensorPair, list[Array]] = defaultdict(list)
    results: dict[TensorPair, list[tuple[Array, Array]]] = defaultdict(list)
    for run in _runs(paired, replay.samples):
        for pair in nearby.intersection(run.pairs):
            if pair.listed and len(rows[pair]) < _MOST_PASSES:
                rows[pair].append(sampled_rows(pair, run.expected[pair]))
                if pair in pairs:
                    actual = run.actual[pair].copy()
                    local = run.local.get(pair, run.expected[pair]).reshape(actual.shape)
                    results[pair].append((np.where(np.isfinite(local), local, actual), actual))
    values = {pair: _stacked(each) for pair, each in rows.items() if each}
    layers = []
    for segment, pair in zip(segments, pairs, strict=True):
        if results[pair] and values[pair].size:
            stages = [list(stage) for stage in zip(*(_stages(pair, *each) for each in results[pair]), strict=True)]
            can_feed = pair is replay.pairs[segment.start] and len(stages[0]) == len(replay.samples)  # Not in a loop.
            sizes = _effects(replay, segment, pair, stages) if can_feed and not by_size else _sizes(pair, stages)
            kind = list(ErrorKind)[int(np.argmax(sizes))]
            residual = _stacked([sampled_rows(pair, got - rounded) for rounded, got in zip(*stages[2:], strict=True)])
            local, computed = (_stacked([sampled_rows(pair, each) for each in stages[stage]]) for stage in (0, 3))
            inherited = kind is ErrorKind.CLIPPING and _excess(pair, local) > _PUSHED * _excess(pair, values[pair])
            evidence = residual, values, computed, inherited, on_calibration(measured)
            layers.append(LayerEvidence(pairing, pair, segment.noise, kind, *evidence))
    return layers


def _runs(paired: PairedRunner, samples: list[Sample]) -> Iterator[SubgraphRun]:
    if paired.in_pieces:
        return piecewise_runs(paired, samples, lambda _, run: run)
    runners = paired.start()
    return (run for sample in samples for run in paired.passes(runners, sample))


def on_calibration(measured: Measurements) -> bool:
    return measured.calibration_share >= _MOSTLY


def _excess(pair: TensorPair, values: Array) -> float:
    """The noise of clipping the values to the tensor's range."""
    return float(np.square(values - np.clip(values, *pair.range)).sum()) if pair.range else 0.0


def _innermost(measured: Measurements, pair: TensorPair) -> TensorPair:
    """For a loop or a branch, the tensor inside it with the largest per-layer error."""
    values = measured.pairing.reference
    op = values.producer(pair.reference)
    numbers = callees(op) if op and not pair.parent else []
    for number in numbers:
        numbers += {n for each in values.graph.subgraphs[number].operators for n in callees(each)} - set(numbers)
    inner = [each for number in numbers for each in measured.pairing.by_subgraph[number] if each in measured.tensors]
    return min(inner, key=lambda each: measured.tensors[each].per_layer.sqnr_db, default=pair)


def _stages(pair: TensorPair, local: Array, actual: Array) -> tuple[Array, Array, Array, Array]:
    """From what the operator should have given to what it gave: exact, clipped, rounded, and as computed."""
    if (limits := pair.range) is None:
        return local, local, local, actual
    adjustment, slack = pair.adjustment, (pair.scale or 0) / 2  # So little is rounding, not clipping.
    low, high = np.float32(limits[0] - slack), np.float32(limits[1] + slack)
    scaled = np.asarray(np.clip(adjustment.rescale(local), low, high))
    rounded = to_real(pair.tensor, to_stored(pair.tensor, scaled))
    return local, adjustment.to_source(scaled), adjustment.to_source(rounded), actual


def _effects(replay: Replay, segment: Segment, pair: TensorPair, stages: list[list[Array]]) -> list[float]:
    between = replay.varied(segment.stop, [{pair: stage} for stage in stages[1:3]])
    points = [replay.at(segment.start), *between, replay.at(segment.stop)]
    return [sum(noises(one, other)) for one, other in pairwise(points)]


def _sizes(pair: TensorPair, stages: list[list[Array]]) -> list[float]:
    return [
        sum(Error.between(pair.clip(a), pair.clip(b)).noise for a, b in zip(one, other, strict=True))
        for one, other in pairwise(stages)
    ]


def _stacked(tables: list[Array]) -> Array:
    same_width = len({table.shape[1] for table in tables}) == 1
    table = np.concatenate(tables if same_width else [table.reshape(-1, 1) for table in tables])
    return np.nan_to_num(table.astype(np.float64), posinf=3e38, neginf=-3e38)
