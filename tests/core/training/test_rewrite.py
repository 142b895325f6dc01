import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool.core.training import quantize_training
from support.graphs import nodes_of, session, variable

pytestmark = pytest.mark.tensorflow

QDQ, FAKE_QUANT = OP_TYPES = ("QuantizeAndDequantizeV2", "FakeQuantWithMinMaxVars")


def current(tf):
    return tf.get_default_graph().as_graph_def()


@pytest.mark.parametrize("op_type", OP_TYPES)
def test_six_times_seven(tf, op_type):
    tf.matmul(tf.constant([[6.0]], name="a"), tf.constant([[7.0]], name="b"), name="product")
    rewritten = quantize_training(current(tf), 8, op_type)
    assert set(nodes_of(rewritten, op_type)) == {f"a/{op_type}", f"b/{op_type}"}
    assert nodes_of(rewritten, "MatMul")["product"].input == [f"a/{op_type}", f"b/{op_type}"]
    assert session(rewritten).run("product:0") == pytest.approx(42, abs=1e-4)


def dense(tf, x):
    hidden = tf.nn.relu(tf.matmul(tf.reshape(x, [-1, 72]), variable((72, 8), "w1")))
    return tf.matmul(hidden, variable((8, 3), "w2"))


def convolutional(tf, x):
    x = tf.nn.relu6(tf.nn.conv2d(x, variable((3, 3, 2, 4), "w1"), 1, "SAME"))
    x = tf.nn.relu(tf.nn.conv2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), variable((2, 2, 4, 4), "w2"), 1, "VALID"))
    return tf.matmul(tf.reshape(tf.nn.avg_pool2d(x, 2, 2, "VALID"), [-1, 4]), variable((4, 3), "w3"))


def branches(tf, x):
    x, shared = tf.reshape(x, [-1, 72]), variable((72, 4), "w1")
    left, right = tf.tanh(tf.matmul(x, shared)), tf.sigmoid(tf.matmul(tf.identity(x), shared))
    joined = tf.matmul(tf.concat([left, right], 1), variable((8, 3), "w2"))
    return joined + tf.matmul(right, tf.constant(np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)))


def with_fake_quant(graph_def):
    """TensorFlow's rewrite with the operator that its Python entry cannot ask for."""
    for node in nodes_of(graph_def, QDQ).values():
        node.op, bits = FAKE_QUANT, node.attr["num_bits"].i
        node.attr.clear()
        node.attr["num_bits"].i = bits
    return graph_def


def add_training(tf, graph):
    with graph.as_default():
        weights = [op.outputs[0] for op in graph.get_operations() if op.type == "VariableV2" and "/" not in op.name]
        gradients = tf.gradients(graph.get_tensor_by_name("loss:0"), weights)
        with tf.control_dependencies([*gradients, graph.get_tensor_by_name("loss:0")]):
            tf.group([tf.assign_sub(w, 0.01 * g) for w, g in zip(weights, gradients, strict=True)], name="train")


def train(tf, graph_def, steps=6):
    """The loss and all variables after each step. Gradients are added now unless the graph has them."""
    running = session(graph_def)
    if "train" not in nodes_of(graph_def, "NoOp"):
        add_training(tf, running.graph)
    running.run("init")
    rng, history = np.random.default_rng(0), []
    for step in range(steps):
        loss, _ = running.run(["loss:0", "train"], {"x:0": rng.normal(0, 1 + step, (5, 6, 6, 2))})
        history.append({"loss": loss, **running.run({name: f"{name}:0" for name in nodes_of(graph_def, "VariableV2")})})
    return history


@pytest.mark.parametrize("network", [dense, convolutional, branches])
@pytest.mark.parametrize(
    ("op_type", "bits", "gradients_first"), [(QDQ, 8, True), (QDQ, 4, False), (FAKE_QUANT, 5, False)]
)
def test_trains_exactly_as_tensorflows_rewrite(tf, network, op_type, bits, gradients_first):
    tf.reduce_mean(tf.square(network(tf, tf.placeholder(tf.float32, (None, 6, 6, 2), name="x")) - 1), name="loss")
    tf.global_variables_initializer()
    if gradients_first:
        add_training(tf, tf.get_default_graph())
    theirs = tf.train.do_quantize_training_on_graphdef(current(tf), bits)
    expected = train(tf, with_fake_quant(theirs) if op_type == FAKE_QUANT else theirs)
    np.testing.assert_equal(train(tf, quantize_training(current(tf), bits, op_type)), expected)
    assert expected[-1]["loss"] != train(tf, current(tf))[-1]["loss"]
    assert not np.array_equal(expected[0]["w1"], expected[-1]["w1"])


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["relu", "relu6", "tanh", "sigmoid", "identity"]), max_size=4), st.integers(1, 16))
def test_any_chain_of_activations_agrees_with_tensorflow(chain, bits):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (3, 4), name="x")
        for name in chain:
            x = (getattr(tf.nn, name, None) or tf.identity)(x)
        tf.matmul(x, tf.constant(np.linspace(-2, 1, 8, dtype=np.float32).reshape(4, 2)), name="y")
    ours = session(quantize_training(graph.as_graph_def(), bits))
    theirs = session(tf.compat.v1.train.do_quantize_training_on_graphdef(graph.as_graph_def(), bits))
    for batch in np.random.default_rng(bits).normal(0, 4, (3, 3, 4)):
        np.testing.assert_array_equal(ours.run("y:0", {"x:0": batch}), theirs.run("y:0", {"x:0": batch}))


def test_tracks_what_tensorflow_gives_up_on(tf):
    x = tf.placeholder(tf.float32, (2, 4), name="x")
    hidden = tf.nn.elu(tf.matmul(x, variable((4, 4), "w1", resource=True)), name="hidden")
    tf.matmul(hidden, variable((4, 2), "w2", resource=True), name="y")
    tf.global_variables_initializer()
    with pytest.raises(NotImplementedError):
        tf.train.do_quantize_training_on_graphdef(current(tf), 8)
    rewritten = quantize_training(current(tf))
    running, original = session(rewritten), session(current(tf))
    feed = {"x:0": np.linspace(-1, 1, 8).reshape(2, 4)}
    running.run("init"), original.run("init")
    y, hidden = running.run(["y:0", "hidden:0"], feed)
    assert len(nodes_of(rewritten, QDQ)) == 4
    assert running.run(["hidden/Min/Variable:0", "hidden/Max/Variable:0"]) == [hidden.min(), hidden.max()]
    np.testing.assert_allclose(y, original.run("y:0", feed), atol=0.03)


def test_each_output_of_a_producer_has_its_own_range(tf):
    first, second = tf.split(tf.constant([[2.0], [50.0]]), 2, name="split")
    tf.matmul(first, second, name="y")
    running = session(quantize_training(current(tf)))
    assert running.run("y:0") == pytest.approx(100)
    assert running.run(["split/Max/Variable:0", "split/output_1/Max/Variable:0"]) == [2, 50]


LAYERS = {
    "DepthwiseConv2dNative": ((1, 4, 4, 3), (2, 2, 3, 2), "input", "filter", {"strides": [1] * 4, "padding": "SAME"}),
    "BatchMatMul": ((2, 3, 4), (2, 4, 5), "x", "y", {}),
    "BatchMatMulV2": ((2, 3, 4), (4, 5), "x", "y", {}),
    "BatchMatMulV3": ((2, 3, 4), (4, 5), "x", "y", {"Tout": np.float32}),
}


@pytest.mark.parametrize("op", LAYERS)
def test_depthwise_and_batched_layers_read_rounded_inputs(tf, op):
    *shapes, left, right, attributes = LAYERS[op]
    values = [np.random.default_rng(1).normal(size=shape).astype(np.float32) for shape in shapes]
    rounded = [tf.quantization.quantize_and_dequantize(v, v.min(), v.max(), True, 3, True) for v in values]
    layer = getattr(tf.raw_ops, op)
    expected = tf.Session().run(layer(**{left: rounded[0], right: rounded[1]}, **attributes))
    with tf.Graph().as_default():
        layer(**{left: values[0], right: values[1]}, **attributes, name="y")
        np.testing.assert_allclose(session(quantize_training(current(tf), 3)).run("y:0"), expected, atol=1e-5)


@pytest.mark.parametrize("scope", ["gradients", "gradients_1", "tower/gradients", "gradient_tape"])
def test_the_backward_pass_is_left_alone(tf, scope):
    tf.matmul([[1.0]], [[2.0]], name="forward")
    tf.matmul([[1.0]], [[2.0]], name=f"{scope}/MatMul")
    assert set(nodes_of(quantize_training(current(tf)), QDQ)) == {f"forward/a/{QDQ}", f"forward/b/{QDQ}"}


def test_control_inputs_and_taken_names_survive(tf):
    a, taken = tf.constant([[6.0]], name="a"), tf.constant(1.0, name="a/Min")
    with tf.control_dependencies([taken]):
        tf.matmul(a, a, name="y")
    rewritten = quantize_training(current(tf))
    assert nodes_of(rewritten, "MatMul")["y"].input == [f"a/quantized_1/{QDQ}"] * 2 + ["^a/Min"]
    assert session(rewritten).run(["y:0", "a/Min:0"]) == [pytest.approx(36), 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("op_type", OP_TYPES)
def test_other_float_types(tf, dtype, op_type):
    tf.matmul(np.array([[0.4, 3]], dtype), np.array([[3], [3]], dtype), name="y")
    result = session(quantize_training(current(tf), 2 + (op_type == QDQ), op_type)).run("y:0")
    assert result.dtype == dtype
    assert result == 9  # A scale of 1 rounds 0.4 away.


@pytest.mark.parametrize("bits", [62, 63])
def test_the_widest_quantizers_still_run(tf, bits):
    tf.matmul([[6.0]], [[7.0]], name="y")
    assert session(quantize_training(current(tf), bits)).run("y:0") == pytest.approx(42)


def test_a_second_rewrite_changes_nothing(tf):
    tf.matmul([[6.0]], [[7.0]], name="y")
    once = quantize_training(current(tf))
    with pytest.warns(UserWarning, match='"y".*quantized already'):
        assert quantize_training(once, 4) == once


def test_integer_layers_and_functions_are_named(tf):
    tf.matmul([[6]], [[7]], name="whole")
    tf.function(lambda x: tf.matmul(x, x, name="inner"), autograph=False)(tf.constant([[2.0]]))
    with pytest.warns(UserWarning, match="left as they are") as caught:
        assert quantize_training(current(tf)) == current(tf)
    assert ['"whole"' in str(caught[0].message), '"inner"' in str(caught[1].message)] == [True, True]


def test_a_loop_is_named_and_what_follows_it_is_rewritten(tf, monkeypatch):
    from tensorflow.python.ops import control_flow_util

    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    _, x = tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, tf.matmul(x, x)), [0, tf.constant([[2.0]])])
    tf.matmul(x, x, name="y")
    with pytest.warns(UserWarning, match='"while/MatMul".*while loop'):
        rewritten = quantize_training(current(tf))
    assert len(nodes_of(rewritten, QDQ)) == 1
    assert session(rewritten).run("y:0") == pytest.approx(256)


def test_warns_when_a_concatenation_would_clip(tf):
    x = tf.placeholder(tf.float32, (1, 1))
    tf.matmul(tf.concat([tf.nn.relu(x), tf.tanh(x)], 1, name="both"), [[1.0], [1.0]])
    with pytest.warns(UserWarning, match='"both" takes the range of its first input'):
        quantize_training(current(tf))


def test_warns_when_there_is_nothing_to_quantize(tf):
    tf.add(1.0, 2.0)
    with pytest.warns(UserWarning, match="nothing to quantize"):
        quantize_training(current(tf))
