import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.conversion import convert
from fqtool.core.graph.reader import read_model
from fqtool.core.training import quantize_training
from support.graphs import call, save_graph, session, variable

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("in_process")]

X = np.array([[1, -2, 3, -4]], np.float32)


@pytest.fixture
def frozen(tmp_path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph, tf.device("/gpu:3"):
        x = tf.compat.v1.placeholder(tf.float32, (None, 4), name="x")
        gain = tf.compat.v1.placeholder(tf.float32, (1,), name="gain")
        left, right = tf.split(tf.nn.relu(x, name="relu"), 2, axis=1, name="split")
        tf.multiply(left, gain, name="scaled"), tf.argmax(right, 1, name="best")
        tf.tanh(tf.compat.v1.placeholder(tf.float32, name="open"), name="squashed")
    return save_graph(graph, tmp_path / "frozen.pb")


def test_names_and_their_order_are_kept(frozen):
    done = convert(frozen, inputs="x:0,gain", outputs=["split:1", "scaled:0", "best"])
    results = call(done.model, x=X, gain=np.float32([5]))
    np.testing.assert_equal(results, {"split:1": [[3, 0]], "scaled": [[5, 0]], "best": [0]})
    (main,) = read_model(done.model).subgraphs
    assert [tensor.name for tensor in main.inputs + main.outputs] == ["x", "gain", "split:1", "scaled", "best"]
    assert [(match.sqnr_db, match.agreement) for match in done.outputs] == [(200, None), (200, None), (None, 1)]


@pytest.mark.parametrize(("start", "name", "values"), [("relu", "relu", -X), ("split:1", "split_1_input", -X[:, 2:])])
def test_a_model_can_start_in_the_middle(frozen, start, name, values):
    assert call(convert(frozen, inputs=start, outputs="best").model, **{name: values})["best"] == [1]


def test_input_shape_fixes_a_dynamic_input(frozen):
    done = convert(frozen, inputs="open", outputs="squashed", input_shape={"open": (2, 3)})
    assert read_model(done.model).subgraphs[0].outputs[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--inputs x,gain,open --outputs scaled,best,squashed"),
        ({"inputs": "x", "outputs": "bset"}, 'Did you mean "best"'),
        ({"inputs": "x", "outputs": "scaled"}, 'also depend on "gain"'),
        ({"inputs": "x,gain", "outputs": "best"}, 'do not depend on "gain"'),
        ({"inputs": "x", "outputs": "relu:4"}, "Invalid tensors 'relu:4'"),
        ({"inputs": "open", "outputs": "squashed"}, "--input-shape open="),
        ({"inputs": "x", "outputs": "best", "input_shape": "x=1,5"}, r"declares \(None, 4\)"),
        ({"inputs": "x", "outputs": "best", "input_shape": "y=1,4"}, '"y", which is not in --inputs'),
    ],
)
def test_wrong_names_and_shapes(frozen, options, message):
    with pytest.raises(InputError, match=message):
        convert(frozen, **options)


def test_an_operator_that_tflite_lacks(tmp_path):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.linalg.det(tf.compat.v1.placeholder(tf.float32, (4, 4), name="x"), name="y")
    source = save_graph(graph, tmp_path / "det.pb")
    with pytest.raises(InputError, match='not built into TFLite: "MatrixDeterminant"'):
        convert(source, inputs="x", outputs="y")
    (note,) = convert(source, inputs="x", outputs="y", allow_custom_ops=True).notes
    assert note.warning
    assert "not checked" in note.text


@pytest.fixture(params=[False, True], ids=["reference", "resource"])
def trained(request, tmp_path):
    """A rewritten graph after one step, and the checkpoint of that step."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 4), name="x")
        tf.matmul(x, variable((4, 3), "w", resource=request.param), name="y")
        tf.compat.v1.global_variables_initializer()
        saver = tf.compat.v1.train.Saver()
    running = session(quantize_training(graph.as_graph_def(), 4))
    running.run("init")
    y = running.run("y:0", {"x:0": X})
    with running.graph.as_default():
        return running, saver.save(running, str(tmp_path / "steps" / "model"), write_meta_graph=False), y


def test_a_checkpoint_freezes_weights_and_ranges(trained, tmp_path):
    running, checkpoint, y = trained
    source = save_graph(running.graph, tmp_path / "graph.pb")
    for given in (checkpoint, tmp_path / "steps", f"{checkpoint}.index"):
        done = convert(source, inputs="x", outputs="y", checkpoint=given)
        np.testing.assert_allclose(call(done.model, x=X)["y"], y, atol=1e-5)
    with pytest.raises(InputError, match=r'not frozen: it has the variables "w"[\s\S]*--checkpoint'):
        convert(source, inputs="x", outputs="y")
    with pytest.raises(InputError, match="cannot read the checkpoint"):
        convert(source, inputs="x", outputs="y", checkpoint=tmp_path / "absent")


def test_a_rewritten_graph_that_tensorflow_froze(trained, tmp_path):
    import tensorflow as tf

    running, _, y = trained
    graph = tf.compat.v1.graph_util.convert_variables_to_constants(running, running.graph_def, ["y"])
    done = convert(save_graph(graph, tmp_path / "graph.pb"), inputs="x", outputs="y")
    np.testing.assert_allclose(call(done.model, x=X)["y"], y, atol=1e-5)
