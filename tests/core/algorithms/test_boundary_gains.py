import numpy as np
import pytest
from hypothesis import given, settings

from fqtool import verify_models
from support.judging import quantized, said
from support.models import Net
from support.networks import layer_norm
from support.oracle import partitions, worst_sqnr
from support.spellings import seeds


def block(outlier, seed=0):
    """A feed-forward block whose first hidden channel is that many times the others, and counts no more."""
    net, sizes = Net(seed), np.array([outlier] + [1.0] * 31, np.float32)
    x = net.input("x", 1, 8, 16)
    wide = net.dense(layer_norm(net, x), 32, weights=net.random(32, 16, spread=0.25) * sizes[:, None], name="wide")
    hidden = net.op("GELU", [wide], options="GeluOptions")
    return net.model(net.add(x, net.dense(hidden, 16, weights=net.random(16, 32, spread=0.3) / sizes))), net


@settings(max_examples=4)
@given(seeds)
def test_an_outlier_channel_beside_a_float_operator_costs_little(seed):
    model, net = block(60.0, seed)
    calib, unseen = net.samples(64), net.samples(32)
    done, plain = (quantized(model, calib, rewrites=each) for each in (True, False))
    assert "a gain for each channel" in said(done)
    assert (partitions(done.model), done.delegation.outside) == (1, {})
    assert worst_sqnr(model, done.model, unseen) > max(worst_sqnr(model, plain.model, unseen) + 10, 30)
    report = verify_models(model, done.model, unseen)
    assert (report.passed, report.findings, report.matched.unmatched) == (True, (), ())
    assert min(tensor.sqnr_db for tensor in report.tensors) > 25


@pytest.mark.parametrize(("outlier", "options"), [(1.0, {}), (60.0, {"fully_quantize": True})], ids=str)
def test_even_channels_and_all_integer_models_get_no_gains(outlier, options):
    model, net = block(outlier)
    assert "a gain for each channel" not in said(quantized(model, net.samples(64), **options))


@pytest.mark.parametrize("options", [{}, {"min_sqnr": 41}], ids=str)
def test_the_recipe_gives_the_same_bytes(options, tmp_path):
    model, net = block(60.0)
    calib = net.samples(64)
    done = quantized(model, calib, save_recipe=tmp_path / "r.toml", **options)
    assert quantized(model, calib, recipe=tmp_path / "r.toml").model == done.model
