"""Estimate the mean squared error of each candidate range, which may be narrower than min/max or wider.

    MSE(low, high) = (high - low)^2 / (12 levels^2) + E[(x - high)^2; x > high] + E[(low - x)^2; x < low]

Each term is weighted by its effect on the outputs. Clipping is measured on a histogram, and extrapolated to new
samples: after n samples the next exceeds a channel's maximum with probability 1 / (n + 1), by an exponential amount.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fqtool.core.algorithms.analysis.sensitivity import rounding_noise
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.calibration.channels import ChannelStats
from fqtool.core.calibration.distributions import HistogramObserver, RowObserver
from fqtool.core.calibration.observer import observe
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Tensor
from fqtool.core.operators.roles import fused_bounds, spec_of
from fqtool.core.operators.spec import Flow, Scale
from fqtool.core.planning.plan import ActivationGroup, Plan

_BINS = 2048
_INPUT_KEPT = 0.75  # An input is clipped to less than this or not at all, as the application may rely on its range.
_FORBIDDEN = 1e30
_OUTER_CHANNELS = 256  # Only the channels with the largest values can exceed a threshold.
_KEPT_VALUES = 1 << 16
_THRESHOLDS = np.exp2(np.arange(-6 * 16, 2 * 16 + 1) / 16)  # As multiples of the min or max.


@dataclass(frozen=True, eq=False)
class RangeCosts:
    """For one group, the estimated noise of each threshold on the low and on the high side."""

    group: ActivationGroup
    thresholds: Array  # [side, candidate], as rising distances from zero.
    rounding: float  # The noise for a range of width 1.
    clipping: Array  # [side, candidate]: the noise of clipping the samples' values there.
    extrapolated: Array  # The same for unseen samples.
    clipped_share: Array | None = None  # Of the values. None where no percentile may set the range.
    tails: Interval = (1.0, 1.0)  # By what share a new sample is expected to exceed the min and the max.
    keeps_top: bool = False  # Whether the max must stay in the range.

    def by_mse(self, weight: float = 1.0) -> Interval:
        """The range of least MSE. `weight` says how much worse clipping is than rounding noise of equal power."""
        saturation = self.clipping * (1.0 if self.clipped_share is None else weight) + self.extrapolated
        low, high = self.thresholds[0][:, None], self.thresholds[1]
        size = 2 * np.maximum(low, high) if self.group.symmetric else low + high
        cost = self.rounding * size**2 + saturation[0][:, None] + saturation[1]
        first, second = np.unravel_index(np.argmin(cost), cost.shape)
        return -float(self.thresholds[0, first]), float(self.thresholds[1, second])

    def by_percentile(self, share: float) -> Interval:
        """The range that clips at most `share` of the values on each side, and no wider than that of least MSE."""
        low, high = self.by_mse()
        if self.clipped_share is None:
            return low, high
        places = np.minimum(np.count_nonzero(self.clipped_share > share, axis=1), self.thresholds.shape[1] - 1)
        top = high if self.keeps_top else min(float(self.thresholds[1, places[1]]), high)
        return max(-float(self.thresholds[0, places[0]]), low), top


def estimate_costs(candidate: Candidate, context: Context) -> list[RangeCosts]:
    """For each group of activations whose range can be chosen."""
    links, model = Links(candidate.graph), candidate.model
    stats, sensitivity = context.channel_stats(candidate), context.sensitivity(candidate)
    free = stats.keys() - context.frozen
    groups = [group for group in candidate.plan.groups if all(tensor.key in free for tensor in group.tensors)]
    # Values that are ranked or compared are never clipped. Only int16 gives them headroom: a coarser scale makes ties.
    ranked = {g for g in groups if any(_is_ranked(t, links) for t in g.tensors)}
    groups = [g for g in groups if g.dtype is INT16 or g not in ranked]
    intervals = {t: (min(g.interval[0], 0.0), max(g.interval[1], 0.0)) for g in groups for t in _sources(g, links)}
    logits = {group: read for group in groups if (read := _logits(group, links))}
    sampled = {*(tensor for tensor, _ in logits.values()), *(links.inputs & intervals.keys())}
    histograms, sampler = HistogramObserver(intervals, _BINS), RowObserver(sampled, len(model.samples), _KEPT_VALUES)
    observe(candidate.graph, model.counted_samples("Choosing ranges"), model.runtime, histograms, sampler)
    counts, rows = histograms.counts, sampler.rows()

    def saturation(t: Tensor, thresholds: Array) -> Array:
        bounds = _bounds(t, candidate.plan, links)
        return _saturation(thresholds, intervals[t], counts[t], stats[t.key], sensitivity[t.key], bounds)

    found = []
    for group in groups:
        thresholds = np.maximum([[-group.interval[0]], [group.interval[1]]], 0) * _THRESHOLDS
        sources = [tensor for tensor in _sources(group, links) if tensor in counts]
        if group in logits and logits[group][0] in rows:
            found.append(_softmax_costs(group, thresholds, rows[logits[group][0]], logits[group][1]))
        elif len(sources) == 1 and sources[0] in links.inputs and (pixels := _pixel_range(rows[sources[0]], group)):
            found.append(RangeCosts(group, np.abs(pixels)[:, None], 0.0, np.zeros((2, 1)), np.zeros((2, 1))))
        elif sources:
            first, last = group.dtype.limits
            noise = sum(each.sum() for each in rounding_noise(group, links, stats, sensitivity))
            costs = np.stack([saturation(tensor, thresholds) for tensor in sources])
            clipping, extrapolated, share = costs[:, 0].sum(axis=0), costs[:, 1].sum(axis=0), costs[:, 2].max(axis=0)
            if sources[0] in links.inputs:
                clipping[:, (_THRESHOLDS > _INPUT_KEPT) & (_THRESHOLDS < 1)] = _FORBIDDEN
            if group in ranked:
                clipping[:, _THRESHOLDS < 1], share = _FORBIDDEN, None
            # Applications look for an output's largest values, however few they are.
            if keeps_top := any(_reaches_output(tensor, links) for tensor in group.tensors):
                clipping[1, _THRESHOLDS < 1] = _FORBIDDEN
            if noise > 0 and np.isfinite(costs).all():
                rounding, tails = float(noise) / (last - first) ** 2, _relative_tails([stats[t.key] for t in sources])
                found.append(RangeCosts(group, thresholds, rounding, clipping, extrapolated, share, tails, keeps_top))
    return found


def _saturation(
    thresholds: Array, interval: Interval, counts: Array, stats: ChannelStats, weight: Array, bounds: Interval
) -> Array:
    """For one tensor: `clipping`, `extrapolated` and `clipped_share` of RangeCosts."""
    edges, costs = np.linspace(*interval, _BINS + 1), np.zeros((3, *thresholds.shape))
    for side, sign in enumerate((-1, 1)):
        maxima = np.minimum(stats.extremes[side], bounds[side])
        widths = np.minimum(stats.tail_width[side], (bounds[side] - maxima) / 2)
        outer = np.argsort(maxima + 2 * widths)[-_OUTER_CHANNELS:]
        clipping, count = _clipping_noise(sign * (edges[:-1] + edges[1:])[::sign] / 2, counts[::sign], thresholds[side])
        costs[0, side] = clipping * weight[outer[-8:]].mean() / stats.samples
        extrapolated = _extrapolated_noise(maxima[outer], widths[outer], thresholds[side])
        costs[1, side] = extrapolated @ weight[outer] / (stats.samples + 1)
        costs[2, side] = count / counts.sum()
    return costs


def _relative_tails(channel_stats: Sequence[ChannelStats]) -> Interval:
    maxima = np.concatenate([each.extremes for each in channel_stats], axis=1)
    widths = np.concatenate([each.tail_width for each in channel_stats], axis=1)
    outer = np.argsort(maxima, axis=1)[:, -8:]
    low, high = np.take_along_axis(widths, outer, axis=1).mean(axis=1) / np.maximum(maxima.max(axis=1), 1e-30)
    return float(low), float(high)


def _is_ranked(tensor: Tensor, links: Links) -> bool:
    """Whether an index or a truth value is computed from it, which its largest values decide."""
    readers = (op for op, _ in links.consumers(tensor) if spec_of(op).reads_values)
    return any(result.dtype is not FLOAT32 for op in readers for result in op.outputs)


def _reaches_output(tensor: Tensor, links: Links) -> bool:
    """Whether its values are an output's, or are moved there unchanged."""
    movers = (op for op, _ in links.consumers(tensor) if spec_of(op).flow in (Flow.MOVES, Flow.PICKS))
    return tensor in links.outputs or any(_reaches_output(each, links) for op in movers for each in op.outputs)


def _logits(group: ActivationGroup, links: Links) -> tuple[Tensor, float] | None:
    """The tensor and the factor beta, if all that reads the group's values is one softmax."""
    readers = [op for t in group.tensors for op, _ in links.consumers(t) if spec_of(op).flow is not Flow.MOVES]
    if len(readers) != 1 or spec_of(readers[0]).flow is not Flow.NORMALIZES or links.outputs & {*group.tensors}:
        return None
    beta = readers[0].option("beta", 1.0)
    return (readers[0].present[0], beta) if beta > 0 else None


def _softmax_costs(group: ActivationGroup, thresholds: Array, logits: Array, beta: float) -> RangeCosts:
    """A logit far above all others may saturate freely, so the errors are taken after the softmax."""

    def softmax(values: Array) -> Array:
        powers = np.exp(beta * (values - values.max(axis=1, keepdims=True)))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    logits = np.maximum(logits, group.interval[0] - 20 / beta)
    exact, spread = softmax(logits), logits.max(axis=1).std() / 2 + 0.5 / beta
    shifts = np.array([-spread, 0, spread], np.float32)  # They stand in for unseen samples.
    moved, exact = np.concatenate([logits + shift for shift in shifts]), np.tile(exact, (3, 1))
    thresholds = thresholds[:, ::2]
    clipped = [
        [np.maximum(moved, np.float32(-end)) for end in thresholds[0]],
        [np.minimum(moved, np.float32(end)) for end in thresholds[1]],
    ]
    saturation = np.array([[np.square(softmax(each) - exact).sum() for each in side] for side in clipped])
    slopes = (exact**2 * (1 - 2 * exact + (exact**2).sum(axis=1, keepdims=True))).sum(dtype=np.float64) * beta**2
    first, last = group.dtype.limits
    energy = np.square(exact).sum(dtype=np.float64)
    rounding = (slopes + 1e-3 * len(exact)) / 12 / (last - first) ** 2
    return RangeCosts(group, thresholds, float(rounding / energy), saturation / energy, np.zeros_like(thresholds))


def _pixel_range(values: Array, group: ActivationGroup) -> Interval | None:
    """For an input with few, evenly spaced values, as pixels have: the range that represents them exactly."""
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
        # Every value lies halfway between two integers; this rounds them all towards zero, without noise.
        step *= 127.5 / 127
    stretch = 255 * step / (high - low)
    return low * stretch, high * stretch


def _sources(group: ActivationGroup, links: Links) -> list[Tensor]:
    """The tensors at which values are first rounded to the group's range."""
    producers = [(tensor, links.producer.get(tensor)) for tensor in group.tensors]
    sources = [tensor for tensor, op in producers if not op or spec_of(op).scale is not Scale.SAME]
    return sources or group.tensors[:1]


def _bounds(tensor: Tensor, plan: Plan, links: Links) -> Interval:
    """How far from zero values can lie and matter, on the low and on the high side."""
    low, high = plan.effective_ranges.get(tensor, UNBOUNDED)
    op = links.producer.get(tensor)
    ceiling = fused_bounds(op)[1] if op else np.inf
    return min(-low, ceiling), min(high, ceiling)


def _clipping_noise(values: Array, counts: Array, thresholds: Array) -> tuple[Array, Array]:
    """For a histogram of rising values: the summed squared excess over each threshold, and the count past it."""
    sums = [np.append(np.cumsum((counts * values**power)[::-1])[::-1], 0) for power in range(3)]
    count, total, square = (each[np.searchsorted(values, thresholds, side="right")] for each in sums)
    return np.maximum(square - 2 * thresholds * total + thresholds**2 * count, 0), count


def _extrapolated_noise(maxima: Array, widths: Array, thresholds: Array) -> Array:
    """[threshold, channel]: the expected squared excess of a value that passes the maximum exponentially."""
    gap = maxima - thresholds[:, None]
    inside = np.maximum(gap, 0)
    chance = np.exp(np.minimum(gap, 0) / (widths + 1e-30))
    return np.asarray(chance * (2 * widths**2 + 2 * widths * inside + inside**2))
