"""Saved statistics, shards and workers all lead to the bytes that direct calibration gives."""

import json
import zipfile

import numpy as np
import pytest

from fqtool import InputError, calibrate
from fqtool.core.calibration import statistics
from fqtool.core.graph.writer import serialize
from support.judging import both_efforts, quantized, without_record
from support.loops import recurrent
from support.models import Net, small_cnn


@pytest.fixture(scope="module")
def masked():
    """A model whose statistics use every field, and samples for it."""
    net = Net()
    scores = net.add(net.dense(net.dense(net.input("x", 1, 8), 16, "relu"), 6), [0, 0, 0, 0, 0, -1e9])
    return net.model(net.softmax(scores), net.op("SLICE", [scores, [0, 0], [1, 5]], (1, 5))), net.samples(48)["x"]


@both_efforts
def test_a_saved_calibration_gives_the_same_bytes(masked, effort, tmp_path):
    model, samples = masked
    done = calibrate(model, tmp_path / "stats", calib=samples)
    assert (done.samples, done.kept_samples) == (48, 48)
    assert len({quantized(model, calib, effort=effort).model for calib in (samples, done, tmp_path / "stats")}) == 1


@pytest.mark.parametrize("kept_bytes", [1 << 20, 320])
def test_shards_in_any_order_add_up_to_the_whole(masked, kept_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "KEPT_BYTES", kept_bytes)
    model, samples = masked
    calibrate(model, tmp_path / "whole", calib=samples, keep_samples=20)
    for name, part in zip("abc", np.split(samples, [5, 30]), strict=True):
        calibrate(model, tmp_path / name, calib=part, keep_samples=20)
    calibrate(None, tmp_path / "sum", merge=[tmp_path / name for name in "cab"], keep_samples=20)
    assert (tmp_path / "sum").read_bytes() == (tmp_path / "whole").read_bytes()


def test_shards_that_kept_few_samples_do_not_limit_the_others(masked):
    model, samples = masked
    shards = [calibrate(model, calib=samples[:8], keep_samples=0), calibrate(model, calib=samples[8:])]
    assert calibrate(merge=shards).kept_samples == 40


@both_efforts
def test_bytes_depend_neither_on_workers_nor_on_the_order_of_samples(effort, monkeypatch):
    model, net = small_cnn()
    samples, found = net.samples(24)["image"], set()
    for workers, order in (("1", 1), ("3", -1)):
        monkeypatch.setenv("FQTOOL_WORKERS", workers)
        found.add(quantized(model, samples[::order], effort=effort).model)
    assert len(found) == 1


def test_a_model_with_state_keeps_its_first_samples_in_order(tmp_path):
    model, samples = serialize(recurrent()), np.arange(40, dtype=np.float32).reshape(10, 1, 4)
    kept = calibrate(model, calib=samples, keep_samples=3)._statistics.samples
    np.testing.assert_array_equal([sample.values[0] for sample in kept], samples[:3])


@both_efforts
def test_statistics_without_samples_hold_none_of_the_data_and_still_quantize(masked, effort, tmp_path):
    model, samples = masked
    calibrate(model, tmp_path / "stats", calib=samples, keep_samples=0)
    assert zipfile.ZipFile(tmp_path / "stats").namelist() == ["fqtool-calibration.json"]
    done = quantized(model, tmp_path / "stats", effort=effort)
    assert without_record(done.model) == without_record(quantized(model, samples, effort="fast").model)
    assert any("no samples" in note.text for note in done.notes)


def test_statistics_of_another_model_are_refused(masked):
    other, net = small_cnn()
    ours, theirs = calibrate(masked[0], calib=masked[1]), calibrate(other, calib=net.samples(2))
    with pytest.raises(InputError, match="another model"):
        quantized(masked[0], theirs)
    with pytest.raises(InputError, match="different models"):
        calibrate(merge=[ours, theirs])


def test_a_newer_version_is_refused(masked, tmp_path):
    with zipfile.ZipFile(tmp_path / "stats", "w") as archive:
        archive.writestr("fqtool-calibration.json", json.dumps({"version": 2}))
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        quantized(masked[0], tmp_path / "stats")


def test_the_commands_make_and_merge_shards(masked, fqtool, tmp_path):
    model, samples = masked
    (source := tmp_path / "model.tflite").write_bytes(model)
    for name, part in zip("ab", np.split(samples, 2), strict=True):
        np.save(tmp_path / f"{name}.npy", part)
        assert fqtool("calibrate", source, "--calib", tmp_path / f"{name}.npy", "-o", tmp_path / name).returncode == 0
    assert "48 samples" in fqtool("calibrate", "--merge", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "sum").stdout
    fqtool("quantize", source, "--calib", tmp_path / "sum", "--effort", "fast", "-o", tmp_path / "out.tflite")
    assert (tmp_path / "out.tflite").read_bytes() == quantized(model, samples, effort="fast").model
    for arguments, cause in (
        ([source], "nothing to calibrate"),
        ([tmp_path / "a", tmp_path / "b"], "--merge"),
        (["--merge", tmp_path / "a", tmp_path / "a.npy"], "not a calibration file"),
    ):
        failed = fqtool("calibrate", *arguments, "-o", tmp_path / "never")
        assert (failed.returncode, cause in failed.stderr) == (2, True)
