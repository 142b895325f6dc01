"""`fqtool quantize`: what it prints, and that no failure costs a file."""

import numpy as np
import pytest

from fqtool.core import pipeline
from support.judging import quantized
from support.models import Net, small_cnn
from support.oracle import load, worst_sqnr

MODEL, NET = small_cnn()
SAMPLES = NET.samples(16)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = SAMPLES["image"]
    for name, content in {"model": MODEL, "cut": MODEL[:900], "text": b"hello" * 9, "out": b"precious"}.items():
        (tmp_path / f"{name}.tflite").write_bytes(content)
    (tmp_path / "int8.tflite").write_bytes(quantized(MODEL, SAMPLES, effort="fast").model)
    for name, array in {"calib": images, "shape": images[..., :2], "nan": images * np.nan, "none": images[:0]}.items():
        np.save(name, array)
    np.savez("names", picture=images, other=images)
    return tmp_path


def test_it_writes_the_model_and_says_how_good_it_is(fqtool, folder):
    done = fqtool(
        "quantize",
        "model.tflite",
        "--calib",
        "calib.npy",
        "--keep_float",
        "add",
        "--inference_type",
        "UINT8",
        "-o",
        "out.tflite",
    )
    assert done.returncode == 0
    assert 'In float: ADD "sum": --keep-float' in done.stdout
    printed = float(done.stdout.partition("SQNR of scores: ")[2].split()[0])
    # The oracle is LiteRT, and the command may run on tflite-runtime, whose kernels round otherwise.
    assert printed == pytest.approx(worst_sqnr(MODEL, folder / "out.tflite", SAMPLES), abs=1)
    assert load(folder / "out.tflite").get_input_details()[0]["dtype"] == np.uint8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tflite --calib calib.npy", "does not exist"),
        ("cut.tflite --calib calib.npy", "cut.tflite"),
        ("text.tflite --calib calib.npy", "not a TFLite"),
        ("int8.tflite --calib calib.npy", "already quantized"),
        ("model.tflite", "needs calibration data"),
        ("model.tflite --calib missing.npy", "does not exist"),
        ("model.tflite --calib shape.npy", "shape"),
        ("model.tflite --calib names.npz", '"image"'),
        ("model.tflite --calib nan.npy", "NaN"),
        ("model.tflite --calib none.npy", "no samples"),
        ("model.tflite --calib calib.npy --keep-float stme", 'Did you mean "stem"'),
        ("model.tflite --calib calib.npy --keep-float ADD --fully-quantize", "cannot be fully quantized"),
        ("model.tflite --calib calib.npy --output-range scores=1", "NAME=MIN:MAX"),
        ("model.tflite --calib calib.npy --output-range scores=1:0", "minimum first"),
        ("model.tflite --calib calib.npy --output-range scores=nan:1", "scores"),
        ("model.tflite --calib calib.npy --output-range score=0:1", 'Did you mean "scores"'),
        ("model.tflite --calib calib.npy --save-recipe out.tflite", "both the model and the recipe"),
        ("model.tflite --calib calib.npy --save-recipe calib.npy/r.toml", "cannot write"),
        ("model.tflite --calib calib.npy --recipe missing.toml", "does not exist"),
        ("model.tflite --calib calib.npy --tolerance 3", "--enable-numeric-verify"),
        ("model.tflite --mode dynamic --weight-bits 3", "8 or 4"),
        ("model.tflite --mode dynamic --block-size 32", "--weight-bits 4"),
        ("model.tflite --mode dynamic --target micro", "cannot run dynamic"),
        ("model.tflite --mode dynamic --inference-type int16", "computes in float"),
        ("out.tflite --mode dynamic", "also an input"),
    ],
)
def test_bad_input_is_named_and_changes_no_file(fqtool, folder, arguments, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = fqtool("quantize", *arguments.split(), "-o", "out.tflite")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in " ".join(done.stderr.split())
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_model_that_does_not_load_is_never_written(fqtool, folder, monkeypatch):
    serialize = pipeline.serialize

    def spoiled(graph):
        graph.subgraphs[0].operators[1].version = 99
        return serialize(graph)

    monkeypatch.setattr(pipeline, "serialize", spoiled)
    for data in (["--calib", "calib.npy"], ["--mode", "weight-only"]):
        done = fqtool("quantize", "model.tflite", *data, "-o", "out.tflite")
        assert (done.returncode != 0, "cannot load" in done.stderr) == (True, True)
        assert (folder / "out.tflite").read_bytes() == b"precious"
    done = fqtool("quantize", "model.tflite", "--calib", "calib.npy", "--no-check", "-o", "out.tflite")
    assert (done.returncode, "SQNR" in done.stdout) == (0, False)


def test_a_ruined_output_is_warned_of_even_when_quiet(fqtool, folder):
    net = Net()
    x = net.input("x", 1, 8)
    (folder / "model.tflite").write_bytes(net.model(net.add(net.add(x, 2000.0), -2000.0, name="y")))
    np.save("calib", net.samples()["x"])
    done = fqtool("quantize", "model.tflite", "--calib", "calib.npy", "--quiet", "-o", "out.tflite")
    assert (done.returncode, '"y" is probably RUINED' in done.stderr) == (0, True)
