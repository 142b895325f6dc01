"""The programs that take a model after fqtool: Vela, TFLite Micro's allocator and MediaPipe."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from fqtool import quantize
from support.crashes import in_child
from support.oracle import operators
from support.paths import SHARED

MLPERF_TINY = ("ic_resnet8", "vww_mobilenet", "kws_dscnn", "wakeword", "ad_autoencoder")
_CLASSIFY = """
import json, sys, mediapipe, numpy
from mediapipe.tasks.python.vision import ImageClassifier
with ImageClassifier.create_from_model_path(sys.argv[1]) as task:
    results = [task.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, each)) for each in numpy.load(sys.argv[2])]
rows = (sorted(each.classifications[0].categories, key=lambda category: category.index) for each in results)
print(json.dumps([[category.score for category in row] for row in rows]))
"""


def compiled(model, accelerator="ethos-u55-128"):
    """What Vela makes of the model, or None if it fails."""
    from ethosu.vela import vela

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.tflite").write_bytes(model)
        arguments = [f"{folder}/m.tflite", "--output-dir", folder, "--accelerator-config", accelerator]
        return Path(folder, "m_vela.tflite").read_bytes() if in_child(lambda: vela.main(arguments))[0] else None


def on_cpu(model, accelerator="ethos-u55-128"):
    """The kinds of the operators that Vela does not place on the NPU, or None if it fails."""
    result = compiled(model, accelerator)
    return result and [kind for kind, _ in operators(result) if kind != "CUSTOM"]


def micro_arena(model, size=1 << 26):
    """What TFLite Micro says that it uses, or None if it cannot load the model into an arena of that size."""
    from tflite_micro.python.tflite_micro import runtime

    loads, log = in_child(lambda: runtime.Interpreter.from_bytes(model, arena_size=size).print_allocations())
    return int(re.search(r"allocation total (\d+)", log)[1]) if loads else None


def classify(model, images, folder):
    """MediaPipe's scores for uint8 images, or its error's text. It reports usage to Google, so it gets no network."""
    (folder / "task.tflite").write_bytes(model)
    np.save(folder / "images.npy", images)
    offline = ["unshare", "--map-root-user", "--net", sys.executable]
    command = [*offline, "-c", _CLASSIFY, folder / "task.tflite", folder / "images.npy"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stderr if done.returncode else np.array(json.loads(done.stdout))


def corpus_model(name, folder, **options):
    """Quantized on its calibration samples."""
    case = SHARED / "corpus" / name
    subprocess.run([sys.executable, case.with_name("load.py"), case, folder], check=True, capture_output=True)
    return quantize(case / "model.tflite", calib=folder / "calib.npz", **options).model
