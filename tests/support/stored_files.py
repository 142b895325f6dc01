"""One example of each file that fqtool keeps between runs, and a way to read any bytes in its place."""

import io
import zipfile
from functools import cache

from fqtool.core.base.errors import InputError
from fqtool.core.calibration.pipeline import calibrate
from fqtool.core.calibration.stored import load_statistics
from fqtool.core.planning.recipe_file import read_recipe, recipe_text
from fqtool.verify.gates.baseline import Baseline
from fqtool.verify.settings.file import read_settings
from support.models import Net

RECIPE = b"""version = 1
inference-type = "int8"
fully-quantize = true
weight-bits = 8
held-out = 0.25
output-range = { logits = [-8, 8.0] }

[[rule]]
op = "CONV_2D"
name = "^block[12]/"
granularity = "tensor"
weight-bits = 4

[[rule]]
tensors = ["a", "b"]
type = "int16"
range = [0, 6]
"""
SETTINGS = b"""version = 1
data = "eval.npz"
report = ["report.html", "report.xml"]
kernels = "builtin"
min-sqnr = 20
mean = [0.5, 0.5, 0.5]
tensor-min-sqnr = { "block1/.*" = 12.5 }
output-range = { logits = [-8, 8] }

[models.small]
original = "small.tflite"
quantized = "small_int8.tflite"
min-sqnr = 15
"""
_CONDITIONS = dict.fromkeys(["data", "runtime", "kernels", "output_ranges"], "some")
_DOCUMENT, _SAMPLE = "fqtool-calibration.json", "0/0.npy"


@cache
def _statistics(folder):
    net = Net()
    calibrate(net.model(net.dense(net.input("x", 1, 3), 2)), folder / "whole", calib=net.samples(2))
    with zipfile.ZipFile(folder / "whole") as archive:
        return (folder / "whole").read_bytes(), {name: archive.read(name) for name in archive.namelist()}


def _member(name):
    """Damage to a whole zip seldom gets past its checksums, so its members are damaged on their own too."""

    def read(path):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for each, content in (_statistics(path.parent)[1] | {name: path.read_bytes()}).items():
                archive.writestr(each, content)
        path.write_bytes(file.getvalue())
        load_statistics(path)

    return read


READERS = {
    "recipe": lambda path: recipe_text(read_recipe(path)),
    "settings": read_settings,
    "baseline": Baseline.read,
    "statistics": load_statistics,
    "statistics-document": _member(_DOCUMENT),
    "statistics-sample": _member(_SAMPLE),
}


def examples(folder):
    baseline = Baseline(
        _CONDITIONS, {"y": 31.5}, {"a": 40.0, "b": 35.25}, {"a": 44.0}, {"y": "task"}, {"y": {"kl": 0.5}}
    )
    (folder / "baseline").write_text(baseline.text())
    whole, members = _statistics(folder)
    contents = RECIPE, SETTINGS, (folder / "baseline").read_bytes(), whole, members[_DOCUMENT], members[_SAMPLE]
    return dict(zip(READERS, contents, strict=True))


def is_read(form, content, folder):
    """False if it is refused with a message that names the file. Anything else that goes wrong is raised."""
    path = folder / f"given-{form}"
    path.write_bytes(content)
    try:
        READERS[form](path)
    except InputError as error:
        if path.name not in str(error):
            raise
        return False
    return True
