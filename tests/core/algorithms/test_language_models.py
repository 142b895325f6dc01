"""4-bit language models, judged by their KL divergence on the real interpreter."""

import numpy as np
import pytest

from fqtool import verify_models
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support import transformers
from support.judging import quantized, said
from support.models import Net
from support.oracle import interpret, parse, worst_sqnr

FOUR_BITS = {"mode": "dynamic", "weight_bits": 4, "block_size": 32}


def divergence(model, other, samples, output="logits"):
    logits = (interpret(each, samples)[output].astype(np.float64) for each in (model, other))
    p, q = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in logits)
    return (np.exp(p) * (p - q)).sum(-1).mean()


def buffers_of(model, shape):
    return {each.buffer for graph in parse(model).subgraphs for each in graph.tensors if tuple(each.shape) == shape}


def cached_samples(model, count, seed):
    """`decode` goes on from the cache that `prefill` made."""
    samples = {"p_tokens": transformers.tokens(count, seed), "d_tokens": transformers.tokens(count, seed + 9, 1)}
    names = [f"d_{kind}{block}" for block in range(2) for kind in "kv"]
    empty = dict.fromkeys(names, np.zeros((count, 1, transformers.TOKENS, transformers.WIDTH), np.float32))
    outputs = interpret(model, samples | empty)
    caches = sorted((key for key in outputs if key.startswith("prefill/p_fully")), key=lambda key: (len(key), key))
    return samples | {name: outputs[key] for name, key in zip(names, caches, strict=True)}


@pytest.mark.parametrize("seed", range(2))
def test_a_tied_embedding_is_fitted_and_stored_once(seed):
    model, calib, unseen = transformers.language_model(seed), transformers.tokens(64), transformers.tokens(32, 1)
    fast, tuned = (quantized(model, calib, effort=each, **FOUR_BITS).model for each in ("fast", "balanced"))
    assert divergence(model, tuned, {"tokens": unseen}) < 0.7 * divergence(model, fast, {"tokens": unseen})
    (before,), (after,) = (buffers_of(each, (transformers.VOCABULARY, transformers.WIDTH)) for each in (fast, tuned))
    assert not np.array_equal(parse(fast).buffers[before].data, parse(tuned).buffers[after].data)


@pytest.mark.parametrize("options", [{}, FOUR_BITS], ids=["default", "4 bits"])
def test_prefill_and_decode_share_their_fitted_weights_and_verify(options):
    model = transformers.cached_language_model()
    calib, unseen = cached_samples(model, 48, 0), cached_samples(model, 48, 1)
    fast, tuned = (quantized(model, calib, effort=each, **options).model for each in ("fast", "balanced"))
    shape = (transformers.WIDTH, transformers.WIDTH)
    assert len(buffers_of(tuned, shape)) == len(buffers_of(model, shape)) == 8
    for output in ("prefill/p_logits", "decode/d_logits"):
        assert divergence(model, tuned, unseen, output) < 0.9 * divergence(model, fast, unseen, output)
    report = verify_models(model, tuned, unseen)
    assert report.passed
    assert [each.task for each in report.outputs if "logits" in each.name] == ["language-model"] * 2


def one_weak_layer():
    """Of 40 residual layers, one adds as much as all the others."""
    net = Net()
    x = net.input("x", 1, 16, 32)
    for number in range(40):
        weights = net.random(32, 32, spread=0.2 if number == 27 else 0.02)
        x = net.add(x, net.dense(x, 32, weights=weights, name=f"layer{number}"))
    return net.model(x), net


def test_the_layer_that_needs_8_bits_gets_them_unless_a_rule_says_otherwise(tmp_path):
    model, net = one_weak_layer()
    calib, unseen, rule = net.samples(16), net.samples(16), tmp_path / "four.toml"
    rule.write_text("version = 1\n[[rule]]\nweight-bits = 4\n")
    plain, mixed = quantized(model, calib, recipe=rule, **FOUR_BITS), quantized(model, calib, **FOUR_BITS)
    assert (plain.weights, 1 <= mixed.weights["int8"] <= 2) == ({"int4": 40}, True)
    assert "layer27" in said(mixed)
    assert worst_sqnr(model, mixed.model, unseen) > worst_sqnr(model, plain.model, unseen) + 2
    rule.write_text(mixed.recipe)
    assert quantized(model, calib, recipe=rule).model == mixed.model


def test_a_small_layer_among_large_ones_gets_them_too():
    net = Net()
    x = net.dense(net.dense(net.input("x", 1, 16, 32), 32, name="first"), 256, weights=np.eye(256, 32))
    for _ in range(4):
        x = net.add(x, net.dense(x, 256, weights=net.random(256, 256, spread=0.002)))
    assert '1 layer that 4 would harm most: "first"' in said(quantized(net.model(x), net.samples(16), **FOUR_BITS))


@pytest.mark.parametrize(("noise", "passes"), [(0.3, True), (1.5, False)])
def test_a_cache_may_be_noisier_than_other_outputs_but_not_wrong(noise, passes):
    model = transformers.cached_language_model()
    graph = read_model(model).copy()
    prefill = graph.subgraphs[0]
    cache, net = prefill.outputs[-1], Net(prefix="noise_")
    prefill.outputs[-1] = net.mul(cache, 1 + noise * net.rng.choice([-1, 1], cache.shape[1:]), name="cache")
    prefill.operators += net.operators
    report = verify_models(model, serialize(graph), cached_samples(model, 16, 0), ignore_interface=True)
    (output,) = (each for each in report.outputs if each.name == cache.name)
    assert (report.passed, output.task_reason) == (passes, "it is a language model's cache")
    assert output.metrics["sqnr_about_mean_db"] < 10
