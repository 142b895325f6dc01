"""Random small graphs with random options: the result loads with and without XNNPACK and tracks the float model."""

from hypothesis import given, settings, strategies as st

from support.judging import holds, in_float
from support.models import Net


def unary(kind):
    return lambda net, x, y: net.op(kind, [x])


def pool(kind):
    window = {"filterWidth": 2, "filterHeight": 2, "strideW": 1, "strideH": 1}
    return lambda net, x, y: net.op(kind, [x], options="Pool2DOptions", **window)


STEPS = {
    "conv": lambda net, x, y: net.conv(x, 8),
    "conv-relu": lambda net, x, y: net.conv(x, 8, 1, "relu"),
    "depthwise": lambda net, x, y: net.depthwise(x, activation="relu6"),
    "dense": lambda net, x, y: net.dense(x, 8),
    "add": Net.add,
    "shift": lambda net, x, y: net.add(x, net.random(8)),
    "scale": lambda net, x, y: net.mul(x, 1 + net.random(8) / 4),
    "gate": lambda net, x, y: net.mul(x, net.op("LOGISTIC", [net.mean(y, 1, 2, keep=True)])),
    "maximum": lambda net, x, y: net.op("MAXIMUM", [x, y]),
    "concat": lambda net, x, y: net.dense(net.concat([x, y]), 8),
    "transpose": lambda net, x, y: net.op("TRANSPOSE", [x, [0, 2, 1, 3]]),
    "pad": lambda net, x, y: net.op(
        "SLICE", [net.op("PAD", [x, [[0, 0], [1, 0], [0, 0], [0, 0]]], (1, 5, 4, 8)), [0] * 4, [1, 4, 4, 8]], x.shape
    ),
    "softmax": lambda net, x, y: net.softmax(x),
    **{kind: pool(kind) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")},
    **{kind: unary(kind) for kind in ("RELU", "TANH", "LOGISTIC", "HARD_SWISH", "ABS", "NEG", "SIN")},
}
_ANY = {"effort": st.sampled_from(["balanced", "fast"]), "disable_per_channel": st.booleans()}
OPTIONS = st.fixed_dictionaries(
    {
        "inference_type": st.sampled_from(["int8", "uint8", "int16"]),
        "fully_quantize": st.booleans(),
        "target": st.sampled_from(["litert", "tflite-runtime"]),
        "keep_float": st.lists(st.sampled_from(["CONV_2D", "ADD", "MAXIMUM", "LOGISTIC"]), max_size=1),
        **_ANY,
    }
) | st.fixed_dictionaries({"mode": st.sampled_from(["dynamic", "weight-only"]), **_ANY})


@settings(max_examples=40)
@given(
    steps=st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9), st.booleans()), min_size=2, max_size=7),
    options=OPTIONS,
    seed=st.integers(0, 99),
)
def test_a_random_graph_tracks_its_source(steps, options, seed):
    net = Net(seed)
    tensors, outputs = [net.input("x", 1, 4, 4, 8)], []
    for name, other, is_output in steps:
        tensors.append(STEPS[name](net, tensors[-1], tensors[other % len(tensors)]))
        outputs += tensors[-1:] * is_output
    if options.get("keep_float") or any(name in ("SIN", "NEG") for name, _, _ in steps):
        options = options | {"fully_quantize": False}
    model = net.model(*dict.fromkeys([*outputs, tensors[-1]]))
    done = holds(model, net.samples(16), 14, **options)
    assert not (options.get("fully_quantize") and in_float(done.model))
