"""One-layer models whose weights are mostly zero, in each of the types that a converter gives them."""

import numpy as np

from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, INT64
from fqtool.core.graph.model import Operator, Quantization
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.versions import update_versions
from fqtool.core.sparsity.weights import find_weights, prune_weights
from support.models import Net

_CHANNEL_AXIS = {"depthwise": 3, "matmul": 1}


def zeroed(values, rng, share=0.8, block=1):
    """With that share of its runs of `block` values, along the last axis, multiplied by zero (which can give -0)."""
    runs = values.reshape(-1, block)
    return (
        (runs * (rng.permutation(len(runs)) >= share * len(runs))[:, None]).astype(values.dtype).reshape(values.shape)
    )


def pruned_but_dense(model, fraction):
    graph = read_model(model).copy()
    for weights in find_weights(graph):
        prune_weights(weights, fraction)
    return serialize(graph)


def _layer(net, kind):
    if kind == "dense":
        return net.dense(net.input("x", 2, 128), 48, name="y")
    if kind == "matmul":
        inputs = [net.input("x", 1, 2, 64), net.random(64, 64, spread=0.1)]
        return net.op("BATCH_MATMUL", inputs, (1, 2, 64), "BatchMatMulOptions", "y")
    if kind == "embedding":
        return net.op("EMBEDDING_LOOKUP", [net.input("x", 3, dtype=INT32), net.random(128, 32)], (3, 32), name="y")
    if kind == "depthwise":
        return net.depthwise(net.input("x", 1, 5, 5, 128), size=5, name="y")
    x = net.input("x", 1, 5, 5, 32)
    if kind == "conv":
        return net.conv(x, 16, name="y")
    inputs = [[1, 5, 5, 16], net.random(16, 3, 3, 32, spread=0.1), x]
    return net.op("TRANSPOSE_CONV", inputs, (1, 5, 5, 16), "TransposeConvOptions", "y", strideW=1, strideH=1)


def pruned_layer(kind, form="float32", *, block=1, per_channel=False, share=0.8):
    """A model's content and samples. `form` is float32, float16, weight-only, hybrid, int8 or int16."""
    net = Net()
    y = _layer(net, kind)
    (op,), (x,) = net.operators, net.inputs
    weights = op.inputs[1]
    weights.data = zeroed(weights.data, net.rng, share, block)
    samples = {"x": np.arange(12, dtype=np.int32).reshape(4, 3)} if kind == "embedding" else net.samples(4)
    if form == "float16":
        weights.data, weights.dtype = weights.data.astype(np.float16), FLOAT16
    elif form != "float32":
        axis = _CHANNEL_AXIS.get(kind, 0) if per_channel else 0
        scale = (
            np.abs(weights.data).max(initial=0.01)
            / 127
            * (1 + net.rng.random(weights.shape[axis] if per_channel else 1))
        )
        steps = scale.reshape([-1 if each == axis else 1 for each in range(len(weights.shape))])
        weights.data, weights.dtype = np.round(weights.data / steps).astype(np.int8), INT8
        weights.quantization = Quantization.of(scale, 0, axis)
    if form in ("float16", "weight-only"):
        op.inputs[1] = weights.like("widened", FLOAT32)
        net.operators.insert(0, Operator("DEQUANTIZE", [weights], [op.inputs[1]]))
    if form in ("int8", "int16"):
        _make_integer(op, x, y, *((INT8, INT32, 0.03) if form == "int8" else (INT16, INT64, 0.03 / 256)))
    graph = net.graph(y)
    update_versions(graph)
    return serialize(graph), samples


def _make_integer(op, x, y, dtype, bias_type, step):
    x.dtype = y.dtype = dtype
    x.quantization, y.quantization = (Quantization.of(step, shift * (dtype is INT8)) for shift in (3, -5))
    if (bias := op.input(2)) and bias.data is not None:
        bias.quantization = Quantization.of(op.inputs[1].quantization.scale * np.float32(step))
        bias.data, bias.dtype = np.round(bias.data / bias.quantization.scale).astype(bias_type.numpy), bias_type
