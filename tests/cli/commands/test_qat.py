import pytest

from support.commands import run_program
from support.graphs import nodes_of, session


@pytest.fixture
def graph_def():
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.matmul([[6.0]], tf.compat.v1.Variable([[7.0]], name="b"), name="y")
        tf.compat.v1.train.Saver()
    return graph.as_graph_def()


@pytest.mark.tensorflow
def test_binary_graph_with_nothing_on_standard_error(graph_def, tmp_path):
    (tmp_path / "in.pb").write_bytes(graph_def.SerializeToString())
    done = run_program("qat", tmp_path / "in.pb", "-o", tmp_path / "out.pb")
    assert (done.returncode, done.stderr) == (0, "")
    assert 'Range variables:  4, kept by the Saver "save"' in done.stdout
    running = session(type(graph_def).FromString((tmp_path / "out.pb").read_bytes()))
    running.run("b/Assign")
    assert running.run("y:0") == pytest.approx(42)


@pytest.mark.tensorflow
def test_text_graph_with_options(fqtool, graph_def, tmp_path):
    from google.protobuf import text_format

    source, output = tmp_path / "in.pbtxt", tmp_path / "out.pbtxt"
    source.write_text(text_format.MessageToString(graph_def))
    assert fqtool("qat", source, "-o", output, "--num_bits", 4, "--op-type", "fakequantwithminmaxvars").returncode == 0
    quantizers = nodes_of(text_format.Parse(output.read_text(), type(graph_def)()), "FakeQuantWithMinMaxVars")
    assert [node.attr["num_bits"].i for node in quantizers.values()] == [4, 4]


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["in.pb", "in.pbtxt"])
def test_an_unparsable_graph_leaves_the_output_alone(fqtool, tmp_path, name):
    (tmp_path / name).write_bytes(b"node { \xff")
    (tmp_path / "out.pb").write_bytes(b"earlier")
    done = fqtool("qat", tmp_path / name, "-o", tmp_path / "out.pb")
    assert done.returncode == 2
    assert f"{name} is not a TensorFlow GraphDef" in done.stderr
    assert (tmp_path / "out.pb").read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.pb", "-o", "out.pb"], "absent.pb does not exist"),
        (["in.pb", "-o", "in.pb"], "also an input"),
        (["saved_model.pb", "-o", "out.pb"], "is a SavedModel"),
        (["in.pb", "-o", "out.pb", "--num-bits", "64"], "1 to 63"),
        (["in.pb", "-o", "out.pb", "--op-type", "Round"], '"Round" is unknown'),
        (["in.pb", "-o", "out.pb"], "pip install tensorflow"),
    ],
)
def test_bad_input_is_refused_before_tensorflow_is_needed(fqtool, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("fqtool.core.base.extras.find_spec", lambda name: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.pb").touch(), (tmp_path / "saved_model.pb").touch()
    done = fqtool("qat", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
