"""GPTQ's rounding, Hessian and scale search, against plain float64 versions of their formulas."""

import numpy as np
import pytest

from fqtool.core.algorithms.gptq.hessian import hessian_and_correction
from fqtool.core.algorithms.gptq.rounding import GPTQRounding, search_scales
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.planning.plan import OpPlan, OpPrecision
from fqtool.core.quantization.weights import Layer
from support.models import Net

INT4_LIMITS, INT8_LIMITS = (-8, 7), (-127, 127)


def problem(size, groups=1, outputs=4, seed=0):
    """Weights, and the Hessian of correlated inputs of unlike power."""
    net = Net(seed)
    inputs = net.random(groups, 4 * size, 3) @ net.random(groups, 3, size) + net.random(groups, 4 * size, size)
    inputs = inputs * net.rng.uniform(0.3, 3, (groups, 1, size))
    return net.random(groups, outputs, size), inputs.swapaxes(1, 2) @ inputs


def min_max_scales(weights, limit):
    return np.abs(weights).max(axis=2, keepdims=True) / limit


def by_the_paper(weights, hessian, scales, limits, mask=True):
    """OBQ's update in activation order: round one input, move the others along its row of H^-1, and eliminate it."""
    scales, mask = (np.broadcast_to(each, weights.shape) for each in (scales, mask))
    integers = np.zeros(weights.shape)
    for g, w in enumerate(weights.astype(np.float64)):
        inverse = np.linalg.inv(hessian[g])
        for i in np.argsort(-np.diag(hessian[g])):
            integers[g, :, i] = np.clip(np.rint(w[:, i] / scales[g, :, i]), *limits) * mask[g, :, i]
            w -= np.outer(w[:, i] - integers[g, :, i] * scales[g, :, i], inverse[i]) / inverse[i, i]
            inverse -= np.outer(inverse[:, i], inverse[i]) / inverse[i, i]
    return integers


def quadratic_loss(weights, hessian, integers, scales):
    error = weights - integers * scales.astype(np.float64)
    return np.einsum("goi,gij,goj->go", error, hessian, error)


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (5, 3), (31, 1), (32, 1), (33, 2), (100, 2)])
@pytest.mark.parametrize("limits", [INT4_LIMITS, INT8_LIMITS], ids=["int4", "int8"])
def test_rounding_is_the_inverse_hessian_update_in_activation_order(size, groups, limits):
    weights, hessian = problem(size, groups)
    scales = min_max_scales(weights, limits[1])
    integers, _ = GPTQRounding(hessian, limits).round(weights, scales)
    np.testing.assert_array_equal(integers, by_the_paper(weights, hessian, scales, limits))


def test_the_error_of_saturated_weights_is_compensated():
    weights, hessian = problem(40, 2)
    scales = min_max_scales(weights, 7) / 2
    integers, _ = GPTQRounding(hessian, INT4_LIMITS).round(weights, scales)
    assert (integers.min(), integers.max()) == INT4_LIMITS
    np.testing.assert_array_equal(integers, by_the_paper(weights, hessian, scales, INT4_LIMITS))


def test_blockwise_scales_follow_their_inputs_through_the_reordering():
    weights, hessian = problem(64)
    scales = np.abs(weights).reshape(1, 4, 4, 16).max(axis=3) / 7
    integers, _ = GPTQRounding(hessian, INT4_LIMITS).round(weights, scales)
    np.testing.assert_array_equal(integers, by_the_paper(weights, hessian, scales.repeat(16, axis=2), INT4_LIMITS))


def test_outputs_that_are_rounded_in_batches_get_the_same_integers(monkeypatch):
    weights, hessian = problem(40, 2, outputs=7)
    scales, mask = min_max_scales(weights, 7), np.abs(weights) > 0.3
    monkeypatch.setattr("fqtool.core.algorithms.gptq.rounding._BATCH_WEIGHTS", 2 * 80)
    integers, _ = GPTQRounding(hessian, INT4_LIMITS, mask).round(weights, scales)
    np.testing.assert_array_equal(integers, by_the_paper(weights, hessian, scales, INT4_LIMITS, mask))


def test_pruned_weights_stay_zero_for_each_of_several_scales():
    weights, hessian = problem(40, 2)
    mask, scales = np.abs(weights) > 0.6, [min_max_scales(weights, 7) * ratio for ratio in (1, 0.8)]
    integers, _ = GPTQRounding(hessian, INT4_LIMITS, mask).round(np.tile(weights, (1, 2, 1)), np.hstack(scales))
    assert not integers[~np.hstack([mask, mask])].any()
    expected = [by_the_paper(weights, hessian, each, INT4_LIMITS, mask) for each in scales]
    np.testing.assert_array_equal(integers, np.hstack(expected))


def test_a_diagonal_hessian_gives_rounding_to_nearest():
    weights, hessian = problem(70, 2)
    scales = min_max_scales(weights, 7)
    integers, _ = GPTQRounding(hessian * np.eye(70), INT4_LIMITS).round(weights, scales)
    np.testing.assert_array_equal(integers, np.rint(weights / scales))


@pytest.mark.parametrize(("size", "ratio", "pruned"), [(5, 1, False), (70, 1, False), (70, 0.5, False), (70, 1, True)])
def test_the_loss_is_the_quadratic_form_of_the_weight_error(size, ratio, pruned):
    weights, hessian = problem(size, 2)
    scales, mask = min_max_scales(weights, 7) * ratio, np.abs(weights) > 0.6 if pruned else None
    integers, loss = GPTQRounding(hessian, INT4_LIMITS, mask).round(weights, scales)
    np.testing.assert_allclose(loss, quadratic_loss(weights, hessian, integers, scales), rtol=1e-4)


def regression(rows, signal, noise, size=12):
    """Inputs, their power, and a residual that is a linear map of them plus noise; and that map."""
    net = Net(1)
    inputs, truth = net.random(2, rows, size) * np.geomspace(0.5, 2, size, dtype="f"), net.random(2, 6, size) * signal
    residual = inputs @ truth.swapaxes(1, 2) + net.random(2, rows, 6, spread=noise)
    return inputs, residual, np.square(inputs, dtype=np.float64).sum(axis=1), truth


def gram(inputs):
    return inputs.swapaxes(1, 2).astype(np.float64) @ inputs


def ridge(inputs, residual, penalty):
    return np.linalg.solve(gram(inputs) + penalty, inputs.swapaxes(1, 2) @ residual).swapaxes(1, 2)


@pytest.mark.parametrize("rows", [8, 101, 2000])
def test_the_hessian_is_the_gram_matrix_with_more_damping_for_fewer_rows(rows):
    inputs, residual, power, _ = regression(rows, 1, 0)
    hessian, _ = hessian_and_correction(inputs, residual, power)
    damping = 12 / rows * power[:, None] * np.eye(12)
    np.testing.assert_allclose(hessian, gram(inputs) + damping, atol=1e-5 * power.max())


def test_the_correction_is_ridge_regression_and_recovers_a_linear_residual():
    inputs, residual, power, truth = regression(2000, 1, 0)
    hessian, correction = hessian_and_correction(inputs, residual, power)
    np.testing.assert_allclose(correction, ridge(inputs, residual, hessian - gram(inputs)), atol=1e-3)
    np.testing.assert_allclose(correction, truth, atol=0.04)


def test_a_noisy_correction_is_shrunk_by_its_cross_validated_slope():
    inputs, residual, power, _ = regression(200, 0.1, 1)
    hessian, correction = hessian_and_correction(inputs, residual, power)
    x, y = np.split(inputs, 2, axis=1), np.split(residual, 2, axis=1)
    fits = [ridge(x[half], y[half], (hessian - gram(inputs)) / 2) for half in (0, 1)]
    held_out = np.hstack([x[0] @ fits[1].swapaxes(1, 2), x[1] @ fits[0].swapaxes(1, 2)])
    slope = np.linalg.lstsq(held_out.reshape(-1, 1), residual.ravel(), rcond=None)[0].item()
    assert 0.3 < slope < 0.8
    np.testing.assert_allclose(correction, slope * np.mean(fits, axis=0), atol=1e-5)


def test_the_correction_for_pure_noise_is_about_nothing():
    inputs, residual, power, _ = regression(400, 0, 1, size=48)
    hessian, correction = hessian_and_correction(inputs, residual, power)
    assert np.linalg.norm(correction) < 0.1 * np.linalg.norm(ridge(inputs, residual, hessian - gram(inputs)))


def searched(weights, hessian, precision, importance, work):
    """The scales that the search finds for a weight-only dense layer, and the rounding that it used."""
    net = Net()
    net.dense(net.input("x", 1, weights.shape[2]), weights.shape[1], weights=weights[0])
    layer = Layer.of(net.operators[0], OpPlan(precision, [None] * 3, [None]))
    rounding = GPTQRounding(hessian, (layer.least, layer.limit))
    return search_scales(layer, weights, np.einsum("gii->gi", hessian), importance, rounding, work), rounding


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("granularity", ["channel", "tensor"])
@pytest.mark.parametrize("dtype", [INT4, INT8], ids=str)
def test_searched_scales_have_no_more_loss_than_min_max(dtype, granularity, seed):
    (weights, hessian), importance = problem(48, outputs=8, seed=seed), np.geomspace(1, 1e4, 8)
    scales, rounding = searched(weights, hessian, OpPrecision(weights=dtype, granularity=granularity), importance, 3e8)
    plain = min_max_scales(weights, dtype.limits[1])
    if granularity == "tensor":
        plain = np.full_like(plain, plain.max())
        assert np.ptp(scales) == 0
    found, floor = (quadratic_loss(weights, hessian, rounding.round(weights, s)[0], s)[0] for s in (scales, plain))
    assert found @ importance < floor @ importance
    assert granularity == "tensor" or (found <= floor * 1.0001).all()


@pytest.mark.parametrize(("granularity", "width"), [("channel", 64), ("block", 32)])
def test_without_gptq_trials_int4_scales_lower_the_weighted_error_of_rounding_to_nearest(granularity, width):
    weights, hessian = problem(64, outputs=8)
    precision = OpPrecision(weights=INT4, granularity=granularity, block_size=32 * (granularity == "block"))
    scales, _ = searched(weights, hessian, precision, np.ones(8), work=0)
    scales = scales.repeat(width, axis=2)
    plain = np.abs(weights).reshape(1, 8, -1, width).max(axis=3).repeat(width, axis=2) / 7
    errors = (np.clip(np.rint(weights / each), *INT4_LIMITS) * each - weights for each in (scales, plain))
    found, floor = ((each**2 * np.diag(hessian[0])).reshape(-1, width).sum(axis=1) for each in errors)
    assert (found <= floor * 1.01).all()  # A block's scale is rounded to float16.
    assert found.sum() < 0.9 * floor.sum()
