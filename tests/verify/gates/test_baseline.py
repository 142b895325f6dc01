import json

import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.graph.reader import read_model
from fqtool.verify.compare.digest import model_digest
from fqtool.verify.gates.metric_drift import StoredAccuracy, accuracy_gate
from fqtool.verify.pipeline import verify_models
from support.damage import anonymous, coarsened, plain_int8
from support.models import Net
from support.task_models import failed, identity, normal, raw_detector, scenes, segmenter, warnings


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
    damaged = coarsened(cnn.quantized, "logits/weights", by=8)
    verify_models(cnn.model, damaged, cnn.data, baseline=baseline, update_baseline=True)
    moved = [line for line in baseline.read_text().splitlines() if line not in before]
    assert [line.split('"')[1] for line in moved] == ["scores", "logits", "scores"]
    assert verify_models(*cnn.pair, cnn.data, baseline=baseline).passed


def test_other_conditions_are_pointed_out(cnn, baseline):
    baseline.write_text(json.dumps(json.loads(baseline.read_text()) | {"runtime": "older 1.0"}))
    report = verify_models(*cnn.pair, cnn.calib, baseline=baseline, kernels="builtin", output_range="scores=0:0.5")
    for change in ("other data", "another runtime", "other kernels", "other output ranges"):
        assert change in warnings(report)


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


def test_a_failed_gate_leaves_the_baseline_as_it_was(cnn, baseline, tmp_path):
    before = baseline.read_bytes()
    for path in (baseline, tmp_path / "new.json"):
        report = verify_models(*cnn.pair, cnn.calib, baseline=path, update_baseline=True, min_sqnr=90)
        assert not report
        assert "was not written, because a gate failed" in report.notes[-1].text
    assert (baseline.read_bytes(), list(tmp_path.iterdir())) == (before, [baseline])


def test_a_report_that_cannot_be_written_leaves_the_baseline_as_it_was(cnn, baseline, tmp_path):
    def block_the_report(*_):
        (tmp_path / "report.md").mkdir(exist_ok=True)

    before, options = baseline.read_bytes(), {"report": tmp_path / "report.md", "on_progress": block_the_report}
    with pytest.raises(InputError, match="No baseline was written"):
        verify_models(*cnn.pair, cnn.calib, baseline=baseline, update_baseline=True, **options)
    assert baseline.read_bytes() == before


def classifier(weights):
    """A pair whose class is the largest of `weights @ x`, and its samples."""
    net = Net()
    logits = net.dense(net.input("x", 1, 4), 4, weights=np.float32(weights), bias=np.zeros(4, np.float32))
    model, data = net.model(net.op("SOFTMAX", [logits], options="SoftmaxOptions", beta=1.0)), net.samples(200)
    return model, plain_int8(model, data), data


def test_a_retrain_that_loses_accuracy_fails_although_the_pair_agrees(tmp_path):
    *pair, data = classifier(np.eye(4))
    labels, options = data["x"].reshape(-1, 4).argmax(1), {"baseline": tmp_path / "baseline.json", "max_drift": 99}
    assert verify_models(*pair, data, labels=labels, update_baseline=True, **options)
    assert verify_models(*classifier(np.diag([1, 1, 1, 1.01])), labels=labels, **options)
    report = verify_models(*classifier(np.diag([1, 1, 1, -1])), labels=labels, **options)
    (gate,) = (gate for gate in report.gates if not gate.passed)
    assert (gate.kind, gate.measured > 0.2) == ("baseline", True)
    (gate,) = (gate for gate in verify_models(*pair, data, **options).gates if not gate.passed)
    assert "no labels" in gate.detail


@pytest.mark.parametrize(
    ("count", "now", "passed"), [(10, 0.7, False), (20, 0.85, True), (500, 0.88, True), (5000, 0.88, False)]
)
def test_chance_excuses_only_a_small_loss_of_accuracy(count, now, passed):
    before = StoredAccuracy("y", 0.9, 0.9, count)
    assert accuracy_gate(before, StoredAccuracy("y", now, now, count)).passed is passed


def test_inner_tensors_only_inform_once_the_float_model_has_changed(cnn, baseline):
    damaged, stored = coarsened(cnn.quantized, "project/weights", by=8), json.loads(baseline.read_text())
    stored["outputs"]["scores"]["sqnr_db"] = 10
    baseline.write_text(json.dumps(stored))
    assert not verify_models(cnn.model, damaged, cnn.data, baseline=baseline)
    baseline.write_text(json.dumps(stored | {"reference_digest": "another"}))
    report = verify_models(cnn.model, damaged, cnn.data, baseline=baseline)
    assert report
    assert any("float model has changed" in note.text and '"project"' in note.text for note in report.notes)


def test_a_retrain_that_misses_its_targets_fails_although_the_pair_agrees(tmp_path):
    case, path = identity(normal(200, 2)), tmp_path / "baseline.json"
    options = {"baseline": path, "labels": case.samples[:, 0] + 0.1}
    assert case.verify(update_baseline=True, **options)
    assert identity(normal(200, 2), shift=-0.005).verify(**options)
    gate = failed(identity(normal(200, 2), shift=-0.1).verify(**options))["max-drift"]
    assert (gate.measured, "went from 0.1 to 0.2" in gate.detail) == (pytest.approx(6.02), True)
    assert "give --labels" in failed(case.verify(baseline=path))["baseline"].detail


def test_a_detector_drifts_by_its_detections_and_not_by_what_nothing_reads(tmp_path):
    case, path = raw_detector(values=scenes() * [1, 1, 1, 1, 2, 2]), tmp_path / "baseline.json"
    outputs = case.outputs()
    name = min(outputs, key=lambda each: outputs[each].size)

    def verified(near, far, **options):
        moved = outputs[name] + np.where(outputs[name] > -4, np.float32(near), np.float32(far))
        return case.verify_outputs(outputs | {name: moved}, baseline=path, **options)

    assert verified(0.1, 0, update_baseline=True)
    assert not failed(verified(0.1, -20))
    assert "detections" in failed(verified(0.2, 0))["max-drift"].title


def test_a_retrained_detector_that_detects_nothing_fails(tmp_path):
    assert raw_detector().verify(baseline=tmp_path / "baseline.json", update_baseline=True)
    assert (
        "detects nothing"
        in failed(raw_detector(shift=-30.0).verify(baseline=tmp_path / "baseline.json"))["baseline"].detail
    )


def test_a_retrained_segmenter_is_held_to_its_iou_and_not_to_each_pixel(tmp_path):
    case = segmenter(sides=(64, 64))
    options = {"baseline": tmp_path / "baseline.json", "labels": case.outputs()["out"].argmax(-1)}
    assert case.verify(update_baseline=True, **options)
    assert segmenter(sides=(64, 64), shift=np.array([0, -0.3, 0, 0])).verify(**options)
    report = segmenter(sides=(64, 64), shift=np.array([0, -30, 0, 0])).verify(**options)
    assert any("IoU" in gate.title for gate in report.gates if not gate.passed)


def test_a_users_metric_that_moved_gets_a_warning(tmp_path):
    def mean(original, quantized, labels):
        return quantized["out"].mean()

    options = {"baseline": tmp_path / "baseline.json", "metric": mean}
    assert identity(normal(80, 2), shift=5.0).verify(update_baseline=True, **options)
    assert ["mean went from" in warnings(identity(normal(80, 2), shift=s).verify(**options)) for s in (5.1, 3.0)] == [
        False,
        True,
    ]


def test_the_digest_follows_the_weights_and_not_the_names(cnn):
    def digest(model):
        return model_digest(read_model(model))

    assert digest(anonymous(cnn.model)) == digest(cnn.model)
    assert digest(classifier(np.eye(4))[0]) != digest(classifier(np.eye(4) * 1.001)[0])
