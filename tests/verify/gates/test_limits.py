import shlex

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.base.errors import InputError
from fqtool.verify.gates.gate import at_least, at_most
from fqtool.verify.pipeline import verify_models
from fqtool.verify.testing import assert_verified
from support.damage import boxes_and_scores, coarsened, plain_int8
from support.models import Net
from support.oracle import interpret, sqnr_db

pytestmark = pytest.mark.usefixtures("on_litert")


@pytest.fixture(scope="module")
def classifier():
    net = Net()
    model, data = net.model(net.dense(net.input("x", 1, 16), 6, name="logits")), net.samples(100)
    quantized = coarsened(plain_int8(model, data), "logits/weights", by=16)
    return model, quantized, data, *(interpret(each, data)["logits"][:, 0] for each in (model, quantized))


@pytest.mark.parametrize(
    "limit",
    [
        {"min_sqnr": 60},
        {"tolerance": 0.5},
        {"atol": 1e-4},
        {"rtol": 1e-4},
        {"atol": 1e-4, "rtol": 0.1},
        {"min_agreement": 1},
        {"tensor_min_sqnr": "x=90"},
        {"tensor_min_sqnr": "logits=90"},
        {"tensor_tolerance": "^log=0.1"},
    ],
    ids=str,
)
def test_a_failed_gate_names_a_limit_that_passes(classifier, limit):
    report = verify_models(*classifier[:3], **limit)
    (gate,) = [gate for gate in report.gates if not gate.passed]
    flag, value = shlex.split(gate.detail.partition("would pass with --")[2])
    relaxed = limit | {flag.replace("-", "_"): value if "=" in value else float(value)}
    assert not report.passed
    assert verify_models(*classifier[:3], **relaxed).passed


@given(st.floats(-1e30, 1e30))
def test_the_suggested_limit_is_rounded_to_the_safe_side(measured):
    for judge, impossible in ((at_least, 1e31), (at_most, -1e31)):
        suggested = float(judge("flag", "", None, measured, impossible).detail.split()[-1])
        assert judge("flag", "", None, measured, suggested).passed
        assert suggested == pytest.approx(measured, rel=0.011, abs=1e-300)


@pytest.mark.parametrize(("atol", "rtol"), [(0.1, 0.1), (0.3, 0.5), (0.5, 0.01), (0.7, 0.2), (2, 0)])
def test_atol_and_rtol_mean_what_they_do_in_numpy(classifier, atol, rtol):
    *pair, expected, actual = classifier
    assert verify_models(*pair, atol=atol, rtol=rtol).passed == np.allclose(actual, expected, rtol, atol)


def test_accuracy_agreement_and_the_worst_samples(classifier):
    *pair, expected, actual = classifier
    labels, agreement = expected.argmax(1), np.mean(expected.argmax(1) == actual.argmax(1))
    report = verify_models(*pair, labels=labels, max_accuracy_drop=round(1 - agreement, 2))
    assert (report.accuracy.reference, report.accuracy.quantized) == (1, agreement)
    assert report.outputs[0].agreement == agreement < 1
    assert report.passed
    assert not verify_models(*pair, labels=labels, max_accuracy_drop=0.99 - agreement).passed
    errors = np.square(expected - actual).sum(1)
    worst = [each.index for each in report.worst_samples]
    assert [(each.label, each.quantized_class) for each in report.worst_samples] == [
        (labels[index], actual[index].argmax()) for index in worst
    ]
    figures = [each.task_sqnr_db for each in report.worst_samples]
    assert (len(worst), figures) == (8, sorted(figures))
    assert errors.argmax() in worst


def test_a_tolerance_for_one_tensor_replaces_the_general_one(classifier):
    assert not verify_models(*classifier[:3], tolerance=1).passed
    assert verify_models(*classifier[:3], tolerance=1, tensor_tolerance={"logits": 255}).passed


def test_a_tolerance_that_has_nothing_to_judge_fails(classifier):
    model, _, data, *_ = classifier
    assert not verify_models(model, model, data, tolerance=5).passed


def test_collapsed_scores_fail_beside_healthy_boxes():
    trap = boxes_and_scores(0)
    report = verify_models(trap.model, trap.broken, trap.data)
    (output,) = report.outputs
    expected, actual = (interpret(model, trap.data)[output.name] for model in (trap.model, trap.broken))
    truth = [
        sqnr_db(expected[..., part.start : part.stop], actual[..., part.start : part.stop]) for part in output.slices
    ]
    assert [part.sqnr_db for part in output.slices] == pytest.approx(truth, abs=0.01)
    assert min(truth) < 10 < 30 < output.sqnr_db
    assert not report.passed


def test_quantities_before_the_anchors_are_sliced_too():
    net = Net()
    scores = net.op("LOGISTIC", [net.input("x", 1, 4, 50)], name="scores")
    model, data = net.model(net.concat([net.mul(scores, [640.0]), scores], axis=1, name="out")), net.samples()
    report = verify_models(model, plain_int8(model, data), data)
    assert [gate.title for gate in report.gates if not (gate.passed or gate.metric)] == ["SQNR of out[..., 4:8, :]"]
    assert (report.findings[0].tensor, report.findings[0].cause) == ("scores", "shared-scale")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_agreement": 95}, "fraction"),
        ({"min_sqnr": float("nan")}, "finite"),
        ({"tolerance": -1}, "0 or more"),
        ({"max_accuracy_drop": 0.01}, "--labels"),
        ({"labels": [1, 2, 3]}, "3 labels"),
        ({"tensor_min_sqnr": "logist=3"}, 'Did you mean "logits"'),
        ({"tensor_tolerance": "logits"}, "NAME=NUMBER"),
        ({"output_range": "nothing=0:1"}, "no output"),
        ({"kernels": "gpu"}, "--kernels"),
        ({"report": "report.pdf"}, r"\.json"),
        ({"update_baseline": True}, "--baseline"),
    ],
)
def test_limits_that_make_no_sense_are_refused(classifier, options, message):
    with pytest.raises(InputError, match=message):
        verify_models(*classifier[:3], **options)


def test_the_assertion_helper_returns_the_report_or_explains(classifier):
    assert assert_verified(*classifier[:3], min_sqnr=0).samples == 100
    with pytest.raises(AssertionError, match=r"(?s)SQNR of logits.*would pass with.*logits.*coarse-weights"):
        assert_verified(*classifier[:3], min_sqnr=30)
