"""Faults in one class, column or sample, which a mean over all of them would hide; and sound models that look alike."""

import numpy as np
import pytest

from fqtool import quantize, verify_models
from fqtool.core.graph.dtypes import INT32
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support.models import Net, signature
from support.task_models import (
    Case,
    class_logits,
    classifier,
    failed,
    heatmaps,
    identity,
    linear,
    normal,
    raw_detector,
    scenes,
    softmax,
    ssd,
    warnings,
    yolo,
)


def uniform(low, high, *shape):
    return np.random.default_rng(1).uniform(low, high, shape)


@pytest.mark.parametrize("build", [raw_detector, yolo, ssd])
def test_a_detector_that_never_finds_a_rare_class_fails(build):
    values = scenes(120, objects=0)
    values[:, :3, 4] = values[::4, 40, 5] = 0.4
    gates = failed(build(values=values).verify(build(values=values, shift=[0, -30.0])))
    assert gates.keys() == {"lost_classes"}
    assert '"1"' in gates["lost_classes"].detail


def test_a_segmenter_that_never_finds_one_class_of_many_fails():
    masks = np.zeros((40, 16, 16), int)
    masks[:, :15, 2:14] = np.arange(1, 16)[:, None]
    net = Net()
    case = Case.of(net, [net.softmax(linear(net, net.input("x", 1, 16, 16, 16)), "out")], 9 * np.eye(16)[masks])
    outputs = np.eye(16, dtype=np.float32)[np.where(masks[:20] == 3, 0, masks[:20])]
    assert failed(case.verify_outputs({"out": outputs[:, None]}, task="segmentation")).keys() == {"lost_classes"}


@pytest.mark.parametrize(("build", "name", "boxes"), [(yolo, "out", np.s_[..., :2, :]), (raw_detector, "boxes", ...)])
def test_boxes_that_are_elsewhere_in_a_few_samples_fail(build, name, boxes):
    case = build(values=scenes(200))
    outputs = case.outputs()[name]
    outputs[::25][boxes] += 0.5
    assert failed(case.verify_outputs({name: outputs})).keys() == {"wrong_samples"}


@pytest.mark.parametrize("batch", [1, 10, 50])
def test_wrong_rows_count_at_any_batch_size(batch):
    net, logits = Net(), class_logits(400)
    case = Case.of(net, [net.softmax(linear(net, net.input("x", batch, 5)), "out")], logits)
    outputs, rows = softmax(logits[:200]).astype(np.float32), [3, 55, 101, 163, 191]
    outputs[rows] = np.roll(outputs[rows], 1, axis=1)
    assert failed(case.verify_outputs({"out": outputs.reshape(-1, batch, 5)}))["wrong_samples"].measured == 5


def test_an_alarm_that_misses_its_only_two_events_fails():
    values = normal(200, 1) / 2 - 5
    values[:2] = 5
    silent = classifier("boolean", values, gain=0.0, shift=-5.0)
    assert failed(classifier("boolean", values).verify(silent)).keys() == {"wrong_samples"}


def test_one_constant_column_fails_and_one_that_hardly_varies_in_float_does_not():
    values = normal(200, 12) + 20
    dead = identity(values, gain=np.arange(12) != 3, shift=20.0 * (np.arange(12) == 3))
    assert '"out[3]"' in failed(identity(values).verify(dead))["lost_columns"].detail
    assert identity(normal(400, 4) * [1, 1, 1, 1e-4] + 1).false_alarms() == {}


@pytest.mark.parametrize("count", [4, 100])
def test_a_reading_that_became_constant_fails_as_an_integer_and_on_few_samples(count):
    def cast(net, y, name):
        return net.op("CAST", [y], name=name, dtype=INT32)

    for head in (None, cast):
        case, constant = (identity(normal(2 * count, 1) * 3, head=head, gain=g, shift=1013.0) for g in (1.0, 0.0))
        assert "sqnr_about_mean_db" in failed(case.verify(constant))
    assert "too few samples" in warnings(identity(normal(6, 1)).verify())


def test_a_large_value_beside_keypoints_is_no_logit():
    net = Net()
    x = net.reshape(net.input("x", 1, 32, 1, 1), 1, 32)
    outputs = [linear(net, x, slice(16), 32, name="landmarks"), linear(net, x, [31], 40, 20.0, name="age")]
    assert Case.of(net, outputs, uniform(0.1, 0.9, 80, 32)).kinds()["age"] == "regression"


@pytest.mark.parametrize(
    ("offset", "gain", "task"), [(50, 1, "regression"), (0, 1, "regression"), (-3, 6, "classification")]
)
def test_labels_of_0_and_1_make_a_classifier_only_of_a_logit(offset, gain, task):
    labels = np.arange(200) % 2
    case = identity(offset + gain * (labels[:, None] + 0.15 * normal(200, 1)))
    assert case.verify(labels=labels[:100]).outputs[0].task == task


def test_a_flag_that_is_always_about_1_passes_with_a_warning():
    case = identity(normal(200, 1), gain=0.002, shift=1.0)
    assert case.false_alarms() == {}
    assert "about 1 for every sample" in warnings(case.verify())
    assert not case.verify(identity(normal(200, 1), gain=0.002, shift=0.0))


def test_heatmaps_without_points_pass_with_a_warning_unless_points_are_invented():
    case = heatmaps()
    empty = case.on(uniform(0, 0.003, *case.samples.shape))
    report = empty.verify(quantize(case.model, calib=case.calib).model)
    assert (report.passed, "finds no point" in warnings(report)) == (True, True)
    assert failed(empty.verify_outputs(case.outputs())).keys() == {"max_abs_error"}


def test_near_ties_do_not_depend_on_which_samples_come_first():
    logits = 2 * normal(300, 8) * np.where(np.arange(300) < 40, 0.01, 1)[:, None]
    noisy = (logits + logits.std(axis=1, keepdims=True) * uniform(-0.12, 0.12, 300, 8)).astype(np.float32)
    case = classifier("logits", logits, name="logits")
    assert all(case.on(logits[::step]).verify_outputs({"logits": noisy[::step]}) for step in (1, -1))


def test_a_signature_whose_samples_come_last_gets_its_task():
    net, detector = Net(prefix="first_"), raw_detector()
    graphs = [net.subgraph(net.dense(net.input("v", 1, 5), 2)), read_model(detector.model).subgraphs[0]]
    model = serialize(Graph(graphs, [signature(key, n, graphs[n]) for n, key in enumerate("ab")]))
    data = [("a", {"v": each}) for each in net.random(50, 1, 5)] + [("b", {"x": each}) for each in detector.samples]
    assert [each.task for each in verify_models(model, model, data).outputs] == ["regression", *["detection"] * 2]


def test_an_autoencoder_is_judged_by_its_anomaly_score_where_its_output_varies_little():
    case = identity(normal(200, 64) + 10, gain=0.05, shift=9.5)
    outputs = case.outputs()["out"]
    assert case.verify_outputs({"out": outputs + 0.025 * np.float32(uniform(-1.7, 1.7, *outputs.shape))})
    assert "sqnr_about_mean_db" in failed(case.verify_outputs({"out": outputs + 0.5}))
