import numpy as np
import pytest

import fqtool
from fqtool.core.conversion import convert
from fqtool.core.graph.reader import read_model
from fqtool.core.training import quantize_training
from support.graphs import call, save_graph, session

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("in_process")]

RNG = np.random.default_rng(0)
KERNEL, WEIGHTS = RNG.normal(0.1, 0.3, (3, 3, 2, 4)).astype("f"), RNG.normal(0, 0.3, (36, 3)).astype("f")
SAMPLES = RNG.normal(0, 2, (5, 1, 6, 6, 2)).astype("f")  # Wide enough to be clipped at both min and max.


def rounder(op, bits, narrow=False):
    import tensorflow as tf

    def rounded(x, low, high):
        if op == "fake_quant":
            return tf.quantization.fake_quant_with_min_max_vars(x, low, high, bits, narrow)
        options = {"signed_input": bool(low < 0), "num_bits": bits, "range_given": True, "narrow_range": narrow}
        return getattr(tf.raw_ops, op)(input=x, input_min=low, input_max=high, **options)

    return rounded


def network(x, rounded):
    import tensorflow as tf

    x = tf.nn.relu(tf.nn.conv2d(rounded(x, -1.0, 3.0), rounded(KERNEL, KERNEL.min(), KERNEL.max()), 1, "SAME"))
    x = rounded(tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), (1, 36)), 0.0, 3.1)
    return tf.matmul(x, rounded(WEIGHTS, WEIGHTS.min(), WEIGHTS.max()), name="y")


def converted(tmp_path, rounded):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        network(tf.compat.v1.placeholder(tf.float32, (1, 6, 6, 2), name="x"), rounded)
    return convert(save_graph(graph, tmp_path / "graph.pb"), inputs="x", outputs="y").model, session(graph)


@pytest.mark.parametrize(
    ("op", "bits", "narrow"),
    [
        *[("QuantizeAndDequantizeV2", bits, False) for bits in (1, 4, 8, 12, 24)],
        *[("fake_quant", bits, False) for bits in (2, 4, 8, 10, 16)],
        ("QuantizeAndDequantizeV4", 4, True),
        ("QuantizeAndDequantizeV2", 8, True),
        ("QuantizeAndDequantizeV2", 9, True),
        ("fake_quant", 3, True),
        ("fake_quant", 8, True),
        ("fake_quant", 9, True),
    ],
)
def test_the_converted_model_rounds_as_the_source_does(tmp_path, op, bits, narrow):
    model, source = converted(tmp_path, rounder(op, bits, narrow))
    for x in SAMPLES:
        np.testing.assert_allclose(call(model, x=x)["y"], source.run("y:0", {"x:0": x}), atol=3e-4)


def test_learned_scales_reach_the_model_as_pairs(tmp_path):
    model, _ = converted(tmp_path, rounder("QuantizeAndDequantizeV2", 4))
    operators = list(read_model(model).operators())
    scales = [op.present[0].quantization.scale[0] for op in operators if op.kind == "DEQUANTIZE"]
    weight_scales = [max(w.max() / 7, w.min() / -8) for w in (KERNEL, WEIGHTS)]
    assert sorted(scales) == pytest.approx(sorted([3 / 7, 3.1 / 15, *weight_scales]))
    assert [op.kind for op in operators].count("MAXIMUM") == 1  # The ReLU bounds the second activation.
    assert all(op.outputs[0].shape for op in operators)


def test_a_saved_model_keeps_its_rounding_too(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.gain = tf.Variable(2.0)
    rounded = rounder("QuantizeAndDequantizeV4", 4)
    function = tf.function(lambda x, b: {"z": b + 1, "y": network(x * module.gain, rounded) - b}, autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec((1, 6, 6, 2), name="x"), tf.TensorSpec((3,), name="b"))
    tf.saved_model.save(module, str(tmp_path), traced)
    inputs = {"x": SAMPLES[0], "b": np.float32([1, 2, 3])}
    results = call(convert(tmp_path).model, **inputs)
    for name, expected in function(**inputs).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-5)


@pytest.mark.parametrize("op_type", ["QuantizeAndDequantizeV2", "FakeQuantWithMinMaxVars"])
@pytest.mark.usefixtures("all_int8")
def test_a_rewritten_graph_goes_straight_into_quantize(tmp_path, op_type):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.nn.conv2d(tf.compat.v1.placeholder(tf.float32, (None, 6, 6, 2), name="x"), KERNEL, 1, "SAME")
        gain = np.float32([1, -2, 0.5, 3])
        x = tf.compat.v1.nn.fused_batch_norm(x, gain, gain / 4, gain / 8, gain**2 + 1, is_training=False)[0]
        x = tf.nn.depthwise_conv2d(tf.nn.relu6(x), KERNEL.reshape(3, 3, 4, 2), [1, 2, 2, 1], "SAME")
        x = tf.reshape(tf.tanh(x), (-1, 2, 36))
        tf.identity(tf.matmul(x, x, transpose_b=True) / 36 + tf.matmul(x, WEIGHTS)[..., :2], name="y")
    running = session(quantize_training(graph.as_graph_def(), 8, op_type))
    running.run("y:0", {"x:0": SAMPLES[:, 0]})
    frozen = tf.compat.v1.graph_util.convert_variables_to_constants(running, running.graph_def, ["y"])
    source = save_graph(frozen, tmp_path / "frozen.pb")
    assert convert(source, inputs="x", outputs="y").outputs[0].sqnr_db > 100
    done = fqtool.quantize(source, calib=SAMPLES, inputs="x", outputs="y")
    assert done.float_operators == ()
    expected = running.run("y:0", {"x:0": SAMPLES[0]})
    np.testing.assert_allclose(call(done.model, x=SAMPLES[0])["y"], expected, atol=0.03 * np.abs(expected).max())


def test_rounding_by_hand_on_activations_alone(tmp_path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.quantization.fake_quant_with_min_max_args(tf.compat.v1.placeholder(tf.float32, (1, 2), name="x"), -6, 6)
        tf.identity(x + tf.stop_gradient(tf.round(x) - x), name="y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = convert(tmp_path / "graph.pb", inputs="x", outputs="y").model
    np.testing.assert_allclose(call(model, x=np.float32([[1.2, -2.9]]))["y"], [[1, -3]], atol=1e-5)
