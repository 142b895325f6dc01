import math

import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.runtime.timeout import InvokeTimeout
from support.loops import counting_loop
from support.models import Net

X = [np.zeros((1, 4), np.float32)]


def test_a_small_loop_gets_seconds_and_a_large_model_hours():
    assert 5 <= InvokeTimeout(counting_loop()).seconds(X) < 6
    net = Net()
    gigabyte = net.input("weights", 16384, 16384)
    assert InvokeTimeout(net.graph(net.dense(net.input("x", 1, 16384), 16384, weights=gigabyte))).seconds(X) > 3600


def test_a_long_sequence_gets_more_time():
    assert InvokeTimeout(counting_loop()).seconds([np.zeros((100_000, 4), np.float32)]) > 3600


@pytest.mark.parametrize(("given", "seconds"), [("0", math.inf), ("0.5", 0.5), ("600", 600)])
def test_the_user_has_the_last_word(given, seconds, monkeypatch):
    monkeypatch.setenv("FQTOOL_TIMEOUT", given)
    assert InvokeTimeout(counting_loop()).seconds(X) == seconds


def test_a_bad_timeout_is_named(monkeypatch):
    monkeypatch.setenv("FQTOOL_TIMEOUT", "5m")
    with pytest.raises(InputError, match='FQTOOL_TIMEOUT is "5m"'):
        InvokeTimeout(counting_loop())
