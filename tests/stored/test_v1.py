"""Every release reads what earlier ones wrote. Never make the files in v1/ again: add a folder for a new version."""

import json
import math
import zlib
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from fqtool import InputError, calibrate, verify_models
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.reader import read_model
from fqtool.core.planning.recipe_file import read_recipe
from support.judging import holds, quantized
from support.oracle import tensors
from support.paths import ROOT

FOLDER = Path(__file__).with_name("v1")
FLOAT, SAMPLES = (FOLDER / "float.tflite").read_bytes(), {"x": np.load(FOLDER / "samples.npy")}


def test_the_recipe():
    recipe = read_recipe(FOLDER / "recipe.toml")
    assert (recipe.held_out, recipe.output_range) == (0.25, {"logits": (-2.0, 2.5)})
    done = quantized(FLOAT, SAMPLES, recipe=FOLDER / "recipe.toml")
    assert done.operators == {"int8": 2, "int16": 1, "float32": 1}
    found = tensors(done.model)
    assert found["x"].quantization.scale == pytest.approx([0.1])
    assert (found["hidden/weights"].type, len(found["hidden/weights"].quantization.scale)) == (17, 1)


def test_the_calibration_file():
    opened = calibrate(merge=[FOLDER / "calibration.stats"])
    assert (opened.samples, opened.kept_samples) == (32, 8)
    holds(FLOAT, SAMPLES, 18, calib=FOLDER / "calibration.stats")
    done = quantized(FLOAT, FOLDER / "calibration.stats", effort="fast")
    assert tensors(done.model)["hidden"].quantization.scale == pytest.approx([30.42241 / 255])


def test_the_metadata():
    record = QuantizationMetadata.of(read_model(FOLDER / "quantized.tflite"))
    assert record.output_ranges == {"logits": (-2.0, 2.5)}
    assert record.adjustments["masked"].effective_range == (-7.3699196, math.inf)
    assert record.adjustments["hidden"].trimmed
    np.testing.assert_allclose(record.adjustments["hidden"].factors[[0, 7]], [2 ** (20 / 8), 2 ** (-13 / 8)], 1e-6)


def test_verify_allows_for_the_metadata_and_knows_the_calibration_data():
    report = verify_models(FLOAT, FOLDER / "quantized.tflite", data=SAMPLES, min_sqnr=30)
    assert report.passed
    assert {each.name: each.sqnr_db for each in report.tensors}["hidden"] > 30
    assert any("calibrat" in str(note) for note in report.notes)


@pytest.mark.parametrize(
    ("content", "message"), [(zlib.compress(json.dumps({"version": 99}).encode()), "newer"), (b"junk", "damaged")]
)
def test_metadata_that_is_newer_or_damaged_is_refused(content, message):
    graph = read_model(FOLDER / "quantized.tflite")
    graph.metadata["fqtool"] = content
    with pytest.raises(InputError, match=message):
        QuantizationMetadata.of(graph)


def test_a_newer_recipe_is_refused(tmp_path):
    (tmp_path / "recipe.toml").write_text("version = 2\nnovelty = true")
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read_recipe(tmp_path / "recipe.toml")


@pytest.fixture
def verified(monkeypatch):
    """The run that made baseline.json and report.json."""
    monkeypatch.chdir(FOLDER)
    return verify_models("float.tflite", "quantized.tflite", config="settings.toml", min_sqnr=60)


def test_the_settings():
    report = verify_models(FLOAT, FOLDER / "quantized.tflite", config=FOLDER / "settings.toml")
    assert (report.passed, report.samples, report.conditions.kernels) == (True, 24, "reference")
    assert report.outputs[0].output_range == (-2, 2.5)
    assert {(gate.kind, gate.limit) for gate in report.gates if not gate.metric} == {
        ("min-sqnr", 20),
        ("tensor-min-sqnr", 25),
        ("tensor-min-sqnr", 15.5),
        ("atol", 0.5),
        ("min-agreement", 0.9),
        ("max-accuracy-drop", 0.05),
        ("tolerance", 50),
        ("tensor-tolerance", 40),
        ("max-drift", 0.5),
    }


def test_the_baseline_passes_its_model_and_fails_a_worse_one(verified):
    drift = [gate.measured for gate in verified.gates if gate.kind == "max-drift"]
    assert drift == pytest.approx([0] * 4, abs=0.1)
    changes = [note.text for note in verified.notes if "baseline" in note.text]
    assert [text for text in changes if "another runtime" not in text] == []
    worse = quantized(FLOAT, SAMPLES, weight_bits=4).model
    report = verify_models(FLOAT, worse, config="settings.toml")
    assert {"logits", "scores"} <= {
        gate.tensor for gate in report.gates if gate.kind == "max-drift" and not gate.passed
    }


PROSE = {"title", "detail", "evidence", "advice", "text", "runtime"}


def shape_of(value):
    """The keys, and the kinds of the values. Numbers differ between processors, and sentences between releases."""
    if isinstance(value, dict):
        return {key: str if key in PROSE else shape_of(each) for key, each in value.items()}
    if isinstance(value, list):
        return [shape_of(each) for each in value]
    return float if type(value) in (int, float) else value


def test_the_report_fits_the_schema_and_keeps_its_keys(verified):
    stored, current = json.loads((FOLDER / "report.json").read_text("utf-8")), verified.to_dict()
    jsonschema.validate(stored, json.loads((ROOT / "docs" / "report.schema.json").read_text("utf-8")))
    assert stored.keys() <= current.keys()
    current["gates"] = [each for each in current["gates"] if not each["metric"]]
    for rows in ("outputs", "gates"):
        current[rows] = [{key: each[key] for key in stored[rows][0]} for each in current[rows]]
    stored["outputs"][0]["agreement"] = 1.0  # Version 1 left it empty for all but one output of scores.
    for key in ("passed", "conditions", "accuracy", "matched", "gates", "outputs", "tensors"):
        assert shape_of(current[key]) == shape_of(stored[key])
    for key in ("findings", "worst_samples", "notes"):
        assert current[key][0].keys() >= stored[key][0].keys()
    assert type(verified.findings[0].cause) is str
    assert current["findings"][0]["cause"] == stored["findings"][0]["cause"]
    assert [each["sqnr_db"] for each in current["outputs"]] == pytest.approx([40.9, 43.3], abs=0.1)
