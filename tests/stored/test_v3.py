"""Version 3 of the metadata, made with --strip-names from the float model in v1/. Never make the file again."""

from pathlib import Path

from fqtool import verify_models

V1, V3 = Path(__file__).with_name("v1"), Path(__file__).with_name("v3")


def test_verify_finds_every_tensor_by_its_stripped_name():
    report = verify_models(V1 / "float.tflite", V3 / "quantized.tflite", V1 / "samples.npy")
    assert report.passed
    assert (report.matched.by_structure, report.matched.unmatched) == (0, ())
    assert len(report.tensors) > 3
    assert min(tensor.sqnr_db for tensor in report.tensors) > 20
