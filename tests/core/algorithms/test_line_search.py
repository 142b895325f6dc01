from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.algorithms.range_search.line_search import MOST_PROBES, line_search
from support.judging import quantized
from support.models import Net
from support.oracle import tensors, worst_sqnr


def costs(widest, symmetric=False, tails=0.1, keeps_top=False):
    group = SimpleNamespace(symmetric=symmetric)
    return SimpleNamespace(group=group, by_mse=lambda: widest, tails=(tails, tails), keeps_top=keeps_top)


def past(cliff, steepness=1.0):
    """Saturation that is free down to `cliff` at the high end."""
    return lambda interval: steepness * max(cliff / interval[1] - 1, 0) ** 3


@given(cliff=st.floats(6, 90), steepness=st.floats(1, 1e3), start=st.sampled_from([20.0, 100.0]))
def test_few_measurements_come_close_to_the_cheapest_range(cliff, steepness, start):
    saturation, asked = past(cliff, steepness), set()
    unit = 1e-2 / cliff**2

    def measured(interval):
        asked.add(interval)
        return saturation(interval)

    def cost(high):
        return unit * high**2 + saturation((0, high))

    _, high = line_search((0.0, start), costs((0.0, 100.0)), unit * start**2, measured, 0.05)
    assert len(asked) <= MOST_PROBES + 1
    assert cost(high) < 3 * min(map(cost, np.geomspace(1, 100, 400)))


def test_a_heavier_tail_stays_further_from_a_cliff():
    light, heavy = (
        line_search((0.0, 40.0), costs((0.0, 40.0), tails=tails), 1e-3, past(10, 1e6), 0.05)[1] for tails in (0, 1)
    )
    assert 10 < light < heavy < 20


def test_the_top_of_an_output_stays_although_clipping_it_is_free():
    low, high = line_search((-40.0, 40.0), costs((-40.0, 40.0), keeps_top=True), 1e-3, lambda _: 0.0, 0.05)
    assert -low < 40 == high


def test_a_small_gain_moves_nothing():
    arguments = (0.0, 12.0), costs((0.0, 12.0), tails=0), 1.0, past(10, 1e4)
    assert line_search(*arguments, 0.05)[1] < 12 == line_search(*arguments, 0.4)[1]


def test_a_symmetric_range_moves_as_a_whole_and_an_empty_one_stays():
    low, high = line_search((-40.0, 4.0), costs((-30.0, 3.0), symmetric=True), 1e-3, past(1), 0.05)
    assert -20 < low == pytest.approx(-10 * high)
    assert line_search((0.0, 0.0), costs((0.0, 0.0)), 1.0, past(1), 0.05) == (0, 0)


@pytest.mark.usefixtures("all_int8")
def test_best_drops_values_that_no_rule_knows_to_be_hidden():
    """The echo is large only where the deep tensor is positive, so the last ReLU hides all its negative values."""
    net = Net(1)
    deep = net.op("PRELU", [net.dense(net.input("x", 1, 32, 8), 16), np.full(16, 8.0)], name="deep")
    echo = net.dense(net.op("RELU", [deep]), 16, weights=8 * np.eye(16), bias=np.zeros(16))
    model = net.model(net.op("RELU", [net.add(deep, echo)]))
    calib, unseen = net.samples(64), net.samples(64)
    balanced, best = (quantized(model, calib, effort=effort).model for effort in ("balanced", "best"))
    assert tensors(best)["deep"].quantization.scale[0] < 0.3 * tensors(balanced)["deep"].quantization.scale[0]
    assert worst_sqnr(model, best, unseen) > worst_sqnr(model, balanced, unseen) + 5
