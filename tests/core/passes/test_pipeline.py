"""Sources that are not plain float32: float16 weights, ranges learned in training, and finished models."""

import numpy as np
import pytest

from fqtool import InputError, calibrate
from fqtool.core.graph.dtypes import INT8, UINT8
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support.judging import both_efforts, conversions, crossed, holds, in_float, quantized
from support.models import Net, small_cnn
from support.oracle import operators, tensors, worst_sqnr

MODES = [
    {},
    {"inference_type": "int16"},
    {"inference_type": "uint8"},
    {"inference_type": "float16"},
    {"mode": "dynamic"},
    {"mode": "weight-only"},
    {"mode": "weight-only", "weight_bits": 4},
    {"mode": "dynamic", "weight_bits": 4, "block_size": 32},
    {"mode": "weight-only", "weight_bits": 4, "block_size": 32},
]


def half(net, values):
    return net.op("DEQUANTIZE", [values.astype(np.float16)])


@pytest.mark.parametrize("options", [*MODES, {"effort": "fast"}], ids=str)
def test_float16_weights_are_ordinary_input(options):
    net = Net()
    weights = net.op("TRANSPOSE", [half(net, net.random(64, 64, spread=0.1)), [1, 0]])
    hidden = net.dense(net.input("x", 1, 64), 64, weights=weights, bias=half(net, net.random(64)))
    model = net.model(net.mul(hidden, half(net, net.random(64))))
    done = holds(model, net.samples(), 18 if "weight_bits" in options else 30, **options)
    size = len(done.model) - len(read_model(done.model).metadata["fqtool"])
    assert size < len(model) * (1.05 if options.get("inference_type") == "float16" else 0.75)


def pair(net, x, scale, zero_point=0, dtype=INT8, axis=0):
    stored = net.op("QUANTIZE", [x], dtype=dtype)
    stored.quantization = Quantization.of(scale, zero_point, axis)
    return net.op("DEQUANTIZE", [stored])


def fake_quant(net, x, scale, zero_point=0):
    ends = {"min": (-128 - zero_point) * scale, "max": (127 - zero_point) * scale}
    return net.op("FAKE_QUANT", [x], options="FakeQuantOptions", numBits=8, **ends)


GRIDS = {
    "pairs": pair,
    "uint8": lambda net, x, scale, zero_point=0: pair(net, x, scale, zero_point + 128, UINT8),
    "fake-quant": fake_quant,
}
CHANNEL_SCALES = np.linspace(0.01, 0.02, 8, dtype=np.float32)


def trained(grid):
    net = Net()
    x = grid(net, net.input("x", 1, 4, 4, 3), 1 / 32, 3)
    weights = pair(net, net.constant(net.random(8, 3, 3, 3, spread=0.2), "kernel"), CHANNEL_SCALES)
    hidden = grid(net, net.conv(x, 8, activation="relu", weights=weights, name="hidden"), 1 / 128, -128)
    second = grid(net, net.constant(net.random(4, 128, spread=0.1)), 1 / 256)
    result = grid(net, net.dense(net.reshape(hidden, 1, 128), 4, weights=second), 1 / 32, -5)
    return net.model(result), net.samples(), weights.name


@both_efforts
@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("grid", GRIDS)
def test_learned_ranges_win_and_need_no_data(grid, with_data, effort):
    model, samples, weights = trained(GRIDS[grid])
    done = quantized(model, samples if with_data else None, fully_quantize=True, effort=effort)
    found = tensors(done.model)
    assert (found["x"].quantization.scale[0], found["x"].quantization.zeroPoint[0]) == (1 / 32, 3)
    assert found["hidden"].quantization.scale[0] == 1 / 128
    np.testing.assert_array_equal(found[weights].quantization.scale, CHANNEL_SCALES)
    assert not conversions(done.model)
    assert worst_sqnr(model, done.model, samples) > 38


@pytest.mark.parametrize("options", MODES[1:6], ids=str)
def test_a_trained_model_in_other_modes_keeps_its_clipping(options):
    holds(*trained(pair)[:2], 30, **options)


PARTIAL = {
    "one-reader": lambda net, x: net.add(pair(net, x, 1 / 256), x),
    "two-grids": lambda net, x: net.add(pair(net, x, 1 / 256), pair(net, x, 1 / 16)),
    "in-a-row": lambda net, x: pair(net, pair(net, x, 1 / 16), 1 / 128),
    "joined": lambda net, x: net.concat([pair(net, x, 1 / 256), net.dense(x, 8)]),
    "after-relu": lambda net, x: pair(net, net.op("RELU", [x]), 1 / 256, -128),
    "after-moves": lambda net, x: pair(net, net.reshape(x, 2, 4), 1 / 128),
    "after-sigmoid": lambda net, x: pair(net, net.op("LOGISTIC", [x]), 1 / 400, -128),
    "before-float": lambda net, x: net.op("SIN", [pair(net, x, 1 / 128)]),
    "coarse": lambda net, x: net.op(
        "FAKE_QUANT", [net.op("TANH", [net.mul(x, 0.0)])], options="FakeQuantOptions", numBits=4, min=-1.0, max=1.0
    ),
    "sixteen-bits": lambda net, x: net.op("FAKE_QUANT", [x], options="FakeQuantOptions", numBits=16, min=-1.0, max=2.0),
}


@crossed("form", PARTIAL)
def test_calibration_fills_in_around_a_learned_range_that_clips(form, options):
    net = Net()
    model = net.model(net.dense(PARTIAL[form](net, net.dense(net.input("x", 1, 8), 8)), 4))
    assert set(in_float(holds(model, net.samples(), 27, **options).model)) <= {"SIN"}
    with pytest.raises(InputError, match="needs calibration data"):
        quantized(model)


@pytest.mark.parametrize("options", MODES[:3] + MODES[4:], ids=str)
def test_a_quantized_model_is_refused(options):
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 64), 8))
    graph = read_model(quantized(model, net.samples(), **options).model)
    graph.metadata.clear()  # As if another tool had made it.
    for run in (quantized, lambda content, calib: calibrate(content, calib=calib)):
        with pytest.raises(InputError, match=r"already quantized.*float model"):
            run(serialize(graph), net.samples())


def test_our_own_float16_model_is_ordinary_input():
    model, net = small_cnn()
    holds(quantized(model, inference_type="float16").model, net.samples(), 30)


def test_powers_that_have_an_integer_form_do_not_stop_fully_quantize():
    net = Net()
    x = net.input("x", 1, 8)
    model = net.model(net.op("POW", [net.add(net.add(net.op("SQUARE", [x]), net.op("POW", [x, 2.0])), 1.0), 0.5]))
    assert not in_float(holds(model, net.samples(256), 30, fully_quantize=True).model)


def test_a_division_by_a_root_becomes_integer():
    net = Net()
    x = net.input("x", 1, 8)
    model = net.model(net.op("DIV", [x, net.op("SQRT", [net.add(net.mul(x, x), 1.0)])], options="DivOptions"))
    done = holds(model, net.samples(), 30, fully_quantize=True)
    assert [kind for kind, _ in operators(done.model)] == ["MUL", "ADD", "RSQRT", "MUL"]


@pytest.mark.parametrize("options", MODES[:1] + MODES[3:5], ids=str)
@pytest.mark.parametrize("part", ["weights", "bias"])
def test_a_model_that_training_left_with_nan_is_refused(part, options):
    net = Net()
    values = {"weights": net.random(4, 8), "bias": net.random(4)}
    values[part].flat[1] = np.nan
    with pytest.raises(InputError, match=f'"layer/{part}".*NaN'):
        quantized(net.model(net.dense(net.input("x", 1, 8), 4, name="layer", **values)), net.samples(), **options)
