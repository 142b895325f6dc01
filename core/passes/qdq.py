"""Bring fake quantization into one form: QUANTIZE-DEQUANTIZE pairs on activations, and plain float constants."""

from typing import Final

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT16, INT8
from fqtool.core.graph.edit import Names
from fqtool.core.graph.model import Array, Graph, Operator, Quantization
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.values import real_constant
from fqtool.core.kernels.affine import quantize
from fqtool.core.kernels.fake_quant import fake_quant_with_min_max_args
from fqtool.core.operators.roles import channel_axis, constant_weights, is_conversion

_ON_GRID: Final = 1e-3  # In steps. The errors of float32 are far smaller.


def replace_fake_quant(graph: Graph) -> list[Note]:
    """Round a constant as FAKE_QUANT would, and give an activation an int8 QUANTIZE-DEQUANTIZE pair."""
    names = Names(graph.tensors())
    for subgraph in graph.subgraphs:
        operators = []
        for op in subgraph.operators:
            if op.kind != "FAKE_QUANT":
                operators.append(op)
                continue
            (source,), (result,), options = op.present, op.outputs, op.options
            if not (options.min < options.max and 2 <= options.numBits <= 16):
                raise InputError(f'FAKE_QUANT "{result.name}" in {graph.name} has no usable range. Export it again.')
            grid = (options.min, options.max, options.numBits, options.narrowRange)
            low, high = fake_quant_with_min_max_args(np.array([-np.inf, np.inf], np.float32), *grid).tolist()
            if source.data is None:
                params = QuantParams.covering((low, high), INT8)
                stored = source.like(names.fresh(f"{result.name}/int8"), INT8, params.quantization)
                operators += [
                    Operator("QUANTIZE", [source], [stored]),
                    Operator("DEQUANTIZE", [stored], [result], version=2),
                ]
            else:
                result.data, result.shape = fake_quant_with_min_max_args(source.data, *grid), source.shape
                levels = 2**options.numBits - 1 - options.narrowRange
                graph.learned[result.key] = Quantization.of((high - low) / levels)
        subgraph.operators = operators
    return []


def fold_conversions(graph: Graph) -> list[Note]:
    """Make constants behind QUANTIZE and DEQUANTIZE plain, so that they quantize like any others."""
    widened = 0
    for subgraph in graph.subgraphs:
        operators = []
        for op in subgraph.operators:
            source = op.input(0) if op.kind in ("QUANTIZE", "DEQUANTIZE") else None
            if source is None or source.data is None or op.outputs[0] in subgraph.outputs:
                operators.append(op)
                continue
            result, grid = op.outputs[0], op.outputs[0].quantization
            if op.kind == "QUANTIZE" and grid:
                limits, dtype = result.dtype.limits, result.dtype.numpy
                result.data = quantize(real_constant(source), grid.scale, grid.zero_point, *limits, dtype, grid.axis)
            else:
                result.data = real_constant(source)
                widened += source.dtype is FLOAT16
                if source.quantization and not source.quantization.detail_tensors:
                    graph.learned[result.key] = source.quantization
            result.shape = source.shape  # TensorFlow's converter leaves it empty behind a FakeQuant.
        subgraph.operators = operators
    return [Note(f"read {widened} float16 constants as float32.")] if widened else []


def find_rounded_weights(graph: Graph) -> list[Note]:
    """In a model with learned ranges, find the scales that the weights were trained with, from their values.

    Keras gives its weights no quantizer, and PyTorch's comes before a transposition that has been folded by now.
    """
    if not any(map(is_conversion, graph.operators())):
        return []
    used = {tensor.key for tensor in graph.tensors()}
    moved = [grid.scale for key, grid in graph.learned.items() if key not in used]
    grids: dict[int, dict[str, Quantization]] = {4: {}, 8: {}}
    for op in graph.operators():
        if not (layer := constant_weights(op)) or layer[0].data is None or layer[1].key in graph.learned:
            continue
        (where, tensor), weights = layer, real_constant(layer[1])
        if weights.ndim < 2 or not weights.size or not np.isfinite(weights).all():
            continue
        axis = channel_axis(op, where, tensor)
        rows = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)
        if found := [each for each in moved if each.size in (1, len(rows)) and _is_on_grid(rows, each)]:
            graph.learned[tensor.key] = Quantization.of(found[0], 0, axis)
            continue
        for bits, by_key in grids.items():  # Each channel's largest magnitude is its last integer.
            if _is_on_grid(rows, scale := np.abs(rows).max(1) / (2 ** (bits - 1) - 1)):
                by_key[tensor.key] = Quantization.of(scale, 0, axis)
    # A layer with one weight in each channel lies on both grids, and goes with the others.
    graph.learned |= grids[8] | grids[4] if grids[4].keys() - grids[8].keys() else grids[8]
    return []


def _is_on_grid(rows: Array, scale: Array) -> bool:
    """The first values of each row settle most cases."""
    steps = (part / np.where(scale > 0, scale, 1)[:, None] for part in (rows[:, :8], rows))
    return all(np.abs(each - np.rint(each)).max() < _ON_GRID and np.abs(each).max() < 256 for each in steps)
