import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from fqtool import InputError, compare, quantize, verify_models
from fqtool.core.calibration import pipeline as calibration
from fqtool.core.runtime import timing
from fqtool.verify.tradeoff import pipeline
from support import networks
from support.damage import coarsened
from support.models import Net
from support.oracle import interpret, partitions

FORMS = ["int8", "all-integer", "int16", "dynamic", "float16", "4-bit"]
COMMAND = ("compare", "m.tflite", "--data", "data.npz", "--effort", "fast")


@pytest.fixture(autouse=True)
def quick_timing(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_A_TURN", 0)


@pytest.fixture
def files(cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(cnn.model)
    np.savez("calib.npz", image=cnn.calib["image"][:32])
    np.savez("data.npz", **cnn.data)


def names(found):
    return [each.name for each in found.models]


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "flags", [[], ["--effort", "balanced", "--scale", "1/3", "--mean=-1,0,1", "--task", "classification"]], ids=str
)
def test_each_row_is_that_of_the_file_that_its_command_makes(fqtool, flags):
    done = fqtool(*COMMAND, "--calib", "calib.npz", "-o", "my forms", "--json", *flags)
    found = json.loads(done.stdout)
    assert (done.returncode, found["schema"]) == (0, 1)
    assert [row["name"] for row in found["models"]] == ["float", *FORMS]
    for row in found["models"][1:]:
        path = Path("my forms", f"{row['name']}.tflite")
        written = path.read_bytes()
        path.unlink()
        assert fqtool(*shlex.split(row["command"])[1:]).returncode == 0
        assert path.read_bytes() == written
        assert (row["bytes"], row["partitions"]) == (len(written), partitions(written))
        assert row["latency_ms"] > 0
        report = json.loads(fqtool("verify", "m.tflite", path, "--data", "data.npz", "--json", *flags[2:]).stdout)
        assert (row["metrics"], not row["problems"]) == (report["outputs"][0]["metrics"], report["passed"])


def test_it_calibrates_once_and_reads_a_generator_once(cnn, monkeypatch):
    runs, observe = [], calibration.observe
    monkeypatch.setattr(calibration, "observe", lambda *arguments: runs.append(observe(*arguments)))
    calib, data = (([sample] for sample in each["image"]) for each in (cnn.calib, cnn.data))
    found = compare(cnn.model, calib=calib, data=data, effort="fast")
    assert (len(runs), found.samples, names(found), found.notes) == (1, 24, ["float", *FORMS], ())


def test_given_models_are_weighed_too_and_a_broken_one_is_never_recommended(cnn):
    broken = coarsened(cnn.quantized, "stem/weights", by=256)
    labels = interpret(cnn.model, cnn.data)["scores"].argmax(-1).ravel()
    found = compare(cnn.model, [cnn.quantized, broken], data=cnn.data, labels=iter(labels))
    assert names(found) == ["float", "dynamic", "float16", "4-bit", "given 1", "given 2"]
    assert found.skipped == dict.fromkeys(FORMS[:3], "it needs --calib.")
    assert not verify_models(cnn.model, broken, cnn.data).passed
    assert (bool(found.models[-1].problems), found.models[-1].unbeaten, found.models[-2].problems) == (True, False, ())
    assert (found.main_metrics[0], found.models[0].metrics["accuracy"]) == ("accuracy", 1)


@pytest.mark.usefixtures("files")
def test_limits_decide_what_may_be_recommended(fqtool, monkeypatch):
    monkeypatch.setattr(pipeline, "latencies", lambda models, on_progress: [1.0] * len(models))
    done = fqtool(*COMMAND, "--calib", "calib.npz", "--min-metric", "probability_sqnr_db=52")
    name = re.search(r"Recommended: (\S+)\. Of those that meet the limits", done.stdout)[1]
    assert re.search(rf"^ +{name} \* +ok ", done.stdout, re.M)
    assert re.search(r"^ +4-bit +FAIL ", done.stdout, re.M)
    assert "fqtool quantize m.tflite" in done.stdout
    assert "this computer's" in done.stdout
    done = fqtool(*COMMAND, "--min-metric", "probability_sqnr_db=150")
    assert (done.returncode, "No quantized model passes" in done.stdout) == (1, True)


def test_a_microcontroller_gets_integer_forms_and_no_file_that_it_cannot_run(cnn):
    hybrid = quantize(cnn.model, mode="dynamic").model
    found = compare(cnn.model, bytearray(hybrid), calib=cnn.calib, data=cnn.data, target="micro", effort="fast")
    assert names(found) == ["float", "all-integer", "int16", "4-bit", "given 1"]
    assert all("--fully-quantize" in each.command and "--target micro" in each.command for each in found.models[1:4])
    assert found.models[-1].problems
    assert "reference kernels" in found.timed_on


def test_an_operator_without_an_integer_kernel_leaves_integer_ports():
    net = Net()
    model = net.model(net.dense(net.op("SIN", [net.dense(net.input("x", 1, 8), 8)]), 4))
    found = compare(model, calib=net.samples(), data=net.samples(), effort="fast")
    assert "--input-type int8 --output-type int8" in found.models[2].command


def test_metrics_of_several_outputs_are_named_as_limits_take_them():
    net = Net()
    x = networks.layer_norm(net, net.input("x", 1, 8))
    model = net.model(net.softmax(net.dense(x, 4), name="kind"), net.dense(x, 1, name="age"))
    found = compare(model, data=net.samples())
    assert found.main_metrics == ("kind:agreement", "age:sqnr_about_mean_db")
    limited = compare(model, data=net.samples(), min_metric={found.main_metrics[1]: 150})
    assert {problem.partition(" is ")[0] for each in limited.models for problem in each.problems} == {
        "SQNR about the mean (age)"
    }


@pytest.mark.usefixtures("files")
def test_names_stay_text_in_every_format(fqtool, cnn):
    name = "=<img src=x onerror=a>|*b*.tflite"
    Path(name).write_bytes(cnn.quantized)
    reports = [word for suffix in ("html", "md", "csv", "json") for word in ("--report", f"r.{suffix}")]
    assert fqtool(*COMMAND, name, *reports).returncode == 0
    html = Path("r.html").read_text("utf-8")
    assert ("<img" in html, html.count("<svg"), html.count("<circle")) == (False, 2, 10)
    assert r"\<img src=x onerror=a\>\|\*b\*" in Path("r.md").read_text("utf-8")
    assert list(csv.DictReader(Path("r.csv").read_text("utf-8").splitlines()))[-1]["name"] == f"'{name}"
    assert json.loads(Path("r.json").read_text("utf-8"))["models"][-1]["name"] == name


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["absent.tflite"], "absent.tflite does not exist"),
        (["data.npz"], "data.npz is not a TFLite model"),
        (["--report", "r.xml"], "names no format"),
        (["--calib", "absent.npz"], "absent.npz"),
        (["--min-metric", "agrement=1"], "agreement"),
        (["--min-metric", "accuracy=0.5"], "Check --task and --labels"),
        (["--target", "micro"], "--calib"),
        (["forms/int8.tflite"], "also an input"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(fqtool, cnn, flags, message):
    Path("forms").mkdir()
    Path("forms/int8.tflite").write_bytes(cnn.quantized)
    done = fqtool(*COMMAND, "-o", "forms", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert [path.name for path in Path("forms").iterdir()] == ["int8.tflite"]


def test_a_quantized_model_or_no_data_is_refused(cnn):
    with pytest.raises(InputError, match="already quantized"):
        compare(cnn.quantized, data=cnn.data)
    with pytest.raises(InputError, match="--data"):
        compare(cnn.model)


def test_a_large_offset_does_not_hide_a_weak_model():
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 64), 16, bias=np.full(16, 3.0)))
    assert all(each.is_weak == (each.task_sqnr_db < 20) for each in compare(model, data=net.samples()).models)
