import numpy as np
import pytest
from hypothesis import given, settings

from fqtool import InputError, verify_models
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, DType
from fqtool.core.graph.writer import serialize
from support.judging import holds, in_float, quantized
from support.models import Net
from support.oracle import interpret, operators
from support.rewriting import rewritten
from support.spellings import either, seeds, shapes

each_type = pytest.mark.parametrize("dtype", [DType.BOOL, UINT8, INT8, INT16, INT32, INT64], ids=str)


def cast_and_used(dtype, seed, shape, most=1000):
    """The integers may be an input or be computed, and another operator may read them too."""
    net = Net(seed)
    given, x = net.input("given", *shape, dtype=dtype), net.input("x", *shape)
    source = net.op("RESHAPE", [given, list(shape)], dtype=dtype) if net.rng.integers(2) else given
    low, high = (0, 1) if dtype is DType.BOOL else (max(dtype.limits[0], -most), min(dtype.limits[1], most))
    real = either(net, "MUL", net.op("CAST", [source], dtype=FLOAT32), 1 / high)
    outputs = [net.dense(either(net, str(net.rng.choice(["ADD", "MUL"])), real, x), 4, name="y")]
    if net.rng.integers(2):
        outputs.append(net.op("CAST", [source], dtype=INT32, name="copy"))
    samples = net.samples(8) | {"given": net.rng.integers(low, high + 1, (8, *shape)).astype(dtype.numpy)}
    return net.graph(*outputs), samples


@each_type
@settings(max_examples=8)
@given(seeds, shapes)
def test_a_cast_is_equal_in_float_and_holds_in_integers(dtype, seed, shape):
    graph, samples = cast_and_used(dtype, seed, shape)
    assert ("SELECT_V2" if dtype is DType.BOOL else "DEQUANTIZE") in rewritten(graph, samples, fully_quantize=True)
    for width in ("int8", "int16"):
        done = holds(serialize(graph), samples, 24, fully_quantize=True, inference_type=width, effort="fast")
        assert "float32" not in {dtype for _, dtype in operators(done.model)}


@each_type
@pytest.mark.parametrize("seed", range(3))
def test_the_debug_model_of_a_cast_runs(dtype, seed):
    graph, samples = cast_and_used(dtype, seed, (1, 16))
    debug = quantized(serialize(graph), samples, fully_quantize=True, effort="fast", enable_numeric_verify=True)
    assert verify_models(debug.model, data=samples).outputs[0].sqnr_db > 24


def test_integers_beyond_the_calibrated_ones_saturate():
    net = Net()
    model = net.model(net.add(net.op("CAST", [net.input("n", 1, 2, dtype=INT32)]), 0.5, name="y"))
    done = quantized(model, {"n": np.array([[[-100, 100]]] * 2, np.int32)}, fully_quantize=True)
    got = interpret(done.model, {"n": np.array([[[-65_500, 65_500]]], np.int32)})["y"].ravel()
    assert got[0] < -95
    assert got[1] > 95


def test_integers_that_16_bits_cannot_hold_are_refused():
    graph, samples = cast_and_used(INT32, 0, (1, 16), most=100_000)
    with pytest.raises(InputError, match="CAST"):
        quantized(serialize(graph), samples, fully_quantize=True)


def test_a_refusal_without_rewrites_names_the_switch():
    graph, samples = cast_and_used(UINT8, 0, (1, 16))
    with pytest.raises(InputError, match="drop --no-rewrites"):
        quantized(serialize(graph), samples, fully_quantize=True, rewrites=False)


def test_a_cast_stays_where_float_is_allowed():
    graph, samples = cast_and_used(UINT8, 0, (1, 16))
    assert "CAST" in in_float(holds(serialize(graph), samples, 24).model)


@settings(max_examples=15)
@given(seeds, shapes)
def test_zeros_are_equal_in_float_and_hold_in_integers(seed, shape):
    net = Net(seed)
    x = net.dense(net.input("x", *shape), 16)
    zeros = net.op("ZEROS_LIKE", [x])
    uses = [
        lambda: net.op("SELECT", [net.op("GREATER", [x, 0.0], dtype=DType.BOOL), x, zeros]),
        lambda: either(net, "MAXIMUM", x, zeros),
        lambda: net.concat([x, zeros][:: net.rng.choice([1, -1])]),
    ]
    graph, samples = net.graph(uses[net.rng.integers(3)]()), net.samples(8)
    assert "ZEROS_LIKE" not in rewritten(graph, samples, fully_quantize=True)
    assert not in_float(holds(serialize(graph), samples, 28, fully_quantize=True, effort="fast").model)
