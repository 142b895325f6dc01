"""What each layer computes in the float model, before its bias and its activation, at the rows that it is fitted on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from fqtool.core.algorithms.layerwise.rows import RowPicker
from fqtool.core.graph.dtypes import FLOAT32
from fqtool.core.graph.edit import Names, new_options, with_options
from fqtool.core.graph.model import Array, Graph, Operator, Tensor
from fqtool.core.operators.roles import spec_of
from fqtool.core.runtime.pieces import PIECE_BYTES, PiecewiseRun, TensorValues, bytes_of
from fqtool.core.runtime.program import Runtime
from fqtool.core.runtime.workers import prefetched


def float_targets(
    graph: Graph, number: int, pickers: Mapping[str, RowPicker], samples: Sequence[Sequence[Array]], runtime: Runtime
) -> Iterator[list[Array]]:
    """For each layer, by its key and in order, each sample's rows."""
    return chain.from_iterable(prefetched(_in_groups(graph, number, pickers, samples, runtime)))


def _in_groups(
    graph: Graph, number: int, pickers: Mapping[str, RowPicker], samples: Sequence[Sequence[Array]], runtime: Runtime
) -> Iterator[list[list[Array]]]:
    """One run serves as many layers as memory allows."""
    graph, products = _with_bare_products(graph, number, pickers)
    run = PiecewiseRun(graph, number, samples, runtime, products.values())
    group: dict[Tensor, RowPicker] = {}

    def take(draw: int, values: TensorValues) -> list[Array]:
        return [picker.outputs(draw, values[tensor]) for tensor, picker in group.items()]

    size = 0
    for left, (key, picker) in enumerate(pickers.items(), 1 - len(pickers)):
        group[products[key]] = picker
        size += bytes_of([picker.linear.tensor, products[key]]) + 4 * len(samples) * picker.rows * picker.linear.outputs
        if size > PIECE_BYTES or not left:
            yield list(map(list, zip(*run.values(list(group), take), strict=True)))
            group, size = {}, 0


def _with_bare_products(graph: Graph, number: int, keys: Mapping[str, object]) -> tuple[Graph, dict[str, Tensor]]:
    """A copy in which an ADD applies the bias and the activation of these layers, and what each ADD reads."""
    copy, products, operators = graph.copy(), {}, list[Operator]()
    names = Names(copy.tensors())
    for op in copy.subgraphs[number].operators:
        operators.append(op)
        if op.key not in keys or not (where := spec_of(op).weights):
            continue
        result, bias, activation = op.outputs[0], op.input(where.bias), op.option("fusedActivationFunction")
        products[result.key] = result
        if bias or activation:
            products[result.key] = op.outputs[0] = result.like(names.fresh(result.name), FLOAT32)
            zeros = Tensor.constant(names.fresh(result.name), np.zeros(bias.shape if bias else (), np.float32))
            op.inputs = [replace(zeros) if bias and tensor is bias else tensor for tensor in op.inputs]
            with_options(op, fusedActivationFunction=0)
            options = new_options("AddOptions", fusedActivationFunction=activation)
            operators.append(Operator("ADD", [op.outputs[0], bias or zeros], [result], options))
    copy.subgraphs[number].operators = operators
    return copy, products
