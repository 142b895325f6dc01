"""Build small float models with seeded weights."""

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Graph, Operator, Signature, Subgraph, Tensor
from fqtool.core.graph.writer import serialize

ACTIVATIONS = {None: 0, "relu": 1, "relu6": 3}


class Net:
    """One subgraph: `net = Net(); net.model(net.dense(net.input("x", 1, 8), 4))` gives a file's content."""

    def __init__(self, seed=0, prefix=""):
        self.rng, self.prefix = np.random.default_rng(seed), prefix
        self.inputs, self.operators, self._count = [], [], 0

    def _name(self, stem):
        self._count += 1
        return f"{self.prefix}{stem.lower()}{self._count}"

    def input(self, name, *shape, dtype=FLOAT32):
        """An axis of -1 is dynamic."""
        stored = tuple(abs(size) for size in shape)
        self.inputs.append(Tensor(name, dtype, stored, shape_signature=shape if stored != shape else None))
        return self.inputs[-1]

    def constant(self, values, name=None):
        """Python's floats and integers become float32 and int32."""
        data = np.asarray(values)
        narrow = {"float64": np.float32, "int64": data.dtype if isinstance(values, np.ndarray) else np.int32}
        return Tensor.constant(name or self._name("constant"), data.astype(narrow.get(data.dtype.name, data.dtype)))

    def random(self, *shape, spread=1.0):
        return (self.rng.standard_normal(shape) * spread).astype(np.float32)

    def op(self, kind, inputs, shape=None, options=None, name=None, dtype=FLOAT32, **values):
        """An operator with one output, by default of its first input's shape. `options` names the schema's table."""
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        output = Tensor(name or self._name(kind), dtype, tuple(inputs[0].shape if shape is None else shape))
        self.operators.append(Operator(kind, inputs, [output], options and new_options(options, **values)))
        return output

    def _layer(self, kind, x, weights, bias, shape, options, activation, name, **values):
        name = name or self._name(kind)
        bias = self.random(shape[-1], spread=0.1) if bias is None else bias
        parts = [
            part if isinstance(part, Tensor) else self.constant(part, f"{name}/{role}")
            for part, role in ((weights, "weights"), (bias, "bias"))
        ]
        return self.op(
            kind, [x, *parts], shape, options, name, fusedActivationFunction=ACTIVATIONS[activation], **values
        )

    def dense(self, x, units, activation=None, weights=None, bias=None, name=None):
        weights = self.random(units, x.shape[-1], spread=x.shape[-1] ** -0.5) if weights is None else weights
        shape, options = (*x.shape[:-1], units), "FullyConnectedOptions"
        return self._layer(
            "FULLY_CONNECTED", x, weights, bias, shape, options, activation, name, keepNumDims=len(shape) > 2
        )

    def conv(self, x, filters, size=3, activation=None, stride=1, weights=None, bias=None, name=None):
        if weights is None:
            weights = self.random(filters, size, size, x.shape[-1], spread=x.shape[-1] ** -0.5 / size)
        shape = (x.shape[0], -(-x.shape[1] // stride), -(-x.shape[2] // stride), filters)
        return self._layer(
            "CONV_2D", x, weights, bias, shape, "Conv2DOptions", activation, name, strideW=stride, strideH=stride
        )

    def depthwise(self, x, size=3, activation=None, weights=None, bias=None, name=None):
        weights = self.random(1, size, size, x.shape[-1], spread=1 / size) if weights is None else weights
        values = {"strideW": 1, "strideH": 1, "depthMultiplier": 1}
        return self._layer(
            "DEPTHWISE_CONV_2D", x, weights, bias, x.shape, "DepthwiseConv2DOptions", activation, name, **values
        )

    def add(self, x, y, name=None):
        return self.op("ADD", [x, y], options="AddOptions", name=name)

    def mul(self, x, y, name=None):
        return self.op("MUL", [x, y], options="MulOptions", name=name)

    def reshape(self, x, *shape, name=None):
        return self.op("RESHAPE", [x, list(shape)], shape, name=name)

    def mean(self, x, *axes, keep=False, name=None):
        shape = np.zeros(x.shape).mean(axes, keepdims=keep).shape
        return self.op("MEAN", [x, list(axes)], shape, "ReducerOptions", name, keepDims=keep)

    def concat(self, parts, axis=-1, name=None):
        shape = np.concatenate([np.zeros(part.shape) for part in parts], axis).shape
        return self.op("CONCATENATION", parts, shape, "ConcatenationOptions", name, axis=axis)

    def softmax(self, x, name=None):
        return self.op("SOFTMAX", [x], options="SoftmaxOptions", name=name, beta=1.0)

    def subgraph(self, *outputs):
        return Subgraph(self.prefix or "main", self.inputs, list(outputs), self.operators)

    def graph(self, *outputs, callees=()):
        main = self.subgraph(*outputs)
        return Graph([main, *callees], [signature("serving_default", 0, main)])

    def model(self, *outputs, callees=()):
        return serialize(self.graph(*outputs, callees=callees))

    def samples(self, count=32):
        """Normal samples by input name, with the batch axis."""
        return {
            x.name: self.random(count, *x.shape).astype(x.dtype.numpy)
            for x in self.inputs
            if x.dtype is not DType.STRING
        }


def signature(key, number, subgraph):
    ports = ({tensor.name: n for n, tensor in enumerate(side)} for side in (subgraph.inputs, subgraph.outputs))
    return Signature(key, number, *ports)


def small_cnn(seed=0):
    """A residual classifier with input "image" and output "scores", and its Net for making samples."""
    net = Net(seed)
    stem = net.conv(net.input("image", 1, 8, 8, 3), 16, activation="relu", name="stem")
    branch = net.conv(net.depthwise(stem, activation="relu6", name="depthwise"), 16, size=1, name="project")
    pooled = net.mean(net.add(stem, branch, name="sum"), 1, 2, name="pooled")
    return net.model(net.softmax(net.dense(pooled, 5, name="logits"), name="scores")), net
