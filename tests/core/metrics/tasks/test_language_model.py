import numpy as np
import pytest

from fqtool.core.graph.dtypes import INT32
from support.models import Net
from support.task_models import TOKENS, Case, failed, gather, identity, language_model, metrics, normal, softmax


@pytest.mark.parametrize("head", ["logits", "softmax", "log-softmax"])
def test_scores_over_the_embedded_vocabulary_are_recognised(head):
    (task,) = language_model(head).tasks()
    assert (task.kind, task.reason) == ("language-model", "it scores each token of the vocabulary")


def test_hidden_states_and_sequences_of_floats_are_not_a_language_model():
    assert language_model(width=16).kinds() == identity(normal(8, TOKENS, 32)).kinds() == {"out": "regression"}


def test_a_score_for_each_position_is_not_a_language_model():
    net = Net()
    words = gather(net, net.constant(net.random(50, 8)), net.input("x", 1, 24, dtype=INT32))
    positions = gather(net, net.constant(net.random(24, 8)), net.constant([list(range(24))]))
    starts = net.reshape(net.dense(net.add(words, positions), 1), 1, 24, name="starts")
    assert Case.of(net, [starts], np.arange(96) % 50).kinds() == {"starts": "regression"}


@pytest.mark.parametrize("is_labelled", [False, True])
def test_metrics_match_their_definitions(is_labelled):
    case, other = language_model(), language_model(noise=0.1)
    ours, theirs = (softmax(each.outputs()["out"][:, 0]) for each in (case, other))
    following = case.samples[:, 0, ::-1] if is_labelled else case.samples[:, 0, 1:]

    def perplexity(chances):
        return np.exp(-np.log(np.take_along_axis(chances[:, : following.shape[1]], following[..., None], 2)).mean())

    expected = {
        "kl": (ours * np.log(ours / theirs)).sum(2).mean(),
        "agreement": np.mean(ours.argmax(2) == theirs.argmax(2)),
        "perplexity": perplexity(theirs),
        "float_perplexity": perplexity(ours),
    }
    found = metrics(case.verify(other, labels=following if is_labelled else None))
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("head", ["logits", "softmax"])
def test_sound_models_pass(head):
    assert language_model(head).false_alarms(tuned=head == "logits") == {}


@pytest.mark.parametrize("masked", [False, True])
def test_other_predictions_fail(masked):
    report = language_model(masked=masked).verify(language_model(masked=masked, noise=0.5))
    assert {"kl", "probability_sqnr_db"} <= failed(report).keys()
    assert metrics(report)["clear_agreement"] < 0.9
