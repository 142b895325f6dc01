"""Take the mean out of an attention's keys and values, which leaves its result as it was.

The mean key adds the same to all logits of a row, and only widens their range. The mean value passes through, since a
row of probabilities adds up to 1, and goes into the next layer's bias. In int8 such a row adds up to less, as small
probabilities round to zero, so a share of that mean would be lost. It needs the means, so it is not among `PASSES`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.graph.edit import REWRITTEN, Names
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.passes.rewriter import dynamic_shape

_MOVES = ("RESHAPE", "TRANSPOSE")


@dataclass(frozen=True)
class Offset:
    """A constant for each channel of `operators[0]`, a dense layer, that may be taken out."""

    operators: list[Operator]  # All whose results it changes.
    taker: Operator | None  # The dense layer whose bias must make up for it.

    def remove(self, mean: Array, names: Names) -> None:
        _add_to_bias(self.operators[0], -mean)
        if self.taker:
            _add_to_bias(self.taker, np.asarray(self.taker.present[1].data) @ mean)
        for tensor in (op.outputs[0] for op in self.operators):  # They no longer hold the source's values.
            tensor.name = tensor.key = names.fresh(f"{tensor.key}{REWRITTEN}centred")


def find_offsets(graph: Graph, links: Links, can_edit: Callable[[Operator], bool]) -> Iterator[Offset]:
    for layer in filter(_is_dense, graph.operators()):
        before = _chain(layer, links, lambda op: op.kind in _MOVES)
        product = _only_reader(before[-1], links)
        if not product or product.kind != "BATCH_MATMUL" or product.inputs[0] is before[-1].outputs[0]:
            continue
        if product.option("adjX") or (channels := _channels(np.arange(layer.present[1].shape[0]), before)) is None:
            continue
        channels = channels.swapaxes(-1, -2) if product.option("adjY") else channels
        found = _of_keys(before, product, channels, links) or _of_values(before, product, channels, links)
        if found and all(map(can_edit, [*found.operators, *filter(None, [found.taker])])):
            yield found


def _of_keys(before: list[Operator], product: Operator, channels: Array, links: Links) -> Offset | None:
    logits = _chain(product, links, _keeps_row_shifts)
    softmax = _only_reader(logits[-1], links)
    is_shift = softmax and softmax.kind == "SOFTMAX" and (channels == channels[..., :1]).all()
    return Offset([*before, *logits], None) if is_shift else None


def _of_values(before: list[Operator], product: Operator, channels: Array, links: Links) -> Offset | None:
    source = links.producer.get(product.present[0])
    while source and source.kind == "RESHAPE" and _keeps_row_shifts(source):
        source = links.producer.get(source.present[0])
    after = _chain(product, links, lambda op: op.kind in _MOVES)
    taker, count = _only_reader(after[-1], links), before[0].present[1].shape[0]
    if not (source and source.kind == "SOFTMAX" and taker and _is_dense(taker) and taker.present[1].shape[1] == count):
        return None
    if (channels != channels[..., :1, :]).any() or (moved := _channels(channels[..., :1, :], after)) is None:
        return None
    return Offset([*before, *after], taker) if (moved.reshape(-1, count) == np.arange(count)).all() else None


def _channels(first: Array, operators: list[Operator]) -> Array | None:
    """The channel that each value of the last result comes from, if all shapes are fixed."""
    shapes = [dynamic_shape(op.outputs[0]) for op in operators]
    if not all(shape and min(shape) > 0 for shape in shapes) or any(
        op.present[-1].data is None for op in operators[1:]
    ):
        return None
    try:
        found = np.broadcast_to(first, shapes[0])
        for op, shape in zip(operators[1:], shapes[1:], strict=True):
            found = found.reshape(shape) if op.kind == "RESHAPE" else found.transpose(op.present[1].data)
    except ValueError:  # The file's shapes are stale.
        return None
    return found


def _chain(first: Operator, links: Links, follows: Callable[[Operator], bool]) -> list[Operator]:
    chain = [first]
    while (reader := _only_reader(chain[-1], links)) and follows(reader):
        chain.append(reader)
    return chain


def _only_reader(op: Operator, links: Links) -> Operator | None:
    readers = links.consumers(op.outputs[0])
    return readers[0][0] if len(readers) == 1 and op.outputs[0] not in links.outputs else None


def _keeps_row_shifts(op: Operator) -> bool:
    if op.kind == "RESHAPE":
        return op.present[0].shape[-1:] == op.outputs[0].shape[-1:]
    is_gain = op.kind == "MUL" and any(each.data is not None and each.data.size == 1 for each in op.present)
    return (op.kind == "ADD" or is_gain) and not op.option("fusedActivationFunction")


def _is_dense(op: Operator) -> bool:
    is_plain = op.kind == "FULLY_CONNECTED" and not op.option("fusedActivationFunction")
    return is_plain and len(op.present) == 3 and all(tensor.data is not None for tensor in op.present[1:])


def _add_to_bias(layer: Operator, change: Array) -> None:
    bias: Tensor = layer.present[2]
    layer.inputs[2] = replace(bias, data=(np.asarray(bias.data) + change).astype(np.float32))
