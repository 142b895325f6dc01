"""The estimated cost of a range against the error measured on the values, and the ranges that it leads to."""

from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np
import pytest

from fqtool.core.algorithms.range_search.algorithm import RangeSearch
from fqtool.core.algorithms.range_search.costs import RangeCosts, estimate_costs
from fqtool.core.graph.dtypes import INT8
from fqtool.core.graph.writer import serialize
from fqtool.core.planning.plan import ActivationGroup
from support.candidates import min_max_candidate
from support.models import Net
from support.oracle import worst_sqnr

SAMPLES, ROWS, CHANNELS = 32, 2048, 4
SPACING = 2 ** (1 / 16)  # Of the candidate thresholds.
DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "laplace": lambda rng, shape: rng.laplace(size=shape),
    "skewed": lambda rng, shape: rng.gumbel(size=shape),
}
each_distribution = pytest.mark.parametrize("distribution", DRAWS)


@cache
def identity_layer(distribution, is_output=False):
    """Values, and the min/max candidate and the context of a layer whose result "y" holds them."""
    net = Net()
    y = net.dense(net.input("x", 1, ROWS, CHANNELS), CHANNELS, None, np.eye(CHANNELS), np.zeros(CHANNELS), "y")
    values = DRAWS[distribution](net.rng, (SAMPLES, 1, ROWS, CHANNELS)).astype(np.float32)
    output = y if is_output else net.dense(y, CHANNELS, None, np.eye(CHANNELS), np.zeros(CHANNELS))
    return values.astype(np.float64), *min_max_candidate(net.graph(output), values)


@cache
def estimated(distribution, key="y"):
    """The values, their costs, and the cost of a mean squared error of 1."""
    values, candidate, context = identity_layer(distribution)
    (costs,) = (each for each in estimate_costs(candidate, context) if each.group.tensors[0].key == key)
    return values, costs, context.sensitivity(candidate)[key].sum() * ROWS


def quantization_mse(values, low, high):
    step = (high - low) / 255
    return np.mean((low + step * np.rint((values.clip(low, high) - low) / step) - values) ** 2)


@each_distribution
def test_the_rounding_term_is_the_mse_of_the_min_max_range(distribution):
    values, costs, unit = estimated(distribution)
    expected = quantization_mse(values, values.min(), values.max())
    assert costs.rounding * np.ptp(values) ** 2 / unit == pytest.approx(expected, rel=0.005)
    assert unit == pytest.approx(1 / np.mean(values**2), rel=0.1)  # An output's costs are shares of its power.


@each_distribution
@pytest.mark.parametrize(("side", "sign"), [(0, -1), (1, 1)], ids=["low", "high"])
def test_the_clipping_term_is_the_mean_squared_excess_over_the_threshold(distribution, side, sign):
    values, costs, unit = estimated(distribution)
    excesses = (np.maximum(sign * values - end, 0) for end in costs.thresholds[side, ::8])
    mse, share = np.transpose([(np.mean(each**2), np.mean(each > 0)) for each in excesses])
    np.testing.assert_allclose(costs.clipping[side, ::8] / unit, mse, rtol=0.01, atol=1e-8)
    np.testing.assert_allclose(costs.clipped_share[side, ::8], share, rtol=0.05, atol=1e-5)


@pytest.mark.parametrize("side", [0, 1], ids=["low", "high"])
def test_the_extrapolated_term_integrates_an_exponential_tail_beyond_each_record(side):
    _, candidate, context = identity_layer("skewed")
    (_, costs, unit), stats = estimated("skewed"), context.channel_stats(candidate)["y"]
    ends, beyond = costs.thresholds[side, ::4], np.arange(0.005, 80, 0.01)
    records = stats.extremes[side][:, None] + stats.tail_width[side][:, None] * beyond
    integrals = [(np.maximum(records - end, 0) ** 2 * np.exp(-beyond)).sum() * 0.01 for end in ends]
    expected = np.array(integrals) / (SAMPLES + 1) / (ROWS * CHANNELS)
    np.testing.assert_allclose(costs.extrapolated[side, ::4] / unit, expected, rtol=1e-3, atol=1e-25)


def in_sample(costs):
    return replace(costs, extrapolated=np.zeros_like(costs.extrapolated))


@each_distribution
def test_without_extrapolation_the_range_by_mse_is_as_good_as_a_brute_force_search(distribution):
    values, costs, _ = estimated(distribution)
    ratios, values = np.linspace(0.6, 1, 9), values.astype(np.float32)
    errors = [quantization_mse(values, values.min() * a, values.max() * b) for a in ratios for b in ratios]
    assert quantization_mse(values, *in_sample(costs).by_mse()) < 1.01 * min(errors) < errors[-1]


@each_distribution
def test_extrapolation_widens_the_range_by_mse(distribution):
    _, costs, _ = estimated(distribution)
    assert np.ptp(costs.by_mse()) > np.ptp(in_sample(costs).by_mse())


def test_normal_values_are_clipped_at_the_known_optimum_for_8_bits():
    """The least of (2 a)^2 / (12 255^2) + 2 E[(x - a)^2; x > a], which is near 3.92 standard deviations."""
    ends, normal = np.arange(3, 5, 0.01), NormalDist()
    mse = [a**2 / 3 / 255**2 + 2 * ((1 + a**2) * normal.cdf(-a) - a * normal.pdf(a)) for a in ends]
    best = ends[np.argmin(mse)]
    assert in_sample(estimated("normal")[1]).by_mse() == pytest.approx((-best, best), rel=0.05)


def laplace_costs(bits, scales=(1, 1), symmetric=False):
    """Exact ones: for a Laplace distribution of scale b, E[(x - a)^2; x > a] = b^2 exp(-a / b)."""
    ends, b = np.tile(np.arange(0.01, 12, 0.02), (2, 1)), np.reshape(scales, (2, 1))
    group, tail = ActivationGroup([], (-12, 12), INT8, symmetric), np.exp(-ends / b)
    return RangeCosts(group, ends, 1 / 12 / 4**bits, b**2 * tail, np.zeros_like(ends), tail / 2)


@pytest.mark.parametrize(("bits", "best"), [(2, 2.83), (3, 3.89), (4, 5.03), (8, 9.89)])
def test_laplace_values_are_clipped_at_the_known_optimum(bits, best):
    """The root of a exp(a) = 3 * 4^bits."""
    assert laplace_costs(bits).by_mse() == pytest.approx((-best, best), abs=0.02)


def test_the_weight_applies_to_measured_clipping_and_not_to_the_extrapolated():
    costs = laplace_costs(2)
    assert costs.by_mse(16) == laplace_costs(4).by_mse()
    assert replace(costs, clipping=costs.extrapolated, extrapolated=costs.clipping).by_mse(16) == costs.by_mse()


def test_a_symmetric_range_pays_for_twice_its_longer_side():
    """With the short side free, the long one is at the root of a exp(a) = 1.5 * 4^bits."""
    _, high = laplace_costs(4, scales=(0.1, 1), symmetric=True).by_mse()
    assert high * np.exp(high) == pytest.approx(1.5 * 4**4, rel=0.02)


@each_distribution
@pytest.mark.parametrize("share", [1e-2, 1e-3])
def test_the_range_by_percentile_is_the_first_threshold_past_each_quantile(distribution, share):
    values, costs, _ = estimated(distribution)
    ratios = costs.by_percentile(share) / np.quantile(values, [share, 1 - share])
    assert 0.995 < ratios.min() <= ratios.max() < SPACING * 1.005


def test_the_range_by_percentile_is_never_wider_than_that_by_mse():
    costs = laplace_costs(2)
    assert costs.by_percentile(1e-4) == costs.by_mse()


def test_an_input_is_not_trimmed_for_a_small_gain():
    values, costs, _ = estimated("normal", "x")
    ratios = np.divide(costs.by_mse(), (values.min(), values.max()))
    assert ((ratios > 0.999) | (ratios <= 0.75)).all()


@each_distribution
def test_an_output_loses_its_low_tail_but_never_its_largest_values(distribution):
    values, candidate, context = identity_layer(distribution, is_output=True)
    (costs,) = (each for each in estimate_costs(candidate, context) if each.group.tensors[0].key == "y")
    for low, high in (in_sample(costs).by_mse(), costs.by_percentile(1e-2)):
        assert values.min() < low < 0.999 * values.max() < high


def test_the_interpreter_overrules_the_mse_for_outliers_that_no_output_depends_on():
    net = Net()
    hidden = net.dense(net.input("x", 1, 256, 4), 4, None, np.eye(4), np.zeros(4), "hidden")
    graph, values = net.graph(net.op("TANH", [hidden])), net.samples(16)["x"]
    values[:, 0, 0, 0] = net.rng.uniform(30, 60, 16) * np.resize([1, -1], 16)
    candidate, context = min_max_candidate(graph, values)
    ranges = {t.key: each.by_mse() for each in estimate_costs(candidate, context) for t in each.group.tensors}
    by_mse, judged = candidate.replanned(ranges=ranges), RangeSearch().apply(candidate, context)
    assert np.ptp(judged.ranges["hidden"]) < np.ptp(by_mse.ranges["hidden"]) / 4
    before, after = (worst_sqnr(serialize(graph), serialize(c.build().graph), {"x": values}) for c in (by_mse, judged))
    assert after > before + 10


def test_the_interpreter_overrules_the_mse_for_outliers_that_the_output_is_made_of():
    net = Net()
    hidden = net.dense(net.input("x", 1, 16384, 4), 4, None, np.eye(4), np.zeros(4), "hidden")
    first = net.op("SLICE", [hidden, [0, 0, 0], [1, 1, 4]], (1, 1, 4))
    graph, values = net.graph(net.dense(first, 4)), net.samples(16)["x"]
    values[:, 0, 0] = net.rng.uniform(5, 7, (16, 4))  # As in the class token of a vision transformer.
    candidate, context = min_max_candidate(graph, values)
    (by_mse,) = (each.by_mse() for each in estimate_costs(candidate, context) if hidden in each.group.tensors)
    assert by_mse[1] < RangeSearch().apply(candidate, context).ranges["hidden"][1]
