"""The default form stays inside XNNPACK, and the others stay integer."""

import pytest
from hypothesis import given, settings

from support import networks
from support.judging import both_efforts, conversions, holds, in_float, quantized
from support.models import Net, small_cnn
from support.oracle import operators, partitions, worst_sqnr
from support.spellings import seeds


@settings(max_examples=150)
@given(seeds)
def test_any_network_has_no_more_partitions_than_in_float(seed):
    model, net = networks.random_network(seed)
    done = holds(model, net.samples(16), 14, effort="fast")
    assert partitions(done.model) == done.delegation.partitions <= partitions(model)
    assert (done.delegation.added, set(done.weights)) == ({}, {"int8"})


@both_efforts
@pytest.mark.parametrize("make", [networks.transformer, networks.landmarks, small_cnn])
def test_the_default_is_whole_and_no_worse_than_all_integer(make, effort):
    model, net = make()
    calib, unseen = net.samples(64), net.samples(64)
    default, integer = (quantized(model, calib, effort=effort, fully_quantize=each) for each in (False, True))
    assert (partitions(default.model), default.delegation.outside) == (1, {})
    assert integer.delegation.added
    assert not in_float(integer.model)
    assert worst_sqnr(model, default.model, unseen) > worst_sqnr(model, integer.model, unseen)


def test_a_transformer_converts_only_around_its_layers():
    model, net = networks.transformer(blocks=2)
    done = quantized(model, net.samples(), effort="fast", mode="static")
    assert {kind for kind, dtype in operators(done.model) if dtype == "int8"} == {"QUANTIZE", "FULLY_CONNECTED"}
    assert conversions(done.model) == 2 * 14 - 2 * 2  # The query, the key and the value share their input.


@pytest.mark.parametrize(("is_read_by_a_layer", "expected"), [(True, ["MEAN"]), (False, ["MEAN", "LOGISTIC", "MUL"])])
def test_an_operator_follows_float_ones_only_where_that_converts_hardly_more(is_read_by_a_layer, expected):
    net = Net()
    x = net.op("HARD_SWISH", [net.conv(net.input("x", 1, 8, 8, 3), 8)])
    gate = net.op("LOGISTIC", [net.conv(net.mean(x, 1, 2, keep=True), 8, size=1)])
    outputs = [net.conv(each, 4) for each in (net.mul(x, gate), *[x] * is_read_by_a_layer)]
    done = quantized(net.model(*outputs), net.samples(), effort="fast")
    assert in_float(done.model) == ["HARD_SWISH", *expected]
    assert "XNNPACK takes it in float, but not in int8" in done.float_operators[0].reason


@pytest.mark.parametrize(
    "options",
    [
        {"fully_quantize": True, "input_type": "float32", "output_type": "float32"},
        {"input_type": "int8"},
        {"output_type": "uint8"},
        {"inference_type": "uint8"},
        {"target": "micro"},
        {"target": "tflite-runtime"},
    ],
    ids=str,
)
def test_other_forms_and_targets_stay_integer(options):
    model, net = networks.landmarks()
    assert not in_float(quantized(model, net.samples(), effort="fast", **options).model)


def test_a_rule_that_names_a_type_is_obeyed(tmp_path):
    model, net = networks.landmarks()
    (tmp_path / "r.toml").write_text('version = 1\n[[rule]]\nop = "PRELU"\ntype = "int8"\n')
    done = quantized(model, net.samples(), effort="fast", recipe=tmp_path / "r.toml")
    assert (in_float(done.model), done.delegation.added) == ([], {"PRELU": 3})


@pytest.mark.parametrize("options", [{}, {"weight_bits": 4}], ids=str)
def test_a_budget_stays_inside_and_its_recipe_gives_the_same_bytes(options, tmp_path):
    net = Net()
    x = net.input("x", 1, 16)
    for _ in range(3):
        x = net.op("RELU", [net.dense(x, 16)])
    model, calib = net.model(net.dense(x, 4)), net.samples(64)
    wanted = min(quantized(model, calib, effort="fast", **options).sqnr_db.values()) + 5
    done = quantized(model, calib, effort="fast", min_sqnr=wanted, save_recipe=tmp_path / "r.toml", **options)
    assert len(done.trials) > 1
    assert (partitions(done.model), done.delegation.outside) == (1, {})
    assert quantized(model, calib, recipe=tmp_path / "r.toml").model == done.model


def gelu(net, x):
    return net.op("GELU", [x], options="GeluOptions")


@pytest.mark.parametrize(
    "step",
    [
        lambda net, x: net.op("BATCH_MATMUL", [net.random(64, 64, spread=0.1), x], x.shape, "BatchMatMulOptions"),
        lambda net, x: net.add(x, net.random(64, 64)),
        lambda net, x: net.mul(net.op("LOGISTIC", [x]), net.random(64, 64)),
    ],
    ids=["left-weights", "addend", "factor"],
)
def test_large_constants_stay_int8_between_float_operators(step):
    net = Net()
    model = net.model(gelu(net, step(net, gelu(net, net.dense(net.input("x", 1, 64, 8), 64)))))
    default, integer = (quantized(model, net.samples(8), effort="fast", fully_quantize=each) for each in (False, True))
    assert len(default.model) < 1.2 * len(integer.model)
    assert (partitions(default.model), default.delegation.outside) == (1, {})
