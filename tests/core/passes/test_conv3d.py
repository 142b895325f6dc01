import numpy as np
from hypothesis import given, settings, strategies as st

from fqtool.core.graph.writer import serialize
from support.judging import holds, in_float, quantized
from support.models import Net
from support.oracle import interpret, sqnr_db
from support.rewriting import rewritten
from support.spellings import seeds


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


def clip_model(seed, sizes, kernel, strides, dilations, is_valid, batch=1):
    """The bias is the operator's own, a later ADD with a ReLU, or absent."""
    net, (channels, filters) = Net(seed), np.random.default_rng(seed).integers(1, 5, 2).tolist()
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True)]
    given = [size + (span - 1) * is_valid for size, span in zip(sizes, spans, strict=True)]
    shape = (abs(batch), *(-(-size // stride) for size, stride in zip(sizes, strides, strict=True)), filters)
    options = {f"stride{axis}": each for axis, each in zip("DHW", strides, strict=True)}
    options |= {f"dilation{axis}Factor": each for axis, each in zip("DHW", dilations, strict=True)}
    bias, form = net.random(filters), net.rng.integers(3)
    inputs = [net.input("x", batch, *given, channels), net.random(*kernel, channels, filters), None if form else bias]
    y = net.op("CONV_3D", inputs, shape, "Conv3DOptions", padding=int(is_valid), **options)
    if form == 1:
        y = net.op("ADD", [y, bias][:: net.rng.choice([1, -1])], shape, "AddOptions", fusedActivationFunction=1)
    return net.graph(y), net


GEOMETRY = seeds, triples(2, 6), triples(1, 3), triples(1, 3), triples(1, 2), st.booleans(), st.integers(1, 2)


@given(st.tuples(*GEOMETRY))
def test_it_is_equal_in_float(geometry):
    graph, net = clip_model(*geometry)
    kinds = rewritten(graph, net.samples(2))
    assert kinds.count("CONV_2D") == 1
    assert not {"CONV_3D", "ADD"} & set(kinds)


@settings(max_examples=12)
@given(st.tuples(*GEOMETRY), st.sampled_from(["int8", "int16"]), st.sampled_from(["fast", "balanced"]))
def test_it_holds_in_integers_alone(geometry, width, effort):
    graph, net = clip_model(*geometry)
    done = holds(serialize(graph), net.samples(12), 25, fully_quantize=True, inference_type=width, effort=effort)
    assert not in_float(done.model)


def test_a_dynamic_batch_stays_dynamic():
    graph, net = clip_model(0, (4, 4, 4), (3, 3, 3), (1, 1, 1), (1, 1, 1), is_valid=False, batch=-1)
    model, samples = serialize(graph), net.samples(12)
    done = quantized(model, samples, fully_quantize=True)
    batches = {"x": samples["x"].reshape(4, 3, *samples["x"].shape[2:])}
    (expected,), (actual,) = (interpret(each, batches).values() for each in (model, done.model))
    assert sqnr_db(expected, actual) > 28
