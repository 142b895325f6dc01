import pytest
from hypothesis import given, settings

from fqtool.core.base.choices import InferenceType
from fqtool.core.graph.writer import serialize
from support.judging import holds, in_float, quantized, said
from support.rewriting import rewritten
from support.spellings import among_neighbours, seeds, shapes


def log_softmax(net, x):
    return net.op("LOG_SOFTMAX", [x])


@settings(max_examples=20)
@given(seeds, shapes)
def test_it_is_equal_in_float(seed, shape):
    graph, net = among_neighbours(log_softmax, seed, shape, spread=12)
    assert "LOG_SOFTMAX" not in rewritten(graph, net.samples(8))


def test_the_int8_kernel_stays_where_its_range_is_enough():
    graph, net = among_neighbours(log_softmax, 0, (1, 16))
    assert "LOG_SOFTMAX" in rewritten(graph, net.samples(8))
    assert "LOG_SOFTMAX" not in rewritten(graph, net.samples(8), inference_type=InferenceType.INT16)


@pytest.mark.parametrize(("width", "floor"), [("int8", 28), ("int16", 40)])
@settings(max_examples=5)
@given(seeds, shapes)
def test_results_under_the_kernels_range_hold(width, floor, seed, shape):
    graph, net = among_neighbours(log_softmax, seed, shape, spread=12)
    done = holds(serialize(graph), net.samples(16), floor, inference_type=width, fully_quantize=True, effort="fast")
    assert not in_float(done.model)


@pytest.mark.parametrize("options", [{"target": "micro"}, {"target": "tflite-runtime"}, {"rewrites": False}], ids=str)
def test_without_the_rewrite_it_stays_in_float_or_is_named(options):
    graph, net = among_neighbours(log_softmax, 0, (1, 16), spread=12)
    model, samples = serialize(graph), net.samples(16)
    assert "LOG_SOFTMAX" in in_float(holds(model, samples, 28, effort="fast", **options).model)
    assert "int8 kernel clips" in said(quantized(model, samples, effort="fast", fully_quantize=True, **options))
