"""The comparison of outputs against its definitions, and each command's SQNR against the oracle's."""

import math

import numpy as np
import pytest

import fqtool
from fqtool.core.base.intervals import UNBOUNDED
from fqtool.core.data.spec import Sample
from fqtool.core.metrics.error import Error
from fqtool.core.metrics.outputs import OutputComparison
from fqtool.core.metrics.reference import Reference
from fqtool.core.metrics.spec import OutputSpec
from fqtool.core.runtime.program import Runtime
from support.models import Net, small_cnn
from support.oracle import interpret, sqnr_db

BOXES_AND_SCORES = np.float32([300] * 4 + [1] * 2)


def noisy(sizes=1):
    """16 samples of [1, 6] values from 0 to `sizes`, and the same with noise."""
    net = Net()
    expected = net.rng.uniform(size=(16, 1, 6)).astype(np.float32) * sizes
    return expected, expected + net.random(16, 1, 6, spread=0.1)


def compared(expected, actual, bounds=UNBOUNDED, **tolerances):
    spec = OutputSpec(expected[0].shape, expected[0].dtype.kind == "f", "FULLY_CONNECTED", bounds)
    comparison = OutputComparison(spec, **tolerances)
    for pair in zip(expected, actual, strict=True):
        comparison.add(*pair)
    return comparison


def noise(expected, actual, bounds=UNBOUNDED, standard_errors=0.0):
    """Reference.noise, for a model whose output "y" is its input."""
    net = Net()
    graph = net.graph(net.reshape(net.input("x", *expected.shape[1:]), *expected.shape[1:], name="y"))
    reference = Reference(graph, [Sample(0, (each,)) for each in expected], Runtime(), {"y": bounds})
    return reference.noise([{"y": each} for each in actual], standard_errors)


def share(expected, actual):
    return 10 ** (-sqnr_db(expected, actual) / 10)


def test_an_error_holds_the_sums_of_its_definition():
    error = Error.between(np.float32([3, -4, 0]), np.float32([4, -7, 0]))
    assert error == Error(count=3, signal=25, noise=10, total=-2, largest=3)
    assert error.sqnr_db == pytest.approx(10 * math.log10(2.5))
    assert error + Error.between(np.float32([1]), np.float32([3])) == Error(4, 26, 14, 0, 3)


def test_sqnr_pools_the_samples_and_agreement_counts_top_classes():
    expected, actual = noisy()
    comparison = compared(expected, actual)
    assert comparison.worst_db == comparison.error.sqnr_db == pytest.approx(sqnr_db(expected, actual))
    assert noise(expected, actual) == pytest.approx({"y": share(expected, actual)})
    assert 0 < comparison.agreement == np.mean(expected.argmax(-1) == actual.argmax(-1)) < 1
    assert (comparison.samples, comparison.misshapen, comparison.slices()) == (16, 0, [])


@pytest.mark.parametrize(
    ("expected", "actual", "decibels", "noise_share"),
    [
        pytest.param([1, 2], [1, 2], 200, 0, id="equal"),
        pytest.param([0, 0], [0, 0], 200, 0, id="both zero"),
        pytest.param([1, -np.inf], [1, -np.inf], 200, 0, id="equal infinities"),
        pytest.param([0, 0], [0, 1], -200, np.inf, id="no signal"),
        pytest.param([1, 2], [1, np.nan], -200, np.inf, id="NaN"),
        pytest.param([1, np.nan], [1, 2], -200, np.inf, id="NaN expected"),
        pytest.param([1, 2], [1, np.inf], -200, np.inf, id="infinity"),
        pytest.param([1, 2], [1, 2, 3], 0, 1, id="another size"),
    ],
)
def test_degenerate_outputs_have_a_finite_sqnr(expected, actual, decibels, noise_share):
    expected, actual = np.float32([[expected]]), np.float32([[actual]])
    comparison = compared(expected, actual)
    assert (comparison.worst_db, comparison.misshapen) == (decibels, expected.size != actual.size)
    assert noise(expected, actual) == {"y": noise_share}


def test_another_shape_of_the_same_size_is_compared_by_value():
    expected, _ = noisy()
    comparison = compared(expected, expected.reshape(16, 2, 3))
    assert (comparison.worst_db, comparison.misshapen) == (200, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_that_float32_cannot_tell_apart_differ(dtype):
    expected = np.full((1, 4), 2**24, dtype)
    comparison = compared(expected, expected + dtype([0, 0, 0, 1]))
    assert (comparison.error.noise, comparison.error.largest, comparison.agreement) == (1, 1, 0.75)


def test_the_share_of_wrong_indices_counts_as_noise_if_that_is_less():
    expected = np.ones((1, 100), np.int32)
    assert compared(expected, np.where(np.arange(100) == 0, 900, expected)).worst_db == pytest.approx(20)


def test_both_outputs_are_clipped_to_the_output_range():
    expected, actual = noisy()
    inside = expected.clip(0.25, 0.75), actual.clip(0.25, 0.75)
    assert compared(expected, actual, (0.25, 0.75)).worst_db == pytest.approx(sqnr_db(*inside))
    assert noise(expected, actual, (0.25, 0.75)) == pytest.approx({"y": share(*inside)})


def test_scores_beside_boxes_are_judged_as_a_slice_of_their_own():
    expected, actual = noisy(BOXES_AND_SCORES)
    whole, boxes, scores = ((expected[..., part], actual[..., part]) for part in np.s_[:, :4, 4:])
    comparison = compared(expected, actual)
    assert [each.indices for each in comparison.slices()] == [slice(0, 4), slice(4, 6)]
    assert [each.sqnr_db for each in comparison.slices()] == pytest.approx([sqnr_db(*boxes), sqnr_db(*scores)])
    assert comparison.worst_db == pytest.approx(sqnr_db(*scores))
    assert noise(*whole) == pytest.approx({"y": share(*whole), "y[0:4]": share(*boxes), "y[4:6]": share(*scores)})


def test_each_tolerance_needed_is_the_least_that_passes_beside_the_other():
    expected, actual = noisy()
    comparison = compared(expected, actual, atol=0.05, rtol=0.1)
    for slack in (1.001, 0.999):
        assert np.allclose(actual, expected, atol=comparison.atol_needed * slack, rtol=0.1) == (slack > 1)
        assert np.allclose(actual, expected, atol=0.05, rtol=comparison.rtol_needed * slack) == (slack > 1)


def test_the_confidence_bound_adds_standard_errors_of_a_ratio_estimator():
    expected, actual = noisy()
    signals, noises = (np.square(each, dtype=np.float64).sum(axis=(1, 2)) for each in (expected, actual - expected))
    ratio = noises.sum() / signals.sum()
    standard_error = np.std(noises - ratio * signals) / math.sqrt(16) / signals.mean()
    assert noise(expected, actual, standard_errors=2) == pytest.approx({"y": ratio + 2 * standard_error})


def test_quantize_verify_and_sparsify_report_the_sqnr_that_the_interpreter_gives():
    model, net = small_cnn()
    data = net.samples(16)
    done, pruned = fqtool.quantize(model, calib=data, effort="fast"), fqtool.sparsify(model, prune=0.5, data=data)
    expected, quantized, sparse = (interpret(each, data)["scores"] for each in (model, done.model, pruned.model))
    truth = pytest.approx(sqnr_db(expected, quantized), abs=1e-3)
    assert done.sqnr_db == {"scores": truth}
    assert fqtool.verify_models(model, done.model, data).outputs[0].sqnr_db == truth
    assert pruned.outputs[0].sqnr_db == pytest.approx(sqnr_db(expected, sparse), abs=1e-3)
    assert max(done.sqnr_db["scores"], pruned.outputs[0].sqnr_db) < 60
