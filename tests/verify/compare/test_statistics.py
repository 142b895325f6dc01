from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.graph.dtypes import INT8
from fqtool.core.graph.metadata import Adjustment
from fqtool.core.graph.model import Quantization, Tensor
from fqtool.verify.compare.paired_run import SubgraphRun, errors_of
from fqtool.verify.compare.pairs import TensorPair
from fqtool.verify.compare.rewiring import DequantizedValues
from fqtool.verify.compare.statistics import MergeableHistogram


@given(st.lists(st.integers(-30, 30), min_size=1, max_size=5), st.integers(0, 99))
def test_histograms_of_the_parts_add_up_to_that_of_the_whole(exponents, seed):
    rng = np.random.default_rng(seed)
    parts = [(rng.standard_normal(50) * 2.0**exponent).astype(np.float32) for exponent in exponents]
    values = np.concatenate(parts).astype(np.float64)
    start, stop, counts = reduce(add, map(MergeableHistogram.of, parts)).cropped(64)
    assert len(counts) <= 64
    assert counts == np.histogram(values, np.linspace(start, stop, len(counts) + 1))[0].tolist()


@given(st.integers(0, 999), st.integers(1, 9), st.booleans(), st.booleans(), st.sampled_from([0.3, 3]))
def test_the_shortcut_to_the_steps_finds_the_largest(seed, channels, rescaled, trimmed, spread):
    rng = np.random.default_rng(seed)
    factors = rng.uniform(0.5, 2, channels).astype(np.float32) if rescaled else None
    adjustment = Adjustment(factors, trimmed=trimmed)
    tensor = Tensor("t", INT8, (7, channels), quantization=Quantization.of(0.05))
    pair = TensorPair("t", "t", tensor, tensor, None, 0, True, False, adjustment, Adjustment())
    local = (rng.standard_normal(tensor.shape) * spread).astype(np.float32)
    steps = adjustment.rescale(local) / 0.05
    stored = np.clip(np.round(steps + rng.normal(0, 2, steps.shape)), -128, 127).astype(np.int8)
    run = SubgraphRun({}, [pair], {pair: local}, DequantizedValues({pair: stored}), {pair: local})
    expected = np.abs(stored - (steps.clip(-128, 127) if trimmed else steps)).max()
    assert errors_of(pair, run, False).max_lsb == pytest.approx(expected, abs=0.01)


def test_values_that_are_not_finite_are_left_out():
    assert MergeableHistogram.of(np.float32([np.nan, np.inf, 1, -2])).counts.sum() == 2
    assert MergeableHistogram.of(np.float32([np.nan])) is None
