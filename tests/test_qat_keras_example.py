"""The Keras example of training with rounding, shortened to one block and a few steps on the samples that ship."""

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
    arguments = ["--data", tmp_path, "--output", tmp_path, "--epochs", 8, "--extra-epochs", 2]
    monkeypatch.setattr("sys.argv", ["run.py", *map(str, arguments)])
    main = runpy.run_path(str(EXAMPLES / "qat_keras" / "run.py"))["main"]
    main.__globals__.update(BLOCKS=[(3, 16, 16, True, "hard_swish", 2)], BATCH=32, CALIBRATION_SAMPLES=32)
    main()
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["aware_int4"] > 0.3  # Chance is 0.1.
    assert figures["agreement"] >= 0.97  # Of a hundred pictures, for a model that is still unsure.
    assert figures["sqnr_db"] > 25
