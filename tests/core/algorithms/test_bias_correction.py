"""Bias correction against its formula, b + E[W x - Wq xq], and on the real interpreter."""

import numpy as np
import pytest

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.bias_correction import BiasCorrection, correct_bias
from fqtool.core.algorithms.layerwise.layer_data import LayerData
from fqtool.core.base.choices import Mode
from fqtool.core.graph.dtypes import INT4
from fqtool.core.graph.writer import serialize
from fqtool.core.planning.plan import OpPlan, OpPrecision
from fqtool.core.quantization.weights import Layer, nearest
from support.candidates import min_max_candidate
from support.models import Net
from support.oracle import interpret


def layer_data(net, rows, granularity="channel"):
    """Of the net's only layer, in int4. Its quantized inputs are coarse and shifted."""
    (op,) = net.operators
    precision = OpPrecision(weights=INT4, granularity=granularity, block_size=32 * (granularity == "block"))
    linear = Linear.of(op)
    exact = net.random(linear.groups, rows, np.prod(linear.taps) * linear.channels // linear.groups) + 1
    target = exact @ linear.matrix(linear.tensor.data).reshape(linear.groups, -1, exact.shape[2]).swapaxes(1, 2)
    return LayerData(Layer.of(op, OpPlan(precision, [None] * 3, [None])), linear, np.floor(exact * 4) / 4, target)


def dense():
    net = Net()
    net.dense(net.input("x", 1, 64), 5)
    return net


def dense_errors(data, rounded):
    """W x - Wq xq, as [row, output]."""
    scales = rounded.scale.reshape(len(rounded.scale), -1).astype(np.float64)
    stored = rounded.values * scales.repeat(64 // scales.shape[1], axis=1)
    return data.target[0] - data.inputs[0] @ stored.T


@pytest.mark.parametrize("granularity", ["tensor", "channel", "block"])
def test_the_bias_takes_up_the_mean_error(granularity):
    data = layer_data(dense(), 4000, granularity)
    rounded = nearest(data.layer, {})[0]
    corrected = correct_bias(data, rounded)
    np.testing.assert_allclose(corrected.bias - data.layer.bias, dense_errors(data, rounded).mean(axis=0), rtol=1e-3)
    np.testing.assert_array_equal(corrected.values, rounded.values)
    np.testing.assert_array_equal(corrected.scale, rounded.scale)


def test_each_depthwise_channel_takes_up_its_own_mean_error():
    net = Net()
    net.depthwise(net.input("x", 1, 4, 4, 6))
    data = layer_data(net, 4000)
    rounded = nearest(data.layer, {})[0]
    stored = (rounded.values * rounded.scale).reshape(9, 6)
    errors = data.target[..., 0].T - np.einsum("crt,tc->rc", data.inputs, stored)
    np.testing.assert_allclose(correct_bias(data, rounded).bias - data.layer.bias, errors.mean(axis=0), rtol=1e-3)


def test_the_mean_of_n_rows_is_shrunk_by_n_over_n_plus_one():
    data = layer_data(dense(), 3)
    rounded = nearest(data.layer, {})[0]
    expected = data.layer.bias + dense_errors(data, rounded).mean(axis=0) * 3 / 4
    np.testing.assert_allclose(correct_bias(data, rounded).bias, expected, atol=1e-5)


def test_a_layer_without_a_bias_gets_none():
    net = dense()
    net.operators[0].inputs[2] = None
    data = layer_data(net, 16)
    assert correct_bias(data, nearest(data.layer, {})[0]).bias is None


LAYERS = {
    "dense": lambda net, x: net.dense(x, 8),
    "convolution": lambda net, x: net.conv(x, 8),
    "depthwise": lambda net, x: net.depthwise(x),
    "two layers": lambda net, x: net.conv(net.conv(x, 16, activation="relu"), 8, 1),
}


@pytest.mark.parametrize("mode", [Mode.STATIC, Mode.WEIGHT_ONLY], ids=str)
@pytest.mark.parametrize("layers", LAYERS)
def test_the_mean_error_vanishes_on_the_interpreter(layers, mode):
    net = Net(1)
    graph, samples = net.graph(LAYERS[layers](net, net.input("x", 1, 6, 6, 16))), {"x": net.samples(64)["x"] + 2}
    start, context = min_max_candidate(graph, samples["x"], mode=mode, weight_bits=4)
    graphs = graph, start.build().graph, BiasCorrection().apply(start, context).build().graph
    (expected,), (plain,), (corrected,) = (interpret(serialize(each), samples).values() for each in graphs)
    before, after = (np.abs((each - expected).mean(axis=(0, 1, 2, 3))).max() for each in (plain, corrected))
    assert after < before / 20
