"""Cross-layer equalization: which channels may move, that moving them changes nothing, and how far they move."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool.core.algorithms.equalization.algorithm import CrossLayerEqualization
from fqtool.core.algorithms.equalization.factors import choose_factors
from fqtool.core.algorithms.equalization.groups import find_groups, rescaled
from fqtool.core.base.choices import InferenceType
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.graph.links import activations
from fqtool.core.graph.metadata import FACTOR_STEPS
from fqtool.core.graph.writer import serialize
from fqtool.core.runtime.program import Runtime
from support.candidates import min_max_candidate
from support.models import Net
from support.oracle import worst_sqnr

POWER = 16  # Of the norm that stands in for a maximum.


def grouped(graph, values, frozen=(), **settings):
    candidate, context = min_max_candidate(graph, values, **settings)
    stats = context.channel_stats(candidate)
    return find_groups(graph, candidate.plan, stats, frozen), candidate.plan, stats


def bounds(groups, key):
    return groups.least[groups.numbers[key]], groups.most[groups.numbers[key]]


def movable(groups):
    return {key for key in groups.numbers if np.less(*bounds(groups, key)).any()}


def two_layers(gains, activation="relu", seed=0):
    """Dense layers around the tensor "hidden", whose channels have these gains; and samples."""
    net, gains = Net(seed), np.float32(gains)
    weights, bias = net.random(len(gains), 8, spread=8**-0.5) * gains[:, None], net.random(len(gains)) * gains / 10
    hidden = net.dense(net.input("x", 1, 8), len(gains), activation, weights, bias, name="hidden")
    return net.graph(net.dense(hidden, 4, name="y")), net.samples(64)["x"]


def residual(seed=0):
    net = Net(seed)
    stem = net.conv(net.input("x", 1, 4, 4, 3), 6, activation="relu", name="stem")
    branch = net.conv(net.depthwise(stem, activation="relu", name="depthwise"), 6, 1, name="project")
    shifted = net.add(net.add(stem, branch, name="sum"), net.random(6), name="shifted")
    joined = net.concat([shifted, net.mul(stem, net.random(6), name="gained")], name="joined")
    return net.graph(net.dense(net.reshape(joined, 1, 192, name="flat"), 4, name="y")), net.samples(8)["x"]


def constants(graph):
    return [tensor.data.copy() for op in graph.operators() for tensor in op.inputs[1:]]


def test_factors_multiply_the_first_layer_and_divide_the_second_in_a_copy():
    graph, values = two_layers([1, 1, 1])
    factors, (w1, b1, w2, b2) = np.float32([0.3, 1, 5]), constants(graph)
    result = rescaled(graph, grouped(graph, values)[0], {"hidden": factors})
    expected = [factors[:, None] * w1, factors * b1, w2 / factors, b2, w1, b1, w2, b2]
    for found, wanted in zip(constants(result) + constants(graph), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@settings(max_examples=15)
@given(seed=st.integers(0, 10_000))
def test_any_positive_factors_leave_the_float_function_unchanged(seed):
    graph, values = residual(seed)
    groups = grouped(graph, values)[0]
    drawn = np.exp2(np.random.default_rng(seed).uniform(-4, 4, len(groups.least))).astype(np.float32)
    factors = {key: drawn[groups.numbers[key]] for key in movable(groups)}
    before, after = serialize(graph), serialize(rescaled(graph, groups, factors))
    assert before != after
    assert worst_sqnr(before, after, {"x": values}) > 100


def test_the_two_sides_of_a_residual_sum_share_their_factors():
    numbers = {key: each.tolist() for key, each in grouped(*residual())[0].numbers.items()}
    assert numbers["stem"] == numbers["project"] == numbers["sum"] == numbers["shifted"]
    assert len({*numbers["stem"], *numbers["depthwise"], *numbers["gained"]}) == 18
    assert numbers["flat"] == numbers["joined"] * 16 == (numbers["shifted"] + numbers["gained"]) * 16


def test_the_inputs_and_outputs_of_the_model_are_frozen():
    groups = grouped(*residual())[0]
    assert groups.numbers.keys() - movable(groups) == {"x", "y"}
    np.testing.assert_array_equal(np.hstack([bounds(groups, "x"), bounds(groups, "y")]), 1)


@pytest.mark.parametrize("frozen", ["hidden", "hidden/weights", "y/weights"])
def test_a_frozen_activation_or_weight_tensor_stops_its_factors(frozen):
    assert not movable(grouped(*two_layers([1, 1, 1]), frozen={frozen})[0])


def test_an_operator_that_is_not_homogeneous_freezes_all_that_is_tied_to_it():
    net = Net()
    free = net.dense(net.input("x", 1, 8), 8, name="free")
    total = net.add(net.dense(free, 8), net.dense(free, 8))
    graph = net.graph(net.dense(net.op("TANH", [total]), 4))
    assert movable(grouped(graph, net.samples(8)["x"])[0]) == {"free"}


def test_factors_keep_each_channel_under_the_relu6_ceiling():
    graph, values = two_layers([0.01, 0.4, 20], "relu6")
    groups, _, stats = grouped(graph, values)
    least, most = bounds(groups, "hidden")
    assert least.tolist() == [0, 0, 1]  # The last channel saturates, so it can neither shrink nor grow.
    assert most == pytest.approx([8, 6 / (1.25 * stats["hidden"].reach[1, 1]), 1])
    assert not movable(grouped(graph, values, inference_type=InferenceType.INT16)[0])


def test_stored_factors_are_rounded_down_at_the_relu6_bound():
    graph, values = two_layers([*np.geomspace(0.15, 0.6, 8), 20], "relu6")
    candidate, context = min_max_candidate(graph, values)
    result = CrossLayerEqualization(weight_share=0).apply(candidate, context)
    ratios = result.factors["hidden"] / bounds(grouped(graph, values)[0], "hidden")[1]
    assert 2 ** (-1 / FACTOR_STEPS) < ratios.min() <= ratios.max() <= 1
    assert worst_sqnr(serialize(graph), serialize(result.graph), {"x": values}) > 100


def test_the_equalized_candidate_has_the_ranges_of_the_rescaled_graph():
    candidate, context = min_max_candidate(*two_layers([0.1, 1, 30], activation=None))
    result = CrossLayerEqualization().apply(candidate, context)
    measured = tensor_stats(result.graph, activations(result.graph), candidate.model.samples, Runtime())["hidden"]
    assert result.observed["hidden"][:2] == pytest.approx(measured[:2], rel=1e-5)
    assert measured[:2] != pytest.approx(candidate.observed["hidden"][:2], rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_factors_for_activation_noise_alone_have_their_closed_form(seed):
    """|r f|_p^2 sum(w / f^2) is least where (r f)^p is proportional to w / f^2, so f = c (w / r^p)^(1 / (p + 2))."""
    graph, values = two_layers(np.geomspace(0.03, 30, 8), seed=seed)
    groups, plan, stats = grouped(graph, values)
    sensitivity = {"x": np.ones(8), "hidden": np.random.default_rng(seed).lognormal(0, 4, 8), "y": np.ones(4)}
    factors = choose_factors(graph, plan, groups, stats, sensitivity, weight_share=0)
    reach, weight = stats["hidden"].reach[1], sensitivity["hidden"] * stats["hidden"].activity
    assert factors.keys() == {"hidden"}
    assert np.ptp(np.log2(factors["hidden"] / (weight / reach**POWER) ** (1 / (POWER + 2)))) <= 1 / FACTOR_STEPS


def total_noise(factors, graph, stats, sensitivity, weight_share, per_tensor):
    """For each row of factors: step^2 / 12 of the hidden activation and of both layers' weights, at the output."""
    (w1, _, w2, _), hidden = constants(graph), stats["hidden"]

    def weight_noise(weights, variance, importance):
        steps = (weights**POWER).sum(axis=(1, 2) if per_tensor else 2, keepdims=True)[..., 0] ** (1 / POWER) / 127
        return (steps**2 / 12 * importance).sum(axis=1) * variance.sum(axis=-1)

    importance = sensitivity["hidden"] * hidden.activity / factors**2
    step = np.linalg.norm(hidden.reach * factors[:, None], POWER, axis=2).sum(axis=1) / 255
    first = weight_noise(w1 * factors[:, :, None], stats["x"].variance, importance)
    second = weight_noise(w2 / factors[:, None], hidden.variance * factors**2, sensitivity["y"])
    return step**2 / 12 * importance.sum(axis=1) + weight_share * (first + second)


@pytest.mark.parametrize("per_tensor", [False, True], ids=["per-channel", "per-tensor"])
@pytest.mark.parametrize("weight_share", [0.25, 4])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_factors_reach_the_brute_force_minimum_of_activation_and_weight_noise(activation, weight_share, per_tensor):
    graph, values = two_layers([0.2, 1, 5], activation)
    groups, plan, stats = grouped(graph, values, disable_per_channel=per_tensor)
    sensitivity = {"x": np.ones(8), "hidden": np.array([2, 5, 1.0]), "y": np.array([1, 0.1, 3, 1])}
    factors = choose_factors(graph, plan, groups, stats, sensitivity, weight_share)["hidden"]
    # Only the ratios of the factors matter, so the middle one stays 1.
    steps = np.arange(-5 * FACTOR_STEPS, 5 * FACTOR_STEPS, 0.5)
    grid = np.stack(np.meshgrid(steps, 0, steps), axis=-1).reshape(-1, 3)
    noises = total_noise(np.exp2(grid / FACTOR_STEPS), graph, stats, sensitivity, weight_share, per_tensor)
    assert np.log2(factors / factors[1]) * FACTOR_STEPS == pytest.approx(grid[noises.argmin()], abs=1.01)
