"""--strip-names saves flash, and costs `verify` nothing."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from fqtool import InputError, quantize, verify_models
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support import transformers
from support.damage import anonymous, hot_channel
from support.models import Net, small_cnn
from support.oracle import interpret, parse
from support.tables import raw_features


def both(source, calib, **options):
    return (quantize(source, calib=calib, strip_names=strip, **options).model for strip in (False, True))


def cnn():
    source, net = small_cnn()
    return source, net.samples(), {}


def rebuilt_norms():
    return transformers.vision()[0], {"x": Net().random(32, 1, 8, 8, 3)}, {"fully_quantize": True}


def normalised():
    source, draw = raw_features()
    return source, draw(32), {"fully_quantize": True, "external_normalization": True}


def ruined():
    trap = hot_channel(0)
    return trap.model, trap.calib, {"effort": "fast", "fully_quantize": True}


@pytest.mark.parametrize("make", [cnn, rebuilt_norms, normalised, ruined])
def test_the_report_is_the_same(make):
    source, samples, options = make()
    named, stripped = (verify_models(source, model, samples) for model in both(source, samples, **options))
    assert stripped.quantized_bytes < named.quantized_bytes
    assert replace(stripped, quantized_bytes=named.quantized_bytes).to_dict() == named.to_dict()


def test_only_the_inputs_and_outputs_keep_their_names():
    source, samples, _ = cnn()
    named, stripped = both(source, samples)
    assert {tensor.name for tensor in parse(stripped).subgraphs[0].tensors} == {b"image", b"scores", b""}
    assert b"depthwise" not in stripped + zlib.decompress(read_model(stripped).metadata["fqtool"])
    assert np.array_equal(interpret(stripped, samples)["scores"], interpret(named, samples)["scores"])


def test_other_pairs_still_verify():
    source, samples, _ = cnn()
    named, stripped = both(source, samples)
    for pair in ((stripped, named), (named, stripped), (stripped, stripped)):
        assert min(tensor.sqnr_db for tensor in verify_models(*pair, samples).tensors) > 90
    assert verify_models(anonymous(source), stripped, samples, ignore_interface=True).passed
    graph = read_model(stripped).copy()
    del graph.metadata["fqtool"]
    assert verify_models(source, serialize(graph), samples).passed


def test_the_recipe_keeps_the_choice(tmp_path):
    source, samples, _ = cnn()
    stripped = quantize(source, calib=samples, strip_names=True, save_recipe=tmp_path / "r.toml").model
    assert quantize(source, calib=samples, recipe=tmp_path / "r.toml").model == stripped


def test_a_debug_model_needs_its_names():
    source, samples, _ = cnn()
    with pytest.raises(InputError, match="Drop --strip-names"):
        quantize(source, calib=samples, strip_names=True, enable_numeric_verify=True)
