import numpy as np
import pytest

from support.task_models import failed, metrics, segmenter, warnings

FORMS = {
    "softmax": ({}, "it is a softmax for each pixel"),
    "softmax NCHW": ({"nchw": True}, "it is a softmax for each pixel"),
    "more classes than rows": ({"classes": 18}, "it is a softmax for each pixel"),
    "more classes than rows, NCHW": ({"classes": 18, "nchw": True}, "it is a softmax for each pixel"),
    "sigmoid": ({"head": "sigmoid", "classes": 1}, "it is a sigmoid for each pixel"),
    "sigmoid NCHW": ({"head": "sigmoid", "classes": 1, "nchw": True}, "it is a sigmoid for each pixel"),
    "logits": ({"head": "logits", "name": "mask"}, "its name says so"),
    "resized": ({"head": "resized"}, "it holds scores that are resized to the image"),
    "resized NCHW": ({"head": "resized", "nchw": True}, "it holds scores that are resized to the image"),
    "arg-max": ({"head": "class"}, "it holds a class for each pixel"),
    "boolean": ({"head": "boolean", "classes": 1}, "it holds a class for each pixel"),
}


def masks(case):
    return case.outputs()["out"][:, 0].argmax(-1)


def iou(first, second):
    classes = np.setdiff1d(np.union1d(first, second), [0])
    return np.mean([np.sum((first == n) & (second == n)) / np.sum((first == n) | (second == n)) for n in classes])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_recognised_and_fails_when_its_masks_shift(form):
    options, reason = FORMS[form]
    report = segmenter(**options).verify(segmenter(**options, moved=2))
    assert (report.outputs[0].task, report.outputs[0].task_reason) == ("segmentation", reason)
    assert "clear_mask_iou" in failed(report)
    assert np.shape(report.worst_samples[0].drawing.reference) == ((32, 40) if "resized" in form else (16, 20))


def test_feature_maps_images_and_heatmaps_are_not_masks():
    cases = segmenter("logits"), segmenter("resized", classes=3), segmenter("sigmoid", classes=3)
    assert [case.kinds() for case in cases] == [{"out": "regression"}] * 3
    assert segmenter("resized", name="heatmaps").kinds() == {"heatmaps": "keypoints"}


def test_metrics_match_their_definitions():
    case, other = segmenter(), segmenter(moved=1)
    ours, theirs = masks(case), masks(other)
    ious, labels = list(map(iou, ours, theirs)), np.roll(ours, 1, axis=1)
    expected = {
        "mask_iou": np.mean(ious),
        "worst_mask_iou": min(ious),
        "agreement": np.mean(ours == theirs),
        "label_iou": iou(labels, theirs),
        "float_label_iou": iou(labels, ours),
        "accuracy": np.mean(labels == theirs),
    }
    found = metrics(case.verify(other, labels=labels))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("form", ["softmax NCHW", "sigmoid", "logits", "arg-max"])
def test_sound_models_pass(form):
    assert segmenter(**FORMS[form][0]).false_alarms(tuned=form == "sigmoid") == {}


def test_only_background_passes_with_a_warning():
    case = segmenter("sigmoid", classes=1)
    case = case.on(case.samples * 0.1)
    assert case.false_alarms(tuned=False) == {}
    assert "for every sample" in warnings(case.verify())


def test_a_class_that_vanishes_fails():
    assert "clear_mask_iou" in failed(segmenter().verify(segmenter(shift=[0, 0, 0, -20])))


def test_a_few_empty_masks_fail():
    case = segmenter("sigmoid", classes=1)
    case = case.on(np.tile(case.samples, (3, 1, 1, 1, 1)))
    values = case.outputs()["out"]
    values[[2, 20]] = 0
    assert failed(case.verify_outputs({"out": values})).keys() == {"wrong_samples"}
