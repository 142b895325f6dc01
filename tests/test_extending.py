"""The examples of docs/extending.md work, each with no more than one entry in one list."""

import re

import numpy as np
import pytest

import fqtool
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.base.choices import Effort
from fqtool.core.metrics.tasks import inference
from fqtool.core.passes import pipeline
from support.judging import holds, said
from support.models import Net
from support.oracle import operators, tensors
from support.paths import ROOT


@pytest.fixture(scope="module")
def examples():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text("utf-8"), re.S):
        exec(code, names)
    return names


def test_a_rewrite(examples, monkeypatch):
    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, examples["simplify_leaky_relus"]))
    net = Net()
    model = net.model(net.op("LEAKY_RELU", [net.dense(net.input("x", 1, 8), 8)], options="LeakyReluOptions", alpha=0.0))
    done = holds(model, net.samples(), 30)
    assert "LEAKY_RELU" not in dict(operators(done.model))
    assert "wrote 1 LEAKY_RELU" in said(done)


def test_an_algorithm(examples, monkeypatch):
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 8), 8, weights=np.eye(8), bias=np.zeros(8)))
    calib = net.samples(32)
    monkeypatch.setitem(EFFORTS, Effort.BALANCED, Schedule(algorithms=(examples["Headroom"](1.5),)))
    fast, tuned = (
        tensors(fqtool.quantize(model, calib=calib, inference_type="int16", effort=effort).model)["x/int16"]
        for effort in ("fast", "balanced")
    )
    assert tuned.quantization.scale == pytest.approx(1.5 * fast.quantization.scale)


def test_a_task(examples, monkeypatch):
    monkeypatch.setattr(inference, "TASKS", (examples["Angle"], *inference.TASKS))
    net = Net()
    model, data = net.model(net.reshape(net.input("x", 1, 2), 1, 2, name="angle")), net.samples()
    assert fqtool.quantize(model, calib=data).tasks[0].metrics["angle_error"] < 2
    assert fqtool.verify_models(model, model, data, device_outputs={"angle": 3 * data["x"]}).passed
    (gate,) = fqtool.verify_models(model, model, data, device_outputs={"angle": data["x"][..., ::-1] * [1, -1]}).gates
    assert (gate.metric, gate.measured, gate.passed) == ("angle_error", pytest.approx(90), False)
