"""The partitions in the summaries of `quantize`, `verify` and `inspect`."""

import json

import numpy as np
import pytest

from fqtool import inspect_model, verify_models
from support import networks
from support.judging import quantized
from support.models import Net, small_cnn
from support.oracle import partitions


@pytest.fixture
def summaries(fqtool, tmp_path):
    def run(make, *flags):
        model, net = make()
        source, result, data = tmp_path / "m.tflite", tmp_path / "q.tflite", tmp_path / "d.npz"
        source.write_bytes(model)
        np.savez(data, **net.samples())
        made = fqtool("quantize", source, "--calib", data, "--effort", "fast", *flags, "-o", result)
        return made, fqtool("verify", source, result, "--data", data, "--no-config"), fqtool("inspect", result)

    return run


def test_the_default_is_said_to_be_whole(summaries):
    for done in summaries(networks.landmarks):
        assert "XNNPACK: 1 partition, no operator outside" in done.stdout
        assert "XNNPACK" not in done.stderr


def test_each_summary_warns_of_what_quantization_added(summaries):
    for done in summaries(networks.landmarks, "--fully-quantize"):
        assert "XNNPACK: 4 partitions, 3 operators outside (3 PRELU)" in done.stdout
        assert "warning: quantization put 3 operators outside XNNPACK (3 PRELU)" in done.stderr
        assert done.returncode == 0


def test_int16_is_told_its_cost(summaries):
    for done in summaries(small_cnn, "--inference-type", "int16"):
        assert "times slower than float" in done.stderr


def test_a_small_last_operator_is_listed_without_a_warning(summaries):
    for done in summaries(small_cnn, "--fully-quantize"):
        assert "1 partition, 1 operator outside (1 SOFTMAX)" in done.stdout
        assert "XNNPACK" not in done.stderr


def test_a_model_for_a_microcontroller_hears_nothing_of_xnnpack(summaries):
    for done in summaries(networks.landmarks, "--fully-quantize", "--target", "micro"):
        assert "XNNPACK" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        (["--mode", "dynamic"], "Layers: 4 with int8 weights"),
        (["--mode", "weight-only", "--keep-float", "logits"], "Layers: 3 with int8 weights, 1 with float32 weights"),
        (["--mode", "weight-only", "--weight-bits", "4"], "Layers: 4 with int4 weights"),
        (["--inference-type", "float16"], "Layers: 4 with float16 weights"),
    ],
)
def test_float_modes_count_layers_by_their_weights(summaries, flags, line):
    assert line in summaries(small_cnn, *flags)[0].stdout


@pytest.mark.parametrize(
    "options",
    [{}, {"fully_quantize": True}, {"inference_type": "uint8"}, {"mode": "weight-only", "weight_bits": 4}],
    ids=str,
)
def test_the_count_is_the_interpreters(options):
    model, net = networks.transformer()
    done = quantized(model, net.samples(), effort="fast", **options)
    report, described = verify_models(model, done.model, net.samples(4)), inspect_model(done.model)
    assert done.delegation == report.delegation == described.delegation
    assert json.loads(json.dumps(described.to_dict()))["delegation"]["partitions"] == partitions(done.model)
    assert done.delegation.added == done.delegation.outside  # The float model is whole.


def test_an_operator_that_float_leaves_outside_too_is_not_blamed_on_quantization():
    net = Net()
    model = net.model(net.conv(net.op("REVERSE_V2", [net.conv(net.input("x", 1, 4, 4, 3), 4), [1]]), 4))
    found = quantized(model, net.samples()).delegation
    assert (found.partitions, found.outside, found.added, found.warning) == (2, {"REVERSE_V2": 1}, {}, None)


def test_many_float_operators_are_counted_under_their_reasons(summaries):
    lines = [
        line
        for line in summaries(networks.transformer, "--mode", "static")[0].stdout.splitlines()
        if "In float" in line
    ]
    assert len(lines) == 3
    assert any("4 BATCH_MATMUL, 2 SOFTMAX, 2 GELU: XNNPACK takes it in float" in line for line in lines)


def test_inspect_does_not_load_a_model_with_huge_activations():
    net = Net()
    assert inspect_model(net.model(net.conv(net.input("x", 1, 9000, 9000, 4), 4))).delegation is None
