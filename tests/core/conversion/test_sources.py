import subprocess
import sys

import pytest

from fqtool.core.conversion import is_source
from support.paths import EXAMPLES

TFLITE = EXAMPLES / "fashion_mnist" / "model.tflite"


@pytest.mark.parametrize("name", ["m.keras", "m.H5", "m.hdf5", "m.pb", "m.pbtxt", "m.pt2", "saved_model.pb"])
def test_a_source_is_known_by_its_name_unless_it_holds_a_tflite_model(tmp_path, name):
    (tmp_path / name).write_bytes(b"some content")
    assert is_source(tmp_path / name)
    assert is_source(str(tmp_path)) == (name == "saved_model.pb")
    (tmp_path / name).write_bytes(TFLITE.read_bytes())
    assert not is_source(tmp_path / name)


@pytest.mark.parametrize("path", [TFLITE, "absent.keras", "x" * 5000, b"bytes", None], ids=range(5))
def test_what_is_no_source(path):
    assert not is_source(path)


def test_asking_imports_no_framework():
    code = "import sys, fqtool.core.conversion as c; c.is_source('.'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "fqtool.core.conversion" in modules
    assert not {"tensorflow", "keras", "torch"} & set(modules)
