from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from fqtool import BudgetError, InputError
from fqtool.core.algorithms.budget.criteria import BudgetJudge
from fqtool.core.graph.writer import serialize
from support import spellings
from support.judging import in_float, quantized, said
from support.models import Net, small_cnn
from support.oracle import interpret, operators, sqnr_db, worst_sqnr
from support.paths import SHARED


def one_weak_spot():
    """Six layers, and in their middle a tensor whose signal rides on a large constant."""
    net = Net(1)
    x = net.input("x", 1, 16, 16)
    for _ in range(3):
        x = net.dense(x, 16, weights=np.linalg.qr(net.random(16, 16))[0])
    x = net.add(net.add(x, np.full(16, 300.0), name="lifted"), np.full(16, -300.0), name="lowered")
    for _ in range(3):
        x = net.dense(x, 16, weights=np.linalg.qr(net.random(16, 16))[0])
    return net.model(x), net


@pytest.mark.parametrize(
    "options", [{}, {"fully_quantize": True}, {"effort": "balanced"}, {"target": "micro"}], ids=str
)
def test_only_the_weak_spot_is_moved(options):
    model, net = one_weak_spot()
    calib, unseen = net.samples(64), net.samples(32)
    assert worst_sqnr(model, quantized(model, calib).model, unseen) < 15
    done = quantized(model, calib, min_sqnr=25, **options)
    assert worst_sqnr(model, done.model, unseen) > 25
    computed = [each for each in operators(done.model) if "QUANTIZE" not in each[0]]
    wider = "int16" if {"fully_quantize", "target"} & set(options) else "float32"  # XNNPACK takes no int16.
    assert computed == [*[("FULLY_CONNECTED", "int8")] * 3, *[("ADD", wider)] * 2, *[("FULLY_CONNECTED", "int8")] * 3]
    assert [(trial.met, trial.chosen) for trial in done.trials[:2]] == [(False, False), (True, True)]


def test_a_budget_that_is_met_already_moves_nothing():
    model, net = small_cnn()
    done = quantized(model, net.samples(64), min_sqnr=10)
    assert done.operators == quantized(model, net.samples(64)).operators
    assert len(done.trials) == 1


def largest_miss(original, quantized, labels):
    (name,) = original
    return np.abs(original[name] - quantized[name]).max()


@pytest.mark.parametrize(
    "budget", [{"min_metric": "sqnr_about_mean_db=25"}, {"metric": largest_miss, "max_metric": "largest_miss=0.3"}]
)
def test_a_budget_on_a_metric_holds_on_other_samples(budget):
    model, net = one_weak_spot()
    calib, unseen = net.samples(64), net.samples(32)
    done = quantized(model, calib, **budget)
    assert worst_sqnr(model, done.model, unseen) > 25
    assert [kind for kind, dtype in operators(done.model) if dtype == "float32"].count("ADD") == 2
    assert (done.trials[0].met, len(done.trials[0].metrics)) == (False, 1)


def test_a_metric_that_cannot_be_met_or_measured_writes_nothing(tmp_path):
    model, net = small_cnn()
    options = {"output": tmp_path / "int8.tflite", "effort": "fast", "fully_quantize": True}
    with pytest.raises(BudgetError, match="KL divergence"):
        quantized(model, net.samples(16), max_metric="kl=1e-20", **options)
    with pytest.raises(InputError, match='"mask_iou" is not measured'):
        quantized(model, net.samples(16), min_metric="mask_iou=0.9", **options)
    assert not list(tmp_path.iterdir())


def test_lucky_held_out_samples_do_not_hide_a_miss_on_the_others():
    net = Net(5)
    model, calib = net.model(net.dense(net.input("x", 1, 8), 4)), net.samples(30)
    real = BudgetJudge.__call__

    def lucky(judge, graph):
        verdict = real(judge, graph)
        held_out = len(judge._reference.samples) < 15
        return replace(verdict, sqnr_db=99.0, met=True, safely=True) if held_out else verdict

    with mock.patch.object(BudgetJudge, "__call__", lucky):
        done = quantized(model, calib, min_sqnr=55)
    assert not done.trials[0].met
    assert done.trials[0].sqnr_db < 55 < min(done.sqnr_db.values())


def test_a_budget_on_classes_warns_where_there_is_only_one():
    net = Net(6)
    x = net.input("x", 1, 8)
    regression = net.model(net.dense(x, 1, bias=np.full(1, 50.0)))
    assert "one class" in said(quantized(regression, net.samples(32), min_agreement=0.99))
    assert "one class" not in said(quantized(regression, net.samples(32), min_sqnr=10))
    classifier, net = one_weak_spot()
    assert "one class" not in said(quantized(classifier, net.samples(32), min_agreement=0.1))


def test_coarse_weights_are_widened_or_left_in_float():
    net = Net(2)
    model = net.model(net.dense(net.dense(net.input("x", 1, 8, 32), 32), 32))
    calib, unseen = net.samples(64), net.samples(16)
    widened = quantized(model, calib, mode="weight-only", weight_bits=4, min_sqnr=35)
    assert 35 < worst_sqnr(model, widened.model, unseen) < 55
    floated = quantized(model, calib, min_sqnr=55)
    assert worst_sqnr(model, floated.model, unseen) > 55
    assert in_float(floated.model)


def test_each_slice_of_an_output_is_held_to_the_budget():
    net = Net(3)
    x = net.input("x", 1, 16, 8)
    boxes, scores = net.dense(x, 4, weights=net.random(4, 8, spread=50)), net.op("LOGISTIC", [net.dense(x, 3)])
    model, unseen = net.model(net.concat([boxes, scores], name="y")), net.samples(16)
    done = quantized(model, net.samples(64), min_sqnr=25, fully_quantize=True, output_type="float32")
    expected, actual = (interpret(each, unseen)["y"][..., 4:] for each in (model, done.model))
    assert sqnr_db(expected, actual) > 25


def test_agreement_and_accuracy_budgets():
    model, net = one_weak_spot()
    calib = net.samples(64)
    classes = next(iter(interpret(model, calib).values())).argmax(-1).ravel()

    def agreement(done):
        return np.mean(next(iter(interpret(done.model, calib).values())).argmax(-1).ravel() == classes)

    assert agreement(quantized(model, calib)) < 0.8
    assert agreement(quantized(model, calib, min_agreement=0.9)) > 0.88


def test_labels_follow_their_samples():
    net = Net(4)
    lifted = net.add(net.dense(net.input("x", 1, 8), 4), np.full(4, 600.0))
    model, calib = net.model(net.add(lifted, np.full(4, -600.0), name="y")), net.samples(200)
    labels = interpret(model, calib)["y"].argmax(-1).ravel()
    done = quantized(model, calib, labels=labels, max_accuracy_drop=0.05)
    assert done.trials[0].accuracy_drop == pytest.approx(1 - done.trials[0].agreement)
    assert done.trials[0].accuracy_drop > 0.2
    assert np.mean(interpret(done.model, calib)["y"].argmax(-1).ravel() == labels) > 0.9


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_the_saved_recipe_makes_the_same_bytes(tmp_path, effort):
    model, net = one_weak_spot()
    calib = net.samples(64)
    done = quantized(model, calib, effort=effort, min_sqnr=25, save_recipe=tmp_path / "found.toml")
    assert quantized(model, calib, effort=None, recipe=tmp_path / "found.toml").model == done.model


@pytest.mark.parametrize(
    "options",
    [{"min_sqnr": 70, "fully_quantize": True}, {"min_sqnr": 150}, {"min_sqnr": 150, "target": "micro"}],
    ids=str,
)
def test_an_impossible_budget_names_the_best_figure(options):
    model, net = small_cnn()
    with pytest.raises(BudgetError, match=r"the best reached an SQNR of \d+\.\d dB") as raised:
        quantized(model, net.samples(24), **options)
    assert not any(trial.met for trial in raised.value.trials)


def test_the_command_prints_the_trade_off_and_exits_with_1(tmp_path, fqtool):
    model, net = one_weak_spot()
    (tmp_path / "m.tflite").write_bytes(model)
    np.savez(tmp_path / "c.npz", **net.samples(32))
    command = [
        "quantize",
        tmp_path / "m.tflite",
        "--calib",
        tmp_path / "c.npz",
        "--effort",
        "fast",
        "-o",
        tmp_path / "q",
    ]
    assert "met, chosen" in fqtool(*command, "--min-sqnr", 25).stdout
    before = (tmp_path / "q").read_bytes()
    failed = fqtool(*command, "--min-sqnr", 90, "--fully-quantize")
    assert (failed.returncode, (tmp_path / "q").read_bytes()) == (1, before)
    assert "missed" in failed.stdout
    assert "drop --fully-quantize" in failed.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_agreement": 95}, "a fraction from 0 to 1"),
        ({"min_sqnr": float("nan")}, "a number of decibels"),
        ({"max_accuracy_drop": 0.01}, "Give them with --labels"),
        ({"labels": [0] * 8}, "Add --max-accuracy-drop"),
        ({"labels": [0] * 5, "max_accuracy_drop": 0.01}, "5 labels"),
        ({"min_sqnr": 20, "max_samples": 1}, "others to judge on"),
    ],
    ids=str,
)
def test_bad_budgets_are_refused(options, message):
    model, net = small_cnn()
    with pytest.raises(InputError, match=message):
        quantized(model, net.samples(8), **options)


def test_labels_for_sequences_of_varying_length_are_refused():
    net = Net()
    model = net.model(net.dense(net.input("x", 1, -1, 4), 3))
    calib = [{"x": net.random(1, length, 4)} for length in range(2, 14)]
    with pytest.raises(InputError, match="set --min-agreement instead"):
        quantized(model, calib, labels=[0, 1] * 6, max_accuracy_drop=0.1)


def test_the_models_label_file_numbers_the_classes():
    net = Net()
    graph = net.graph(net.dense(net.input("x", 1, 4), 3))
    graph.files["labels.txt"] = b"zebra\nant\nmoth\n"
    done = quantized(serialize(graph), net.samples(12), labels=["zebra", "ant"] * 6, max_accuracy_drop=1.0)
    assert done.trials[0].met


def rms_norm(net, x):
    variance = net.add(net.mean(net.mul(x, x), len(x.shape) - 1, keep=True), 1e-6)
    return net.mul(x, net.op("RSQRT", [variance]))


def tokens_of_uneven_size(seed):
    """Two RMS norms, of which the first sees tokens whose sizes differ thirtyfold."""
    net = Net(seed)
    x = net.input("x", 1, 8, 32)
    for _ in range(2):
        x = net.dense(net.dense(rms_norm(net, x), 64, "relu"), 32)

    def draw(count):
        return {"x": net.random(count, 1, 8, 32) * np.logspace(-1.5, 0, 8, dtype="f")[:, None]}

    return net.model(x), draw


@pytest.mark.parametrize("seed", range(3))
def test_a_norm_moves_as_a_whole_and_the_weights_stay_integer(seed):
    model, draw = tokens_of_uneven_size(seed)
    calib = draw(64)
    done = quantized(model, calib, min_sqnr=28, mode="static")
    assert worst_sqnr(model, done.model, draw(32)) > 27
    assert "FULLY_CONNECTED" not in in_float(done.model)
    assert min(trial.sqnr_db for trial in done.trials) > done.trials[0].sqnr_db - 1
    assert len(done.model) < 1.15 * len(quantized(model, calib, mode="static").model)


def test_int16_inputs_are_the_last_resort_and_can_be_forbidden():
    net = Net()
    model = net.model(net.dense(net.add(net.input("x", 1, 16), -100.0), 8))
    calib = {"x": net.random(64, 1, 16) + 100}
    done = quantized(model, calib, min_sqnr=35, fully_quantize=True, effort="fast")
    assert worst_sqnr(model, done.model, {"x": net.random(32, 1, 16, spread=0.8) + 100}) > 33
    assert "the inputs are int16" in said(done)
    with pytest.raises(BudgetError):
        quantized(model, calib, min_sqnr=35, fully_quantize=True, effort="fast", input_type="int8")


@pytest.mark.parametrize("function", [spellings.softplus, spellings.selu])
def test_a_recipe_may_name_the_operators_of_a_rewrite(tmp_path, function):
    graph, net = spellings.among_neighbours(function, 1, (1, 4, 16), spread=3)
    model, calib = serialize(graph), net.samples(64)
    done = quantized(model, calib, min_sqnr=37, save_recipe=tmp_path / "found.toml")
    again = quantized(model, calib, recipe=tmp_path / "found.toml")
    assert len(done.trials) > 1
    assert again.model == done.model
    assert "matches nothing" not in said(again)


@pytest.mark.shared
def test_raw_features_meet_an_accuracy_budget_on_micro():
    model, table = (SHARED / "faults" / "tabular" / name for name in ("model.tflite", "train.csv"))
    done = quantized(model, table, labels=table, max_accuracy_drop=0.01, target="micro")
    assert in_float(done.model) == ["SUB", "MUL"]
