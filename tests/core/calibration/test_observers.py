"""The observers, run together on tensors whose values are known, against NumPy."""

from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pytest

from fqtool.core.calibration.channels import ChannelObserver
from fqtool.core.calibration.distributions import HistogramObserver, RowObserver
from fqtool.core.calibration.min_max import MinMaxObserver
from fqtool.core.calibration.observer import observe
from fqtool.core.data.spec import Sample
from fqtool.core.runtime.program import Runtime
from support.models import Net

SAMPLES, ROWS, CHANNELS = 37, 12, 5  # More samples than one batch, and so few rows that all count for the moments.
GAINS = np.float32([0.5, 1, 2, -4, 8])  # Powers of two, so that the products are exact.
each_tensor = pytest.mark.parametrize("key", ["x", "scaled", "y"])


def observed(values, workers=1, kept_values=1 << 16):
    """What each observer finds in x, scaled = x * GAINS and y = relu6(scaled), and those tensors' values."""
    net = Net()
    x = net.input("x", *values.shape[1:])
    scaled = net.mul(x, GAINS, name="scaled")
    y = net.op("RELU6", [scaled], name="y")
    graph, tensors = net.graph(y, net.softmax(scaled)), [x, scaled, y]
    min_max, channels = MinMaxObserver(graph, tensors), ChannelObserver(tensors)
    histograms, rows = HistogramObserver({x: (-2, 2), y: (0, 8)}, 16), RowObserver([scaled], len(values), kept_values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FQTOOL_WORKERS", str(workers))
        observe(graph, (Sample(0, (each,)) for each in values), Runtime(), min_max, channels, histograms, rows)
    return SimpleNamespace(
        values={"x": values, "scaled": values * GAINS, "y": (values * GAINS).clip(0, 6)},
        statistics=min_max.statistics,
        channels=channels.stats(),
        counts={tensor.key: counts for tensor, counts in histograms.counts.items()},
        rows={tensor.key: table for tensor, table in rows.rows().items()},
    )


def normal(rows=ROWS):
    return Net().random(SAMPLES, 1, rows, CHANNELS)


@pytest.fixture(scope="module")
def seen():
    return observed(normal())


@each_tensor
def test_min_max_spans_all_samples(seen, key):
    stats, values = seen.statistics.tensors[key], seen.values[key]
    assert (stats.low, stats.high, seen.statistics.count) == (values.min(), values.max(), SAMPLES)


def test_only_an_output_has_min_max_by_channel(seen):
    table = seen.values["y"].reshape(-1, CHANNELS)
    np.testing.assert_array_equal(seen.statistics.tensors["y"].channels, [table.min(axis=0), table.max(axis=0)])
    assert seen.statistics.tensors["scaled"].channels is None


def test_only_logits_have_a_least_row_maximum(seen):
    assert seen.statistics.tensors["scaled"].least_peak == seen.values["scaled"].max(axis=-1).min()
    assert seen.statistics.tensors["x"].least_peak == np.inf


def test_a_masked_row_counts_for_the_minimum_alone():
    values = normal()
    values[3, 0, 0] = -1e9 / GAINS
    stats, others = observed(values).statistics.tensors["scaled"], np.delete(values * GAINS, 3 * ROWS * 5 + np.r_[:5])
    assert (stats.low, stats.ordinary) == (-1e9, np.abs(others).max())
    assert stats.least_peak == others.reshape(-1, CHANNELS).max(axis=1).min()


@each_tensor
def test_tails_are_the_outermost_extremes_of_the_samples(seen, key):
    stats, values = seen.channels[key], seen.values[key]
    ranked = np.sort([(-values).max(axis=(1, 2)), values.max(axis=(1, 2))], axis=1)[:, ::-1]
    np.testing.assert_array_equal(stats.tails, ranked[:, :9])
    np.testing.assert_array_equal(stats.extremes, ranked[:, 0])
    assert (stats.samples, stats.elements, stats.channels) == (SAMPLES, values.size, CHANNELS)


@each_tensor
def test_channel_moments_give_power_variance_and_activity(seen, key):
    stats, table = seen.channels[key], seen.values[key].reshape(-1, CHANNELS).astype(np.float64)
    np.testing.assert_allclose(stats.power, np.mean(table**2, axis=0), rtol=1e-5)
    np.testing.assert_allclose(stats.variance, table.var(axis=0), rtol=1e-5)
    np.testing.assert_allclose(stats.activity, np.mean((table != 0) & (table != 6), axis=0), atol=1 / len(table))


def test_scaled_statistics_are_those_of_the_scaled_values(seen):
    factors = np.float32([0.25, 1, 2, 4, 16])
    np.testing.assert_equal(
        astuple(seen.channels["x"].scaled(factors)), astuple(observed(normal() * factors).channels["x"])
    )


def test_the_tail_width_estimates_the_scale_of_exponential_tails():
    net = Net()
    x, values = net.input("x", 1, 2000), net.rng.laplace(0, 3, (SAMPLES, 1, 2000)).astype(np.float32)
    observer = ChannelObserver([x])
    observe(net.graph(net.op("RELU", [x])), [Sample(0, (each,)) for each in values], Runtime(), observer)
    assert observer.stats()["x"].tail_width.mean(axis=1) == pytest.approx([3, 3], rel=0.05)


def test_a_record_that_is_met_twice_has_no_tail(seen):
    low, high = seen.channels["y"].tail_width
    assert not low.any()
    assert (high == 0).tolist() == [False, False, False, True, True]


@pytest.mark.parametrize(("key", "interval"), [("x", (-2, 2)), ("y", (0, 8))])
def test_histograms_count_values_outside_the_interval_in_the_end_bins(seen, key, interval):
    assert seen.counts.keys() == {"x", "y"}
    np.testing.assert_array_equal(seen.counts[key], np.histogram(seen.values[key].clip(*interval), 16, interval)[0])


def test_all_rows_are_kept_in_order_if_they_fit(seen):
    np.testing.assert_equal(seen.rows, {"scaled": seen.values["scaled"].reshape(-1, CHANNELS)})


def test_rows_beyond_the_budget_are_thinned_evenly():
    seen = observed(normal(rows=70), kept_values=SAMPLES * 10 * CHANNELS)
    np.testing.assert_array_equal(seen.rows["scaled"], seen.values["scaled"][:, 0, ::7].reshape(-1, CHANNELS))


def test_results_do_not_depend_on_the_number_of_workers():
    def results(workers):
        seen = observed(normal(rows=200), workers)
        channels = {key: astuple(stats) for key, stats in seen.channels.items()}
        return seen.statistics.tensors, seen.statistics.digests, channels, seen.counts, seen.rows

    np.testing.assert_equal(results(3), results(1))
