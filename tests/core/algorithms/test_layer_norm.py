import numpy as np
import pytest

from fqtool import verify_models
from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.integer_forms import with_integer_forms
from fqtool.core.algorithms.layer_norm import fuse_layer_norms
from fqtool.core.base.choices import InferenceType, Mode, TargetName
from fqtool.core.graph.edit import is_rewritten
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.compatibility import obstacles
from fqtool.core.passes.pipeline import prepare
from fqtool.core.planning.recipe import LayerType, Recipe, Rule
from support import transformers
from support.candidates import calibrated
from support.judging import in_float, quantized, said
from support.models import Net
from support.oracle import operators, worst_sqnr

CHANNELS = 96


def _sub(net, first, second, shape=None):
    return net.op("SUB", [first, second], shape, "SubOptions")


def _affine(net, unit):
    return net.add(net.mul(unit, 1 + net.random(CHANNELS, spread=0.2)), net.random(CHANNELS, spread=0.2))


def _as_tensorflow(net, x, epsilon=1e-9):
    mean = net.mean(x, 2, keep=True)
    variance = net.mean(net.op("SQUARED_DIFFERENCE", [x, mean]), 2, keep=True)
    gain = net.op("MUL", [net.op("RSQRT", [net.add(variance, epsilon)]), 1 + net.random(CHANNELS) / 5], x.shape)
    return net.add(net.mul(x, gain), _sub(net, net.random(CHANNELS), net.mul(gain, mean), x.shape))


def _as_written(net, x):
    deviation = _sub(net, x, net.mean(x, 2, keep=True))
    spread = net.op("SQRT", [net.add(net.mean(net.mul(deviation, deviation), 2, keep=True), 1e-9)])
    return _affine(net, net.op("DIV", [deviation, spread], options="DivOptions"))


def _root_mean_square(net, x):
    return net.mul(x, net.op("RSQRT", [net.add(net.mean(net.op("SQUARE", [x]), 2, keep=True), 1e-9)]))


def _block(norm, *, spike=0.0, reads_source=False):
    """A residual block whose first token, alone, gets a huge value in one channel."""
    net = Net()
    x = net.input("x", 1, 12, CHANNELS)
    weights = net.random(CHANNELS, CHANNELS, spread=0.1)
    weights[:, 0], weights[5, 0] = 0, spike / 4
    total = net.add(net.dense(x, CHANNELS, weights=weights), x, name="total")
    result = norm(net, total)
    samples = net.samples(24)
    samples["x"][..., 0] = 0
    samples["x"][:, 0, 0, 0] = 4
    return net.graph(net.add(net.dense(result, CHANNELS), total) if reads_source else result), samples


def _calibrated(graph, samples):
    return calibrated(graph, samples["x"])


def _int8(job, recipe):
    return Candidate.min_max(job, recipe).build().graph


@pytest.mark.parametrize("norm", [_as_tensorflow, _as_written, _root_mean_square])
@pytest.mark.parametrize(("spike", "reads_source"), [(0, False), (150, False), (0, True)])
def test_any_spelling_becomes_one_kernel_that_computes_the_same(norm, spike, reads_source):
    graph, samples = _block(norm, spike=spike, reads_source=reads_source)
    source = serialize(graph)
    fused, _ = fuse_layer_norms(_calibrated(graph, samples), Recipe())
    assert serialize(graph) == source
    known = {tensor.name for tensor in graph.tensors()}
    assert all(is_rewritten(tensor) != (tensor.name in known) for tensor in fused.graph.tensors())
    fresh = {"x": np.random.default_rng(7).normal(0.5, 3, samples["x"].shape).astype(np.float32)}
    assert worst_sqnr(source, serialize(fused.graph), fresh) > 90
    quantized = serialize(_int8(fused, Recipe()))
    kinds = [kind for kind, _ in operators(quantized)]
    assert (kinds.count("L2_NORMALIZATION"), "RSQRT" in kinds, "SQRT" in kinds) == (1, False, False)
    assert worst_sqnr(source, quantized, samples) > 21


def test_huge_values_in_one_channel_no_longer_ruin_the_rest():
    graph, samples = _block(_as_tensorflow, spike=150)
    job, recipe = _calibrated(graph, samples), Recipe(target=TargetName.MICRO)
    before, after = _int8(job, recipe), _int8(fuse_layer_norms(job, recipe)[0], recipe)
    assert obstacles(after, recipe.runtime) == []
    sqnr = [worst_sqnr(serialize(graph), serialize(each), samples) for each in (before, after)]
    assert sqnr[1] > sqnr[0] + 10


@pytest.mark.parametrize(
    "norm",
    [
        lambda net, x: _as_tensorflow(net, x, epsilon=0.5),
        lambda net, x: net.mul(x, net.op("RSQRT", [net.mean(net.op("SQUARE", [x]), 1, keep=True)])),
        lambda net, x: net.op("SQRT", [net.mean(net.mul(x, x), 2, keep=True)]),
    ],
    ids=["an epsilon that matters", "another axis", "only the norm"],
)
def test_what_the_kernel_does_not_compute_is_left_alone(norm):
    assert fuse_layer_norms(_calibrated(*_block(norm)), Recipe())[0] is None


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(inference_type=InferenceType.INT16),
        Recipe(mode=Mode.DYNAMIC),
        Recipe(rules=(Rule(op="RSQRT", type=LayerType.FLOAT32),)),
    ],
    ids=["int16", "dynamic", "kept in float"],
)
def test_only_plain_int8_is_rebuilt(recipe):
    assert fuse_layer_norms(_calibrated(*_block(_as_tensorflow)), recipe) == (None, {})


@pytest.mark.parametrize("seed", range(3))
def test_a_vision_transformer_is_centred_in_its_weights_and_computes_the_same(seed):
    model, net = transformers.vision(seed)
    samples, recipe = net.samples(16), Recipe(fully_quantize=True)
    job, _ = with_integer_forms(calibrated(prepare(read_model(model))[0], samples["x"]), recipe)
    fused, left = fuse_layer_norms(job, recipe)
    kinds = [op.kind for op in fused.graph.operators()]
    assert (left, kinds.count("L2_NORMALIZATION"), {"MEAN", "SUB", "SELECT_V2"} & {*kinds}) == ({}, 5, set())
    assert sum(op.kind == "FULLY_CONNECTED" and op.key.endswith("centred") for op in fused.graph.operators()) == 4
    assert worst_sqnr(model, serialize(fused.graph), {"x": net.samples(8)["x"] * 2 + 1}) > 50


def test_an_all_integer_vision_transformer_is_sound_and_verifies():
    model, net = transformers.vision()
    calib, unseen = net.samples(32), net.samples(32)
    spelled_out, done = (quantized(model, calib, fully_quantize=True, rewrites=each) for each in (False, True))
    assert in_float(done.model) == []
    for xnnpack in (True, False):
        sqnr = [worst_sqnr(model, each.model, unseen, xnnpack) for each in (spelled_out, done)]
        assert sqnr[1] > max(sqnr[0] + 6, 22)
    report = verify_models(model, done.model, unseen)
    assert (report.passed, report.matched.unmatched) == (True, ())
    assert min(tensor.sqnr_db for tensor in report.tensors) > 8  # None that was centred is held to its source.


def test_a_stream_that_something_else_reads_keeps_its_values():
    model, net = transformers.vision(shows_stream=True)
    fused, _ = fuse_layer_norms(calibrated(prepare(read_model(model))[0], net.samples(16)["x"]), Recipe())
    assert worst_sqnr(model, serialize(fused.graph), net.samples(8)) > 50


@pytest.mark.parametrize(
    ("channels", "epsilon", "reason"), [(CHANNELS, 0.5, "or a large epsilon"), (1100, 1e-9, "over 1,024 channels")]
)
def test_a_note_says_why_a_norm_stayed(channels, epsilon, reason):
    net = Net()
    model = net.model(transformers.pytorch_norm(net, net.dense(net.input("x", 1, 12, 8), channels), epsilon))
    notes = said(quantized(model, net.samples(8), fully_quantize=True))
    assert "1 layer norm stayed spelled out" in notes
    assert reason in notes


def test_small_offsets_stay_beside_one_large_gain():
    def norm(net, x):
        gains = np.r_[600, np.ones(CHANNELS - 1)]
        return net.mul(net.op("RELU", [net.add(net.mul(_root_mean_square(net, x), gains), 0.1)]), 1 / gains)

    graph, samples = _block(norm)
    assert (
        worst_sqnr(
            serialize(graph), serialize(fuse_layer_norms(_calibrated(graph, samples), Recipe())[0].graph), samples
        )
        > 80
    )
