"""Estimate how much noise in each channel of each tensor reaches the outputs.

Independent noise passes through a layer with its squared weights, so one pass backwards over the graph gives every
channel a weight. It is rough, and only ever compares choices for neighbouring tensors.
"""

from collections.abc import Mapping

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.base.intervals import UNBOUNDED, Interval, width
from fqtool.core.calibration.channels import ChannelStats
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.pages import release_pages
from fqtool.core.operators.roles import float_inputs, spec_of
from fqtool.core.operators.spec import Channels, Flow
from fqtool.core.planning.plan import ActivationGroup

_FLOOR = 1e-3  # Of the tensor's mean: no channel is taken to be quite without effect.


def sensitivities(
    graph: Graph, channel_stats: Mapping[str, ChannelStats], ranges: Mapping[str, Interval] = {}
) -> dict[str, Array]:
    """By key: the outputs' relative noise power for unit noise in one value of each channel.

    An output with one of these `ranges` has no more signal than values that are spread evenly over it.
    """
    found: dict[str, Array] = {}

    def whole(key: str) -> Array:
        """As if the tensor were an output."""
        stats = channel_stats[key]
        power = min(stats.power.mean(), width(ranges.get(key, UNBOUNDED)) ** 2 / 12)
        return np.full(stats.channels, stats.samples / (stats.elements * power + 1e-30))

    def settled(key: str) -> Array:
        weight = found.get(key)
        if weight is None or not 0 < weight.mean() < np.inf:
            weight = whole(key)
        found[key] = np.maximum(weight, _FLOOR * weight.mean())
        return found[key]

    for subgraph in graph.subgraphs:
        found |= {tensor.key: whole(tensor.key) for tensor in subgraph.outputs if tensor.key in channel_stats}
        for op in reversed(subgraph.operators):
            for output in (tensor for tensor in op.outputs if tensor.key in channel_stats):
                after = settled(output.key) * channel_stats[output.key].activity
                for _, tensor in float_inputs(op):
                    if tensor.key in channel_stats:
                        found[tensor.key] = found.get(tensor.key, 0) + _back(op, tensor, output, after, channel_stats)
    return {key: found[key] if key in found and found[key].min() > 0 else settled(key) for key in channel_stats}


def _back(
    op: Operator, tensor: Tensor, output: Tensor, after: Array, channel_stats: Mapping[str, ChannelStats]
) -> Array:
    source, result, spec = channel_stats[tensor.key], channel_stats[output.key], spec_of(op)
    growth = result.elements / source.elements
    linear = Linear.of(op)
    if (
        linear
        and linear.tensor.data is not None
        and (linear.channels, linear.tensor.shape[linear.axis]) == (source.channels, result.channels)
    ):
        matrix = linear.matrix(linear.tensor.data)
        through = np.einsum("go,goti,goti->gi", after.reshape(matrix.shape[:2]), matrix, matrix).ravel()
        release_pages(matrix)
        return np.asarray(through * growth * source.channels / result.channels)
    if source.channels != result.channels:
        after = np.full(source.channels, after.mean())
    if spec.flow in (Flow.MOVES, Flow.PICKS):
        return after * min(growth, 1)
    if spec.flow in (Flow.ADDS, Flow.SUBTRACTS):
        return after * growth
    if spec.channels in (Channels.KEEPS, Channels.REDUCES):  # A mean of n values passes on 1 / n of each error.
        return after * min(growth, 1) ** 2
    if spec.flow is Flow.MULTIPLIES and source.channels == result.channels:
        return np.asarray(after * growth * result.power / (source.power + 1e-30))
    return np.asarray(after * growth * result.variance.mean() / (source.variance.mean() + 1e-30))


def rounding_noise(
    group: ActivationGroup, links: Links, channel_stats: Mapping[str, ChannelStats], sensitivity: Mapping[str, Array]
) -> list[Array]:
    """For each tensor of a group, the output noise from rounding each channel with a scale of 1, in one sample."""
    found = []
    for tensor in group.tensors:
        stats, producer = channel_stats[tensor.key], links.producer.get(tensor)
        rounds = not producer or spec_of(producer).flow not in (Flow.MOVES, Flow.PICKS) or len(group.tensors) == 1
        values = stats.elements / stats.samples / stats.channels
        found.append(sensitivity[tensor.key] * stats.activity * values * rounds / 12)
    return found
