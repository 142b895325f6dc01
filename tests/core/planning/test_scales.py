"""Empty ranges, tiny weights and extreme ratios still give scales that every kernel takes."""

import numpy as np
import pytest

from support.judging import both_efforts, crossed, holds, quantized, said
from support.models import Net

pytestmark = pytest.mark.usefixtures("is_all_int8")

TYPES = pytest.mark.parametrize("inference_type", ["int8", "int16"])


def dead(net, x):
    return net.conv(x, 8, activation="relu", bias=np.full(8, -100.0))


READERS = {
    "conv": lambda net, zero, live: net.conv(zero, 8),
    "depthwise": lambda net, zero, live: net.depthwise(zero),
    "dense": lambda net, zero, live: net.dense(net.mean(zero, 1, 2), 8),
    "add": lambda net, zero, live: net.add(zero, live),
    "mul": lambda net, zero, live: net.add(net.mul(zero, live), live),
    "concat": lambda net, zero, live: net.concat([zero, live]),
    "maximum": lambda net, zero, live: net.op("MAXIMUM", [zero, live]),
    "sigmoid": lambda net, zero, live: net.mul(net.op("LOGISTIC", [zero]), live),
    "softmax": lambda net, zero, live: net.softmax(zero),
    "hard-swish": lambda net, zero, live: net.add(net.op("HARD_SWISH", [zero]), live),
    "dead-again": lambda net, zero, live: net.conv(dead(net, zero), 8),
    "tiny-sibling": lambda net, zero, live: net.add(zero, net.mul(live, 1e-2)),
    "tiny-concat": lambda net, zero, live: net.concat([zero, net.mul(live, 1e-5)]),
    "tiny-bias": lambda net, zero, live: net.conv(zero, 8, bias=net.random(8, spread=1e-3)),
    "cancelled": lambda net, zero, live: net.conv(net.op("SUB", [live, live], options="SubOptions"), 8),
    "times-zero": lambda net, zero, live: net.conv(net.mul(live, 0.0), 8),
    "zero-weights": lambda net, zero, live: net.conv(live, 8, weights=np.zeros((8, 3, 3, 8))),
    "zero-layer": lambda net, zero, live: net.add(
        net.conv(live, 8, weights=np.zeros((8, 3, 3, 8)), bias=np.zeros(8)), live
    ),
}


@crossed("reader", READERS, [{}, {"inference_type": "int16"}])
def test_a_dead_tensor_harms_none_of_its_readers(reader, options):
    net = Net()
    x = net.input("x", 1, 4, 4, 3)
    model = net.model(READERS[reader](net, dead(net, x), net.conv(x, 8)))
    holds(model, net.samples(48), 24, fully_quantize=True, **options)


@TYPES
def test_an_input_and_an_output_that_are_always_zero(inference_type):
    net = Net()
    x, state = net.input("x", 1, 4, 4, 3), net.input("state", 1, 4, 4, 8)
    model = net.model(net.add(net.conv(x, 8), net.conv(state, 8)), dead(net, x))
    samples = net.samples(48)
    samples["state"][:] = 0
    assert "zero on every" in said(holds(model, samples, 28, fully_quantize=True, inference_type=inference_type))


def layer(net, kind, x, sizes, bias):
    weights = net.random(8, 3, 3, 8, spread=0.1) * np.float32(sizes).reshape(8, 1, 1, 1)
    if kind == "transposed":
        inputs = [net.constant([1, 4, 4, 8]), weights, x, bias]
        return net.op("TRANSPOSE_CONV", inputs, x.shape, "TransposeConvOptions", strideW=1, strideH=1)
    if kind == "depthwise":
        return net.depthwise(x, weights=weights[..., :1].transpose(3, 1, 2, 0).copy(), bias=bias)
    if kind == "dense":
        return net.dense(x, 8, weights=weights[:, 0, 0].copy(), bias=bias)
    return net.conv(x, 8, weights=weights, bias=bias)


@pytest.mark.parametrize(
    "options",
    [{}, {"disable_per_channel": True}, {"inference_type": "int16"}, {"mode": "dynamic"}],
    ids=str,
)
@pytest.mark.parametrize("sizes", [[1, 1e-9, 0, 1e-30, 1, 1e-42, 1, 1], [1e-12] * 8], ids=["some", "all"])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "transposed", "dense"])
def test_a_bias_survives_weights_near_zero(kind, sizes, options):
    net = Net()
    model = net.model(layer(net, kind, net.input("x", 1, 4, 4, 8), sizes, net.random(8)))
    holds(model, net.samples(32), 32, **options)


@TYPES
@pytest.mark.parametrize("kind", ["conv", "depthwise", "transposed", "dense"])
def test_a_bias_survives_an_input_near_zero(kind, inference_type):
    net = Net()
    model = net.model(layer(net, kind, net.mul(net.input("x", 1, 4, 4, 8), 1e-14), [1] * 8, net.random(8)))
    samples = net.samples(32)
    holds(model, samples, 32, inference_type=inference_type)
    assert "bias does not overflow" in said(holds(model, samples, 32, inference_type=inference_type, effort="fast"))


@both_efforts
def test_a_bias_survives_tuning(effort):
    net = Net()
    model = net.model(layer(net, "conv", net.input("x", 1, 4, 4, 8), [1, 1e-9, 0, 1e-30] * 2, net.random(8)))
    holds(model, net.samples(32), 32, effort=effort)


@both_efforts
def test_a_huge_bias_that_switches_a_channel_off_costs_the_others_nothing(effort):
    net = Net()
    hidden = net.conv(net.input("x", 1, 4, 4, 3), 8, activation="relu", bias=[-1e9] + [0.1] * 7)
    holds(net.model(hidden), net.samples(32), 30, disable_per_channel=True, effort=effort)


@TYPES
@pytest.mark.parametrize("ratio", [1e-3, 1e-7])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MEAN", "SUM", "RELU", "BATCH_MATMUL"])
def test_a_result_far_smaller_than_its_inputs_loads_and_runs(kind, ratio, inference_type):
    net = Net()
    x, y = net.input("x", 1, 2, 8), net.input("y", 1, 2, 8)
    samples = net.samples(48)
    small = samples["y"] * np.float32(ratio)
    if kind in ("MEAN", "SUM"):
        samples["y"][:, :, 1] = small[:, :, 0] - samples["y"][:, :, 0]
        rest = net.op(kind, [y, [1]], (1, 1, 8), "ReducerOptions", keepDims=True)
    elif kind == "RELU":
        samples["y"] = np.where(small > 0, small, samples["y"])
        rest = net.op(kind, [y])
    elif kind in ("MUL", "BATCH_MATMUL"):
        samples["x"][..., :4] *= ratio
        samples["y"][..., 4:] *= ratio
        rest = (
            net.mul(x, y)
            if kind == "MUL"
            else net.mean(net.op(kind, [x, y], (1, 2, 2), "BatchMatMulOptions", adjY=True), 2, keep=True)
        )
    else:
        samples["y"] = small + (-samples["x"] if kind == "ADD" else samples["x"])
        rest = net.op(kind, [x, y], options={"ADD": "AddOptions", "SUB": "SubOptions"}.get(kind))
    holds(net.model(net.add(x, rest)), samples, 26, inference_type=inference_type, fully_quantize=True)


@TYPES
@pytest.mark.parametrize("size", [1e-8, 1e12])
def test_the_units_of_a_model_do_not_matter(size, inference_type):
    net = Net()
    first = net.dense(net.input("x", 1, 8), 8, "relu", bias=net.random(8, spread=size))
    model = net.model(net.add(first, net.dense(first, 8, bias=net.random(8, spread=size))))
    holds(model, {"x": net.samples(128)["x"] * np.float32(size)}, 25, inference_type=inference_type)


@pytest.mark.parametrize(
    "options",
    [{}, {"effort": "balanced"}, {"mode": "dynamic"}, {"inference_type": "float16"}, {"inference_type": "int16"}],
    ids=str,
)
@pytest.mark.parametrize("part", ["weights", "bias"])
def test_values_near_the_largest_float_raise_no_warning(part, options):
    net = Net()
    values = {"weights": net.random(4, 8), "bias": net.random(4)}
    values[part][0] = 3e38
    x = net.input("x", 1, 8)
    model = net.model(net.op("TANH", [net.dense(net.mul(x, 0.01), 4, **values)]), net.dense(x, 4, **values))
    assert quantized(model, net.samples(16), **options).sqnr_db


@both_efforts
def test_one_constant_serves_layers_whose_scales_differ(effort):
    net = Net()
    x, weights, bias = net.input("x", 1, 8), net.constant(net.random(8, 8)), net.constant(net.random(8))
    small = net.dense(net.mul(x, 1e-3), 8, weights=weights, bias=bias)
    large = net.dense(net.mul(x, 50.0), 8, weights=weights, bias=bias)
    holds(net.model(small, large, net.mul(x, bias), net.add(weights, x)), net.samples(128), 25, effort=effort)
