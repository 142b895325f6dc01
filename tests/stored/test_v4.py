"""Version 1 of the Keras layers: a trained model, and its outputs on its samples. Never make the files again."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from fqtool import InputError, quantize
from support.frameworks import convert_in_process
from support.oracle import interpret, sqnr_db

pytestmark = pytest.mark.tensorflow

V4 = Path(__file__).with_name("v4")


def test_it_loads_and_quantizes_to_what_it_computed(monkeypatch):
    import keras

    convert_in_process(monkeypatch)
    saved = np.load(V4 / "results.npz")
    assert sqnr_db(saved["y"], np.asarray(keras.saving.load_model(V4 / "qat.keras")(saved["x"]))) > 45
    done = quantize(V4 / "qat.keras", fully_quantize=True)
    assert done.weights == {"int4": 4}
    assert sqnr_db(saved["y"], interpret(done.model, {"x": saved["x"]})["y"][:, 0]) > 40


def test_a_newer_version_is_refused(tmp_path, monkeypatch):
    convert_in_process(monkeypatch)
    with zipfile.ZipFile(V4 / "qat.keras") as old, zipfile.ZipFile(tmp_path / "newer.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(InputError, match=r"newer\.keras: .* version 2, not 1\. Upgrade fqtool\.$"):
        quantize(tmp_path / "newer.keras")
