"""Tuning takes every model that plain min/max takes."""

import pytest

from fqtool.core.graph.dtypes import DType
from support.judging import quantized, said
from support.models import Net


def rows_picked_by_value(net):
    x = net.input("x", 8, 4)
    wanted = net.op("GREATER", [net.mean(net.dense(x, 4), 1), 0.0], dtype=DType.BOOL)
    places = net.op("WHERE", [wanted], (1, 1), dtype=DType.INT64)
    picked = net.op("GATHER_ND", [x, places], (1, 4))
    result = net.dense(picked, 3)
    for tensor in (places, picked, result):
        tensor.shape_signature = (-1, tensor.shape[1])
    return result


def shapes_left_out(net):
    features = net.conv(net.input("x", 1, 4, 4, 3), 4, activation="relu")
    pooled = net.mean(features, 1, 2)
    hidden = net.dense(pooled, 5)
    result = net.dense(hidden, 2)
    features.shape = pooled.shape = hidden.shape = ()
    return result


def a_layer_that_reads_no_input(net):
    noise = net.op("RANDOM_STANDARD_NORMAL", [[1, 4]], (1, 4), "RandomOptions", seed=1, seed2=2)
    return net.add(net.dense(net.input("x", 1, 4), 3), net.dense(noise, 3))


def a_softmax_that_ignores_its_logits(net):
    return net.op("SOFTMAX", [net.dense(net.input("x", 1, 4), 3)], options="SoftmaxOptions", beta=0.0)


def layers_without_options(net):
    result = net.dense(net.mul(net.dense(net.input("x", 1, 4), 4), net.constant([1.0, 2.0, 3.0, 4.0])), 3)
    net.operators[0].options = net.operators[2].options = None
    return result


@pytest.mark.parametrize(
    "build",
    [
        rows_picked_by_value,
        shapes_left_out,
        a_layer_that_reads_no_input,
        a_softmax_that_ignores_its_logits,
        layers_without_options,
    ],
)
def test_balanced_does_at_least_as_well_as_fast(build, monkeypatch):
    monkeypatch.setenv("FQTOOL_WORKERS", "1")  # Each interpreter draws its own random numbers.
    net = Net()
    model, calib = net.model(build(net)), net.samples(19)  # Too few to hold any out, so both report on the same ones.
    fast, tuned = (quantized(model, calib, effort=effort) for effort in ("fast", "balanced"))
    assert sum(tuned.operators.values()) == sum(fast.operators.values())
    assert min(tuned.sqnr_db.values()) >= min(fast.sqnr_db.values()) or "cost SQNR on calibration" in said(tuned)
