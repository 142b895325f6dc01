import numpy as np
from hypothesis import given, strategies as st

from fqtool.core.graph.dtypes import FLOAT32, INT4, INT8
from fqtool.core.graph.links import Links, is_stateful, upstream
from fqtool.core.graph.model import Quantization, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.values import pack_int4, real_constant, to_stored, unpack_int4
from support.loops import counting_loop, recurrent
from support.models import Net, small_cnn
from support.oracle import interpret, load


def dequantized_by_the_runtime(tensor):
    net = Net()
    model = net.model(net.add(net.input("x", 1), net.op("DEQUANTIZE", [tensor]), name="y"))
    return interpret(model, {"x": np.zeros((1, 1))}, xnnpack=False)["y"][0]


@given(st.lists(st.integers(-8, 7), min_size=1, max_size=9))
def test_int4_is_packed_as_the_runtime_reads_it(numbers):
    values = np.array(numbers, np.int8)
    tensor = Tensor("w", INT4, values.shape, pack_int4(values), Quantization.of(0.5))
    np.testing.assert_array_equal(unpack_int4(tensor.data, values.shape), values)
    np.testing.assert_array_equal(real_constant(tensor), dequantized_by_the_runtime(tensor))


@given(st.integers(0, 2), st.integers(0, 99))
def test_per_channel_constants_are_read_as_the_runtime_reads_them(axis, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-128, 128, (2, 3, 4), np.int8)
    scales, shifts = rng.random(values.shape[axis]) + 0.1, rng.integers(-9, 9, values.shape[axis])
    tensor = Tensor("w", INT8, values.shape, values, Quantization.of(scales, shifts, axis))
    np.testing.assert_allclose(real_constant(tensor), dequantized_by_the_runtime(tensor), rtol=1e-6)


def test_inputs_are_quantized_as_the_runtime_does_it():
    net = Net()
    stored = net.op("QUANTIZE", [net.input("x", 500, dtype=FLOAT32)], dtype=INT8, name="y")
    stored.quantization, values = Quantization.of(0.02, -7), net.random(500, spread=2)
    expected = load(net.model(stored), xnnpack=False).get_signature_runner()(x=values)["y"]
    np.testing.assert_array_equal(to_stored(stored, values), expected)


def test_links_know_who_writes_and_who_reads():
    graph = read_model(small_cnn()[0])
    named, links = {tensor.name: tensor for tensor in graph.tensors()}, Links(graph)
    assert links.producer[named["stem"]].kind == "CONV_2D"
    assert [(op.key, position) for op, position in links.consumers(named["stem"])] == [("depthwise", 0), ("sum", 0)]
    needed = upstream(graph.subgraphs[0], [named["sum"]], known=[named["stem"]])
    assert [op.key for op in needed] == ["depthwise", "project", "sum"]


def test_a_loop_is_not_state():
    assert (is_stateful(recurrent()), is_stateful(counting_loop())) == (True, False)
