import numpy as np
import pytest

from support.task_models import failed, heatmaps, identity, landmarks, metrics, normal

layouts = pytest.mark.parametrize("nchw", [False, True], ids=["NHWC", "NCHW"])


@pytest.mark.parametrize("stride", [2, 3])
def test_positions_in_the_image_are_recognised_with_their_stride(stride):
    (task,) = landmarks(stride=stride).tasks()
    assert (task.kind, task.reason, task.stride) == ("keypoints", "its values are positions in the image", stride)


@layouts
def test_heatmaps_are_recognised_by_name(nchw):
    (task,) = heatmaps(nchw).tasks()
    assert (task.kind, task.reason) == ("keypoints", "its name says so")


def test_other_values_are_not_keypoints():
    cases = [
        landmarks(gain=200),  # Outside the image.
        landmarks(gain=1),
        heatmaps(name="out"),
        identity(normal(20, 21), "keypoint_scores"),
        identity(normal(20, 7), "landmarks"),
    ]
    assert [case.kinds().popitem()[1] for case in cases] == ["regression"] * len(cases)


def test_distances_match_their_definition_and_leave_depth_out():
    case, other = landmarks(stride=3), landmarks(stride=3, gain=33)
    ours, theirs = (each.outputs()["out"].reshape(-1, 8, 3)[..., :2] for each in (case, other))
    distances = np.linalg.norm(ours - theirs, axis=2).mean(1)
    radius = np.sqrt(ours.var(1).sum(1)).mean()
    found = metrics(case.verify(other))
    assert [found[name] for name in ("distance", "worst_distance", "relative_distance")] == pytest.approx(
        [distances.mean(), distances.max(), distances.mean() / radius], rel=1e-4
    )


@layouts
def test_the_distance_of_heatmaps_is_between_their_peaks(nchw):
    assert metrics(heatmaps(nchw).verify(heatmaps(nchw, moved=2)))["distance"] == 2


@pytest.mark.parametrize("case", [landmarks(), heatmaps(), heatmaps(True, absent=True)], ids=["xy", "maps", "absent"])
def test_sound_models_pass(case):
    assert case.false_alarms() == {}


def test_shifted_points_fail():
    assert "relative_distance" in failed(landmarks().verify(landmarks(shift=2)))


@layouts
def test_shifted_heatmaps_fail(nchw):
    assert "relative_distance" in failed(heatmaps(nchw).verify(heatmaps(nchw, moved=2)))


def test_a_few_wholly_wrong_samples_fail():
    points = landmarks().outputs()["out"]
    points[[3, 9]] = points[[9, 3]]
    assert "wrong_samples" in failed(landmarks().verify_outputs({"out": points}))
