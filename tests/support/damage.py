"""Models that plain quantization ruins, and a plain quantizer that shares no code with fqtool's to ruin them."""

from dataclasses import dataclass, field

import numpy as np

from fqtool.core.graph.dtypes import FLOAT32, INT8, INT32
from fqtool.core.graph.model import Operator, Quantization, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support.models import Net
from support.oracle import Interpreter, OpResolverType

_WEIGHT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
_FIXED_RANGES = {
    "LOG_SOFTMAX": (-255 / 16, 0),
    "SOFTMAX": (0, 255 / 256),
    "LOGISTIC": (0, 255 / 256),
    "TANH": (-1, 127 / 128),
}
_KEEPS_SCALE = ("RESHAPE", "MAX_POOL_2D")


def plain_int8(model, samples, per_channel=True):
    """Every tensor at its minimum and maximum, with float inputs and outputs around it."""
    graph = read_model(model).copy()
    (subgraph,) = graph.subgraphs
    ranges, operators = _ranges(model, samples), []
    for position, tensor in enumerate(subgraph.inputs):
        subgraph.inputs[position] = tensor.like(tensor.name, FLOAT32)
        operators.append(Operator("QUANTIZE", [subgraph.inputs[position]], [tensor]))
        _encode(tensor, *ranges[tensor.name])
        tensor.name += "_q"
    for op in subgraph.operators:
        (output,) = op.outputs
        _encode(output, *_FIXED_RANGES.get(op.kind, ranges[output.name]))
        if op.kind in _KEEPS_SCALE:
            output.quantization = op.inputs[0].quantization
        if op.kind in _WEIGHT_AXES:
            _encode_layer(*op.inputs, _WEIGHT_AXES[op.kind], per_channel)
        for position, tensor in enumerate(op.inputs):
            if tensor.dtype is FLOAT32:
                _encode(tensor, tensor.data.min(), tensor.data.max())
            if op.kind == "CONCATENATION":
                op.inputs[position] = tensor.like(f"{tensor.name}_q", INT8, output.quantization)
                operators.append(Operator("QUANTIZE", [tensor], [op.inputs[position]]))
        operators.append(op)
    for position, tensor in enumerate(subgraph.outputs):
        subgraph.outputs[position] = tensor.like(tensor.name, FLOAT32)
        operators.append(Operator("DEQUANTIZE", [tensor], [subgraph.outputs[position]]))
        tensor.name += "_q"
    subgraph.operators = operators
    return serialize(graph)


def edited(model, edit):
    """The model after `edit(tensors by name)`."""
    graph = read_model(model).copy()
    edit({tensor.name: tensor for tensor in graph.tensors()})
    return serialize(graph)


def coarsened(model, weights, by=128):
    def edit(tensors):
        tensors[weights].data = np.clip(np.round(tensors[weights].data / by) * by, -127, 127).astype(np.int8)

    return edited(model, edit)


def anonymous(model):
    """With every tensor renamed, as some converters do."""

    def edit(tensors):
        for number, tensor in enumerate(tensors.values()):
            tensor.name = f"t{number}"

    return edited(model, edit)


def _ranges(model, samples):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(
        model_content=model, experimental_op_resolver_type=plain, experimental_preserve_all_tensors=True
    )
    interpreter.allocate_tensors()
    written = {tensor.name for tensor in read_model(model).tensors() if tensor.data is None}
    indices = {each["name"]: each["index"] for each in interpreter.get_tensor_details() if each["name"] in written}
    ranges = dict.fromkeys(indices, (0.0, 0.0))
    for values in zip(*samples.values(), strict=True):
        for name, value in zip(samples, values, strict=True):
            interpreter.set_tensor(indices[name], value)
        interpreter.invoke()
        for name, (low, high) in ranges.items():
            value = interpreter.get_tensor(indices[name])
            ranges[name] = min(low, float(value.min())), max(high, float(value.max()))
    return ranges


def _encode(tensor, low, high):
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 or 1.0
    zero_point = round(-128 - low / scale)
    tensor.dtype, tensor.quantization = INT8, Quantization.of(scale, zero_point)
    if tensor.data is not None:
        tensor.data = np.asarray(np.clip(np.round(tensor.data / scale) + zero_point, -128, 127), np.int8)


def _encode_layer(x: Tensor, weights: Tensor, bias: Tensor, axis, per_channel):
    others = tuple(each for each in range(len(weights.shape)) if each != axis or not per_channel)
    scales = np.abs(weights.data).max(others, keepdims=True) / 127
    weights.data, weights.dtype = np.round(weights.data / scales).astype(np.int8), INT8
    weights.quantization = Quantization.of(scales.ravel(), 0, axis)
    bias.quantization, bias.dtype = Quantization.of(scales.ravel() * x.quantization.scale), INT32
    steps = np.round(bias.data.astype(np.float64) / bias.quantization.scale)
    bias.data = np.clip(steps, *INT32.limits).astype(np.int32)


@dataclass
class Trap:
    model: bytes
    calib: dict
    data: dict
    culprits: tuple
    causes: tuple
    broken: bytes = field(default=None)

    def __post_init__(self):
        self.broken = self.broken or plain_int8(self.model, self.calib)


def _trap(net, output, culprits, *causes, shape=lambda samples: samples):
    return Trap(net.model(output), shape(net.samples(48)), shape(net.samples(32)), culprits, causes)


def _stem(net, *shape):
    x = net.input("x", 1, *shape)
    for _ in range(net.rng.integers(1, 4)):
        x = net.dense(x, 16, activation="relu" if net.rng.random() < 0.5 else None)
    return x


def hot_channel(seed):
    net = Net(seed)
    gains = np.ones(24, np.float32)
    gains[net.rng.choice(24, net.rng.integers(1, 4))] = net.rng.choice([500, 2000, 10000])
    hidden = net.dense(_stem(net, 12), 24, "relu", net.random(24, 16, spread=0.3) * gains[:, None], name="hidden")
    mixed = net.dense(hidden, 16, weights=net.random(16, 24, spread=0.3) / gains, name="mixed")
    return _trap(net, net.dense(mixed, 8, name="out"), ("hidden",), "uneven-channels")


def attention_mask(seed):
    net = Net(seed)
    x = _stem(net, 8, 12)
    query, key = (net.dense(x, 16, weights=net.random(16, 16, spread=0.6), name=name) for name in ("query", "key"))
    scores = net.op("BATCH_MATMUL", [query, key], (1, 8, 8), "BatchMatMulOptions", "scores", adjY=True)
    mask = np.triu(np.full((1, 8, 8), net.rng.choice([-1e4, -1e9]), np.float32), 1)
    weights = net.softmax(net.add(scores, net.constant(mask, "mask"), name="masked"))
    mixed = net.op("BATCH_MATMUL", [weights, net.dense(x, 16, name="value")], (1, 8, 16), "BatchMatMulOptions")
    return _trap(net, net.dense(mixed, 8, name="out"), ("masked", "scores"), "sentinel-range")


def boxes_and_scores(seed):
    net = Net(seed)
    x = _stem(net, 10, 12)
    boxes = net.mul(net.op("LOGISTIC", [net.dense(x, 4)]), [float(net.rng.choice([416, 640, 1280]))], name="boxes")
    scores = net.op("LOGISTIC", [net.dense(x, int(net.rng.integers(1, 9)))], name="scores")
    joined = net.concat([boxes, scores][:: net.rng.choice([1, -1])], name="joined")
    output = net.reshape(joined, *joined.shape[1:], name="detections") if seed % 2 else joined
    return _trap(net, output, ("scores", "joined"), "shared-scale")


def unseen_tail(seed):
    net = Net(seed)
    bias = net.random(16, spread=0.1)
    bias[net.rng.choice(16, 3)] = -net.rng.uniform(250, 350, 3)
    expand = net.dense(_stem(net, 4, 12), 16, bias=bias, name="expand")
    active = net.op(str(net.rng.choice(["HARD_SWISH", "TANH"])), [expand])
    weights = net.random(8, 16, spread=0.3) * (bias > -5)
    return _trap(net, net.dense(active, 8, weights=weights, name="out"), ("expand",), "outlier-range")


def padded_layer_norm(seed):
    def padded(samples):
        samples["x"][:, :, 6:] = 0
        return samples

    net = Net(seed)
    embed = net.dense(net.input("x", 1, 8, 12), 32, bias=np.zeros(32, np.float32), name="embed")
    centred = net.op("SUB", [embed, net.mean(embed, 2, keep=True)], options="SubOptions")
    variance = net.mean(net.mul(centred, centred), 2, keep=True, name="variance")
    rsqrt = net.op("RSQRT", [net.add(variance, [float(net.rng.choice([1e-6, 1e-8]))], name="shifted")], name="rsqrt")
    output = net.dense(net.mul(centred, rsqrt), 8, name="out")
    return _trap(net, output, ("rsqrt", "shifted"), "outlier-range", "small-values-lost", shape=padded)


def huge_bias(seed):
    net = Net(seed)
    weights, bias = net.random(16, 16, spread=0.2), net.random(16, spread=0.1)
    weights[:3], bias[:3] = weights[:3] * 1e-9, 3
    faint = net.dense(_stem(net, 12), 16, "relu", weights, bias, name="faint")
    return _trap(net, net.dense(faint, 8, name="out"), ("faint",), "saturated-bias")


def _sound(seed):
    net = Net(seed)
    middle = net.dense(_stem(net, 12), 32, "relu", name="middle")
    return net, net.model(net.dense(net.dense(middle, 16), 8, bias=np.zeros(8, np.float32), name="out"))


def coarse_weights(seed):
    net, model = _sound(seed)
    calib = net.samples(1024)
    broken = coarsened(plain_int8(model, calib), "middle/weights", by=240)
    return Trap(model, calib, net.samples(32), ("middle",), ("coarse-weights",), broken)


def _miscalibrated(seed, factor):
    net, model = _sound(seed)
    calib, data = (net.rng.random((count, 1, 12), np.float32) for count in (256, 32))
    return Trap(model, {"x": calib * np.float32(factor)}, {"x": data}, ("x",), ("data-mismatch",))


def scaled_twice(seed):
    return _miscalibrated(seed, 1 / 255)


def never_scaled(seed):
    return _miscalibrated(seed, 255)


def narrow_range(seed):
    def narrow(tensors):
        tensors["middle"].quantization = Quantization.of(tensors["middle"].quantization.scale / 16, -128)

    net, model = _sound(seed)
    calib = net.samples(128)
    broken = edited(plain_int8(model, calib), narrow)
    return Trap(model, calib, net.samples(32), ("middle",), ("clipped-range",), broken)


TRAPS = (
    *(hot_channel, attention_mask, boxes_and_scores, unseen_tail, padded_layer_norm, huge_bias),
    *(coarse_weights, scaled_twice, never_scaled, narrow_range),
)
