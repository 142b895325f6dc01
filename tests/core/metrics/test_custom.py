"""`--metric`, `--min-metric` and `--max-metric`, as gates of `verify`."""

import shlex

import numpy as np
import pytest

from fqtool import InputError
from support.task_models import classifier, failed, identity, metrics, normal

CASE, SHIFTED = identity(normal(80, 3)), identity(normal(80, 3), shift=0.05)


def bias(original, quantized, labels):
    return np.mean(quantized["out"] - original["out"])


def test_a_function_gets_all_samples_and_the_labels():
    seen = []

    def kept(original, quantized, labels):
        seen.append((original["out"], quantized["out"], labels))
        return 1

    targets = normal(40, 2)
    assert metrics(CASE.verify(SHIFTED, metric=kept, labels=targets))["kept"] == 1
    wanted = CASE.outputs()["out"][:, 0], SHIFTED.outputs()["out"][:, 0], targets
    for found, expected in zip(*seen, wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_metric_from_a_file_is_reported_and_gated_only_on_request(tmp_path):
    (tmp_path / "own.py").write_text("def bias(a, b, labels):\n    return (b['out'] - a['out']).mean()\n")
    options = {"metric": f"{tmp_path / 'own.py'}:bias"}
    report = CASE.verify(SHIFTED, **options)
    assert (report.passed, metrics(report)["bias"]) == (True, pytest.approx(0.05))
    assert failed(CASE.verify(SHIFTED, max_metric="bias=0.01", **options)).keys() == {"bias"}


@pytest.mark.parametrize(
    "bound",
    [{"max_metric": "bias=0"}, {"min_metric": {"out:bias": 1}}, {"max_metric": ["Mean-Abs-Error=0.001"]}],
    ids=str,
)
def test_a_failed_gate_names_a_bound_that_passes(bound):
    (gate,) = failed(CASE.verify(SHIFTED, metric=bias, **bound)).values()
    flag, value = shlex.split(gate.detail.partition("would pass with --")[2])
    assert CASE.verify(SHIFTED, metric=bias, **{flag.replace("-", "_"): value}).passed


def test_a_bound_replaces_the_default_gate_on_its_own_side_only():
    flat = identity(normal(80, 3), gain=0.62)
    assert "sqnr_about_mean_db" in failed(CASE.verify(flat, max_metric="sqnr_about_mean_db=50"))
    assert "sqnr_about_mean_db" not in failed(CASE.verify(flat, min_metric="sqnr_about_mean_db=5"))


def test_a_bound_fails_on_nan_and_on_a_metric_that_was_not_measured():
    def broken(original, quantized, labels):
        return np.nan

    assert failed(CASE.verify(metric=broken, min_metric="broken=0")).keys() == {"broken"}
    assert "was not measured" in failed(classifier().verify(min_metric="mask_iou=0.9"))["mask_iou"].detail


def a_list(original, quantized, labels):
    return [1, [2, 3]]


def another_output(original, quantized, labels):
    return original["logits"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_metric": "agrement=0.9"}, 'Did you mean "agreement"'),
        ({"min_metric": "agreement=99"}, "a fraction"),
        ({"min_metric": "agreement"}, "NAME=NUMBER"),
        ({"max_metric": "kl=nan"}, "a finite number"),
        ({"max_metric": "ot:kl=1"}, 'no output "ot"'),
        ({"metric": a_list}, "return one number"),
        ({"metric": another_output}, "logits"),
        ({"metric": "absent.py:f"}, "absent.py"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        CASE.verify(**options)
