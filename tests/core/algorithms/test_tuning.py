"""The efforts, judged on the real interpreter and on samples that they did not see."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import fqtool
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.algorithms.equalization.algorithm import CrossLayerEqualization
from fqtool.core.algorithms.gptq.algorithm import GPTQ
from fqtool.core.algorithms.layerwise.fitting import fit_layers
from fqtool.core.base.choices import Effort
from fqtool.core.graph.dtypes import INT64
from fqtool.core.quantization.weights import nearest
from support.judging import quantized, said, without_record
from support.models import Net, small_cnn
from support.oracle import load, operators, tensors, worst_sqnr
from support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "fashion_mnist"
HOT = np.float32([1000, *[1] * 15])


def gain(model, net, samples=64, **options):
    calib, unseen = net.samples(samples), net.samples(48)
    fast, tuned = (
        quantized(model, calib, **options | {"effort": e}).model for e in ("fast", options.get("effort", "balanced"))
    )
    assert operators(tuned) == operators(fast)
    return worst_sqnr(model, tuned, unseen) - worst_sqnr(model, fast, unseen)


def hot_channel(between):
    net = Net(1)
    weights, bias = net.random(16, 3, 3, 4, spread=1 / 6) * HOT[:, None, None, None], net.random(16, spread=0.1) * HOT
    x, undo = between(net, net.conv(net.input("x", 1, 6, 6, 4), 16, activation="relu", weights=weights, bias=bias))
    size = x.shape[-1]
    return net.model(net.dense(x, 8, weights=net.random(8, size, spread=size**-0.5) / np.resize(undo, size))), net


POOL = {"filterWidth": 2, "filterHeight": 2, "strideW": 1, "strideH": 1}
PADDING = [[0, 0], [0, 0], [0, 0], [2, 1]]
BETWEEN = {
    "nothing": lambda net, x: (x, HOT),
    "a pool": lambda net, x: (net.op("MAX_POOL_2D", [x], options="Pool2DOptions", **POOL), HOT),
    "a mean": lambda net, x: (net.mean(x, 1, 2), HOT),
    "flattening": lambda net, x: (net.reshape(x, 1, 576), HOT),
    "a depthwise layer": lambda net, x: (net.depthwise(x, bias=net.random(16) * HOT), HOT),
    "a constant added": lambda net, x: (net.add(x, net.random(16) * HOT), HOT),
    "a residual sum": lambda net, x: (net.add(x, net.depthwise(x, bias=np.zeros(16))), HOT),
    "a gain": lambda net, x: (net.mul(x, HOT[::-1].copy()), HOT * HOT[::-1]),
    "PRELU": lambda net, x: (net.op("PRELU", [x, np.full(16, 0.2)]), HOT),
    "joined channels": lambda net, x: (net.concat([x, net.depthwise(x, bias=np.zeros(16))]), HOT),
    "padded channels": lambda net, x: (net.op("PAD", [x, PADDING], (1, 6, 6, 19)), np.r_[1, 1, HOT, 1].astype("f")),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_a_hot_channel_is_equalized_through(between):
    assert gain(*hot_channel(BETWEEN[between])) > 15


def test_channels_that_meet_a_relu6_ceiling_stay_as_they_are():
    net = Net(2)
    spread = np.geomspace(0.05, 8, 16, dtype=np.float32)
    x = net.conv(
        net.input("x", 1, 6, 6, 4),
        16,
        activation="relu6",
        weights=net.random(16, 3, 3, 4, spread=1 / 6) * spread[:, None, None, None],
        bias=np.zeros(16),
    )
    model = net.model(net.conv(x, 8, 1, weights=net.random(8, 1, 1, 16) / np.minimum(spread, 2)))
    assert gain(model, net) > 4


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 1.5),
        ({"disable_per_channel": True}, 3),
        ({"inference_type": "int16"}, 6),
        ({"weight_bits": 4}, 6),
        ({"mode": "weight-only", "weight_bits": 4}, 6),
        ({"effort": "best"}, 1.5),
    ],
    ids=str,
)
def test_a_trained_model_gains(options, least):
    # A few uncertain samples hold most of the noise, so on a subset the gain varies with the CPU's rounding.
    model, unseen = EXAMPLE / "model.tflite", {"image": np.load(EXAMPLE / "eval.npz")["image"]}
    fast, tuned = (
        quantized(model, EXAMPLE / "calib.npz", max_samples=64, **options | {"effort": effort}).model
        for effort in ("fast", options.get("effort", "balanced"))
    )
    assert worst_sqnr(model, tuned, unseen) - worst_sqnr(model, fast, unseen) > least
    assert operators(tuned) == operators(fast)
    assert len(tuned) < len(fast) + 2048


def _transposed_convolution(net, x):
    inputs, options = [[1, 12, 12, 8], net.random(8, 4, 4, 32), x], {"strideH": 2, "strideW": 2}
    return net.op("TRANSPOSE_CONV", inputs, (1, 12, 12, 8), "TransposeConvOptions", **options)


def _product(net, x):
    return net.op("BATCH_MATMUL", [x, net.random(32, 8)], (1, 6, 6, 8), "BatchMatMulOptions")


@pytest.mark.parametrize("layer", [_transposed_convolution, _product])
@pytest.mark.parametrize("options", [{"mode": "weight-only"}, {"fully_quantize": True}], ids=str)
def test_transposed_and_matrix_weights_are_fitted(layer, options):
    net = Net(8)
    model = net.model(layer(net, net.input("x", 1, 6, 6, 32)))
    calib, unseen = ({"x": net.random(64, 1, 6, 6, 2) @ Net().random(2, 32)} for _ in range(2))
    with mock.patch.dict(EFFORTS, {Effort.BALANCED: Schedule(algorithms=(GPTQ(),))}):
        fast, tuned = (quantized(model, calib, effort=each, **options).model for each in ("fast", "balanced"))
    assert operators(tuned) == operators(fast)
    least = 6 if "mode" in options else 0.1  # With integer activations, their rounding is most of the error.
    assert worst_sqnr(model, tuned, unseen) > worst_sqnr(model, fast, unseen) + least


def test_blockwise_and_very_wide_layers_are_fitted():
    net = Net(3)
    mixed = net.dense(net.input("x", 1, 32, 8), 3200, weights=net.random(3200, 8, spread=0.3))
    model = net.model(net.dense(mixed, 8))
    assert gain(model, net, mode="dynamic", weight_bits=4, block_size=32) > 1


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), samples=st.sampled_from([1, 2, 5, 24]), per_tensor=st.booleans())
def test_balanced_is_never_worse_on_the_calibration_samples_unless_it_says_so(seed, samples, per_tensor):
    model, net = small_cnn(seed)
    calib = net.samples(samples)
    fast, tuned = (quantized(model, calib, effort=e, disable_per_channel=per_tensor) for e in ("fast", "balanced"))
    loss = worst_sqnr(model, fast.model, calib) - worst_sqnr(model, tuned.model, calib)
    assert loss < 1e-3 or "They cost SQNR on calibration samples" in said(tuned)


@pytest.mark.parametrize("effort", ["balanced", "best"])
def test_headroom_that_only_unseen_samples_need_is_kept_with_a_note(effort):
    gains, notes = [], ""
    for seed in range(5):
        net = Net(seed)
        model = net.model(net.dense(net.dense(net.input("x", 1, 8), 16, activation="relu"), 4))
        calib, unseen = ({"x": net.rng.lognormal(size=(count, 8)).astype(np.float32)} for count in (32, 500))
        fast, tuned = (quantized(model, calib, effort=each) for each in ("fast", effort))
        notes += said(tuned)
        gains.append(worst_sqnr(model, tuned.model, unseen) - worst_sqnr(model, fast.model, unseen))
    assert "wider than min/max" in notes
    assert np.mean(gains) > 2


def test_int16_keeps_its_headroom_where_the_weights_are_exact():
    net = Net(1)
    model = net.model(net.dense(net.input("x", 1, 8), 8, weights=np.eye(8), bias=np.zeros(8)))
    calib, unseen = net.samples(32), net.samples(500)
    fast, tuned = (quantized(model, calib, effort=e, inference_type="int16").model for e in ("fast", "balanced"))
    assert worst_sqnr(model, fast, unseen) < 45 < 70 < worst_sqnr(model, tuned, unseen)


@pytest.mark.parametrize(("kind", "least", "most"), [("int8", 1, 1), ("int16", 1.3, 4)])
def test_ranked_values_are_never_trimmed_and_get_headroom_in_int16(kind, least, most):
    net = Net(6)
    scores = net.dense(net.input("x", 1, 8), 16, name="scores")
    best = net.op("ARG_MAX", [scores, np.int32(1)], (1,), dtype=INT64, options="ArgMaxOptions", outputType=4)
    model, calib = net.model(best, net.dense(scores, 4)), net.samples(32)
    with mock.patch.dict(EFFORTS, {Effort.BALANCED: EFFORTS[Effort.BALANCED].without((CrossLayerEqualization,))}):
        made = [quantized(model, calib, effort=e, inference_type=kind).model for e in ("fast", "balanced")]
    fast, tuned = (tensors(each)["scores"].quantization.scale[0] for each in made)
    assert least <= tuned / fast <= most


def test_a_trimmed_input_gets_a_note():
    net = Net(7)
    model = net.model(net.dense(net.input("x", 1, 16, 8), 4, weights=net.random(4, 8) * ([0] + [1] * 7)))
    calib = net.samples(32)["x"]
    assert "the input" not in said(quantized(model, calib, effort="best"))
    calib[..., 0] *= 100
    done = quantized(model, calib, effort="best", fully_quantize=True)
    assert 'the input "x" saturates outside' in said(done)
    assert load(done.model).get_input_details()[0]["quantization"][0] < 0.75 * np.ptp(calib) / 255


def test_harmful_tuning_is_dropped_with_a_note():
    model, net = small_cnn()
    calib = net.samples(16)

    class NegatedWeights:
        def apply(self, candidate, context):
            def fit(data):
                rounded = nearest(data.layer, {})[0]
                return replace(rounded, values=-rounded.values)

            return fit_layers(candidate, context, lambda inputs: 64, fit)

    with mock.patch.dict(EFFORTS, {Effort.BALANCED: Schedule(algorithms=(NegatedWeights(),))}):
        done = quantized(model, calib, effort="balanced")
    assert "did not beat" in said(done)
    assert without_record(done.model) == without_record(quantized(model, calib, effort="fast").model)


def test_the_bytes_depend_neither_on_workers_nor_on_the_order_of_samples(monkeypatch):
    model, net = small_cnn()
    images = net.samples(24)["image"]
    monkeypatch.setenv("FQTOOL_WORKERS", "1")
    alone = quantized(model, images, effort="balanced").model
    monkeypatch.setenv("FQTOOL_WORKERS", "3")
    assert quantized(model, images[::-1], effort="balanced").model == alone


def test_values_too_large_to_hold_give_the_same_model():
    model, net = small_cnn()
    calib = net.samples(16)
    with mock.patch("fqtool.core.runtime.pieces._HELD_BYTES", 0):
        streamed = quantized(model, calib, effort="balanced")
    assert "did not beat" not in said(streamed)
    assert streamed.model == quantized(model, calib, effort="balanced").model


def test_pixels_are_stored_exactly_even_if_calibration_lacks_white():
    net = Net(4)
    model = net.model(net.conv(net.conv(net.input("x", 1, 8, 8, 3), 8, activation="relu"), 4))
    pixels = net.rng.integers(0, 240, (32, 8, 8, 3)).astype(np.float32) / 255
    done = quantized(model, pixels, effort="balanced", fully_quantize=True)
    assert load(done.model).get_input_details()[0]["quantization"] == (pytest.approx(1 / 255), -128)


def test_logits_saturate_where_the_softmax_cannot_tell():
    net = Net(5)
    logits = net.dense(net.input("x", 1, 16), 2, weights=net.random(1, 16, spread=4) * [[1], [-1]], name="logits")
    model, calib = net.model(net.softmax(logits)), net.samples(128)
    fast, tuned = (tensors(quantized(model, calib, effort=e).model)["logits"] for e in ("fast", "balanced"))
    assert tuned.quantization.scale[0] < fast.quantization.scale[0] / 4


def test_verify_and_the_debug_model_allow_for_rescaled_tensors():
    model, net = hot_channel(BETWEEN["a pool"])
    calib = net.samples(64)
    report = fqtool.verify_models(model, quantized(model, calib, effort="balanced").model, calib, tolerance=5)
    assert report.passed
    assert min(tensor.sqnr_db for tensor in report.tensors) > 25
    debug = quantized(model, calib, effort="balanced", enable_numeric_verify=True, log_if_failed=True, tolerance=5)
    assert worst_sqnr(model, debug.model, calib) > 25
