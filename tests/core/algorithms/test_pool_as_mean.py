import numpy as np
import pytest

from fqtool import verify_models
from support.judging import quantized, said
from support.models import Net
from support.oracle import operators, worst_sqnr

pytestmark = pytest.mark.usefixtures("all_int8")


def pooled(side=16, offset=0.0):
    """Without an offset, the averages are far smaller than the values."""
    net = Net()
    x = net.conv(net.input("x", 1, 16, 16, 4), 8, 1, bias=np.full(8, offset))
    window = {"filterWidth": side, "filterHeight": side, "strideW": side, "strideH": side, "padding": 1}
    x = net.op("AVERAGE_POOL_2D", [x], (1, 16 // side, 16 // side, 8), "Pool2DOptions", **window)
    return net.model(net.conv(x, 4, 1, bias=np.zeros(4))), net


def kinds(done):
    return {kind for kind, _ in operators(done.model)}


@pytest.mark.parametrize("xnnpack", [True, False])
def test_small_averages_get_a_scale_of_their_own(xnnpack):
    model, net = pooled()
    calib, unseen = net.samples(64), net.samples(64)
    fast, tuned = (quantized(model, calib, effort=effort) for effort in ("fast", "balanced"))
    assert kinds(tuned) ^ kinds(fast) == {"MEAN", "AVERAGE_POOL_2D"}
    assert "as MEAN" in said(tuned)
    assert worst_sqnr(model, tuned.model, unseen, xnnpack) > worst_sqnr(model, fast.model, unseen, xnnpack) + 6
    report = verify_models(model, tuned.model, unseen)
    assert (report.passed, report.matched.unmatched) == (True, ())


@pytest.mark.micro
def test_the_mean_runs_on_micro():
    model, net = pooled()
    done = quantized(model, net.samples(64), fully_quantize=True, target="micro")
    assert "MEAN" in kinds(done)
    assert verify_models(model, done.model, net.samples(), kernels="micro", min_sqnr=25).passed


@pytest.mark.parametrize(
    ("form", "options"), [({"side": 8}, {}), ({"offset": 30.0}, {}), ({}, {"keep_float": "AVERAGE_POOL_2D"})], ids=str
)
def test_the_pool_stays_if_it_is_local_or_gains_little_or_has_a_rule(form, options):
    model, net = pooled(**form)
    assert "MEAN" not in kinds(quantized(model, net.samples(64), **options))
