"""Small transformers, spelled as PyTorch exports them, with the outliers that real ones have."""

import numpy as np

from fqtool.core.graph.dtypes import INT32
from fqtool.core.graph.model import Graph
from fqtool.core.graph.writer import serialize
from support import spellings
from support.models import Net, signature

WIDTH, HEADS, VOCABULARY, TOKENS = 64, 2, 160, 12


def _transposed(net, x, *order):
    return net.op("TRANSPOSE", [x, list(order)], [x.shape[axis] for axis in order])


def _product(net, x, y):
    return net.op("BATCH_MATMUL", [x, y], (*x.shape[:-1], y.shape[-1]), "BatchMatMulOptions")


def pytorch_norm(net, x, epsilon=1e-6):
    def column(values):
        return net.reshape(values, *x.shape[:2], 1)

    mean = net.mean(x, 0, 2)
    gain = net.op("RSQRT", [net.add(net.mean(net.op("SQUARED_DIFFERENCE", [x, column(mean)]), 0, 2), epsilon)])
    offset = net.op("SUB", [0.0, net.mul(mean, gain)], mean.shape, "SubOptions")
    return net.add(net.mul(x, column(gain)), column(offset))


def _rms_norm(net, x):
    unit = net.mul(x, net.op("RSQRT", [net.add(net.mean(net.mul(x, x), 2, keep=True), 1e-6)]))
    return net.mul(unit, np.exp(net.random(WIDTH, spread=0.7)).astype(np.float32))


def _attention(net, x, mask, remember=lambda name, values: values):
    """`remember` gives the keys or values to attend to, from the new ones."""

    def heads(values, *order):
        split = _transposed(net, net.reshape(values, 1, values.shape[1], HEADS, WIDTH // HEADS), *order)
        return net.reshape(split, *split.shape[1:])

    query = net.dense(x, WIDTH, weights=net.random(WIDTH, WIDTH, spread=0.02))
    key, value = (remember(name, net.dense(x, WIDTH, bias=net.random(WIDTH))) for name in "kv")
    logits = _product(net, heads(query, 0, 2, 1, 3), heads(key, 0, 2, 3, 1))
    weights = net.softmax(net.op("ADD", [logits, mask], (1, *logits.shape), "AddOptions"))
    mixed = _product(net, net.reshape(weights, *logits.shape), heads(value, 0, 2, 1, 3))
    return net.reshape(_transposed(net, net.reshape(mixed, 1, *mixed.shape), 0, 2, 1, 3), x.shape[1], WIDTH)


def vision(seed=0, blocks=2, shows_stream=False):
    """With a class token, resized position embeddings, a mask of zeros, layer scale, and an outlier channel."""
    net = Net(seed)
    patches = _transposed(net, net.conv(net.input("x", 1, 8, 8, 3), WIDTH, 2, stride=2), 0, 3, 1, 2)
    patches = _transposed(net, net.reshape(patches, 1, WIDTH, 16), 0, 2, 1)
    places = net.op("TILE", [[0], [17]], (17,), dtype=INT32)
    places = net.op("GATHER", [net.random(1, 40, WIDTH, spread=0.2), places], (1, 17, WIDTH), "GatherOptions", axis=1)
    x = net.add(net.concat([net.constant(net.random(1, 1, WIDTH)), patches], axis=1), places)
    mask = net.op("SELECT_V2", [np.ones((1, 1, 17, 17), bool), 0.0, -np.inf], (1, 1, 17, 17))
    shown = []

    def added(branch):
        scale = np.where(np.arange(WIDTH) == 5, 12, net.rng.uniform(0.05, 0.5, WIDTH)).reshape(1, 1, WIDTH)
        shown.append(net.add(x, net.op("MUL", [net.dense(branch, WIDTH), scale], x.shape, "MulOptions")))
        return shown[-1]

    for _ in range(blocks):
        x = added(_attention(net, pytorch_norm(net, x), mask))
        hidden = net.op("GELU", [net.dense(pytorch_norm(net, x), 2 * WIDTH)], options="GeluOptions")
        x = added(net.reshape(hidden, 17, 2 * WIDTH))
    return net.model(net.dense(pytorch_norm(net, x), 8), *shown[1:2] * shows_stream), net


def _decoder(seed, prefix, tokens, cached, blocks):
    net, caches = Net(seed, prefix), []
    table = net.random(VOCABULARY, 6) @ net.random(6, WIDTH, spread=0.1) + net.random(VOCABULARY, WIDTH, spread=0.1)
    ids = net.reshape(net.input(f"{prefix}tokens", 1, tokens, dtype=INT32), tokens)
    ids.dtype = INT32
    x = net.reshape(net.op("EMBEDDING_LOOKUP", [ids, table], (tokens, WIDTH)), 1, tokens, WIDTH)
    mask = np.triu(np.full((1, 1, tokens, cached + tokens), -1e9), cached + 1)

    def remember(name, values):
        before = [net.input(f"{prefix}{name}{len(caches) // 2}", 1, cached, WIDTH)] if cached else []
        caches.append(net.concat([*before, values], axis=1) if before else values)
        return caches[-1]

    for _ in range(blocks):
        x = net.add(x, net.dense(_attention(net, _rms_norm(net, x), mask, remember), WIDTH))
        normed = _rms_norm(net, x)
        gated = net.mul(spellings.silu(net, net.dense(normed, 2 * WIDTH)), net.dense(normed, 2 * WIDTH))
        x = net.add(x, net.dense(gated, WIDTH))
    logits = net.dense(_rms_norm(net, x), VOCABULARY, weights=table, bias=np.zeros(VOCABULARY), name=f"{prefix}logits")
    return net, logits, caches


def tokens(count, seed=0, length=TOKENS):
    return np.random.default_rng(seed).integers(0, VOCABULARY, (count, 1, length), np.int32)


def language_model(seed=0, blocks=2):
    """Its input is "tokens", and its embedding is tied to its last layer."""
    net, logits, _ = _decoder(seed, "", TOKENS, 0, blocks)
    return net.model(logits)


def cached_language_model(seed=0, blocks=2):
    """`prefill` fills a cache of keys and values, and `decode` adds one token to it. They have the same weights."""
    built = {"prefill": _decoder(seed, "p_", TOKENS, 0, blocks), "decode": _decoder(seed, "d_", 1, TOKENS, blocks)}
    subgraphs = [net.subgraph(logits, *caches) for net, logits, caches in built.values()]
    return serialize(Graph(subgraphs, [signature(key, n, subgraphs[n]) for n, key in enumerate(built)]))
