"""Weights that training rounded keep their integers, however the model says so."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool import quantize
from fqtool.core.graph.dtypes import INT8
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.values import real_constant
from support.judging import said
from support.models import Net


def paired(net, x, grid):
    stored = net.op("QUANTIZE", [x], dtype=INT8)
    stored.quantization = grid
    return net.op("DEQUANTIZE", [stored])


def on_grid(seed, limit, outputs=6):
    random = np.random.default_rng(seed)
    steps = random.integers(-limit, limit + 1, (outputs, 16))
    steps[:, 0] = limit * random.choice([-1, 1], outputs)
    steps[2:3] = 0  # A dead channel.
    return (steps * random.uniform(0.1, 0.4, (outputs, 1)) / limit).astype(np.float32)


def trained(weights, with_ranges=True):
    """A layer with those weights, and then one that training did not round."""
    net = Net()
    x = net.input("x", 1, 16)
    x = net.dense(paired(net, x, Quantization.of(0.03)) if with_ranges else x, len(weights), weights=weights)
    return net.model(net.dense(paired(net, x, Quantization.of(0.03)) if with_ranges else x, 4)), net.samples()


def first_weights(done):
    return next(op for op in read_model(done.model).operators() if op.kind == "FULLY_CONNECTED").inputs[1]


@given(st.integers(0, 2**16), st.sampled_from([7, 127]))
def test_tuning_keeps_them_and_they_get_their_bits(seed, limit):
    source, samples = trained(weights := on_grid(seed, limit))
    done = quantize(source, calib=samples)
    np.testing.assert_allclose(real_constant(first_weights(done)), weights, atol=1e-6)
    assert done.weights == ({"int4": 1, "int8": 1} if limit == 7 else {"int8": 2})
    assert "rounded again" not in said(done)


@pytest.mark.parametrize("options", [{"weight_bits": 8}, {"target": "ethos-u"}])
def test_eight_bits_hold_the_same_values(options):
    source, samples = trained(weights := on_grid(0, 7))
    done = quantize(source, calib=samples, **options)
    assert done.weights == {"int8": 2}
    np.testing.assert_allclose(real_constant(first_weights(done)), weights, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"weight_bits": 8}])
def test_a_saved_recipe_gives_the_same_bytes(options, tmp_path):
    source, samples = trained(on_grid(0, 7))
    done = quantize(source, calib=samples, save_recipe=tmp_path / "recipe.toml", **options)
    assert quantize(source, calib=samples, recipe=tmp_path / "recipe.toml").model == done.model


@pytest.mark.parametrize(
    ("limit", "options", "stored"),
    [(7, {"disable_per_channel": True}, "int8"), (7, {"target": "micro"}, "int8"), (127, {"weight_bits": 4}, "int4")],
)
def test_a_form_that_cannot_keep_them_gets_a_warning(limit, options, stored):
    source, samples = trained(on_grid(0, limit))
    done = quantize(source, calib=samples, **options)
    assert str(first_weights(done).dtype) == stored
    assert any(note.warning and "rounded again" in note.text for note in done.notes)


def test_a_layer_whose_gamma_is_zero_gets_no_warning():
    source, samples = trained(np.zeros((6, 16), np.float32))
    assert "rounded again" not in said(quantize(source, calib=samples))


def test_without_learned_ranges_they_are_ordinary_weights():
    source, samples = trained(on_grid(0, 7), with_ranges=False)
    assert quantize(source, calib=samples).weights == {"int8": 2}


def test_a_quantizer_before_a_transposition_counts():
    net, scale = Net(), np.linspace(0.01, 0.02, 6)
    rounded = paired(net, net.constant(net.random(16, 6, spread=0.2)), Quantization.of(scale, 0, 1))
    weights = net.op("TRANSPOSE", [rounded, [1, 0]], (6, 16))
    result = net.dense(paired(net, net.input("x", 1, 16), Quantization.of(0.03)), 6, weights=weights)
    assert first_weights(quantize(net.model(result), calib=net.samples())).quantization.scale == pytest.approx(scale)
