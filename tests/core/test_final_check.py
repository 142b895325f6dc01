"""The figures that `quantize` reports, and what it records of the tasks."""

from unittest import mock

import numpy as np
import pytest

from fqtool.core import pipeline
from support.judging import quantized, said
from support.models import Net, small_cnn
from support.oracle import interpret, sqnr_db, worst_sqnr
from support.task_models import identity, normal, raw_detector


def test_the_figures_are_those_of_samples_that_tuning_did_not_get():
    model, net = small_cnn()
    calib = net.samples(60)["image"]
    with mock.patch.object(pipeline, "Tuner", wraps=pipeline.Tuner) as tuner:
        done = quantized(model, calib)
    tuned_on = {sample.values[0].tobytes() for sample in tuner.call_args.args[0].samples}
    others = {"image": np.stack([each for each in calib if each.tobytes() not in tuned_on])}
    expected, actual = (interpret(each, others)["scores"] for each in (model, done.model))
    assert (done.held_out, done.checked_samples, len(expected)) == (True, 12, 12)
    assert done.sqnr_db["scores"] == pytest.approx(sqnr_db(expected, actual), abs=1e-3)
    (task,) = done.tasks
    assert (task.outputs, task.task) == (("scores",), "classification")
    assert task.metrics["probability_error"] == pytest.approx(np.abs(expected - actual).sum(-1).mean() / 2, rel=1e-3)


def test_the_figure_is_honest_where_weights_can_fit_the_samples():
    """A layer with more inputs than there are samples can cancel any error on those that it is fitted to."""
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 256), 64, name="y"))
    calib, unseen = net.samples(40), net.samples(200)
    done = quantized(model, calib, mode="weight-only", weight_bits=4)
    assert done.sqnr_db["y"] == pytest.approx(worst_sqnr(model, done.model, unseen), abs=1)


@pytest.mark.parametrize(("count", "effort"), [(19, "balanced"), (60, "fast")])
def test_nothing_is_held_out_of_few_samples_or_of_min_max(count, effort):
    model, net = small_cnn()
    done = quantized(model, net.samples(count), effort=effort)
    assert (done.held_out, done.checked_samples) == (False, min(count, 32))


def test_a_reading_that_became_constant_gets_a_warning_despite_its_sqnr():
    case = identity(normal(128, 1) * 0.1, shift=1013)
    done = quantized(case.model, case.calib)
    assert done.sqnr_db["out"] > 50
    assert "RUINED: SQNR about the mean" in said(done)


@pytest.mark.parametrize(
    "options", [{}, {"task": "regression"}, {"min_sqnr": 10}, {"max_metric": "score_error=0.1"}], ids=str
)
def test_a_saved_recipe_repeats_a_run_with_tasks(options, tmp_path):
    case, recipe = raw_detector(), tmp_path / "recipe.toml"
    first = quantized(case.model, case.calib, save_recipe=recipe, **options)
    assert quantized(case.model, case.calib, recipe=recipe).model == first.model
