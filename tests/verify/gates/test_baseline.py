import json

import pytest

from fqtool.core.base.errors import InputError
from fqtool.verify.pipeline import verify_models
from support.damage import anonymous, coarsened


@pytest.fixture
def baseline(cnn, tmp_path):
    path = tmp_path / "baseline.json"
    assert verify_models(*cnn.pair, cnn.data, baseline=path, update_baseline=True).passed
    return path


def test_an_unchanged_model_passes_and_rewrites_the_same_bytes(cnn, baseline):
    before = baseline.read_bytes()
    report = verify_models(cnn.model, anonymous(cnn.quantized), cnn.data, baseline=baseline, max_drift=0)
    assert report.passed
    assert not any("baseline" in note.text for note in report.notes)
    verify_models(*cnn.pair, cnn.data, baseline=baseline, update_baseline=True)
    assert baseline.read_bytes() == before


def test_a_damaged_layer_fails_and_is_named(cnn, baseline):
    damaged = coarsened(cnn.quantized, "project/weights", by=8)
    assert verify_models(cnn.model, damaged, cnn.data).passed
    report = verify_models(cnn.model, damaged, cnn.data, baseline=baseline)
    assert not report.passed
    assert [(each.tensor, each.cause) for each in report.findings] == [("project", "drift")]
    assert "fell from" in report.gates[-1].detail
    assert verify_models(cnn.model, damaged, cnn.data, baseline=baseline, max_drift=30).passed


def test_a_gain_is_no_drift_and_a_diff_shows_only_what_moved(cnn, baseline):
    before = baseline.read_text().splitlines()
    damaged = coarsened(cnn.quantized, "logits/weights", by=32)
    verify_models(cnn.model, damaged, cnn.data, baseline=baseline, update_baseline=True)
    moved = [line for line in baseline.read_text().splitlines() if line not in before]
    assert [line.split('"')[1] for line in moved] == ["scores", "logits", "scores"]
    assert verify_models(*cnn.pair, cnn.data, baseline=baseline).passed


def test_other_conditions_are_pointed_out(cnn, baseline):
    baseline.write_text(json.dumps(json.loads(baseline.read_text()) | {"runtime": "older 1.0"}))
    report = verify_models(*cnn.pair, cnn.calib, baseline=baseline, kernels="builtin", output_range="scores=0:0.5")
    warnings = " ".join(note.text for note in report.notes if note.warning)
    for change in ("other data", "another runtime", "other kernels", "other output ranges"):
        assert change in warnings


def test_the_baseline_of_another_model_does_not_pass(cnn, baseline):
    baseline.write_text(baseline.read_text().replace('"scores"', '"boxes"'))
    report = verify_models(*cnn.pair, cnn.data, baseline=baseline)
    assert [gate.tensor for gate in report.gates if not gate.passed] == ["scores", "boxes"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('baseline": 2', 'baseline": 3'), "Upgrade fqtool"),
        (lambda text: text.replace('"sqnr_db": ', '"sqnr_db": null, "was": ', 1), "sqnr_db"),
        (lambda text: text[:100], "baseline.json"),
        (lambda text: "[]", "not a baseline"),
    ],
)
def test_a_bad_baseline_is_refused(cnn, baseline, change, message):
    baseline.write_text(change(baseline.read_text()))
    with pytest.raises(InputError, match=message):
        verify_models(*cnn.pair, cnn.data, baseline=baseline)


def test_a_missing_baseline_is_an_error_and_another_file_is_never_replaced(cnn, tmp_path):
    path = tmp_path / "package.json"
    with pytest.raises(InputError, match="--update-baseline"):
        verify_models(*cnn.pair, cnn.data, baseline=path)
    path.write_text("{}")
    with pytest.raises(InputError, match="would be lost"):
        verify_models(*cnn.pair, cnn.data, baseline=path, update_baseline=True)
    assert path.read_text() == "{}"
