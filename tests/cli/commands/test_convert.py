from pathlib import Path

import numpy as np
import pytest

from support.commands import run_program
from support.frameworks import MODEL, Scripted
from support.graphs import call
from support.paths import EXAMPLES

DATA = EXAMPLES / "fashion_mnist" / "eval.npz"


@pytest.fixture
def scripted(fqtool, tmp_path, monkeypatch):
    """Converts with a stand-in for the framework, in a real child process, over an earlier output."""
    monkeypatch.setattr("fqtool.core.conversion.sources.load", Scripted)
    monkeypatch.setattr("fqtool.core.base.extras.find_spec", lambda name: True)
    monkeypatch.chdir(tmp_path)

    def run(script, *options):
        Path("model.keras").write_text(script)
        Path("out.tflite").write_bytes(b"earlier")
        done = fqtool("convert", "model.keras", "-o", "out.tflite", *options)
        assert Path("out.tflite").read_bytes() == (b"earlier" if done.returncode else MODEL)
        return done

    return run


def test_the_converters_chatter_goes_to_the_log_and_its_files_go_away(scripted):
    done = scripted("fine", "--log", "log.txt", "--data", DATA)
    assert (done.returncode, done.stderr) == (0, "")
    assert "matches model.keras on 32 samples" in done.stdout
    log = Path("log.txt").read_text()
    assert "native chatter" in log
    assert not Path(log.partition("scratch ")[2].splitlines()[0]).exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("crash", "the converter failed on model.keras: its process crashed (exit code 134): Check failed: rank == 4."),
        ("raise", "the converter failed on model.keras: 'tf.Foo' op is odd."),
        ("refuse", "no good"),
    ],
)
def test_a_failure_is_one_message(scripted, script, message):
    done = scripted(script)
    assert done.returncode == 2
    assert done.stderr.splitlines()[0] == f"error: {message}"
    assert len(done.stderr.splitlines()) <= 2


def test_a_model_that_differs_fails_and_the_suggested_limit_passes(scripted):
    done = scripted("off")
    assert done.returncode == 1
    assert "its SQNR is 20.8 dB, and 40 dB is required" in done.stderr  # 20 log10(1.1 / 0.1)
    assert "--min-sqnr 20.8" in done.stderr
    assert scripted("off", "--min-sqnr", "20.8").returncode == 0


def test_another_shape_fails_unless_the_check_is_off(scripted):
    done = scripted("shape")
    assert (done.returncode, "has shape (1, 10), but (10,)" in done.stderr) == (1, True)
    assert "was not checked" in scripted("shape", "--no-check").stdout


@pytest.mark.parametrize(("script", "reason"), [("nan", "no finite values"), ("picky", "pixels must be sorted")])
def test_a_check_that_compared_nothing_says_so(scripted, script, reason):
    done = scripted(script)
    assert (done.returncode, "was not checked" in done.stdout) == (0, True)
    assert done.stderr.startswith("warning: ")
    assert reason in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.keras"], "does not exist"),
        (["."], "without a saved_model.pb"),
        (["m.onnx"], "of no kind that can be converted"),
        (["m.pth"], "torch.export.save"),
        ([EXAMPLES / "fashion_mnist" / "model.tflite"], "TFLite model already"),
        (["m.keras", "--inputs", "x"], "--inputs does not apply"),
        (["m.pt2", "--input-shape", "x=1"], "--input-shape does not apply"),
        (["m.keras", "--input-shape", "x=1,-1"], "positive sizes"),
        (["m.keras", "--min-sqnr", "nan"], "number of decibels"),
        (["m.pb", "--custom-opdefs", "absent.txt"], "absent.txt does not exist"),
        (["m.keras", "--log", "m.keras"], "also an input"),
        (["m.keras", "--log", "out.tflite"], "both the output and the log"),
        (["m.keras"], "pip install tensorflow"),
        (["m.pt2"], "pip install litert-torch"),
    ],
)
def test_bad_input_is_refused_before_a_framework_is_needed(fqtool, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("fqtool.core.base.extras.find_spec", lambda name: None)
    monkeypatch.chdir(tmp_path)
    for name in ("m.onnx", "m.pth", "m.keras", "m.pt2", "m.pb"):
        Path(name).write_text("content")
    done = fqtool("convert", *arguments, "-o", "out.tflite")
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.tensorflow
def test_a_keras_model_with_nothing_on_standard_error(tmp_path):
    import keras

    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2, name="y")])
    model.save(tmp_path / "model.keras")
    done = run_program("convert", tmp_path / "model.keras", "-o", tmp_path / "out.tflite")
    assert (done.returncode, done.stderr) == (0, "")
    x = np.float32([[1, 2, 3]])
    np.testing.assert_allclose(call((tmp_path / "out.tflite").read_bytes(), x=x)["y"], model(x), atol=1e-5)
