"""Activations as converters spell them out, in a random order of operands and among random neighbours."""

import math

import numpy as np
from hypothesis import strategies as st

from fqtool.core.graph.dtypes import DType
from support.models import Net

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
seeds = st.integers(0, 2**16)
shapes = st.lists(st.integers(2, 5), max_size=2).map(lambda middle: (1, *middle, 16))


def either(net, kind, x, y):
    """A commutative operator, with its operands in either order."""
    operands = [x, y][:: net.rng.choice([1, -1])]
    options = f"{kind.title()}Options" if kind in ("ADD", "MUL") else "MaximumMinimumOptions"
    return net.op(kind, operands, x.shape, options)


def subtract(net, x, y, shape=None):
    return net.op("SUB", [x, y], shape, "SubOptions")


def above(net, x, limit):
    kind, operands = [("GREATER", [x, limit]), ("LESS", [limit, x])][net.rng.integers(2)]
    return net.op(kind, operands, x.shape, dtype=DType.BOOL)


def where(net, condition, x, y):
    return net.op("SELECT_V2", [condition, x, y])


def silu(net, x):
    return either(net, "MUL", x, net.op("LOGISTIC", [x]))


def quick_gelu(net, x):
    return either(net, "MUL", x, net.op("LOGISTIC", [either(net, "MUL", x, 1.702)]))


def tanh_gelu(net, x):
    cube = either(net, "MUL", either(net, "MUL", x, x), x)
    inner = either(net, "MUL", either(net, "ADD", x, either(net, "MUL", cube, 0.044715)), math.sqrt(2 / math.pi))
    return either(net, "MUL", either(net, "MUL", x, 0.5), either(net, "ADD", net.op("TANH", [inner]), 1.0))


def hard_swish(net, x):
    gate = net.op("RELU6", [either(net, "ADD", x, 3.0)])
    return either(net, "MUL", either(net, "MUL", x, gate), 1 / 6)


def softplus(net, x):
    return net.op("LOG", [either(net, "ADD", net.op("EXP", [x]), 1.0)])


def torch_softplus(net, x):
    """With a beta, and linear past a threshold."""
    scaled = either(net, "MUL", x, 2.0)
    return where(net, above(net, scaled, 20.0), x, either(net, "MUL", softplus(net, scaled), 0.5))


def mish(net, x):
    return either(net, "MUL", x, net.op("TANH", [softplus(net, x)]))


def elu(net, x, alpha=1.0):
    return where(net, above(net, x, 0.0), x, either(net, "MUL", subtract(net, net.op("EXP", [x]), 1.0), alpha))


def selu(net, x):
    return either(net, "MUL", elu(net, x, SELU_ALPHA), SELU_SCALE)


def among_neighbours(function, seed, shape, spread=1.0, bias=None):
    """The function after a layer, and then a layer, a reshape or nothing. Returns the graph and its Net."""
    net = Net(seed)
    x = net.input("x", *shape)
    weights = net.random(shape[-1], shape[-1], spread=spread * shape[-1] ** -0.5)
    if len(shape) == 4 and net.rng.integers(2):
        x = net.conv(x, shape[-1], size=1, weights=weights[:, None, None], bias=bias, name="before")
    else:
        x = net.dense(x, shape[-1], weights=weights, bias=bias, name="before")
    y = function(net, x)
    after = [lambda: y, lambda: net.dense(y, 8), lambda: net.reshape(y, 1, int(np.prod(y.shape)))]
    return net.graph(after[net.rng.integers(3)]()), net
