import numpy as np
import pytest

from support.task_models import LISTS, failed, identity, metrics, scenes, selecting, ssd, top_classes

each_form = pytest.mark.parametrize("build", LISTS.values(), ids=LISTS)


@each_form
def test_near_ties_that_swap_slots_lose_nothing(build):
    case, other = build(values=scenes(24, tied=True)), build(shift=[0.01, -0.01])
    report = case.verify(other)
    assert min(each.sqnr_db for each in report.outputs) < 15
    assert report.passed
    assert (metrics(report)["detections_kept"], metrics(report)["box_iou"]) == pytest.approx((1, 1))


@pytest.mark.parametrize("form", ["post-process", "NMS with points", "trimmed NMS", "TOPK"])
def test_sound_models_pass(form):
    assert LISTS[form](values=scenes(32, tied=True)).false_alarms(tuned=form in ("post-process", "trimmed NMS")) == {}


@each_form
def test_lost_detections_fail(build):
    case = build(values=scenes(24))
    assert {"detections_kept", "detections_lost"} <= failed(case.verify(build(shift=-4))).keys()


@pytest.mark.parametrize("form", ["post-process", "NMS", "trimmed NMS", "trimmed NMS, packed"])
def test_detections_in_empty_scenes_fail(form):
    case = LISTS[form](values=scenes(24, objects=0))
    assert not failed(case.verify())
    assert "detections_gained" in failed(case.verify(LISTS[form](shift=8)))


@pytest.mark.parametrize("form", ["post-process", "NMS, packed", "TOPK"])
def test_shifted_boxes_fail(form):
    assert failed(LISTS[form]().verify(LISTS[form](moved=2))).keys() == {"box_iou"}


@pytest.mark.parametrize("form", ["post-process", "NMS with indices", "TOPK, packed"])
def test_other_classes_fail(form):
    assert "detections_kept" in failed(LISTS[form]().verify(LISTS[form](columns=(5, 4))))


def test_metrics_match_their_definitions():
    case = ssd()
    outputs = case.outputs()
    scores = outputs["scores"][:, 0, :3].copy()
    outputs["scores"] *= 0.99
    outputs["count"][:6] = 2
    sides = (outputs["boxes"][..., 2] - outputs["boxes"][..., 0])[..., None]
    outputs["boxes"][..., [0, 2]] += sides / 9
    errors = 0.01 * scores
    errors[:6, 2] = scores[:6, 2] - 0.3  # The most that an unlisted detection can have scored.
    expected = {"detections_kept": 66 / 72, "detections_lost": 6 / 72, "detections_gained": 0, "box_iou": 0.8}
    expected["score_error"] = errors.mean()
    found = metrics(case.verify_outputs(outputs))
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_slots_past_the_count_may_hold_anything():
    outputs = ssd().outputs()
    for name in ("boxes", "classes", "scores"):
        outputs[name][:, :, 3:] = np.nan
    assert ssd().verify_outputs(outputs).passed


def test_the_points_of_matched_detections_are_compared():
    case = LISTS["NMS with points"]()
    outputs = case.outputs()
    outputs["points"] *= 0.5
    assert failed(case.verify_outputs(outputs))["box_sqnr_db"].measured == pytest.approx(6.02, abs=0.01)


def test_a_few_empty_lists_fail_whatever_the_threshold():
    case = ssd(threshold=0.6)
    outputs = case.outputs()
    outputs["count"][[4, 11]] = 0
    assert failed(case.verify_outputs(outputs)).keys() == {"wrong_samples"}


@pytest.mark.parametrize("build", [ssd, selecting])
def test_a_score_that_barely_misses_the_models_own_threshold_is_a_near_tie(build):
    values = scenes()
    values[::2, :, 4:] = -1
    values[::2, 9, 4] = np.log(0.75 / 0.25) / 8 + 0.001
    report = build(values=values, threshold=0.75).verify(build(threshold=0.75, shift=-0.02))
    assert report.passed
    assert metrics(report)["detections_lost"] == 0
    assert metrics(report)["detections_kept"] < 1


@pytest.mark.parametrize("task", [None, "detection"])
def test_post_processed_boxes_are_drawn_with_x_first(task):
    worst = ssd().verify(ssd(moved=2), task=task).worst_samples[0]
    y0, x0, y1, x1 = ssd().outputs()["boxes"][worst.index, 0, 0]
    assert worst.drawing.reference[0][:4] == pytest.approx([x0, y0, x1, y1])


@pytest.mark.parametrize(("outputs", "count"), [(("scores", "classes"), 4), (("classes",), 1)])
def test_the_top_classes_of_a_classifier_are_matched_as_a_set(outputs, count):
    case = top_classes(outputs, count)
    assert case.verify(top_classes(outputs, count, shift=[-0.01, 0, 0, 0, 0])).passed
    assert "detections_kept" in failed(case.verify(top_classes(outputs, count, columns=[1, 2, 3, 4, 0])))


def test_a_list_of_logits_and_centred_boxes_is_decoded():
    rows = np.tile([[0.3, 0.6, 0.2, 0.2, 3.5], [0.7, 0.4, 0.1, 0.2, 1], [0.5, 0.5, 0.1, 0.1, -4]], (20, 1, 1))
    case, other = (identity(rows, shift=[moved, 0, 0, 0, 0]) for moved in (0, 0.02))
    found = metrics(case.verify(other, task="detection"))
    assert (found["detections_kept"], found["box_iou"]) == pytest.approx((1, (18 / 22 + 8 / 12) / 2), rel=1e-4)


def test_slots_that_are_padded_with_minus_one_are_unused():
    rows = np.tile([[0.1, 0.1, 0.3, 0.4, 0.9, 2], [-1] * 6], (20, 1, 1))
    case, other = identity(rows), identity(rows, gain=[1, 1, 1, 1, 0.9, 1], shift=[0, 0, 0, 0, -0.1, 0.01])
    found = metrics(case.verify(other, task="detection"))
    assert (found["detections_kept"], found["score_error"]) == pytest.approx((1, 0.19))
