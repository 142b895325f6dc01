import numpy as np
import pytest

from fqtool.core.metrics.tasks.detection import corners_of, iou
from support.task_models import failed, metrics, raw_detector, scenes, sigmoid, warnings


def test_iou_of_overlapping_apart_and_empty_boxes():
    first = np.array([[0, 0, 2, 2], [0, 0, 1, 1], [3, 3, 3, 3], [3, 3, 3, 3]], float)
    second = np.array([[1, 0, 3, 2], [2, 2, 3, 3], [3, 3, 3, 3], [4, 4, 4, 4]], float)
    assert iou(first, second) == pytest.approx([1 / 3, 0, 1, 0])


def test_corners_follow_from_the_centre_and_the_size():
    assert corners_of(np.array([5, 6, 2, 4])).tolist() == [4, 4, 6, 8]


@pytest.mark.parametrize("shift", [-2, 6])
def test_metrics_match_their_definitions(shift):
    case, other = raw_detector(), raw_detector(shift=shift, moved=0.1)
    ours, theirs = (sigmoid(each.outputs()["scores"]).ravel() for each in (case, other))
    before, after = (each >= [[0.3], [0.5], [0.7]] for each in (ours, theirs))
    is_clear = np.abs(ours - theirs) > 0.1
    boxes = case.outputs()["boxes"].reshape(-1, 4)[before[0].reshape(-1, 2).any(1)]
    box_db = 10 * np.log10(np.square(boxes).sum() / (2 * 0.1**2 * len(boxes)))
    expected = {
        "detections_kept": (before & after).sum() / before.sum(),
        "detections_lost": ((before & ~after & is_clear).sum(1) / before.sum(1)).max(),
        "detections_gained": ((~before & after & is_clear).sum(1) / before.sum(1)).max(),
        "score_error": np.abs(ours - theirs)[before[0] | after[0]].mean(),
        "box_error": 0.1,
        "box_sqnr_db": box_db,
        "detection_sqnr_db": min(box_db, 10 * np.log10(np.square(ours).sum() / np.square(ours - theirs).sum())),
        "wrong_samples": 0,
        "lost_classes": 0,
    }
    assert metrics(case.verify(other)) == pytest.approx(expected, rel=1e-4)


def test_a_score_that_barely_crosses_a_threshold_is_a_near_tie():
    values = scenes()
    values[:, 0, 4] = 0.001
    report = raw_detector(values=values).verify(raw_detector(shift=-0.05))
    assert report.passed
    assert metrics(report)["detections_lost"] == 0
    assert metrics(report)["detections_kept"] < 1


def test_a_gate_on_lost_detections_names_the_threshold():
    assert "at a threshold of 0.7" in failed(raw_detector().verify(raw_detector(shift=-1.5)))["detections_lost"].detail


def test_only_negatives_pass_with_a_warning_until_detections_appear():
    case = raw_detector().on(scenes(24, objects=0))
    assert case.false_alarms(tuned=False) == {}
    assert "detects nothing" in warnings(case.verify())
    assert "detections_gained" in failed(case.verify(raw_detector(shift=6)))


@pytest.mark.parametrize("moves", [False, True], ids=["nothing found", "found elsewhere"])
def test_a_few_wholly_wrong_samples_fail(moves):
    case = raw_detector()
    outputs = case.outputs()
    outputs["scores"][[4, 11]] = outputs["scores"][[11, 4]] if moves else -8
    assert failed(case.verify_outputs(outputs)).keys() == {"wrong_samples"}
