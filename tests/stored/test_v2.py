"""Version 2 of the baseline, made from the models in v1/. Never make the file again."""

from pathlib import Path

from fqtool import verify_models
from fqtool.verify.gates.baseline import Baseline

V1, BASELINE = Path(__file__).with_name("v1"), Path(__file__).with_name("v2") / "baseline.json"


def test_the_baseline_holds_accuracy_and_knows_its_float_model():
    report = verify_models(V1 / "float.tflite", V1 / "quantized.tflite", config=V1 / "settings.toml", baseline=BASELINE)
    stored = Baseline.read(BASELINE)
    assert report.passed
    assert (report.reference_digest, report.quantized_bytes) == (stored.reference_digest, stored.quantized_bytes)
    assert "baseline" in {gate.kind for gate in report.gates}
