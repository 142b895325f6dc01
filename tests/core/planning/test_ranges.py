"""Values that nothing downstream can see, such as masks and sentinels, must not take over a range."""

import numpy as np
import pytest

from fqtool.core.graph.dtypes import DType
from support.judging import both_efforts, crossed, holds, in_float, quantized, said
from support.models import Net
from support.oracle import interpret, sqnr_db

pytestmark = pytest.mark.usefixtures("is_all_int8")

LARGEST = float(np.finfo(np.float32).max)
TOKENS = 6
CAUSAL = np.tril(np.ones((1, TOKENS, TOKENS), bool))


def select(net, keep, x, fill):
    return net.op("SELECT_V2", [keep, x, fill], np.broadcast_shapes(keep.shape, getattr(x, "shape", ())))


def dropped(net, dtype):
    """1 where the input "keep" is 0."""
    keep = net.input("keep", 1, 1, TOKENS, dtype=dtype)
    keep = keep if dtype is DType.FLOAT32 else net.op("CAST", [keep])
    return net.op("SUB", [1.0, keep], keep.shape, "SubOptions")


def causal(fill):
    return np.where(CAUSAL, 0, fill)


def keep_input(net):
    return net.input("keep", 1, 1, TOKENS, dtype=DType.BOOL)


def blended(net, scores, fill):
    gone = dropped(net, DType.INT32)
    return net.add(net.mul(scores, net.op("SUB", [1.0, gone], gone.shape, "SubOptions")), net.mul(gone, fill))


MASKS = {
    "constant": lambda net, x, fill: net.add(x, causal(fill)),
    "subtracted": lambda net, x, fill: net.op("SUB", [x, causal(-fill)], options="SubOptions"),
    "reshaped": lambda net, x, fill: net.reshape(net.add(x, causal(fill)), TOKENS, TOKENS),
    "scaled": lambda net, x, fill: net.mul(net.add(x, causal(fill)), 0.5),
    "divided": lambda net, x, fill: net.op("DIV", [net.add(x, causal(fill)), 2.0], options="DivOptions"),
    "then-biased": lambda net, x, fill: net.add(net.add(x, causal(fill)), net.random(TOKENS)),
    "selected": lambda net, x, fill: select(net, keep_input(net), x, fill),
    "selected-constant": lambda net, x, fill: select(net, net.constant(CAUSAL), x, fill),
    "selected-then-added": lambda net, x, fill: net.add(x, select(net, keep_input(net), 0.0, fill)),
    "minimum": lambda net, x, fill: net.op("MINIMUM", [x, np.where(CAUSAL, -fill, fill)]),
    "additive-input": lambda net, x, fill: net.add(x, net.input("bias", 1, 1, TOKENS)),
    "two-masks": lambda net, x, fill: net.add(net.add(x, causal(fill)), select(net, keep_input(net), 0.0, fill)),
    "masks-joined": lambda net, x, fill: net.add(
        x, net.add(net.constant(causal(fill)), select(net, keep_input(net), 0.0, fill))
    ),
}
PRODUCTS = {  # Infinity times zero is NaN, so these take finite fills only.
    "float-input": lambda net, x, fill: net.add(x, net.mul(dropped(net, DType.FLOAT32), fill)),
    "int-input": lambda net, x, fill: net.add(x, net.mul(dropped(net, DType.INT32), fill)),
    "bool-input": lambda net, x, fill: net.add(x, net.mul(dropped(net, DType.BOOL), fill)),
    "product-subtracted": lambda net, x, fill: net.op(
        "SUB", [x, net.mul(dropped(net, DType.INT32), -fill)], options="SubOptions"
    ),
    "minus-one": lambda net, x, fill: net.add(x, net.mul(net.add(net.input("keep", 1, 1, TOKENS), -1.0), -fill)),
    "blended": blended,
}


def attention(mask, fill, normalize=Net.softmax):
    net = Net()
    x = net.input("x", 1, TOKENS, 8)
    query, key = net.mul(net.dense(x, 8), 0.4), net.dense(x, 8)
    scores = net.op("BATCH_MATMUL", [query, key], (1, TOKENS, TOKENS), "BatchMatMulOptions", adjY=True)
    model = net.model(net.dense(normalize(net, mask(net, scores, fill)), 4))
    samples = net.samples(48)
    keep = np.arange(TOKENS) < net.rng.integers(2, TOKENS + 1, (48, 1, 1, 1))
    given = {"keep": keep, "bias": np.where(keep, 0, fill)}
    return model, {name: given.get(name, each).astype(each.dtype) for name, each in samples.items()}


@pytest.mark.parametrize(
    ("form", "fill"),
    [
        (form, fill)
        for form in MASKS | PRODUCTS
        for fill in (-1e4, -1e9, -LARGEST if form in (*PRODUCTS, "additive-input") else -np.inf)
    ],
)
def test_a_mask_before_a_softmax_leaves_the_scores_their_steps(form, fill, is_all_int8):
    done = holds(*attention((MASKS | PRODUCTS)[form], fill), 24)
    if is_all_int8:
        assert set(in_float(done.model)) <= {"CAST"}
        assert "narrowed" in said(done)


@pytest.mark.parametrize("form", ["constant", "selected"])
@pytest.mark.parametrize(
    "options", [{"effort": "balanced"}, {"inference_type": "int16"}, {"inference_type": "float16"}], ids=str
)
def test_masks_hold_with_other_options(form, options):
    holds(*attention((MASKS | PRODUCTS)[form], -1e9), 24, **options)


def spelled_out_softmax(net, x):
    def reduced(kind, of):
        return net.op(kind, [of, [-1]], (*x.shape[:-1], 1), "ReducerOptions", keepDims=True)

    powers = net.op("EXP", [net.op("SUB", [x, reduced("REDUCE_MAX", x)], options="SubOptions")])
    return net.op("DIV", [powers, reduced("SUM", powers)], options="DivOptions")


@pytest.mark.parametrize(
    "normalize",
    [
        spelled_out_softmax,
        lambda net, x: net.op("LOGISTIC", [x]),
        lambda net, x: net.op("RELU", [x]),
        lambda net, x: net.op("EXP", [net.op("LOG_SOFTMAX", [x])]),
    ],
    ids=["spelled-out", "sigmoid", "relu", "log-softmax"],
)
def test_a_mask_before_other_operators_that_ignore_it(normalize):
    holds(*attention(MASKS["constant"], -1e9, normalize), 20)


@pytest.mark.parametrize("fill", [-1e4, -LARGEST])
@crossed("form", ["selected", "selected-then-added", *PRODUCTS])
def test_a_mask_that_no_calibration_sample_used_still_masks(form, fill, options, is_all_int8):
    model, samples = attention((MASKS | PRODUCTS)[form], fill)
    done = holds(model, samples, 22, calib=samples | {"keep": np.ones_like(samples["keep"])}, **options)
    assert set(in_float(done.model)) <= {"CAST"} or not is_all_int8


@pytest.mark.parametrize("options", [{}, {"disable_per_channel": True}, {"effort": "balanced"}], ids=str)
@pytest.mark.parametrize("fill", [-1e9, -np.inf])
def test_a_mask_that_was_folded_into_a_bias(fill, options):
    net = Net()
    model = net.model(net.softmax(net.dense(net.input("x", 1, 8), 6, bias=[0, fill, 0.5, 0, fill, -1])))
    holds(model, net.samples(), 28, fully_quantize=True, **options)


def test_a_sentinel_that_matters_stays_in_float_or_is_warned_of():
    net = Net()
    masked = net.add(net.dense(net.input("x", 1, 8), 6), [0, 0, 0, 0, -1e9, -1e9], name="masked")
    model, samples = net.model(net.mul(net.mul(masked, masked), [1.0] * 4 + [0.0] * 2)), net.samples()
    assert in_float(holds(model, samples, 28).model) == ["ADD", "MUL", "MUL"]
    assert '"masked" holds a huge value' in said(quantized(model, samples, fully_quantize=True))


@both_efforts
def test_a_log_spectrogram_keeps_its_faint_values(effort):
    net = Net()
    real, imaginary = (net.dense(net.input(name, 1, 8), 16) for name in ("x", "y"))
    power = net.add(net.mul(real, real), net.mul(imaginary, imaginary))
    bands = net.dense(power, 16, weights=np.eye(16, dtype=np.float32), bias=np.zeros(16))
    done = holds(net.model(net.dense(net.op("LOG", [net.add(bands, 1e-6)]), 4)), net.samples(), 22, effort=effort)
    assert done.operators == {"int8": 3, "float32": 5}  # The epsilon becomes the bias of the bands.


def test_a_divisor_keeps_its_epsilon():
    net = Net()
    x = net.input("x", 1, 5, 16)
    size = net.op("MAXIMUM", [net.mean(net.op("ABS", [x]), 2, keep=True), 1e-9])
    samples = net.samples()
    samples["x"][::2, :, 3:] = 0
    holds(net.model(net.dense(net.op("DIV", [x, size], options="DivOptions"), 4)), samples, 28)


def test_a_row_that_is_masked_whole_stays_uniform():
    model, samples = attention(PRODUCTS["int-input"], -1e9)
    samples["keep"][::5] = 0
    holds(model, samples, 22)


def padded(net, x, fill):
    return net.op("PADV2", [x, [[0, 0], [1, 1], [1, 1], [0, 0]], fill], (1, 6, 6, 8))


def max_pool(net, x, activation=0):
    window = {"filterWidth": 3, "filterHeight": 3, "strideW": 1, "strideH": 1, "padding": 1}
    return net.op("MAX_POOL_2D", [x], (1, 4, 4, 8), "Pool2DOptions", fusedActivationFunction=activation, **window)


def reduced(net, kind, x):
    return net.op(kind, [x, [1, 2]], (1, 8), "ReducerOptions")


VALID = (np.arange(16) % 3 > 0).reshape(1, 4, 4, 1)
SENTINELS = {
    "pad-pool": lambda net, x, big: max_pool(net, padded(net, x, -big)),
    "pad-pool-relu": lambda net, x, big: max_pool(net, padded(net, x, -big), activation=1),
    "pad-reshape-max": lambda net, x, big: reduced(net, "REDUCE_MAX", net.reshape(padded(net, x, -big), 1, 4, 9, 8)),
    "pad-min": lambda net, x, big: reduced(net, "REDUCE_MIN", padded(net, x, big)),
    "min-pool": lambda net, x, big: net.op("NEG", [max_pool(net, net.op("NEG", [padded(net, x, big)]))]),
    "add-max": lambda net, x, big: reduced(net, "REDUCE_MAX", net.add(x, np.where(VALID, 0, -big))),
    "add-min": lambda net, x, big: reduced(net, "REDUCE_MIN", net.add(x, np.where(VALID, 0, big))),
    "select-max": lambda net, x, big: reduced(net, "REDUCE_MAX", select(net, net.constant(VALID), x, -big)),
    "concat-max": lambda net, x, big: reduced(
        net, "REDUCE_MAX", net.concat([x, net.constant(np.full((1, 1, 4, 8), -big))], 1)
    ),
    "maximum": lambda net, x, big: net.op("MAXIMUM", [x, np.where(VALID, 0, -big)]),
    "clip": lambda net, x, big: net.op("MINIMUM", [net.op("MAXIMUM", [x, -big]), big]),
    "pad-slice": lambda net, x, big: net.op("SLICE", [padded(net, x, -big), [0, 1, 1, 0], [1, 4, 4, 8]], x.shape),
}


@pytest.mark.parametrize("big", [1e4, LARGEST])
@pytest.mark.parametrize("form", SENTINELS)
def test_a_sentinel_that_never_wins_takes_no_steps(form, big, is_all_int8):
    net = Net()
    model = net.model(net.dense(SENTINELS[form](net, net.conv(net.input("x", 1, 4, 4, 3), 8), big), 4))
    assert not in_float(holds(model, net.samples(64), 27).model) or not is_all_int8


@pytest.mark.parametrize("kind", ["ARG_MAX", "TOPK_V2"])
def test_a_mask_before_a_ranking_keeps_the_winner(kind):
    net = Net()
    scores = net.add(net.dense(net.input("x", 1, 8), 6), [0, 0, -1e9, 0, -1e9, 0])
    if kind == "ARG_MAX":
        winner = net.op(kind, [scores, 1], (1,), "ArgMaxOptions", dtype=DType.INT32, outputType=2)
    else:
        net.op(kind, [scores, 2], (1, 2))
        net.operators[-1].outputs.append(winner := scores.like("winner", DType.INT32))
    holds(net.model(winner), net.samples(128), 10)


@pytest.mark.parametrize("epsilon", [1e-12, 1e-6])
@crossed("form", ["rsqrt", "sqrt-div", "reciprocal", "maximum", "gain", "pow"])
def test_a_norm_survives_tokens_that_are_all_zero(form, epsilon, options):
    net = Net()
    x = net.input("x", 1, 5, 16)
    power = net.mean(net.mul(x, x), 2, keep=True)
    power = net.op("MAXIMUM", [power, epsilon]) if form == "maximum" else net.add(power, epsilon)
    if form == "sqrt-div":
        normal = net.op("DIV", [x, net.op("SQRT", [power])], options="DivOptions")
    elif form == "reciprocal":
        normal = net.mul(x, net.op("DIV", [1.0, net.op("SQRT", [power])], power.shape, "DivOptions"))
    elif form == "pow":
        normal = net.mul(x, net.op("POW", [power, -0.5]))
    elif form == "gain":
        normal = net.mul(x, net.op("MUL", [net.op("RSQRT", [power]), 1 + net.random(16) / 9], x.shape, "MulOptions"))
    else:
        normal = net.mul(x, net.op("RSQRT", [power]))
    samples = net.samples(48)
    samples["x"][::2, :, 3:] = 0
    holds(net.model(net.dense(normal, 4)), samples, 20, **options)


@both_efforts
def test_an_output_range_gives_its_steps_to_what_the_application_reads(effort):
    net = Net()
    logits = net.dense(net.input("x", 1, 8), 32, bias=[0.0] * 31 + [-9000.0])
    model, samples = net.model(net.reshape(logits, 32, 1, name="y")), net.samples(64)
    assert "--output-range" in said(quantized(model, samples, fully_quantize=True))
    done = quantized(model, samples, output_range="y=-8:8", effort=effort, fully_quantize=True)
    expected, actual = (interpret(each, samples)["y"][:, :31] for each in (model, done.model))
    assert sqnr_db(expected, actual) > 28
