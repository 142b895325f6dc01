import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool import verify_models
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.writer import serialize
from support.damage import edited
from support.judging import both_efforts, holds, in_float, quantized, said
from support.models import Net
from support.networks import pool
from support.operator_cases import run
from support.oracle import operators, partitions, sqnr_db
from support.rewriting import rewritten
from support.spellings import either, seeds
from support.targets import EACH_TARGET, KERNELS


def transposed(net, x):
    inputs = [[1, 8, 8, 4], net.random(4, 3, 3, 4, spread=0.3), x]
    return net.op("TRANSPOSE_CONV", inputs, (1, 8, 8, 4), "TransposeConvOptions", strideH=2, strideW=2)


def unbiased(net, x):
    return net.op("FULLY_CONNECTED", [x, net.random(4, 4), None], (16, 4), "FullyConnectedOptions")


LAYERS = [lambda net, x: net.conv(x, 4), Net.depthwise, lambda net, x: net.dense(x, 4), transposed, unbiased]
OTHERS = [
    lambda net, x: net.add(x, net.op("TANH", [x])),
    lambda net, x: net.mul(x, net.op("TANH", [x])),
    lambda net, x: pool(net, x, 2),
    lambda net, x: pool(net, x, 2, kind="MAX_POOL_2D"),
]
CLAMPS = [
    *(lambda net, x, kind=kind: net.op(kind, [x]) for kind in ("RELU", "RELU6", "RELU_N1_TO_1")),
    lambda net, x: either(net, "MAXIMUM", x, 0.0),
    lambda net, x: either(net, "MINIMUM", net.op("RELU", [x]), 6.0),
]
AFFINE = [
    lambda net, x: either(net, "MUL", x, net.rng.uniform(0.5, 2, 4) * net.rng.choice([-1, 1], 4)),
    lambda net, x: either(net, "ADD", x, net.random(*[1] * (len(x.shape) - 1), 4)),
    lambda net, x: either(net, "MUL", x, 0.7),
    lambda net, x: net.op("SUB", [x, 0.3], options="SubOptions"),
    lambda net, x: net.op("SUB", [net.random(4), x], x.shape, "SubOptions"),
    lambda net, x: net.op("DIV", [x, net.rng.uniform(0.5, 2, 4)], options="DivOptions"),
]


def chain(steps, seed=0):
    net = Net(seed)
    x = net.input("x", 1, 4, 4, 4)
    for step in steps:
        x = step(net, x)
    return net.graph(net.reshape(x, int(np.prod(x.shape)))), net


def kinds_of(steps, seed=0, **settings):
    graph, net = chain(steps, seed)
    return rewritten(graph, {"x": 4 * net.samples(4)["x"]}, fully_quantize=True, **settings)


@given(st.sampled_from(LAYERS + OTHERS), st.sampled_from(CLAMPS), seeds)
def test_an_activation_is_fused(producer, clamp, seed):
    assert kinds_of([producer, clamp], seed) == kinds_of([producer], seed)


@given(st.sampled_from(LAYERS), st.lists(st.sampled_from(AFFINE), max_size=3), st.sampled_from(CLAMPS), seeds)
def test_constants_and_the_activation_after_them_are_folded(layer, steps, clamp, seed):
    assert kinds_of([layer, *steps, clamp], seed) == kinds_of([layer], seed)


@pytest.mark.parametrize("target", EACH_TARGET)
@pytest.mark.parametrize("width", ["int8", "int16"])
@pytest.mark.parametrize("producer", range(len(LAYERS + OTHERS)))
def test_each_runtime_applies_the_fused_activation(target, producer, width):
    graph, net = chain([(LAYERS + OTHERS)[producer], CLAMPS[2]])
    model, samples = serialize(graph), net.samples(8)
    done = quantized(model, samples, target=target.name, fully_quantize=True, inference_type=width, effort="fast")
    for kernels in KERNELS[target.name]:
        assert sqnr_db(run(model, samples)[0], run(done.model, samples, kernels)[0]) > 25


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([lambda net, x: net.add(y := net.conv(x, 4), net.op("RELU", [y]))], "RELU"),
        ([LAYERS[0], lambda net, x: net.op("MAXIMUM", [x, 0.5])], "MAXIMUM"),
        ([LAYERS[0], CLAMPS[0], CLAMPS[2]], "RELU_N1_TO_1"),
        ([LAYERS[0], CLAMPS[0], AFFINE[0]], "MUL"),
        ([LAYERS[0], lambda net, x: net.mul(x, net.random(4, 1))], "MUL"),
        ([LAYERS[0], lambda net, x: net.add(x, [0, 0, -1e9, 0])], "ADD"),
        ([LAYERS[0], lambda net, x: net.op("DIV", [2.0, net.add(x, 99.0)], x.shape, "DivOptions")], "DIV"),
    ],
)
def test_what_cannot_be_merged_stays(steps, kept):
    assert kept in kinds_of(steps)


def test_no_gain_goes_into_shared_weights_or_uneven_ones_with_one_scale():
    def tied(net, x):
        weights = net.random(4, 4)
        return net.dense(net.mul(net.dense(x, 4, weights=weights), 0.5), 4, weights=weights)

    assert "MUL" in kinds_of([tied])
    assert "MUL" in kinds_of([LAYERS[0], AFFINE[0]], disable_per_channel=True)
    assert "MUL" not in kinds_of([LAYERS[0], AFFINE[2]], disable_per_channel=True)


def blocks():
    net = Net()
    x = net.input("x", 1, 8, 8, 3)
    for number in range(3):
        x = net.op("RELU", [net.conv(x, 8, name=f"conv{number}")], name=f"relu{number}")
    return net.model(net.conv(x, 4)), net


@both_efforts
def test_an_all_integer_model_is_one_partition_and_verifies(effort):
    model, net = blocks()
    done = holds(model, net.samples(), 25, fully_quantize=True, effort=effort)
    assert (partitions(done.model), done.operators) == (1, {"int8": 4})
    assert "fused 3 activations" in said(done)
    report = verify_models(model, done.model, net.samples())
    assert (report.passed, report.findings, report.matched.unmatched) == (True, (), ())


@pytest.mark.parametrize(("name", "expected"), [("conv1", ["CONV_2D"]), ("relu1", ["RELU"]), ("RELU", ["RELU"] * 3)])
def test_keep_float_still_finds_what_would_be_fused(name, expected):
    model, net = blocks()
    assert in_float(quantized(model, net.samples(), keep_float=name, input_type="int8").model) == expected


def test_a_range_for_the_layer_and_no_rewrites_keep_the_activation(tmp_path):
    model, net = blocks()
    (tmp_path / "r.toml").write_text('version = 1\n[[rule]]\nname = "conv1"\nrange = [-1, 1]\n')
    for options, count in (({"recipe": tmp_path / "r.toml"}, 1), ({"rewrites": False}, 3)):
        done = quantized(model, net.samples(), fully_quantize=True, **options)
        assert operators(done.model).count(("RELU", "int8")) == count


def test_a_fault_in_a_fused_layer_is_named_and_the_advice_covers_the_layer():
    def edit(tensors):
        tensors["conv1/bias"].data = tensors["conv1/bias"].data + np.int32(2 / tensors["conv1/bias"].quantization.scale)

    def coarsen(tensors):
        stored = tensors["conv1/weights"]
        stored.data = np.int8(np.round(stored.data / 64))
        stored.quantization = Quantization.of(stored.quantization.scale * 64)
        bias = tensors["conv1/bias"]
        bias.data, bias.quantization = bias.data // 64, Quantization.of(bias.quantization.scale * 64)

    model, net = blocks()
    sound, data = quantized(model, net.samples(), effort="fast").model, net.samples()
    finding = verify_models(model, edited(sound, edit), data).findings[0]
    assert (finding.tensor, finding.cause) == ("relu1", "wrong-bias")
    finding = verify_models(model, edited(sound, coarsen), data, min_sqnr=25).findings[0]
    assert finding.cause == "coarse-weights"
    assert "--keep-float '^conv1$'" in finding.advice
