"""Networks with operators that XNNPACK does not take in int8."""

import numpy as np

from fqtool.core.graph.dtypes import DType
from support import spellings
from support.models import Net


def pool(net, x, side, stride=None, padding=1, kind="AVERAGE_POOL_2D", **options):
    """`padding` is 1 for VALID and 0 for SAME."""
    stride = stride or side
    sides = [(size - side) // stride + 1 if padding else -(-size // stride) for size in x.shape[1:3]]
    window = {"filterHeight": side, "filterWidth": side, "strideH": stride, "strideW": stride, "padding": padding}
    return net.op(kind, [x], (x.shape[0], *sides, x.shape[3]), "Pool2DOptions", **window, **options)


def layer_norm(net, x):
    mean = net.mean(x, len(x.shape) - 1, keep=True)
    variance = net.mean(net.op("SQUARED_DIFFERENCE", [x, mean]), len(x.shape) - 1, keep=True)
    unit = net.mul(spellings.subtract(net, x, mean), net.op("RSQRT", [net.add(variance, 1e-5)]))
    return net.add(net.mul(unit, 1 + net.random(x.shape[-1], spread=0.1)), net.random(x.shape[-1], spread=0.1))


def transformer(seed=0, blocks=2):
    net = Net(seed)
    x = net.dense(net.input("x", 1, 12, 8), 16)
    for _ in range(blocks):
        normed = layer_norm(net, x)
        query, key, value = (net.dense(normed, 16) for _ in range(3))
        scores = net.op("BATCH_MATMUL", [query, key], (1, 12, 12), "BatchMatMulOptions", adjY=True)
        mixed = net.op("BATCH_MATMUL", [net.softmax(net.mul(scores, 0.25)), value], x.shape, "BatchMatMulOptions")
        x = net.add(x, net.dense(mixed, 16))
        x = net.add(x, net.dense(net.op("GELU", [net.dense(layer_norm(net, x), 32)], options="GeluOptions"), 16))
    return net.model(net.dense(layer_norm(net, x), 4)), net


def landmarks(seed=0, blocks=3):
    """Residual blocks with PRELU."""
    net = Net(seed)
    x = net.conv(net.input("image", 1, 12, 12, 3), 8)
    for _ in range(blocks):
        x = net.op("PRELU", [x, net.random(1, 1, 8, spread=0.2)])
        x = net.add(x, net.conv(net.depthwise(x), 8, size=1))
    return net.model(net.conv(x, 6, size=1)), net


def _excite(net, x):
    gate = net.op("LOGISTIC", [net.conv(pool(net, x, x.shape[1]), x.shape[3], size=1)])
    return net.mul(x, gate)


def _squeezed(net, x):
    wide = net.op("EXPAND_DIMS", [x, 0], (1, *x.shape))
    return net.op("SQUEEZE", [wide], x.shape, "SqueezeOptions", squeezeDims=[0])


def _choice(net, x):
    return spellings.where(net, net.op("GREATER", [x, 0.0], dtype=DType.BOOL), x, net.mul(x, 0.3))


STEPS = [
    *(lambda net, x, kind=kind: net.op(kind, [x]) for kind in ("RELU", "RELU6", "HARD_SWISH", "ABS", "NEG", "TANH")),
    *(
        spellings.silu,
        spellings.hard_swish,
        spellings.softplus,
        spellings.selu,
        layer_norm,
        _excite,
        _squeezed,
        _choice,
    ),
    lambda net, x: net.conv(x, x.shape[3]),
    lambda net, x: net.depthwise(x),
    lambda net, x: net.add(x, net.conv(x, x.shape[3], size=1)),
    lambda net, x: net.add(x, net.mul(net.op("TANH", [x]), 1e-5)),
    lambda net, x: net.op("PRELU", [x, net.random(x.shape[3], spread=0.3)]),
    lambda net, x: net.op("MAXIMUM", [x, -0.5]),
    lambda net, x: net.op("DIV", [x, 3.0], options="DivOptions"),
    lambda net, x: net.op("REVERSE_V2", [x, [1]]),
    lambda net, x: net.op("TRANSPOSE", [x, [0, 2, 1, 3]]),
    lambda net, x: net.conv(net.concat([x, net.mul(net.op("TANH", [x]), 1e-3)]), x.shape[3], size=1),
    lambda net, x: pool(net, x, 3, 1, padding=0),
    lambda net, x: pool(net, x, 2) if x.shape[1] > 3 else x,
]


def random_network(seed):
    """Some steps, one convolution, and some more."""
    net = Net(seed)
    x = net.input("image", 1, 8, 8, 4)
    before, after = (net.rng.choice(np.array(STEPS), net.rng.integers(most)) for most in (3, 5))
    for step in (*before, lambda net, x: net.conv(x, 8), *after):
        x = step(net, x)
    return net.model(x), net
