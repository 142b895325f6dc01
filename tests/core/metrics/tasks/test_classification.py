import numpy as np
import pytest

from support.models import Net
from support.task_models import (
    HEADS,
    Case,
    alarm,
    class_logits,
    classifier,
    failed,
    identity,
    landmarks,
    linear,
    metrics,
    normal,
    sigmoid,
    softmax,
    warnings,
)

REASONS = {
    "softmax": "it is a softmax",
    "log-softmax": "it is a softmax",
    "logits": "one value of each row stands out",
    "class": "it holds class numbers or truth values",
    "class + 1": "it holds class numbers or truth values",
    "float class": "it holds class numbers or truth values",
    "boolean": "it holds class numbers or truth values",
}


def multi_label(**changes):
    """Label 0 is in every other sample, and label 7 in half of those, always with a lower score."""
    logits = normal(200, 8) * 0.3 - 6
    logits[::2, 0], logits[::4, 7] = 6, 1
    return classifier("sigmoid", logits, **changes)


@pytest.mark.parametrize("head", REASONS)
def test_each_form_is_recognised(head):
    (task,) = classifier(head).tasks()
    assert (task.kind, task.reason) == ("classification", REASONS[head])


def test_sigmoids_are_classes_only_if_single_or_near_0_and_1():
    assert alarm("sigmoid").kinds() == multi_label().kinds() == {"out": "classification"}
    assert classifier("sigmoid", normal(40, 4)).kinds() == {"out": "regression"}


def test_plain_values_are_logits_only_if_named_so():
    assert identity(normal(64, 6)).kinds() == {"out": "regression"}
    (task,) = identity(normal(64, 6), "logits").tasks()
    assert (task.kind, task.reason, task.keeps_sqnr) == ("classification", "its name says so", True)


def with_names(widths, file="labels.txt"):
    net = Net()
    x = net.input("x", 1, 4)
    heads = [HEADS["softmax" if n > 1 else "sigmoid"](net, linear(net, x, slice(n)), k) for k, n in widths.items()]
    case = Case.of(net, heads, normal(16, 4), {file: b"left\nright\n"})
    return {task.output.name: task.class_names for task in case.tasks()}


def test_two_listed_names_go_to_a_single_value_only_if_no_other_output_could_have_them():
    names = ("left", "right")
    assert with_names({"side": 1, "kind": 3}) == {"side": names, "kind": ()}
    assert with_names({"side": 2, "flag": 1}) == {"side": names, "flag": ()}
    assert with_names({"side": 1, "flag": 1}) == {"side": (), "flag": ()}
    assert with_names({"side": 1, "flag": 1}, "side.txt") == {"side": names, "flag": ()}


def test_metrics_match_their_definitions():
    case, other = classifier("logits"), classifier("logits", gain=0.8, shift=[0, 3, 0, 0, 0])
    ours, theirs = (softmax(each.outputs()["out"][:, 0]) for each in (case, other))
    wanted, got, labels = ours.argmax(1), theirs.argmax(1), np.arange(100) % 5
    logits = case.samples[:, 0]
    is_clear = logits.max(1) - logits[np.arange(100), got] > 0.1 * np.ptp(logits[:32], axis=1).mean()
    expected = {
        "agreement": np.mean(wanted == got),
        "clear_agreement": 1 - is_clear.mean(),
        "worst_class_agreement": min(np.mean(got[wanted == n] == n) for n in range(5)),
        "kl": (ours * np.log(ours / theirs)).sum(1).mean(),
        "probability_error": np.abs(ours - theirs).sum(1).mean() / 2,
        "probability_sqnr_db": 10 * np.log10(np.square(ours - 0.2).sum() / np.square(ours - theirs).sum()),
        "accuracy": np.mean(got == labels),
        "float_accuracy": 1,
        "accuracy_drop": np.mean(got != labels),
        "worst_recall": min(np.mean(got[labels == n] == n) for n in range(5)),
    }
    found = metrics(case.verify(other, labels=labels))
    assert expected["agreement"] < expected["clear_agreement"] < 1
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_divergence_of_sigmoids_adds_up_over_the_labels(width):
    case, other = (classifier("sigmoid", normal(40, width), shift=shift) for shift in (0, 0.5))
    p, q = sigmoid(case.samples), sigmoid(case.samples + 0.5)
    expected = (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))).sum() / 20
    assert metrics(case.verify(other, task="classification"))["kl"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("head", ["softmax", "logits", "class", "class + 1", "boolean"])
def test_sound_models_pass_although_near_ties_change(head):
    assert classifier(head).false_alarms(tuned=head in ("softmax", "class")) == {}


def test_near_ties_lower_the_agreement_and_fail_no_gate():
    report = classifier().verify(classifier(shift=[-0.01, 0, 0, 0, 0]))
    assert report.passed
    assert (metrics(report)["agreement"], metrics(report)["clear_agreement"]) == (0.9, 1)


@pytest.mark.parametrize("flag", ["sigmoid", "logits"])
def test_a_near_constant_presence_flag_passes(flag):
    case = landmarks(flag=flag)
    assert case.kinds()["flag"] == "classification"
    assert case.false_alarms(tuned=flag == "sigmoid") == {}


@pytest.mark.parametrize(("head", "width"), [("sigmoid", 1), ("sigmoid", 4), ("boolean", 1)])
def test_only_negatives_pass_with_a_warning(head, width):
    case = classifier(head, normal(120, width) * 0.5 - 9)
    assert case.false_alarms(tuned=width > 1) == {}
    assert "for every sample" in warnings(case.verify())


def test_class_numbers_off_by_one_fail():
    assert {"clear_agreement", "lost_classes"} <= failed(classifier("class").verify(classifier("class + 1"))).keys()


@pytest.mark.parametrize("head", ["boolean", "sigmoid"])
def test_an_alarm_that_never_fires_fails(head):
    assert '"1"' in failed(alarm(head).verify(alarm(head, shift=-20)))["lost_classes"].detail


def test_a_label_that_never_fires_fails_although_it_was_never_the_top_one():
    assert multi_label().false_alarms(tuned=False) == {}
    gates = failed(multi_label().verify(multi_label(shift=[0] * 7 + [-2])))
    assert 'classes "7"' in gates["lost_classes"].detail


def test_a_few_wholly_wrong_samples_fail():
    case = classifier()
    scores = case.outputs()["out"]
    scores[[3, 44, 77]] = np.roll(scores[[3, 44, 77]], 1, axis=-1)
    report = case.verify_outputs({"out": scores})
    assert failed(report).keys() == {"wrong_samples"}
    assert metrics(report)["wrong_samples"] == 3


def test_an_accuracy_loss_fails_with_labels_even_among_near_ties():
    case, other = classifier(), classifier(shift=[-0.01, 0, 0, 0, 0])
    assert failed(case.verify(other, labels=np.arange(100) % 5)).keys() == {"accuracy_drop"}


def test_masked_logits_do_not_make_every_change_a_near_tie():
    mask = [0, 0, 0, 0, 0, -1e9]
    logits = np.column_stack([class_logits(), np.zeros(200)])
    case = identity(logits, "logits", shift=mask)
    scores = case.outputs()["logits"]
    scores[1:20:2, :, :5] = np.roll(scores[1:20:2, :, :5], 1, axis=-1)
    assert failed(case.verify_outputs({"logits": scores}))["clear_agreement"].measured == pytest.approx(0.9)
