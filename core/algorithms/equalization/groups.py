"""Find which channels can take a positive factor without changing what the model computes, and apply such factors.

Every channel of every activation has a number. Channels that must share a factor, such as the two sides of a residual
sum, get the same one. A layer with weights undoes the factors on its input and supplies those of its output.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.calibration.channels import ChannelStats
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.graph.pages import release_pages, spilling
from fqtool.core.operators.roles import float_inputs, spec_of
from fqtool.core.operators.spec import Channels, Flow
from fqtool.core.planning.plan import OpPrecision, Plan
from fqtool.core.runtime.pieces import bytes_of

_HOMOGENEOUS = (0, 1)  # The fused activations that commute with a factor: none and ReLU.
_RELU6 = 3
_KEPT = (Channels.KEEPS, Channels.PADS, Channels.MIRROR_PADS, Channels.RESHAPES, Channels.REDUCES)
_RELU6_MARGIN = 1.25  # A channel that may reach a ReLU6's ceiling is not rescaled; others stay this far under it.
_MOST_UNDER_CEILING = 8

_Tie = tuple[Array, Array]


@dataclass(frozen=True)
class EqualizationGroups:
    numbers: dict[str, Array]  # For each tensor's key, its channels' numbers.
    least: Array  # The bounds on each number's factor; both are 1 where it is frozen.
    most: Array
    layers: list[Linear]


def find_groups(
    graph: Graph, plan: Plan, channel_stats: Mapping[str, ChannelStats], frozen: Collection[str]
) -> EqualizationGroups:
    """`frozen` holds the keys of activations and weights that must stay as they are."""
    sizes = [stats.channels for stats in channel_stats.values()]
    numbers = dict(zip(channel_stats, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=False))
    least, most = np.zeros(sum(sizes)), np.full(sum(sizes), np.inf)
    pairs: list[_Tie] = []
    layers: list[Linear] = []

    def freeze(tensors: list[Tensor]) -> None:
        for channels in (numbers[tensor.key] for tensor in tensors if tensor.key in numbers):
            least[channels], most[channels] = 1, np.minimum(most[channels], 1)

    for subgraph in graph.subgraphs:
        freeze([*subgraph.inputs, *subgraph.outputs, *(t for t in subgraph.tensors() if t.key in frozen)])
    for op in graph.operators():
        linear, activation = Linear.of(op) or Linear.of_gain(op), op.option("fusedActivationFunction")
        if linear and _absorbs(linear, numbers, frozen):
            layers.append(linear)
        elif (tied := _tied_channels(op, numbers)) is not None:
            pairs += tied[0]
            freeze(tied[1])
        else:
            freeze([*op.present, *op.outputs])
        if activation == _RELU6 and _is_coarse(plan, op) and (stats := channel_stats.get(op.outputs[0].key)):
            reach = np.maximum(stats.reach[1] * _RELU6_MARGIN, 6 / _MOST_UNDER_CEILING)
            channels = numbers[op.outputs[0].key]
            least[channels] = np.maximum(least[channels], reach >= 6)
            most[channels] = np.minimum(most[channels], np.maximum(6 / reach, 1))
        elif activation not in _HOMOGENEOUS:
            freeze(op.outputs)
    roots = _connected_components(len(least), pairs)
    np.maximum.at(least, roots, least.copy())
    np.minimum.at(most, roots, most.copy())
    return EqualizationGroups({key: roots[channels] for key, channels in numbers.items()}, least, most, layers)


def rescaled(graph: Graph, groups: EqualizationGroups, factors: Mapping[str, Array]) -> Graph:
    """A copy of the graph in which each tensor with factors holds its values times them."""
    copy, absorbing = graph.copy(), {layer.op.key for layer in groups.layers}
    with spilling([bytes_of([layer.tensor]) for layer in groups.layers]) as keep:
        for op in copy.operators():
            after = factors.get(op.key)
            if op.key in absorbing and (linear := Linear.of(op) or Linear.of_gain(op)):
                _absorb(linear, factors.get(linear.input.key), after, keep)
            elif after is not None and spec_of(op).channels is Channels.KEEPS:
                for position, tensor in float_inputs(op):
                    if tensor.data is not None:
                        op.inputs[position] = replace(tensor, data=tensor.data * after)
    return copy


def _absorb(linear: Linear, before: Array | None, after: Array | None, keep: Callable[[Array], Array]) -> None:
    op, where = linear.op, spec_of(linear.op).weights
    assert linear.tensor.data is not None
    matrix = linear.matrix(linear.tensor.data)
    if before is not None:
        matrix = matrix / before.reshape(linear.groups, 1, 1, -1)
    if after is not None:
        matrix = matrix * after.reshape(linear.groups, -1, 1, 1)
        if where and where.bias is not None and (bias := op.input(where.bias)) and bias.data is not None:
            op.inputs[where.bias] = replace(bias, data=bias.data * after)
    if before is not None or after is not None:
        op.inputs[op.inputs.index(linear.tensor)] = replace(linear.tensor, data=keep(linear.tensor_of(matrix)))
        release_pages(linear.tensor.data)


def _is_coarse(plan: Plan, op: Operator) -> bool:
    """A factor under a ReLU6 lowers its ceiling for unseen samples. Only coarse rounding is worth that risk."""
    precision = plan.operators[op].precision if op in plan.operators else OpPrecision()
    per_tensor = precision.weights is INT8 and precision.granularity == "tensor"
    return precision.compute is INT8 or precision.weights is INT4 or per_tensor


def _absorbs(linear: Linear, numbers: Mapping[str, Array], frozen: Collection[str]) -> bool:
    sizes = [len(numbers.get(tensor.key, ())) for tensor in (linear.input, linear.op.outputs[0])]
    plain = all(tensor.data is not None or tensor is linear.input for _, tensor in float_inputs(linear.op))
    return plain and linear.tensor.key not in frozen and sizes == [linear.channels, linear.tensor.shape[linear.axis]]


def _tied_channels(op: Operator, numbers: Mapping[str, Array]) -> tuple[list[_Tie], list[Tensor]] | None:
    """The channels that must share a factor, and the inputs that must stay unscaled. None if all must."""
    tensors = [tensor for _, tensor in float_inputs(op)]
    live = [tensor for tensor in tensors if tensor.data is None]
    if len(op.outputs) != 1 or not live or any(tensor.key not in numbers for tensor in (*live, *op.outputs)):
        return None
    spec, output = spec_of(op), numbers[op.outputs[0].key]
    if spec.flow is Flow.MULTIPLIES:  # One operand carries the factor, and the other, a gate, stays as it is.
        main = next((tensor for tensor in live if tensor.shape == op.outputs[0].shape), None)
        if main is None or live.count(main) > 1 or len(numbers[main.key]) != len(output):
            return None
        return [(numbers[main.key], output)], [tensor for tensor in live if tensor is not main]
    if spec.channels is Channels.KEEPS_FIRST and live == tensors[:1]:
        pairs = [(numbers[live[0].key], output)]
    elif spec.channels is Channels.CONCATENATES and len(live) == len(tensors):
        parts = [numbers[tensor.key] for tensor in live]
        last = op.option("axis") in (-1, len(op.outputs[0].shape) - 1)
        pairs = [(np.concatenate(parts), output)] if last else [(part, output) for part in parts]
    elif spec.channels in _KEPT and all(t.shape[-1:] == (len(output),) for t in tensors if t.data is not None):
        pairs = list(_kept(op, [numbers[tensor.key] for tensor in live], output))
    else:
        return None
    return (pairs, []) if pairs and all(len(first) == len(second) for first, second in pairs) else None


def _kept(op: Operator, inputs: list[Array], output: Array) -> Iterator[_Tie]:
    argument = next((tensor for tensor in op.present[1:] if tensor.dtype.numpy.kind == "i"), None)
    values = None if argument is None else argument.data
    channels = spec_of(op).channels
    if channels in (Channels.PADS, Channels.MIRROR_PADS):
        if values is not None and (channels is Channels.PADS or not values[-1].any()):
            yield inputs[0], output[values[-1, 0] :][: len(inputs[0])]
    elif channels is Channels.RESHAPES:
        if len(output) % len(inputs[0]) == 0:
            yield np.tile(inputs[0], len(output) // len(inputs[0])), output
    elif channels is Channels.REDUCES:
        if values is not None and not np.isin(values, (-1, len(op.present[0].shape) - 1)).any():
            yield inputs[0], output
    else:
        yield from ((each, output) for each in inputs)


def _connected_components(count: int, pairs: list[_Tie]) -> Array:
    """For each number, the smallest one in its connected component."""
    roots = np.arange(count)
    first, second = (np.concatenate([np.empty(0, np.intp), *(pair[side] for pair in pairs)]) for side in (0, 1))
    while (roots[first] != roots[second]).any():
        lower = np.minimum(roots[first], roots[second])
        np.minimum.at(roots, np.concatenate([roots[first], roots[second]]), np.tile(lower, 2))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots
