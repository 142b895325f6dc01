import numpy as np
import pytest

from support.task_models import failed, identity, metrics, normal


def pressure(**changes):
    return identity(normal(200, 1), **{"shift": 1013} | changes)


def test_it_takes_what_no_other_task_does():
    (task,) = pressure().tasks()
    assert (task.kind, task.reason) == ("regression", "no other task fits")


def test_metrics_match_their_definitions():
    case, other = (identity(normal(80, 3), gain=gain, shift=[5, 6, 7]) for gain in (3, 3.3))
    ours, theirs = (each.outputs()["out"][:, 0].astype(float) for each in (case, other))
    targets = ours + 0.5 * normal(40, 3)[::-1]
    expected = {
        "sqnr_about_mean_db": 10 * np.log10(ours.var(0, ddof=1).sum() / np.square(ours - theirs).sum(1).mean()),
        "mean_abs_error": np.abs(ours - theirs).mean(),
        "max_abs_error": np.abs(ours - theirs).max(),
        "wrong_samples": 0,
        "lost_columns": 0,
        "target_error": np.abs(theirs - targets).mean(),
        "float_target_error": np.abs(ours - targets).mean(),
    }
    assert metrics(case.verify(other, labels=targets)) == pytest.approx(expected, rel=1e-4)


def test_an_autoencoder_reports_the_change_of_its_reconstruction_error():
    case, other = identity(normal(40, 8), gain=0.9), identity(normal(40, 8), gain=0.88)
    assert case.tasks()[0].reason == "it reconstructs its input"
    assert metrics(case.verify(other))["anomaly_score_error"] == pytest.approx(1.2**2 - 1, rel=1e-3)


@pytest.mark.parametrize("changes", [{"gain": 3, "shift": 5}, {"gain": 0, "shift": 2}], ids=["varying", "constant"])
def test_sound_models_pass(changes):
    assert identity(normal(200, 3), **changes).false_alarms(tuned=changes["gain"] > 0) == {}


def test_a_small_error_on_a_large_offset_passes():
    assert pressure().verify(pressure(gain=1.05)).passed


@pytest.mark.parametrize("gain", [0, 0.3, -1])
def test_a_reading_that_no_longer_follows_its_input_fails_despite_its_plain_sqnr(gain):
    report = pressure().verify(pressure(gain=gain))
    assert report.outputs[0].sqnr_db > 50
    assert "sqnr_about_mean_db" in failed(report)


def test_a_few_wholly_wrong_samples_fail():
    values = pressure().outputs()["out"]
    values[[5, 50, 70]] += 1.5
    assert failed(pressure().verify_outputs({"out": values})).keys() == {"wrong_samples"}


def test_a_larger_error_against_the_targets_fails():
    case, other = pressure(), pressure(shift=1013.25)
    targets = case.outputs()["out"].ravel() + 0.05 * normal(100)[::-1]
    assert case.verify(other).passed
    assert failed(case.verify(other, labels=targets)).keys() == {"target_error"}


@pytest.mark.parametrize("position", [0, 9])
def test_a_value_that_is_not_a_number_is_the_largest_error_wherever_it_comes(position):
    values = pressure().outputs()["out"]
    values[position] = np.nan
    report = pressure().verify_outputs({"out": values})
    assert not report.passed
    assert metrics(report)["max_abs_error"] == np.inf
