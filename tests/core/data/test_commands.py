"""The same pixels in another form give the same model and the same verdict."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

from support.models import Net
from support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "fashion_mnist"
MODEL = EXAMPLE / "model.tflite"


@pytest.fixture
def forms(tmp_path):
    """Class subfolders of images, and the same as an array with labels, a table and a generator."""
    labels = np.load(EXAMPLE / "labels.npy")[:40]
    order = np.argsort(labels, kind="stable")
    pixels = np.round(np.load(EXAMPLE / "eval.npz")["image"][order] * 255).astype(np.uint8)
    for number, (image, label) in enumerate(zip(pixels, labels[order], strict=True)):
        (folder := tmp_path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{number}.png")
    np.save(tmp_path / "scaled.npy", pixels.astype(np.float32) / 255)
    np.save(tmp_path / "labels.npy", labels[order])
    np.savetxt(tmp_path / "pixels.csv", pixels.reshape(len(pixels), -1), "%d", ";")
    (tmp_path / "feed.py").write_text(
        "import numpy, pathlib\n"
        "def samples():\n"
        "    for image in numpy.load(pathlib.Path(__file__).with_name('scaled.npy')):\n"
        "        yield [image[None]]\n"
    )
    return tmp_path


def test_every_form_gives_the_same_model(fqtool, forms):
    models = set()
    for data, *flags in (
        ["scaled.npy"],
        ["feed.py:samples"],
        ["images", "--scale", "1/255"],
        ["pixels.csv", "--std", "255"],
    ):
        run = fqtool("quantize", MODEL, "--calib", forms / data, *flags, "-o", forms / "int8.tflite")
        assert run.returncode == 0, run.stderr
        models.add((forms / "int8.tflite").read_bytes())
    assert len(models) == 1


def test_subfolders_give_the_accuracy_that_a_label_file_does(fqtool, forms):
    fqtool("quantize", MODEL, "--calib", EXAMPLE / "calib.npz", "-o", forms / "int8.tflite")
    outputs = []
    for data, *flags in (["scaled.npy", "--labels", forms / "labels.npy"], ["images", "--scale", "1/255"]):
        arguments = ["--data", forms / data, *flags, "--max-accuracy-drop", "0.1", "--report", forms / "report.json"]
        run = fqtool("verify", MODEL, forms / "int8.tflite", *arguments)
        assert run.returncode == 0, run.stderr
        outputs.append(json.loads((forms / "report.json").read_text("utf-8"))["outputs"])
    assert outputs[0] == outputs[1]


def test_a_generator_that_prints_leaves_the_json_whole(fqtool, tmp_path):
    (tmp_path / "feed.py").write_text(
        "import numpy\n"
        "print('importing')\n"
        "def samples():\n"
        "    try:\n"
        "        while True:\n"
        "            print('yielding')\n"
        "            yield numpy.ones((1, 28, 28, 1))\n"
        "    finally:\n"
        "        print('closing')\n"
    )
    run = fqtool("verify", MODEL, MODEL, "--data", tmp_path / "feed.py:samples", "--max-samples", 2, "--json")
    assert json.loads(run.stdout)["passed"]
    assert run.stderr.split()[:4] == ["importing", "yielding", "yielding", "closing"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_that_are_not_utf8(fqtool, tmp_path):
    stem = tmp_path / os.fsdecode(b"caf\xe9")
    original, quantized, data = (f"{stem}{ending}" for ending in (".tflite", "_int8.tflite", ".npy"))
    shutil.copy(MODEL, original)
    np.save(data, np.load(EXAMPLE / "eval.npz")["image"][:12])
    assert fqtool("quantize", original, "--calib", data, "--effort", "fast", "-o", quantized).returncode == 0
    reports = [f"--report={stem}.{suffix}" for suffix in ("json", "html", "md", "csv", "xml")]
    assert json.loads(fqtool("verify", original, quantized, "--data", data, *reports, "--json").stdout)["passed"]
    assert json.loads(fqtool("inspect", original, "--json").stdout)
    refused = fqtool("verify", original, quantized, "--data", data, "--custom-op-library", data)
    assert (refused.returncode, "cannot load" in refused.stderr) == (2, True)


def test_recordings_in_class_subfolders(fqtool, tmp_path):
    net, rng = Net(), np.random.default_rng(0)
    (original := tmp_path / "model.tflite").write_bytes(net.model(net.dense(net.input("waveform", 1, 400), 3)))
    for number in range(12):
        (folder := tmp_path / "clips" / str(number % 3)).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{number}.wav", rng.uniform(-1, 1, 300 + 60 * number), 1600)
    assert fqtool("quantize", original, "--calib", tmp_path / "clips", "-o", tmp_path / "int8.tflite").returncode == 0
    flags = ["--data", tmp_path / "clips", "--max-accuracy-drop", 0.5, "--json"]
    run = fqtool("verify", original, tmp_path / "int8.tflite", *flags)
    assert json.loads(run.stdout)["passed"]
    assert "subfolders of" in run.stderr
