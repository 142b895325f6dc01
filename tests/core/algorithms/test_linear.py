import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.algorithms.analysis.linear import Linear
from fqtool.core.algorithms.layerwise.rows import RowPicker
from fqtool.core.graph.writer import serialize
from support.models import Net
from support.oracle import interpret

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(
    taps=pairs,
    strides=pairs,
    dilations=pairs,
    valid=st.booleans(),
    kind=st.sampled_from(["plain", "grouped", "depthwise"]),
)
def test_rows_times_weights_are_what_the_interpreter_computes(taps, strides, dilations, valid, kind):
    net = Net()
    x = net.input("x", 2, 9, 8, 4)
    shape = {"plain": (8, *taps, 4), "grouped": (8, *taps, 2), "depthwise": (1, *taps, 8)}[kind]
    sizes = [
        (size - (count - 1) * dilation - 1) // stride + 1 if valid else -(-size // stride)
        for size, count, stride, dilation in zip((9, 8), taps, strides, dilations, strict=True)
    ]
    names = ("strideH", "strideW", "dilationHFactor", "dilationWFactor", "padding")
    options = dict(zip(names, (*strides, *dilations, int(valid)), strict=True))
    form = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions") if kind == "depthwise" else ("CONV_2D", "Conv2DOptions")
    options |= {"depthMultiplier": 2} if kind == "depthwise" else {}
    y = net.op(form[0], [x, net.random(*shape), np.zeros(8)], (2, *sizes, 8), form[1], "y", **options)
    assert_rows_give(net, y)


@given(taps=pairs, strides=pairs, valid=st.booleans(), short=st.booleans())
def test_so_are_those_of_a_transposed_convolution(taps, strides, valid, short):
    net = Net()
    sides = zip((5, 4), taps, strides, strict=True)
    sizes = [(n - 1) * stride + count if valid else n * stride - short * (stride - 1) for n, count, stride in sides]
    inputs = [[2, *sizes, 3], net.random(3, *taps, 4), net.input("x", 2, 5, 4, 4)]
    options = {"strideH": strides[0], "strideW": strides[1], "padding": int(valid)}
    assert_rows_give(net, net.op("TRANSPOSE_CONV", inputs, (2, *sizes, 3), "TransposeConvOptions", "y", **options))


@pytest.mark.parametrize("leading", [(), (1,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_so_are_those_of_a_product_with_a_constant_matrix(leading, transposed):
    net = Net()
    inputs = [net.input("x", 2, 5, 4), net.random(*leading, *((3, 4) if transposed else (4, 3)))]
    assert_rows_give(net, net.op("BATCH_MATMUL", inputs, (2, 5, 3), "BatchMatMulOptions", "y", adjY=transposed))


def assert_rows_give(net, y):
    linear, samples = Linear.of(net.operators[0]), net.samples(1)
    matrix, expected = linear.matrix(linear.tensor.data), interpret(serialize(net.graph(y)), samples, False)["y"]
    for picker in (RowPicker(linear, 10**4), RowPicker(linear, 3)):
        rows = picker.inputs(1, samples["x"][0])
        actual = np.einsum("rtgi,goti->rgo", rows.reshape(*rows.shape[:2], linear.groups, -1), matrix)
        np.testing.assert_allclose(actual.reshape(len(rows), -1), picker.outputs(1, expected[0]), atol=1e-4)
    np.testing.assert_array_equal(linear.tensor_of(matrix), linear.tensor.data)
