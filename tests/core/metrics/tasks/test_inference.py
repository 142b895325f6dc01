import numpy as np
import pytest

from fqtool import InputError, quantize
from fqtool.core.base.choices import TaskKind
from fqtool.core.graph.dtypes import INT32
from support.models import Net
from support.task_models import HEADS, Case, classifier, identity, linear, normal, raw_detector, ssd


def two_heads():
    net = Net()
    x = net.input("x", 1, 12)
    return Case.of(net, [net.softmax(linear(net, x), "scores"), linear(net, x, gain=2, name="values")], normal(40, 12))


@pytest.mark.parametrize(
    ("declared", "scores", "values"),
    [
        (None, "classification", "regression"),
        ("auto", "classification", "regression"),
        ("classification", "classification", "regression"),
        ("embedding", "classification", "embedding"),
        ("regression", "regression", "regression"),
        ("values=classification", "classification", "classification"),
        ({"values": "keypoints"}, "classification", "keypoints"),
        (["scores=auto", "regression"], "classification", "regression"),
        (["values=keypoints", "values=embedding"], "classification", "embedding"),
        (["scores=language-model", "embedding"], "language-model", "embedding"),
    ],
    ids=str,
)
def test_a_declared_kind_goes_to_the_outputs_that_it_fits_best(declared, scores, values):
    assert two_heads().kinds(declared) == {"scores": scores, "values": values}


def test_only_what_was_declared_says_so():
    found = [(task.is_declared, task.reason) for task in two_heads().tasks("embedding")]
    assert found == [(False, "it is a softmax"), (True, "--task says so")]


@pytest.mark.parametrize("build", [raw_detector, ssd])
def test_naming_one_output_of_a_detector_declares_them_all(build):
    (task,) = build().tasks("scores=detection")
    assert task.is_declared


def test_the_rest_of_a_detector_is_inferred_again_when_one_output_is_taken_from_it():
    assert raw_detector().kinds("scores=regression") == {"boxes": "regression", "scores": "regression"}


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("clasification", "classification"),
        ("scores=", "--task"),
        ("scroes=embedding", 'scroes.*"scores"'),
        ("values=segmentation", r'"values" of shape \[1, 12\] cannot be read as segmentation'),
        ("segmentation", "no output of .* can be read as segmentation"),
    ],
)
def test_both_commands_refuse_a_bad_declaration(declared, message):
    case = two_heads()
    with pytest.raises(InputError, match=message):
        case.verify(task=declared)
    with pytest.raises(InputError, match=message):
        quantize(case.model, calib=case.calib, task=declared)


def test_verify_reads_the_task_that_quantize_was_given_unless_it_is_given_another():
    case = classifier()
    model = quantize(case.model, calib=case.calib, task="embedding", effort="fast").model
    found = [case.verify(model, task=task).outputs[0].task for task in (None, "auto", "regression")]
    assert found == ["embedding", "classification", "regression"]


def _reshaped(*shape):
    return lambda net, y, name: net.reshape(y, *shape, name=name)


ODD_OUTPUTS = {
    "scalar": (1, _reshaped()),
    "vector": (6, _reshaped(6)),
    "one value": (1, None),
    "rows": (24, _reshaped(4, 6)),
    "sequence": (48, _reshaped(1, 8, 6)),
    "map": (72, _reshaped(1, 6, 6, 2)),
    "pooled": (6, _reshaped(1, 6, 1, 1)),
    "volume": (16, _reshaped(1, 2, 2, 2, 2)),
    "empty": (4, lambda net, y, name: net.op("SLICE", [y, [0, 0], [1, 0]], (1, 0), name=name)),
    "integers": (6, lambda net, y, name: net.op("CAST", [y], name=name, dtype=INT32)),
    "truth values": (6, HEADS["boolean"]),
    "infinite": (6, lambda net, y, name: net.add(y, [0, 0, 0, 0, 0, -np.inf], name=name)),
}


@pytest.mark.parametrize("odd", ODD_OUTPUTS)
def test_any_kind_on_any_output_is_refused_or_passes_the_model_against_itself(odd):
    width, head = ODD_OUTPUTS[odd]
    case, verdicts = identity(normal(20, width), head=head), {}
    for kind in TaskKind:
        try:
            case.tasks(kind)
        except InputError:
            continue
        verdicts[str(kind)] = [gate.title for gate in case.verify(task=kind).gates if not gate.passed]
    assert {"auto", "regression"} <= verdicts.keys()
    assert verdicts == {kind: ["Outputs compared"] * (odd == "empty") for kind in verdicts}


def test_a_task_flag_replaces_the_settings_tasks(tmp_path):
    (tmp_path / "fqtool.toml").write_text('task = "embedding"')
    reports = (classifier().verify(config=tmp_path / "fqtool.toml", task=each) for each in (None, "regression", "auto"))
    assert [each.outputs[0].task for each in reports] == ["embedding", "regression", "classification"]


def test_a_recorded_task_that_does_not_fit_is_named_as_the_cause():
    case = classifier()
    with pytest.raises(InputError, match=r'was quantized with --task "detection".*--task auto'):
        case.verify(quantize(case.model, mode="dynamic", task="detection").model)
