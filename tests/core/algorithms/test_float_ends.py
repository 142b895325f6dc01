import numpy as np
import pytest

from fqtool import InputError, verify_models
from support import tables
from support.judging import in_float, quantized, said
from support.models import small_cnn
from support.oracle import interpret, operators, sqnr_db

HARD_ENDS = [tables.raw_features, tables.id_beside_features, tables.spectrum_before_log, tables.large_offset]


def sqnr_about_mean(model, done, samples):
    (expected,), (actual,) = (interpret(each, samples).values() for each in (model, done.model))
    return sqnr_db(expected - expected.mean(0), actual - expected.mean(0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", HARD_ENDS)
def test_a_hard_end_stays_in_float_and_the_layers_between_do_not(make, seed):
    model, draw = make(seed)
    done, unseen = quantized(model, draw(200)), draw(100)
    assert sqnr_about_mean(model, done, unseen) > 22
    assert operators(done.model).count(("FULLY_CONNECTED", "int8")) >= 2
    assert done.float_operators
    assert verify_models(model, done.model, unseen).passed


@pytest.mark.parametrize("seed", range(3))
def test_only_the_normalisation_of_raw_features_stays_in_float(seed):
    model, draw = tables.raw_features(seed)
    done = quantized(model, draw(200))
    assert in_float(done.model) == ["SUB", "MUL"]
    assert all("too coarse for the model's first operators" in each.reason for each in done.float_operators)


@pytest.mark.usefixtures("all_int8")
def test_a_sound_model_keeps_no_float_operator():
    model, net = small_cnn()
    assert not in_float(quantized(model, net.samples(64)).model)


@pytest.mark.parametrize(
    ("make", "remedy"),
    [(tables.raw_features, "add --external-normalization"), (tables.large_offset, "the application")],
)
def test_with_integers_alone_the_remedy_is_named(make, remedy):
    model, draw = make()
    done = quantized(model, draw(200), fully_quantize=True)
    assert not in_float(done.model)
    assert remedy in said(done)
    assert "drop --fully-quantize" in said(done)


def test_a_front_end_without_integer_kernels_is_refused_with_the_remedy():
    model, draw = tables.id_beside_features()
    with pytest.raises(InputError, match="compute them in the application"):
        quantized(model, draw(8), fully_quantize=True)


def test_an_integer_input_that_was_asked_for_is_not_followed_by_float():
    model, draw = tables.raw_features()
    done = quantized(model, draw(200), input_type="int8")
    assert not in_float(done.model)
    assert "leave the inputs and outputs float" in said(done)


@pytest.mark.parametrize("options", [{}, {"min_sqnr": 22}], ids=str)
def test_the_saved_recipe_makes_the_same_bytes(tmp_path, options):
    model, draw = tables.raw_features()
    calib = draw(200)
    done = quantized(model, calib, save_recipe=tmp_path / "r.toml", **options)
    again = quantized(model, calib, recipe=tmp_path / "r.toml")
    assert np.array_equal(*(interpret(each.model, calib)["last"] for each in (done, again)))
    assert again.model == done.model


def test_an_sqnr_that_an_offset_makes_easy_does_not_cost_the_task(tmp_path):
    model, draw = tables.large_offset()
    calib = draw(200)
    done = quantized(model, calib, min_sqnr=42, save_recipe=tmp_path / "r.toml")
    assert sqnr_about_mean(model, done, draw(100)) > 22
    assert quantized(model, calib, recipe=tmp_path / "r.toml").model == done.model
