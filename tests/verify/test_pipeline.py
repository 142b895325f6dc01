import json
import tracemalloc

import numpy as np
import pytest

import fqtool
from fqtool.core.base.errors import InputError
from fqtool.core.graph.dtypes import INT32, DType
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.reader import read_model
from fqtool.verify.pipeline import verify_models
from support.damage import coarsened, edited, plain_int8
from support.models import Net
from support.oracle import interpret, sqnr_db
from support.paths import SHARED

pytestmark = pytest.mark.usefixtures("on_litert")

MODES = {
    "int8": {},
    "uint8": {"inference_type": "uint8"},
    "int16": {"inference_type": "int16"},
    "float16": {"inference_type": "float16"},
    "integer ports": {"fully_quantize": True},
    "mixed": {"keep_float": ["ADD"]},
    "dynamic": {"mode": "dynamic"},
    "weight-only": {"mode": "weight-only"},
}


@pytest.mark.parametrize("options", MODES.values(), ids=MODES)
def test_outputs_agree_with_the_oracle_and_every_operator_is_measured(cnn, options):
    quantized = fqtool.quantize(cnn.model, calib=cnn.calib, **options).model
    report = verify_models(cnn.model, quantized, cnn.data)
    truth = sqnr_db(*(interpret(model, cnn.data)["scores"] for model in (cnn.model, quantized)))
    assert report.outputs[0].sqnr_db == pytest.approx(min(truth, 200), abs=0.01)
    assert report.passed
    assert [finding for finding in report.findings if finding.severity != "info"] == []
    assert {"stem", "depthwise", "project", "sum", "pooled", "logits", "scores"} <= {t.name for t in report.tensors}
    assert min(min(tensor.sqnr_db, tensor.local_sqnr_db) for tensor in report.tensors) > 20
    assert report.matched.unmatched == ()


def test_own_error_stays_with_the_layer_and_built_up_error_travels(cnn):
    report = verify_models(cnn.model, coarsened(cnn.quantized, "depthwise/weights"), cnn.data)
    rows = {tensor.name: tensor for tensor in report.tensors}
    assert rows["depthwise"].local_sqnr_db < 12
    assert rows["project"].sqnr_db < 15 < 30 < rows["project"].local_sqnr_db
    assert rows["stem"].sqnr_db > 30


@pytest.mark.parametrize("kernels", ["xnnpack", "builtin", "reference", pytest.param("micro", marks=pytest.mark.micro)])
def test_each_set_of_kernels_measures_every_tensor(cnn, kernels):
    report = verify_models(*cnn.pair, cnn.data, kernels=kernels)
    assert (report.passed, report.conditions.kernels, len(report.tensors)) == (True, kernels, 8)
    assert min(tensor.local_sqnr_db for tensor in report.tensors) > 25


def test_results_do_not_depend_on_the_workers(monkeypatch):
    net = Net()
    model = net.model(net.conv(net.conv(net.input("x", 1, 48, 48, 3), 8), 4))
    data = net.samples(6)
    quantized, reports = plain_int8(model, data), []
    for workers in ("1", "3"):
        monkeypatch.setenv("FQTOOL_WORKERS", workers)
        reports.append(verify_models(model, quantized, data).to_dict())
    assert reports[0] == reports[1]


def test_memory_does_not_grow_with_the_samples():
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 2048), 64))
    quantized = plain_int8(model, net.samples())

    def peak(count):
        tracemalloc.start()
        verify_models(model, quantized, lambda: (net.random(1, 2048) for _ in range(count)))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) < peak(50) + 200_000  # Keeping the samples would take 2.8 MB more.


def test_output_range_clips_both_models_and_defaults_to_the_recorded_one():
    net = Net()
    model, data = net.model(net.dense(net.input("x", 1, 8), 6, name="logits")), net.samples()
    quantized = fqtool.quantize(model, calib=net.samples(), output_range="logits=-0.2:0.2").model
    expected, actual = (interpret(each, data)["logits"] for each in (model, quantized))
    (recorded,) = verify_models(model, quantized, data).outputs
    assert recorded.output_range == pytest.approx((-0.2, 0.2))
    assert recorded.sqnr_db == pytest.approx(sqnr_db(expected.clip(-0.2, 0.2), actual.clip(-0.2, 0.2)), abs=0.01)
    opened = verify_models(model, quantized, data, output_range="logits=:")
    assert opened.outputs[0].sqnr_db == pytest.approx(sqnr_db(expected, actual), abs=0.01)
    assert not opened.passed


def test_integer_and_boolean_outputs_are_judged_by_their_agreement():
    net = Net()
    logits = net.dense(net.input("x", 1, 8), 6, name="logits")
    best = net.op("ARG_MAX", [logits, 1], (1,), "ArgMaxOptions", "best", INT32, outputType=INT32)
    model = net.model(best, net.op("LESS", [logits, [0.0]], name="negative", dtype=DType.BOOL))
    quantized, data = fqtool.quantize(model, calib=net.samples(128)).model, net.samples(64)
    assert verify_models(model, quantized, data, min_agreement=0.9).passed
    broken = coarsened(quantized, "logits/weights", by=240)
    expected, actual = interpret(model, data), interpret(broken, data)
    report = verify_models(model, broken, data)
    assert [output.agreement for output in report.outputs] == [np.mean(expected[n] == actual[n]) for n in expected]
    assert (report.passed, report.findings[0].tensor) == (False, "logits")


def test_scalar_repeated_and_passed_through_outputs():
    net = Net()
    x = net.input("x", 1, 8)
    total = net.mean(net.dense(x, 4, "relu", name="layer"), 0, 1, name="total")
    model, data = net.model(total, x, total), net.samples()
    broken = coarsened(fqtool.quantize(model, calib=data).model, "layer/weights", by=240)
    report = verify_models(model, broken, data, min_sqnr=30, atol=10)
    assert [output.name for output in report.outputs] == ["total", "x"]
    assert report.findings[0].tensor == "layer"


def test_outputs_whose_size_depends_on_the_values():
    net = Net()
    found = net.op("GREATER", [net.dense(net.input("x", 1, 8), 6, name="layer"), [1.0]], dtype=DType.BOOL)
    model, data = net.model(net.op("WHERE", [found], (1, 2), name="places", dtype=DType.INT64)), net.samples()
    assert verify_models(model, model, data).passed
    blind = edited(model, lambda tensors: setattr(tensors["layer/bias"], "data", np.full(6, 9, np.float32)))
    report = verify_models(model, blind, data)
    assert not report.passed
    assert any("another size" in note.text for note in report.notes)
    nothing = verify_models(model, model, {"x": data["x"] * 0})
    assert [(gate.kind, gate.passed) for gate in nothing.gates] == [("compared", False)]


def test_nan_in_the_quantized_model_fails_and_the_json_stays_strict(tmp_path):
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 4), 4, name="out"))
    broken = edited(model, lambda tensors: setattr(tensors["out/bias"], "data", np.full(4, np.inf, np.float32)))
    report = verify_models(model, broken, net.samples(), atol=1, report=tmp_path / "report.json")
    assert {gate.kind for gate in report.gates if not gate.passed} >= {"min-sqnr", "atol", "max-metric"}
    assert report.findings[0].tensor == "out"
    assert json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)["passed"] is False


def test_a_model_that_xnnpack_refuses_fails_but_is_measured(cnn):
    broken = edited(cnn.quantized, lambda tensors: setattr(tensors["depthwise"], "quantization", Quantization.of(1e-7)))
    report = verify_models(cnn.model, broken, cnn.data, min_sqnr=-100)
    assert [gate.kind for gate in report.gates if not gate.passed] == ["kernels"]
    assert (report.conditions.kernels, len(report.tensors)) == ("builtin", 8)


def test_doubtful_runs_are_warned_of(cnn):
    def warnings(*arguments):
        return " ".join(note.text for note in verify_models(*arguments).notes if note.warning)

    quantized = fqtool.quantize(cnn.model, calib=cnn.calib).model
    assert "calibrated on these samples" in warnings(cnn.model, quantized, cnn.calib)
    assert "calibrated on" not in warnings(cnn.model, quantized, cnn.data)
    assert "swapped" in warnings(quantized, cnn.model, cnn.data)
    assert "with itself" in warnings(quantized, quantized, cnn.data)


def test_models_that_do_not_belong_together_are_refused(cnn):
    net = Net()
    other = net.model(net.dense(net.input("image", 1, 8, 8, 3), 4, name="scores"))
    with pytest.raises(InputError, match=r"outputs differ.*\[1, 5\].*\[1, 8, 8, 4\]"):
        verify_models(cnn.model, other, cnn.data)
    with pytest.raises(InputError, match="no NumericVerify"):
        verify_models(cnn.model, data=cnn.data)
    with pytest.raises(InputError, match="--data"):
        verify_models(*cnn.pair)


@pytest.mark.shared
@pytest.mark.parametrize(
    "name", ["while_loop", "if_branches", "streaming_state", "fused_lstm", "two_signatures", "dynamic_shapes"]
)
def test_loops_branches_state_signatures_and_open_shapes_are_seen_into(name):
    model, data = SHARED / "traps" / name / "model.tflite", SHARED / "traps" / name / "eval.npz"
    quantized = fqtool.quantize(model, calib=data.with_name("calib.npz")).model
    report = verify_models(model, quantized, data)
    expected, actual = (interpret(each, dict(np.load(data))) for each in (model, quantized))
    truth = sorted(sqnr_db(expected[output], actual[output]) for output in expected)
    assert sorted(output.sqnr_db for output in report.outputs) == pytest.approx(truth, abs=0.01)
    assert (report.passed, report.matched.unmatched) == (True, ())
    layers = [op for op in read_model(quantized).operators() if op.kind == "FULLY_CONNECTED"]
    for op in layers:
        broken = verify_models(model, coarsened(quantized, op.inputs[1].name, by=240), data, min_sqnr=30)
        blamed = {tensor.quantized_name for tensor in broken.tensors if tensor.name == broken.findings[0].tensor}
        assert op.outputs[0].name in blamed
