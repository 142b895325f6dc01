"""Version 2 of the baseline, made from the models in v1/, and of the metadata. Never make the files again."""

import json
from pathlib import Path

import numpy as np

from fqtool import verify_models
from fqtool.verify.gates.baseline import Baseline
from support.oracle import interpret, sqnr_db

V1, V2 = Path(__file__).with_name("v1"), Path(__file__).with_name("v2")
BASELINE = V2 / "baseline.json"


def test_the_baseline_holds_accuracy_and_knows_its_float_model():
    report = verify_models(V1 / "float.tflite", V1 / "quantized.tflite", config=V1 / "settings.toml", baseline=BASELINE)
    stored = Baseline.read(BASELINE)
    assert report.passed
    assert (report.reference_digest, report.quantized_bytes) == (stored.reference_digest, stored.quantized_bytes)
    assert "baseline" in {gate.kind for gate in report.gates}


def test_verify_applies_the_normalisation_that_the_file_beside_the_model_states():
    (stored,) = json.loads((V2 / "quantized.normalization.json").read_text())["inputs"]
    raw = np.load(V2 / "samples.npy")
    actual = interpret(V2 / "quantized.tflite", {stored["name"]: (raw - stored["mean"]) * stored["scale"]})["y"]
    reached = sqnr_db(interpret(V2 / "float.tflite", {"x": raw})["y"], actual)
    assert reached > 30
    assert abs(verify_models(V2 / "float.tflite", V2 / "quantized.tflite", raw).outputs[0].sqnr_db - reached) < 0.1
