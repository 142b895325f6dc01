"""Choose the channel factors that make the least rounding noise in activations and weights together.

A larger factor gives a channel more quantization steps, but may widen the range for all, and shrinks the
weights that read it. Each source of noise is a product of sums of powers of the factors, with a high power in place
of the maximum that sets a scale. That is convex in the factors' logarithms, and iterative scaling finds its minimum.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.analysis.sensitivity import rounding_noise
from fqtool.core.algorithms.equalization.groups import EqualizationGroups
from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.calibration.channels import ChannelStats
from fqtool.core.graph.dtypes import INT4, INT8, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.metadata import FACTOR_STEPS, exponents_of, factors_of
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.pages import release_pages
from fqtool.core.operators.roles import spec_of
from fqtool.core.planning.plan import ActivationGroup, OpPrecision, Plan

_POWER = 16
_ROUNDS = 48
_WIDEST = 2.0**14
_TINY = 1e-280
_MOST_OUTPUTS = 128


@dataclass(frozen=True)
class _ActivationNoise:
    """An activation's rounding noise: max(reach * f) ** 2 * sum(weight / f ** 2)."""

    numbers: Array
    reach: Array  # Raised to _POWER; one row for each side of zero.
    weight: Array

    def add_gradient(self, factors: Array, up: Array, down: Array) -> None:
        """Add the positive and the negative part of the noise's gradient in the factors' logarithms."""
        f = factors[self.numbers]
        powers = self.reach * f**_POWER
        sums = powers.sum(axis=1, keepdims=True) + _TINY
        sides, noise = sums ** (1 / _POWER), self.weight / f**2
        np.add.at(up, self.numbers, sides.sum() * noise.sum() * (sides * powers / sums).sum(axis=0))
        np.add.at(down, self.numbers, sides.sum() ** 2 * noise)


@dataclass(frozen=True)
class _WeightNoise:
    """The noise of rounding a layer's weights, which become weights * f[output] / f[input]."""

    inputs: Array  # [group, input]
    outputs: Array  # [group, output]
    sizes: Array  # [group, output, input], raised to _POWER.
    variance: Array  # Of the inputs.
    weight: Array  # Of the outputs.
    per_channel: bool

    def add_gradient(self, factors: Array, up: Array, down: Array) -> None:
        before, after = factors[self.inputs], factors[self.outputs]
        shrink, grow = before**-_POWER, after**_POWER
        rows = (self.sizes @ shrink[..., None])[..., 0] * grow + _TINY
        sums = rows if self.per_channel else rows.sum()
        spread = self.variance * before**2
        gain = sums ** (2 / _POWER) * self.weight / after**2
        noise = gain * spread.sum(axis=1, keepdims=True)
        share = (noise if self.per_channel else noise.sum()) / sums
        np.add.at(up, self.inputs, spread * gain.sum(axis=1, keepdims=True))
        np.add.at(down, self.inputs, ((share * grow)[:, None] @ self.sizes)[:, 0] * shrink)
        if not self.per_channel:
            np.add.at(up, self.outputs, share * rows)
            np.add.at(down, self.outputs, noise)


def choose_factors(
    graph: Graph,
    plan: Plan,
    groups: EqualizationGroups,
    channel_stats: Mapping[str, ChannelStats],
    sensitivity: Mapping[str, Array],
    weight_share: float,
) -> dict[str, Array]:
    """The factors of each tensor that has any, by key. `weight_share` says how much the weights' noise counts."""
    least, most = np.maximum(groups.least, 1 / _WIDEST), np.minimum(groups.most, _WIDEST)
    moving = {key for key, numbers in groups.numbers.items() if (least[numbers] < most[numbers]).any()}
    links = Links(graph)
    terms: list[_ActivationNoise | _WeightNoise] = [
        _activation_term(group, plan, links, groups, channel_stats, sensitivity)
        for group in plan.groups
        if any(t.key in moving for t in group.tensors) and all(t.key in channel_stats for t in group.tensors)
    ]
    for linear in groups.layers:
        precision = plan.operators[linear.op].precision
        if not spec_of(linear.op).weights:  # A gain is quantized as an activation is.
            precision = replace(precision, weights=precision.compute, granularity="tensor")
        if precision.weights in (INT4, INT8, INT16) and {linear.input.key, linear.op.key} & moving:
            terms += _weight_terms(linear, precision, groups, channel_stats, sensitivity[linear.op.key] * weight_share)
    factors = np.ones(len(least))
    for _ in range(_ROUNDS if terms else 0):
        up, down = np.full(len(least), _TINY), np.full(len(least), _TINY)
        for term in terms:
            term.add_gradient(factors, up, down)
        change = np.exp(np.clip(1.5 * (np.log(down) - np.log(up)) / _POWER, -1, 1))
        factors = np.clip(factors * np.nan_to_num(change, nan=1.0), least, most)
    stored = factors_of(np.minimum(exponents_of(factors), np.floor(np.log2(most) * FACTOR_STEPS)))
    return {key: stored[numbers] for key, numbers in groups.numbers.items() if (stored[numbers] != 1).any()}


def _activation_term(
    group: ActivationGroup,
    plan: Plan,
    links: Links,
    groups: EqualizationGroups,
    channel_stats: Mapping[str, ChannelStats],
    sensitivity: Mapping[str, Array],
) -> _ActivationNoise:
    reaches = []
    for tensor in group.tensors:
        stats, (low, high) = channel_stats[tensor.key], plan.effective_ranges.get(tensor, UNBOUNDED)
        reaches.append(np.minimum(stats.reach, np.maximum([[-low], [high]], 0)))
    reach = np.concatenate(reaches, axis=1)
    first, last = group.dtype.limits
    reach = 2 * reach.max(axis=0, keepdims=True) if group.symmetric else reach
    unit = reach.max() + 1e-30
    weight = np.concatenate(rounding_noise(group, links, channel_stats, sensitivity)) * (unit / (last - first)) ** 2
    numbers = np.concatenate([groups.numbers[tensor.key] for tensor in group.tensors])
    return _ActivationNoise(numbers, (reach / unit) ** _POWER, weight)


def _weight_terms(
    linear: Linear, precision: OpPrecision, groups: EqualizationGroups, stats: Mapping[str, ChannelStats], weight: Array
) -> list[_WeightNoise]:
    matrix, per_channel = linear.matrix(np.asarray(linear.tensor.data)), precision.granularity != "tensor"
    if per_channel and matrix.shape[3] == 1:  # A depthwise layer's own scales follow any factors.
        return []
    # Outputs with scales of their own add their noise, so some stand for all.
    stride = -(-matrix.shape[1] // _MOST_OUTPUTS) if per_channel else 1
    sizes = np.abs(matrix[:, ::stride]).max(axis=2).astype(np.float64)
    release_pages(matrix)
    source, result, unit = stats[linear.input.key], stats[linear.op.key], sizes.max() + 1e-30
    values = result.elements / result.samples / result.channels * linear.taps[0] * linear.taps[1]
    weight = weight * result.activity * values * (unit / precision.weights.limits[1]) ** 2 / 12
    variance = source.variance + 1e-2 * source.power + 1e-6 * np.median(source.power)
    inputs, variance = (each.reshape(linear.groups, -1) for each in (groups.numbers[linear.input.key], variance))
    outputs = groups.numbers[linear.op.key].reshape(linear.groups, -1)[:, ::stride]
    weight = np.add.reduceat(weight.reshape(linear.groups, -1), np.arange(0, matrix.shape[1], stride), axis=1)
    if precision.granularity == "block":  # Each block of inputs is then a group, with a scale for each output.
        inputs, variance = (each.reshape(-1, precision.block_size) for each in (inputs, variance))
        sizes = sizes.reshape(-1, *inputs.shape).swapaxes(0, 1)
    return [_WeightNoise(inputs, outputs, (sizes / unit) ** _POWER, variance, weight, per_channel)]
