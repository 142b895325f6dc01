import numpy as np
import pytest

from support.task_models import failed, metrics, normal, raw_detector, scenes, sigmoid, yolo

FORMS = {
    "logits": raw_detector,
    "sigmoid": lambda **changes: raw_detector("sigmoid", **changes),
    "background": lambda **changes: raw_detector("background", **changes),
    "YOLOv5": lambda **changes: yolo(5, **changes),
    "YOLOv8": yolo,
}
each_form = pytest.mark.parametrize("build", FORMS.values(), ids=FORMS)


@pytest.mark.parametrize("head", ["logits", "sigmoid", "background"])
def test_raw_anchors_are_one_task_led_by_the_scores(head):
    (task,) = raw_detector(head).tasks()
    assert (task.kind, task.reason) == ("detection", "it scores anchors, of which few are positive")
    assert [each.name for each in task.outputs] == ["scores", "boxes"]
    assert (task.are_logits, task.has_background) == (head == "logits", head == "background")


@pytest.mark.parametrize(("version", "axis"), [(5, -1), (8, -2)])
def test_a_yolo_tensor_is_recognised_with_its_layout(version, axis):
    (task,) = yolo(version).tasks()
    assert (task.kind, task.axis, task.has_objectness) == ("detection", axis, version == 5)


@pytest.mark.parametrize("build", [raw_detector, yolo])
def test_dense_scores_are_a_detector_only_if_declared(build):
    case = build(values=normal(8, 64, 6) / 8)
    assert "detection" not in case.kinds().values()
    assert {*case.kinds("detection").values()} == {"detection"}


@each_form
def test_sound_models_pass(build):
    assert build().false_alarms(tuned=build in (raw_detector, yolo)) == {}


@each_form
def test_lost_detections_fail(build):
    assert {"detections_kept", "detections_lost"} <= failed(build().verify(build(shift=-4))).keys()


@pytest.mark.parametrize(("build", "metric"), [(raw_detector, "box_sqnr_db"), (yolo, "box_iou")])
def test_shifted_boxes_fail(build, metric):
    assert failed(build().verify(build(moved=2))).keys() - {"wrong_samples"} == {metric}


def test_the_iou_of_yolo_boxes_matches_its_definition():
    rows = yolo().outputs()["out"][:, 0].transpose(0, 2, 1).reshape(-1, 6)
    sizes = rows[rows[:, 4:].max(1) >= 0.3, 2:4]
    shared = (sizes - 0.02).prod(1)
    expected = np.mean(shared / (2 * sizes.prod(1) - shared))
    assert metrics(yolo().verify(yolo(moved=2)))["box_iou"] == pytest.approx(expected, rel=1e-4)


def test_the_boxes_of_empty_anchors_do_not_count():
    case = raw_detector()
    outputs = case.outputs()
    outputs["boxes"][sigmoid(outputs["scores"]).max(-1) < 0.1] = 50
    assert case.verify_outputs(outputs).passed


def test_ranges_leave_out_what_no_application_reads():
    values = scenes()
    is_empty = values[..., 4:].max(-1) < 0
    values[is_empty] *= 20
    case = raw_detector(values=values)
    examples, (task,) = case.examples(), case.tasks()
    ranges = {output.name: interval for output, interval in task.ranges(examples.results).items()}
    read = values[:24][~is_empty[:24]]
    assert ranges["scores"] == pytest.approx((-8, 1.25 * 8 * read[:, 4:].max()))
    assert ranges["boxes"] == pytest.approx((1.25 * read[:, :4].min(), 1.25 * read[:, :4].max()))
