import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.conversion import convert
from fqtool.core.graph.reader import read_model
from support.graphs import call, session, variable

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("in_process")]

X = np.array([[1, -2, 3, -4]], np.float32)


def save(folder, module=None, **functions):
    import tensorflow as tf

    spec = tf.TensorSpec((None, 4), name="x")
    signatures = {key: tf.function(f, autograph=False).get_concrete_function(spec) for key, f in functions.items()}
    tf.saved_model.save(module or tf.Module(), str(folder), signatures)
    return folder


def test_every_signature_is_converted_and_checked(tmp_path):
    save(tmp_path, double=lambda x: {"y": 2 * x}, both=lambda x: {"up": x + 1, "down": x - 1})
    done = convert(tmp_path / "saved_model.pb")
    assert {match.name for match in done.outputs} == {"double/y", "both/up", "both/down"}
    np.testing.assert_equal(call(done.model, "both", x=X), {"up": X + 1, "down": X - 1})
    assert read_model(done.model).subgraphs[0].inputs[0].shape_signature == (-1, 4)


def test_input_shape(tmp_path):
    save(tmp_path, double=lambda x: {"y": 2 * x})
    assert read_model(convert(tmp_path, input_shape="x=3,4").model).subgraphs[0].outputs[0].shape == (3, 4)
    with pytest.raises(InputError, match='"xs", no input'):
        convert(tmp_path, input_shape="xs=3,4")


def test_state_advances_alike_on_both_sides(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.total = tf.Variable(5.0)
    done = convert(save(tmp_path, module, add=lambda x: {"y": module.total.assign_add(tf.reduce_sum(x)) * 2}))
    assert done.outputs[0].sqnr_db > 100


def test_a_model_of_tensorflow_1(tmp_path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 4))
        y = tf.matmul(x, variable((4, 2), "w"))
        with session(graph) as running:
            running.run(tf.compat.v1.global_variables_initializer())
            expected = running.run(y, {x: X})
            tf.compat.v1.saved_model.simple_save(running, str(tmp_path / "old"), {"x": x}, {"y": y})
    np.testing.assert_allclose(call(convert(tmp_path / "old").model, x=X)["y"], expected, atol=1e-6)


def test_random_numbers_cannot_be_checked(tmp_path):
    import tensorflow as tf

    done = convert(save(tmp_path, noisy=lambda x: {"y": tf.nn.dropout(x, 0.5)}))
    assert done.outputs == ()
    assert "draws random numbers" in done.notes[0].text


def test_no_signature(tmp_path):
    with pytest.raises(InputError, match="has no signature"):
        convert(save(tmp_path))


def test_a_damaged_model(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"half a model")
    with pytest.raises(InputError, match=r"cannot load .* as a SavedModel"):
        convert(tmp_path)
