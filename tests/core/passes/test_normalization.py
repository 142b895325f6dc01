import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool import BudgetError, InputError, calibrate, verify_models
from fqtool.core.data.spec import Sample
from fqtool.core.graph.normalization import with_normalizations
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.passes.normalization import extract_normalizations
from support.judging import in_float, quantized, said
from support.models import Net
from support.oracle import interpret, sqnr_db
from support.paths import SHARED
from support.rewriting import assert_equal_in_float
from support.spellings import seeds, shapes, subtract
from support.tables import body, raw_features

FORMS = ["subtract", "divide", "reversed", "folded"]
OPTIONS = {"external_normalization": True, "fully_quantize": True}


def as_the_application_would(path, samples):
    (stored,) = json.loads(path.read_text())["inputs"]
    return {stored["name"]: (samples[stored["name"]] - np.float32(stored["mean"])) * np.float32(stored["scale"])}


@settings(max_examples=30)
@given(seeds, shapes, st.sampled_from(FORMS))
def test_the_constants_and_the_rest_are_equal_in_float(seed, shape, form):
    model, draw = raw_features(seed, shape, form)
    graph, samples = read_model(model).copy(), draw(8)
    found = extract_normalizations(graph, [Sample(0, (x,)) for x in samples["x"]])
    assert {op.kind for op in graph.operators()} == {"FULLY_CONNECTED"}
    assert_equal_in_float(model, serialize(with_normalizations(graph, found)), draw(4))


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("form", FORMS)
def test_the_model_holds_in_integers_alone_with_the_constants_in_its_file(tmp_path, form, effort):
    model, draw = raw_features(form=form)
    done, unseen = quantized(model, draw(200), output=tmp_path / "q.tflite", effort=effort, **OPTIONS), draw(64)
    assert not in_float(done.model)
    actual = interpret(done.model, as_the_application_would(tmp_path / "q.normalization.json", unseen))["last"]
    reached = sqnr_db(interpret(model, unseen)["last"], actual)
    assert reached > 24
    report = verify_models(model, done.model, unseen)
    assert report.passed
    assert report.outputs[0].sqnr_db == pytest.approx(reached, abs=0.1)
    assert not report.findings


def test_a_recipe_and_a_calibration_file_give_the_same_model(tmp_path):
    model, draw = raw_features(form="folded")
    calib = draw(64)
    done = quantized(model, calib, save_recipe=tmp_path / "r.toml", **OPTIONS)
    assert quantized(model, calibrate(model, calib=calib), recipe=tmp_path / "r.toml").model == done.model


def test_the_debug_model_takes_raw_samples_in_verify():
    model, draw = raw_features()
    debug = quantized(model, draw(200), enable_numeric_verify=True, **OPTIONS)
    assert verify_models(debug.model, data=draw(32)).outputs[0].sqnr_db > 24


def test_a_model_without_a_normalisation_is_refused():
    net = Net()
    with pytest.raises(InputError, match="found nothing to move"):
        quantized(net.model(body(net, net.input("x", 1, 8))), net.samples(200), **OPTIONS)


def test_the_constants_do_not_replace_another_file_of_the_run(tmp_path):
    model, draw = raw_features()
    with pytest.raises(InputError, match=r"q\.normalization\.json"):
        quantized(model, draw(8), output=tmp_path / "q", save_recipe=tmp_path / "q.normalization.json", **OPTIONS)
    assert not list(tmp_path.iterdir())


def test_a_model_that_takes_normalised_inputs_says_so_and_is_no_source(tmp_path, fqtool):
    model, draw = raw_features()
    quantized(model, output=tmp_path / "half.tflite", inference_type="float16", external_normalization=True)
    assert '"x" takes (x - mean) * scale' in fqtool("inspect", tmp_path / "half.tflite").stdout
    with pytest.raises(InputError, match="was made with --external-normalization"):
        quantized(tmp_path / "half.tflite", draw(8))


def test_the_constants_of_an_earlier_run_get_a_warning(tmp_path):
    model, draw = raw_features()
    for is_moved in (True, True, False):
        done = quantized(model, draw(8), output=tmp_path / "q.tflite", effort="fast", external_normalization=is_moved)
        assert ("q.normalization.json is from another run" in said(done)) != is_moved


def test_a_folded_normalisation_asks_for_samples():
    with pytest.raises(InputError, match="needs samples"):
        quantized(raw_features(form="folded")[0], inference_type="float16", external_normalization=True)


def scaled_features(scale, ending=lambda net, x: x, activation=0):
    net, units = Net(), np.logspace(-2, 3, 8, dtype=np.float32)
    scaled = net.mul(subtract(net, net.input("x", 1, 8), units), scale / units)
    net.operators[-1].options.fusedActivationFunction = activation
    return net.model(body(net, ending(net, scaled))), {"x": (net.random(200, 1, 8) + 1) * units}


@pytest.mark.parametrize("ending", [lambda net, x: x, lambda net, x: net.add(x, 0.5), lambda net, x: net.mul(x, 9.0)])
def test_a_feature_may_be_switched_off_with_a_scale_of_zero(ending):
    model, samples = scaled_features(np.float32([1, 1, 0, 1, 1, 1, 1, 0]), ending)
    done = quantized(model, samples, **OPTIONS)
    assert verify_models(model, done.model, samples).outputs[0].sqnr_db > 24
    assert "could not be moved" not in said(done)


def test_half_a_normalisation_gets_a_warning():
    assert "could not be moved" in said(quantized(*scaled_features(1, activation=1), effort="fast", **OPTIONS))


@pytest.mark.parametrize("is_raw", [True, False])
def test_a_missed_budget_names_the_flag_only_where_it_applies(is_raw):
    net = Net()
    model, draw = raw_features(form="folded") if is_raw else (net.model(body(net, net.input("x", 1, 8))), net.samples)
    with pytest.raises(BudgetError) as caught:
        quantized(model, draw(100), fully_quantize=True, min_sqnr=90, effort="fast")
    assert ("--external-normalization" in str(caught.value)) == is_raw
    assert len({repr(trial) for trial in caught.value.trials}) == len(caught.value.trials)


@pytest.mark.shared
def test_a_real_table_keeps_its_accuracy(tmp_path):
    folder = SHARED / "faults" / "tabular"
    quantized(folder / "model.tflite", folder / "train.csv", output=tmp_path / "q.tflite", target="micro", **OPTIONS)
    (name,) = (each["name"] for each in json.loads((tmp_path / "q.normalization.json").read_text())["inputs"])
    table = np.loadtxt(folder / "test.csv", np.float32, delimiter=",", skiprows=1)
    raw = {name: table[:, 1:-1]}

    def accuracy(model, samples):
        (scores,) = interpret(model, {"features": samples[name]}).values()
        return np.mean((scores.ravel() > 0.5) == table[:, -1])

    fed = as_the_application_would(tmp_path / "q.normalization.json", raw)
    assert accuracy(tmp_path / "q.tflite", fed) >= accuracy(folder / "model.tflite", raw) - 0.01 > 0.95
