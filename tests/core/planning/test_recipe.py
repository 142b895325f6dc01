"""Recipes and the options that they stand for."""

import numpy as np
import pytest

from fqtool import InputError
from support.judging import both_efforts, holds, in_float, quantized, said
from support.models import small_cnn
from support.oracle import tensors

pytestmark = pytest.mark.usefixtures("all_int8")

MODEL, NET = small_cnn()
SAMPLES = NET.samples(16)


@pytest.fixture
def recipe(tmp_path):
    def write(text):
        (tmp_path / "recipe.toml").write_text(f"version = 1\n{text}", "utf-8")
        return tmp_path / "recipe.toml"

    return write


@pytest.mark.parametrize(
    "options",
    [
        {"effort": "balanced"},
        {"fully_quantize": True, "disable_per_channel": True, "target": "micro"},
        {"inference_type": "int16", "keep_float": ["SOFTMAX", "^dep"], "input_type": "int16"},
        {"output_range": {"scores": (-float("inf"), 0.3)}, "weight_bits": 4},
        {"mode": "dynamic"},
        {"min_sqnr": 42},
    ],
    ids=str,
)
def test_a_saved_recipe_gives_the_same_bytes(options, tmp_path):
    first = quantized(MODEL, SAMPLES, save_recipe=tmp_path / "r.toml", **options)
    again = quantized(MODEL, SAMPLES, recipe=tmp_path / "r.toml", effort=None)
    assert (again.model, again.recipe) == (first.model, first.recipe)


def test_later_rules_win_and_options_win_over_the_file(recipe):
    rules = '[[rule]]\nop = "conv_2d"\ntype = "float32"\n[[rule]]\nname = "^stem$"\ntype = "int16"'
    path = recipe(f'inference-type = "int16"\n{rules}')
    done = holds(MODEL, SAMPLES, 30, recipe=path, inference_type="int8")
    assert done.operators == {"int16": 1, "float32": 1, "int8": 5}
    assert [each.name for each in done.float_operators] == ["project"]


def test_rules_set_granularity_and_bits(recipe):
    path = recipe('[[rule]]\nname = "stem"\ngranularity = "tensor"\n[[rule]]\ntensors = ["project"]\nweight-bits = 4')
    found = tensors(holds(MODEL, SAMPLES, 20, recipe=path).model)
    assert [len(found[f"{name}/weights"].quantization.scale) for name in ("stem", "project")] == [1, 16]
    assert found["project/weights"].type == 17


@both_efforts
def test_a_fixed_range_holds_for_layers_and_inputs(recipe, effort):
    path = recipe('[[rule]]\nname = "^stem$"\nrange = [0, 2.55]\n[[rule]]\nname = "image"\nrange = [-12.8, 12.7]')
    found = tensors(quantized(MODEL, SAMPLES, recipe=path, fully_quantize=True, effort=effort).model)
    assert [found[name].quantization.scale[0] for name in ("stem", "image")] == pytest.approx([0.01, 0.1])


def test_ranges_for_everything_replace_calibration(recipe):
    done = quantized(MODEL, recipe=recipe("[[rule]]\nrange = [-6, 6]"), fully_quantize=True)
    assert not in_float(done.model)


@pytest.mark.parametrize("kind", ["dynamic", "weight-only", "float16"])
def test_a_layer_may_compute_in_float_with_small_weights(recipe, kind):
    done = holds(MODEL, SAMPLES, 30, recipe=recipe(f'[[rule]]\nname = "stem"\ntype = "{kind}"'))
    assert in_float(done.model) == ["CONV_2D"]
    assert tensors(done.model)["stem/weights"].type == (1 if kind == "float16" else 9)


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "recipe.toml").touch()
    with pytest.raises(InputError, match="is empty"):
        quantized(MODEL, SAMPLES, recipe=tmp_path / "recipe.toml")


def test_a_rule_that_matches_nothing_is_reported(recipe):
    assert "matches nothing" in said(quantized(MODEL, SAMPLES, recipe=recipe('[[rule]]\nname = "x9"\ntype = "int16"')))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('inferense-type = "int8"', 'Did you mean "inference-type"'),
        ('mode = "dinamic"', "dynamic"),
        ('[[rule]]\nop = "CONV2D"', 'Did you mean "CONV_2D"'),
        ('[[rule]]\nname = "("', "not a regular expression"),
        ('[[rule]]\nname = ""', "a pattern"),
        ("[[rule]]\nrange = [2, 1]", "the lower first"),
        ('[[rule]]\ntype = "int8"\nkeep-float = true', "both"),
        ('mode = "dynamic"\nfully-quantize = true', "computes in float"),
        ('target = "micro"\n[[rule]]\ntype = "float16"', "cannot run float16"),
        ("output-range = { score = [0, 1] }", 'Did you mean "scores"'),
    ],
)
def test_a_wrong_recipe_is_refused_by_name(recipe, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        quantized(MODEL, SAMPLES, recipe=recipe(text))
    assert "recipe.toml" in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "kept"),
    [("conv_2d", ["stem", "project"]), ("sum", ["sum"]), ("^(pool|su)", ["sum", "pooled"])],
)
def test_keep_float_takes_an_operator_a_name_or_a_pattern(given, kept):
    assert [each.name for each in quantized(MODEL, SAMPLES, keep_float=given).float_operators] == kept


def test_options_may_be_numpy_scalars_and_any_iterable():
    plain = quantized(MODEL, SAMPLES, weight_bits=4, disable_per_channel=True, keep_float=["sum"])
    odd = quantized(MODEL, SAMPLES, weight_bits=np.int64(4), disable_per_channel=np.True_, keep_float={"sum": 1})
    assert (odd.model, odd.recipe) == (plain.model, plain.recipe)


@pytest.mark.parametrize("given", ["", " ", ["SOFTMAX", ""]])
def test_an_empty_keep_float_is_refused(given):
    with pytest.raises(InputError, match="--keep-float is empty"):
        quantized(MODEL, SAMPLES, keep_float=given)


def test_none_is_an_open_end_of_an_output_range():
    for ends, text in (((None, 0.3), "scores=:0.3"), ((0.1, None), "scores=0.1:")):
        from_pair, from_text = (quantized(MODEL, SAMPLES, output_range=each) for each in ({"scores": ends}, text))
        assert from_pair.model == from_text.model
    with pytest.raises(InputError, match="with None for an open end"):
        quantized(MODEL, SAMPLES, output_range={"scores": 0.3})
