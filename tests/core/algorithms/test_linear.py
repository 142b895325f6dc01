import numpy as np
from hypothesis import given, strategies as st

from fqtool.core.algorithms.analysis.linear import Linear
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
    linear, samples = Linear.of(net.operators[0]), net.samples(1)
    matrix = linear.matrix(linear.tensor.data)
    rows = linear.rows(samples["x"][0], 10**6, 0)
    actual = np.einsum("rtgi,goti->rgo", rows.reshape(*rows.shape[:2], linear.groups, -1), matrix)
    expected = interpret(serialize(net.graph(y)), samples)["y"]
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-4)
    np.testing.assert_array_equal(linear.tensor_of(matrix), linear.tensor.data)
