import subprocess
import sys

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
@pytest.mark.parametrize(("name", "imports"), [("in.keras", "fqtool, keras"), ("in.h5", "keras, fqtool")])
def test_a_keras_model_loads_once_fqtool_is_imported(name, imports, tmp_path):
    import keras

    layers = [keras.layers.Dense(4, "relu"), keras.layers.LayerNormalization(name="[red]norm"), keras.layers.Dense(1)]
    keras.Sequential([keras.Input((3,)), *layers]).save(tmp_path / name)
    done = run_program("qat", name, "-o", "qat.keras", "--num-bits", 4, cwd=tmp_path)
    assert done.returncode == 0
    assert done.stderr == 'warning: LayerNormalization trains in float, and is left to calibration: "[red]norm".\n'
    assert "Layers with 4-bit weights: 2" in done.stdout
    script = f"import {imports}; keras.saving.load_model('qat.keras')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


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
@pytest.mark.parametrize(
    ("name", "content", "output", "words"),
    [
        *((name, b"node { \xff", "out.pb", "is not a TensorFlow GraphDef") for name in ("in.pb", "in.pbtxt")),
        *((name, b"half a model", "out.keras", "as a Keras model") for name in ("in.keras", "in.h5")),
    ],
)
def test_a_damaged_file_leaves_the_output_alone(fqtool, tmp_path, name, content, output, words):
    (tmp_path / name).write_bytes(content)
    (tmp_path / output).write_bytes(b"earlier")
    done = fqtool("qat", tmp_path / name, "-o", tmp_path / output)
    assert done.returncode == 2
    assert f"{name} {words}" in done.stderr
    assert (tmp_path / output).read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.pb", "-o", "out.pb"], "absent.pb does not exist"),
        (["in.pb", "-o", "in.pb"], "also an input"),
        (["saved_model.pb", "-o", "out.pb"], "is a SavedModel"),
        (["in.pb", "-o", "out.pb", "--num-bits", "64"], "1 to 63"),
        (["in.pb", "-o", "out.pb", "--op-type", "Round"], '"Round" is unknown'),
        (["in.pb", "-o", "out.pb"], "pip install tensorflow"),
        (["absent.keras", "-o", "out.keras"], "absent.keras does not exist"),
        (["in.keras", "-o", "in.keras"], "also an input"),
        (["in.keras", "-o", "out.h5"], "ends in .keras"),
        (["in.keras", "-o", "out.keras", "--num-bits", "2"], "4 or 8"),
        (["in.keras", "-o", "out.keras"], "pip install tensorflow"),
        (["in.tflite", "-o", "out.tflite"], "cannot be trained"),
        (["in.pt2", "-o", "out.pt2"], "PT2E"),
    ],
)
def test_bad_input_is_refused_before_tensorflow_is_needed(fqtool, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("fqtool.core.base.extras.find_spec", lambda name: None)
    monkeypatch.chdir(tmp_path)
    for name in ("in.pb", "saved_model.pb", "in.keras", "in.tflite", "in.pt2"):
        (tmp_path / name).touch()
    done = fqtool("qat", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
