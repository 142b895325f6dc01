import numpy as np
import pytest

from fqtool.core.graph.dtypes import DType
from fqtool.core.metrics.tasks.scores import Form, InnerScores, class_rows, form_of, sigmoid, softmax
from support.task_models import classifier, identity, normal

FORMS = {
    "softmax": Form.SOFTMAX,
    "sigmoid": Form.SIGMOID,
    "log-softmax": Form.LOGITS,
    "logits": Form.LOGITS,
    "float class": Form.DECISIONS,
    "boolean": Form.DECISIONS,
}


@pytest.mark.parametrize("head", FORMS)
def test_the_form_follows_from_the_last_operator(head):
    examples = classifier(head).examples()
    assert form_of(examples, examples.outputs[0]) is FORMS[head]


def test_rows_that_add_up_to_one_are_a_softmax_whatever_computes_them():
    examples = identity(softmax(normal(20, 4))).examples()
    assert form_of(examples, examples.outputs[0]) is Form.SOFTMAX


def test_one_value_becomes_two_classes():
    assert class_rows(np.array([0.25]), Form.SIGMOID, -1).tolist() == [[0.75, 0.25]]
    assert class_rows(np.array([-2.0]), Form.LOGITS, -1).tolist() == [[0, -2]]


def test_huge_logits_do_not_overflow():
    logits = np.array([[-1e9, 1e9]], np.float32)
    with np.errstate(over="raise"):
        assert softmax(logits).tolist() == sigmoid(logits).round(6).tolist() == [[0, 1]]


@pytest.mark.parametrize("kind", ["GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"])
def test_inner_scores_pick_what_the_comparison_does(kind):
    case = identity(normal(40, 3), head=lambda net, y, name: net.op(kind, [y, 0.3], name=name, dtype=DType.BOOL))
    examples = case.examples()
    inner = InnerScores.of(examples, examples.outputs[0])
    picked = [inner.among(values).argmax(axis=1) for values in examples.results]
    np.testing.assert_array_equal(picked, case.outputs()["out"][:, 0])
