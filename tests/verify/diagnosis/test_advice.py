import json

import numpy as np
import pytest

from fqtool import InputError, quantize, verify_models
from fqtool.core.graph.model import Operator
from fqtool.core.graph.reader import read_model
from support import spellings, tables
from support.judging import in_float
from support.models import Net
from support.paths import SHARED

TRAPS = sorted(path.parent.name for path in SHARED.glob("traps/*/trap.json"))


def figure(report):
    """The worst SQNR, about the mean where the task is a regression."""
    parts = [part.sqnr_db for output in report.outputs for part in (output, *output.slices)]
    return min(*parts, *(output.metrics.get("sqnr_about_mean_db", 200) for output in report.outputs))


@pytest.mark.shared
@pytest.mark.parametrize("further", [[], ["--fully-quantize"], ["--no-rewrites"]], ids=str)
@pytest.mark.parametrize("name", TRAPS)
def test_the_first_advice_on_a_trap_runs_and_helps(name, further, fqtool, tmp_path):
    model, calib, data = (SHARED / "traps" / name / file for file in ("model.tflite", "calib.npz", "eval.npz"))
    trap, output = json.loads(model.with_name("trap.json").read_text()), tmp_path / "q.tflite"
    command = ["quantize", model, "--calib", calib, "-o", output, *trap["quantize_args"], "--effort", "fast", *further]
    if fqtool(*command).returncode:
        assert further  # Some operator has no integer form.
        return
    before = verify_models(model, output, data)
    findings = [each for each in before.findings if each.severity != "info"]
    assert findings or before.passed
    if findings:
        assert findings[0].flags, findings[0].advice
        assert fqtool(*command, *findings[0].flags).returncode == 0, findings[0].advice
        assert figure(verify_models(model, output, data)) > figure(before) + 3, findings[0].advice


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("form", ["subtract", "folded"])
def test_raw_features_in_integers_get_advice_that_goes_with_integers(form, effort):
    model, draw = tables.raw_features(form=form)
    done = quantize(model, calib=draw(200), fully_quantize=True, effort=effort)
    findings = verify_models(model, done.model, draw(100)).findings
    assert findings[0].flags == ("--external-normalization",)
    assert not {"coarse-weights", "data-mismatch"} & {each.cause for each in findings}
    assert not any("--keep-float" in (*each.flags, *each.fallback_flags) for each in findings)


@pytest.mark.parametrize(
    ("make", "side"),
    [(tables.raw_features, "input"), (tables.id_beside_features, "input"), (tables.large_offset, "output")],
)
def test_the_advice_frees_an_integer_port_that_is_in_the_way(make, side, fqtool, tmp_path):
    model, draw = make()
    (tmp_path / "m.tflite").write_bytes(model)
    np.savez(tmp_path / "calib.npz", **draw(200))
    output, data = tmp_path / "q.tflite", draw(100)
    command = [
        "quantize",
        tmp_path / "m.tflite",
        "--calib",
        tmp_path / "calib.npz",
        "-o",
        output,
        f"--{side}-type",
        "int8",
    ]
    assert fqtool(*command).returncode == 0
    finding = verify_models(model, output, data).findings[0]
    assert f"--{side}-type float32" in finding.advice
    assert fqtool(*command, *finding.flags).returncode == 0
    assert verify_models(model, output, data).passed, finding.advice


@pytest.mark.parametrize("function", [spellings.softplus, lambda net, x: net.op("LOG_SOFTMAX", [x])])
def test_the_advice_turns_the_rewrites_back_on(function, fqtool, tmp_path):
    net = Net()
    x = net.mul(net.input("x", 1, 64), 5.0)
    model, output, data = tmp_path / "m.tflite", tmp_path / "q.tflite", net.samples()
    model.write_bytes(net.model(function(net, x)))
    np.savez(tmp_path / "c.npz", **net.samples())
    command = ["quantize", model, "--calib", tmp_path / "c.npz", "-o", output, "--fully-quantize", "--no-rewrites"]
    assert fqtool(*command).returncode == 0
    finding = verify_models(model, output, data, min_sqnr=25).findings[0]
    assert finding.flags == ("--rewrites",)
    assert fqtool(*command, *finding.flags).returncode == 0
    assert verify_models(model, output, data, min_sqnr=25).passed


def layer_norm(net, x):
    centred = net.op("SUB", [x, net.mean(x, 2, keep=True)], options="SubOptions")
    variance = net.add(net.mean(net.mul(centred, centred), 2, keep=True), 1e-6)
    return net.mul(centred, net.op("RSQRT", [variance]))


@pytest.mark.usefixtures("all_int8")
def test_layer_norms_get_one_finding_and_one_flag():
    net = Net()
    x = net.input("x", 1, 8, 32)
    sizes = net.constant([[0.1]] * 7 + [[1.0]])
    for _ in range(6):
        x = net.dense(layer_norm(net, net.mul(x, sizes)), 32)
    model, calib, data = net.model(x), net.samples(), net.samples()
    before = verify_models(model, quantize(model, calib=calib, effort="fast").model, data)
    (finding,) = (each for each in before.findings if "layer norms" in each.evidence)
    assert finding is before.findings[0]
    assert "all 6 layer norms" in finding.evidence
    (flag,) = (each for each in (*finding.flags, *finding.fallback_flags) if each.startswith("like:"))
    better = quantize(model, calib=calib, effort="fast", keep_float=flag).model
    assert in_float(better).count("RSQRT") == 6
    assert "FULLY_CONNECTED" not in in_float(better)
    assert figure(verify_models(model, better, data)) > figure(before) + 4


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_advice_to_use_int16_states_its_cost_where_xnnpack_runs_the_model(target):
    net = Net()
    model, data = net.model(net.dense(net.input("x", 1, 8), 8)), net.samples()
    quantized = quantize(model, calib=data, target=target, fully_quantize=True).model
    (advice,) = (each.advice for each in verify_models(model, quantized, data, min_sqnr=60).findings[:1])
    assert ("int16" in advice, "slower than float" in advice) == (True, target == "litert")


def test_flex_operators_are_named_with_a_way_out_that_works():
    net = Net()
    hidden = net.dense(net.input("x", 1, 64), 64)
    result = hidden.like("y", hidden.dtype)
    net.operators.append(Operator("CUSTOM", [hidden], [result], custom_code="FlexErf"))
    model = net.model(result)
    with pytest.raises(InputError, match=r"operators .?Erf.? need the Flex delegate.*--mode dynamic, without --calib"):
        quantize(model, calib=net.samples())
    small = quantize(model, mode="dynamic").model
    assert len(small) < len(model) / 2
    assert [op.label for op in read_model(small).operators()] == ["FULLY_CONNECTED", "FlexErf"]
