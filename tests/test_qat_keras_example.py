"""The Keras example of training with rounding, shortened to a few steps on the samples that ship."""

import json
import runpy

import pytest

from support.data_files import write_fashion_mnist
from support.frameworks import convert_in_process
from support.paths import EXAMPLES


@pytest.mark.tensorflow
def test_it_learns_and_the_integer_model_agrees_with_keras(tmp_path, monkeypatch):
    write_fashion_mnist(tmp_path)
    convert_in_process(monkeypatch)
    arguments = ["--data", tmp_path, "--output", tmp_path, "--epochs", 20, "--extra-epochs", 5]
    monkeypatch.setattr("sys.argv", ["run.py", *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / "qat_keras" / "run.py"), run_name="__main__")
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["aware_int4"] > 0.5
    assert figures["agreement"] >= 0.97  # Of a hundred pictures, for a model that is still unsure.
    assert figures["sqnr_db"] > 25
