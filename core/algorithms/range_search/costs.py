"""Choose each activation's range by the error that it causes: narrower than the extremes, or wider.

Finer steps are weighed against the values that saturate: those in a histogram of the samples, and those of samples yet
to come, which break a channel's record once in as many samples as there were.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.equalization.factors import rounding_noise
from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.calibration.channels import ChannelStats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.kernels.reductions import histogram
from fqtool.core.operators.roles import spec_of
from fqtool.core.operators.spec import Flow, Scale
from fqtool.core.planning.plan import ActivationGroup, Plan
from fqtool.core.planning.range_propagation import fused_bounds
from fqtool.core.runtime.probe import Probe
from fqtool.core.runtime.program import Runner

_BINS = 2048
_NEARLY, _FORBIDDEN = 0.75, 1e30  # An input's range is the application's to know: it is not trimmed for a small gain.
_OUTER_CHANNELS = 256  # Only those nearest to an end can pass it.
_KEPT_VALUES = 1 << 16
_ENDS = np.exp2(np.arange(-6 * 16, 2 * 16 + 1) / 16)  # The candidates, as multiples of the extreme.


@dataclass(frozen=True, eq=False)
class RangeCosts:
    """For one group, what each candidate for its low and its high end is estimated to cost."""

    group: ActivationGroup
    ends: Array  # [side, candidate], as rising distances from zero.
    rounding: float  # The noise for a span of 1.
    seen: Array  # [side, candidate]: the noise of the samples' values that pass that end.
    unseen: Array  # The same for samples yet to come.
    beyond: Array | None = None  # The share of values that pass it. None where only these costs may set the range.
    spread: Interval = (1.0, 1.0)  # By what share of itself the next record on each side is expected to pass the last.

    def by_error(self, weight: float = 1.0) -> Interval:
        """`weight` says how much worse saturation is than rounding noise of the same power."""
        saturation = self.seen * (1.0 if self.beyond is None else weight) + self.unseen
        low, high = self.ends[0][:, None], self.ends[1]
        interval = 2 * np.maximum(low, high) if self.group.symmetric else low + high
        cost = self.rounding * interval**2 + saturation[0][:, None] + saturation[1]
        first, second = np.unravel_index(np.argmin(cost), cost.shape)
        return -float(self.ends[0, first]), float(self.ends[1, second])

    def by_share(self, share: float) -> Interval:
        """At most the range by error, and no more than holds all but `share` of the values on each side."""
        low, high = self.by_error()
        if self.beyond is None:
            return low, high
        places = np.minimum(np.count_nonzero(self.beyond > share, axis=1), self.ends.shape[1] - 1)
        return max(-float(self.ends[0, places[0]]), low), min(float(self.ends[1, places[1]]), high)


def estimate_costs(
    candidate: Candidate,
    groups: Sequence[ActivationGroup],
    channel_stats: Mapping[str, ChannelStats],
    sensitivity: Mapping[str, Array],
) -> list[RangeCosts]:
    """For each of the groups whose range can be chosen."""
    links = Links(candidate.graph)
    ranked = {g for g in groups if any(_is_ranked(t, links) for t in g.tensors)}
    # Those are never trimmed, and only int16 has steps to spare for headroom: coarser ones make more ties.
    groups = [
        g for g in groups if all(t.key in channel_stats for t in g.tensors) and (g.dtype is INT16 or g not in ranked)
    ]
    intervals = {
        tensor: (min(g.interval[0], 0.0), max(g.interval[1], 0.0)) for g in groups for tensor in _sources(g, links)
    }
    logits = {group: read for group in groups if (read := _logits(group, links))}
    counts, rows = _measure(
        candidate, intervals, {*(tensor for tensor, _ in logits.values()), *(links.inputs & intervals.keys())}
    )
    found = []
    for group in groups:
        ends = np.maximum([[-group.interval[0]], [group.interval[1]]], 0) * _ENDS
        sources = [tensor for tensor in _sources(group, links) if tensor in counts]
        if group in logits and logits[group][0] in rows:
            found.append(_softmax_tradeoff(group, ends, rows[logits[group][0]], logits[group][1]))
        elif len(sources) == 1 and sources[0] in links.inputs and (grid := _grid(rows[sources[0]], group)):
            found.append(RangeCosts(group, np.abs(grid)[:, None], 0.0, np.zeros((2, 1)), np.zeros((2, 1))))
        elif sources:
            first, last = group.dtype.limits
            rounding = sum(each.sum() for each in rounding_noise(group, links, channel_stats, sensitivity))
            costs = np.stack(
                [
                    _saturation(
                        ends,
                        intervals[t],
                        counts[t],
                        channel_stats[t.key],
                        sensitivity[t.key],
                        _bounds(t, candidate.plan, links),
                    )
                    for t in sources
                ]
            )
            seen, unseen, beyond = costs[:, 0].sum(axis=0), costs[:, 1].sum(axis=0), costs[:, 2].max(axis=0)
            if sources[0] in links.inputs:
                seen[:, (_ENDS > _NEARLY) & (_ENDS < 1)] = _FORBIDDEN
            if group in ranked:
                seen[:, _ENDS < 1], beyond = _FORBIDDEN, None
            if rounding > 0 and np.isfinite(costs).all():
                rounding, spread = (
                    float(rounding) / (last - first) ** 2,
                    _spread([channel_stats[t.key] for t in sources]),
                )
                found.append(RangeCosts(group, ends, rounding, seen, unseen, beyond, spread))
    return found


def _saturation(
    ends: Array, interval: Interval, counts: Array, stats: ChannelStats, weight: Array, bounds: Interval
) -> Array:
    """For one tensor, a Tradeoff's `seen`, `unseen` and `beyond`."""
    edges, costs = np.linspace(*interval, _BINS + 1), np.zeros((3, *ends.shape))
    for side, sign in enumerate((-1, 1)):
        records = np.minimum(stats.extremes[side], bounds[side])
        widths = np.minimum(stats.tail_width[side], (bounds[side] - records) / 2)
        outer = np.argsort(records + 2 * widths)[-_OUTER_CHANNELS:]
        seen, count = _seen(sign * (edges[:-1] + edges[1:])[::sign] / 2, counts[::sign], ends[side])
        costs[0, side] = seen * weight[outer[-8:]].mean() / stats.samples
        costs[1, side] = _unseen(records[outer], widths[outer], ends[side]) @ weight[outer] / (stats.samples + 1)
        costs[2, side] = count / counts.sum()
    return costs


def _spread(channel_stats: Sequence[ChannelStats]) -> Interval:
    records = np.concatenate([each.extremes for each in channel_stats], axis=1)
    widths = np.concatenate([each.tail_width for each in channel_stats], axis=1)
    outer = np.argsort(records, axis=1)[:, -8:]
    low, high = np.take_along_axis(widths, outer, axis=1).mean(axis=1) / np.maximum(records.max(axis=1), 1e-30)
    return float(low), float(high)


def _is_ranked(tensor: Tensor, links: Links) -> bool:
    """Whether an index or a truth value is made of it, which the largest values decide."""
    return any(
        result.dtype is not FLOAT32 for op, _ in links.consumers(tensor) for result in op.outputs if op.kind != "SHAPE"
    )


def _logits(group: ActivationGroup, links: Links) -> tuple[Tensor, float] | None:
    """The tensor and the factor beta, if all that reads the group's values is one softmax."""
    readers = [op for t in group.tensors for op, _ in links.consumers(t) if spec_of(op).flow is not Flow.MOVES]
    if len(readers) != 1 or spec_of(readers[0]).flow is not Flow.NORMALIZES or links.outputs & {*group.tensors}:
        return None
    beta = readers[0].option("beta", 1.0)
    return (readers[0].present[0], beta) if beta > 0 else None


def _softmax_tradeoff(group: ActivationGroup, ends: Array, logits: Array, beta: float) -> RangeCosts:
    """A logit far above all others may saturate freely, so the errors are taken after the softmax."""

    def softmax(values: Array) -> Array:
        powers = np.exp(beta * (values - values.max(axis=1, keepdims=True)))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    logits = np.maximum(logits, group.interval[0] - 20 / beta)
    exact, spread = softmax(logits), logits.max(axis=1).std() / 2 + 0.5 / beta
    shifts = np.array([-spread, 0, spread], np.float32)  # Stand in for samples yet to come.
    moved, exact = np.concatenate([logits + shift for shift in shifts]), np.tile(exact, (3, 1))
    ends = ends[:, ::2]
    clipped = [
        [np.maximum(moved, np.float32(-end)) for end in ends[0]],
        [np.minimum(moved, np.float32(end)) for end in ends[1]],
    ]
    saturation = np.array([[np.square(softmax(each) - exact).sum() for each in side] for side in clipped])
    slopes = (exact**2 * (1 - 2 * exact + (exact**2).sum(axis=1, keepdims=True))).sum(dtype=np.float64) * beta**2
    first, last = group.dtype.limits
    energy = np.square(exact).sum(dtype=np.float64)
    rounding = (slopes + 1e-3 * len(exact)) / 12 / (last - first) ** 2
    return RangeCosts(group, ends, float(rounding / energy), saturation / energy, np.zeros_like(ends))


def _grid(values: Array, group: ActivationGroup) -> Interval | None:
    """For an input that takes few, evenly spaced values, as pixels do: the range whose steps are theirs."""
    levels = np.unique(values).astype(np.float64)
    if group.dtype is not INT8 or group.symmetric or not 2 <= len(levels) <= 256 or values.size < 8 * len(levels):
        return None
    low, high = min(group.interval[0], 0.0), max(group.interval[1], 0.0)
    counts = np.rint((levels - levels[0]) / np.diff(levels).min())
    step = (levels[-1] - levels[0]) / counts[-1]
    if np.abs(levels[0] + counts * step - levels).max() > step / 16 or high - low > 255.5 * step:
        return None
    step /= max(255 * step // (high - low) // 2, 1)
    if abs(levels[0] / step % 1 - 0.5) < 0.01:
        # Every value lies halfway between two steps; this rounds them all towards zero, without noise.
        step *= 127.5 / 127
    stretch = 255 * step / (high - low)
    return low * stretch, high * stretch


def _sources(group: ActivationGroup, links: Links) -> list[Tensor]:
    """The tensors in which values first meet the group's range."""
    producers = [(tensor, links.producer.get(tensor)) for tensor in group.tensors]
    sources = [tensor for tensor, op in producers if not op or spec_of(op).scale is not Scale.SAME]
    return sources or group.tensors[:1]


def _bounds(tensor: Tensor, plan: Plan, links: Links) -> Interval:
    """How far from zero values can lie and matter, on the low and on the high side."""
    low, high = plan.effective_ranges.get(tensor, UNBOUNDED)
    op = links.producer.get(tensor)
    ceiling = fused_bounds(op)[1] if op else np.inf
    return min(-low, ceiling), min(high, ceiling)


def _measure(
    candidate: Candidate, intervals: dict[Tensor, Interval], kept: set[Tensor]
) -> tuple[dict[Tensor, Array], dict[Tensor, Array]]:
    """The histogram of each tensor in `intervals`, and some rows of each in `kept`."""
    probe, samples = Probe(candidate.graph, {*intervals, *kept}, candidate.model.runtime), candidate.model.samples

    def some_rows(values: Array) -> Array:
        table = values.reshape(-1, values.shape[-1] if values.ndim else 1)
        return table[:: table.size * len(samples) // _KEPT_VALUES | 1].copy()

    def measure(runner: Runner, sample: Sample) -> list[tuple[Tensor, Array | None, Array | None]]:
        return [
            (t, histogram(x, *intervals[t], _BINS) if t in intervals else None, some_rows(x) if t in kept else None)
            for seen in probe.watch(runner, sample)
            for t, x in seen.items()
            if x.size
        ]

    totals: dict[Tensor, Array] = {}
    rows: dict[Tensor, list[Array]] = {}
    for tensor, counts, some in (each for result in probe.program.map(measure, samples) for each in result):
        if counts is not None:
            totals[tensor] = totals.get(tensor, 0) + counts
        if some is not None and (tensor not in rows or rows[tensor][0].shape[1] == some.shape[1]):
            rows.setdefault(tensor, []).append(some)
    return totals, {tensor: np.concatenate(parts) for tensor, parts in rows.items()}


def _seen(values: Array, counts: Array, ends: Array) -> tuple[Array, Array]:
    """The summed squared excess over each end, and the count, of rising values that occur so often."""
    sums = [np.append(np.cumsum((counts * values**power)[::-1])[::-1], 0) for power in range(3)]
    count, total, square = (each[np.searchsorted(values, ends, side="right")] for each in sums)
    return np.maximum(square - 2 * ends * total + ends**2 * count, 0), count


def _unseen(records: Array, widths: Array, ends: Array) -> Array:
    """[end, channel]: the expected squared excess of a value that passes the record by an exponential amount."""
    gap = records - ends[:, None]
    inside = np.maximum(gap, 0)
    chance = np.exp(np.minimum(gap, 0) / (widths + 1e-30))
    return np.asarray(chance * (2 * widths**2 + 2 * widths * inside + inside**2))
