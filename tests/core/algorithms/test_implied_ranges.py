import pytest

from support.judging import quantized, said
from support.oracle import tensors
from support.task_models import raw_detector, scenes

CASE = raw_detector(values=scenes() * [1, 1, 1, 1, 2, 2])  # Its logits reach down to -16.


def least_logit(done):
    parameters = tensors(done.model)["scores"].quantization
    return (-128 - parameters.zeroPoint[0]) * parameters.scale[0]


@pytest.mark.parametrize("options", [{}, {"effort": "fast", "task": "detection"}], ids=str)
def test_a_detectors_logits_are_quantized_near_its_thresholds(options):
    done = quantized(CASE.model, CASE.calib, output_type="int8", **options)
    assert "detection reads no more of it" in said(done)
    assert least_logit(done) == pytest.approx(-8, abs=0.05)


@pytest.mark.parametrize(
    "options", [{"effort": "fast"}, {"task": "regression"}, {"output_range": "scores=-20:"}], ids=str
)
def test_min_max_another_task_and_a_given_range_keep_lower_logits(options):
    done = quantized(CASE.model, CASE.calib, output_type="int8", **options)
    assert least_logit(done) < -9
    assert ("Add --task detection" in said(done)) == ("effort" in options)


def test_an_output_range_wins_over_the_range_in_a_saved_recipe(tmp_path):
    options = {"output_type": "int8", "recipe": tmp_path / "recipe.toml"}
    quantized(CASE.model, CASE.calib, save_recipe=options["recipe"])
    assert least_logit(quantized(CASE.model, CASE.calib, output_range="scores=-2:2", **options)) > -2.1
