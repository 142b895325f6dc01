"""Models whose inputs or outputs one integer scale cannot hold."""

import numpy as np

from fqtool.core.graph.dtypes import INT32
from support.models import Net
from support.spellings import either, subtract


def body(net, x, outputs=4):
    return net.dense(net.dense(net.dense(x, 32, "relu", name="first"), 32, "relu", name="second"), outputs, name="last")


def raw_features(seed=0, shape=(1, 12), form="subtract"):
    """Features in units from 0.01 to 1,000, and a function that draws samples."""
    net = Net(seed)
    units = net.rng.permutation(np.logspace(-2, 3, shape[-1])).astype(np.float32)
    mean, x = units * net.random(shape[-1], spread=2), net.input("x", *shape)
    weights = net.random(32, shape[-1], spread=shape[-1] ** -0.5)
    forms = {
        "subtract": lambda: body(net, either(net, "MUL", subtract(net, x, mean), 1 / units)),
        "divide": lambda: body(net, net.op("DIV", [either(net, "ADD", x, -mean), units], options="DivOptions")),
        "reversed": lambda: body(net, subtract(net, mean / units, either(net, "MUL", x, 1 / units), shape)),
        "folded": lambda: body(net, net.dense(x, 32, weights=weights / units, bias=-weights @ (mean / units))),
    }
    return net.model(forms[form]()), lambda count: {"x": net.random(count, *shape) * units + mean}


def id_beside_features(seed=0):
    net = Net(seed)
    row = net.input("x", 1, 9)
    ids, features = (net.op("SLICE", [row, [0, start], [1, size]], (1, size)) for start, size in ((0, 1), (1, 8)))
    index = net.op("CAST", [ids], dtype=INT32)
    vector = net.reshape(net.op("GATHER", [net.random(500, 4), index], (1, 1, 4), "GatherOptions"), 1, 4)

    def draw(count):
        return {"x": np.concatenate([net.rng.integers(0, 500, (count, 1, 1)), net.random(count, 1, 8)], -1, dtype="f")}

    return net.model(body(net, net.concat([vector, features]))), draw


def spectrum_before_log(seed=0):
    net = Net(seed)
    bands = net.dense(net.input("x", 1, 16), 16, weights=np.eye(16) + 0.1 * np.eye(16, k=1), bias=np.full(16, 1e-6))
    hidden = net.dense(net.mul(net.op("LOG", [bands]), 0.3), 64, "relu")
    return net.model(body(net, hidden)), lambda count: {"x": np.exp(net.random(count, 1, 16, spread=3))}


def large_offset(seed=0):
    net = Net(seed)
    hidden = net.dense(net.dense(net.input("x", 1, 12), 32, "relu", name="first"), 32, "relu", name="second")
    return net.model(net.dense(hidden, 1, bias=np.full(1, 1013.0), name="last")), net.samples
