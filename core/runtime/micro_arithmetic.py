"""Compute on LiteRT the very integers that TFLite Micro does.

LiteRT's reference kernels are the ones that Micro shares, but its FULLY_CONNECTED rounds once where Micro's rounds
twice. Its CONV_2D still rounds twice, so a 1x1 convolution takes that layer's place.
"""

import math
from dataclasses import replace

import numpy as np

from fqtool.core.base.choices import Kernels
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Graph, Operator, Quantization, Tensor
from fqtool.core.graph.params import QuantParams
from fqtool.core.graph.value_graph import scale_of
from fqtool.core.operators.compatibility import data_type
from fqtool.core.operators.versions import needed_version
from fqtool.core.runtime.program import Program, Runtime

_ALWAYS_EXACT = ("QUANTIZE", "DEQUANTIZE", "VAR_HANDLE", "CALL_ONCE")
# LiteRT has kernels of its own for these, or none.
_INEXACT = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "ADD_N", "CUMSUM", "ZEROS_LIKE", "CUSTOM")
_INEXACT_IN_INT16 = ("RSQRT", "SOFTMAX", "SQUARED_DIFFERENCE")


def like_micro(graph: Graph, runtime: Runtime = Runtime(), *, older: bool = False) -> Program:
    """`older` is Micro up to August 2026, which multiplies a per-tensor layer's scales in float32, not float64."""
    graph = graph.copy()
    for subgraph in graph.subgraphs:
        subgraph.operators = [new for op in subgraph.operators for new in _as_convolution(op, older) or [op]]
    return Program(graph, replace(runtime, kernels=Kernels.REFERENCE))


def is_exact(graph: Graph) -> bool:
    """Whether `like_micro` gives Micro's outputs bit for bit. Floats depend on the processor and the compiler."""
    return all(map(_is_exact, graph.operators()))


def _is_exact(op: Operator) -> bool:
    dtype = data_type(op)
    if op.kind == "FULLY_CONNECTED":
        return _as_convolution(op) is not None
    if op.kind in _ALWAYS_EXACT:
        return True
    return dtype is not FLOAT32 and op.kind not in _INEXACT and not (dtype is INT16 and op.kind in _INEXACT_IN_INT16)


def _as_convolution(op: Operator, older: bool = False) -> list[Operator] | None:
    if op.kind != "FULLY_CONNECTED":
        return None
    (data, weights), result = op.present[:2], op.outputs[0]
    is_integer = data.dtype is result.dtype and data.dtype in (INT8, INT16) and scale_of(data) and scale_of(result)
    if not is_integer or not weights.quantization or weights.data is None or weights.sparsity:
        return None
    units, depth = weights.shape[0], math.prod(weights.shape[1:])
    count, params, scale = math.prod(data.shape) // max(depth, 1), QuantParams.of(data), weights.quantization.scale
    if older and scale.size == 1:
        params, scale = replace(params, scale=1.0), scale * np.float32(params.scale)
    rows = Tensor("", data.dtype, (1, 1, count, depth), None, params.quantization)
    sums = Tensor("", result.dtype, (1, 1, count, units), None, result.quantization)
    filters = replace(weights, shape=(units, 1, 1, depth), shape_signature=None, quantization=Quantization.of(scale))
    bias = op.input(2) or Tensor.constant("", np.zeros(units, (INT32 if data.dtype is INT8 else INT64).numpy))
    activation = op.option("fusedActivationFunction")
    options = new_options("Conv2DOptions", strideW=1, strideH=1, fusedActivationFunction=activation)
    convolution = Operator("CONV_2D", [rows, filters, bias], [sums], options)
    convolution.version = needed_version(convolution)
    return [_reshape(data, rows), convolution, _reshape(sums, result)]


def _reshape(source: Tensor, result: Tensor) -> Operator:
    return Operator("RESHAPE", [source, Tensor.constant("", np.array(result.shape, np.int32))], [result])
