"""`verify` judges the models of other quantizers as the interpreter alone does."""

import subprocess
import sys

import numpy as np
import pytest

from fqtool import verify_models
from support.oracle import worst_sqnr
from support.paths import EXAMPLES, SHARED

MODEL, CALIB, DATA = (EXAMPLES / "fashion_mnist" / name for name in ("model.tflite", "calib.npz", "eval.npz"))


@pytest.mark.shared
@pytest.mark.parametrize(
    "peer",
    [
        pytest.param("tf_quantize.py", marks=pytest.mark.tensorflow),
        pytest.param("litert_quantize.py", marks=pytest.mark.litert_quantizer),
    ],
)
def test_the_report_agrees_with_the_interpreter(peer, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    (port,) = Interpreter(model_path=str(MODEL)).get_input_details()  # The peers want samples under the tensor's name.
    np.savez(tmp_path / "calib.npz", **{port["name"]: np.load(CALIB)["image"].astype(np.float32)})
    theirs = tmp_path / "theirs.tflite"
    subprocess.run([sys.executable, "-B", SHARED / "peers" / peer, MODEL, tmp_path / "calib.npz", theirs], check=True)

    report = verify_models(MODEL, theirs, DATA)
    assert report.passed
    assert report.outputs[0].sqnr_db == pytest.approx(worst_sqnr(MODEL, theirs, dict(np.load(DATA))), abs=0.1)
    assert len(report.tensors) >= 5
