"""The examples of docs/extending.md work, each with no more than one entry in one list."""

import re

import numpy as np
import pytest

import fqtool
from fqtool.core.algorithms.efforts import EFFORTS, Schedule
from fqtool.core.base.choices import Effort
from fqtool.core.metrics import outputs
from fqtool.core.metrics.spec import OutputSpec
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
    assert ("RELU", "int8") in operators(done.model)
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
    monkeypatch.setattr(outputs, "TASKS", (*outputs.TASKS, examples["Embedding"]))
    comparison = outputs.OutputComparison(OutputSpec((1, 2), True, "L2_NORMALIZATION"))
    comparison.add(np.float32([[1, 0]]), np.float32([[0.8, 0.6]]))
    assert comparison.metrics == {"agreement": 1, "worst_cosine": pytest.approx(0.8)}
    assert outputs.OutputComparison(OutputSpec((1, 2), True, "SOFTMAX")).metrics.keys() == {"agreement"}
