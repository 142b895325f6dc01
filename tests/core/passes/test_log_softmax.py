import pytest
from hypothesis import given, settings

from fqtool.core.base.choices import InferenceType
from fqtool.core.graph.writer import serialize
from support.judging import holds, in_float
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
