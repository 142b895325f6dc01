import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.writer import serialize
from fqtool.core.passes.elementwise import evaluate, find_functions
from fqtool.core.planning.function_ranges import effective_ranges
from support import spellings
from support.judging import holds
from support.models import Net
from support.oracle import interpret, tensors
from support.spellings import among_neighbours, either, seeds, shapes

TAILED = [spellings.silu, spellings.quick_gelu, spellings.hard_swish, spellings.mish, spellings.selu]
ALL = [*TAILED, spellings.tanh_gelu, spellings.softplus, spellings.torch_softplus]
DEAD_CHANNELS = np.array([-150.0, -90.0] + [0.0] * 14)


def named(functions):
    return pytest.mark.parametrize("function", functions, ids=lambda each: each.__name__)


def least_held(model, name):
    params = tensors(model)[name].quantization
    return (-128 - params.zeroPoint[0]) * params.scale[0]


@named(ALL)
@settings(max_examples=10)
@given(seeds, st.floats(-200, -1), st.floats(1, 30))
@example(seed=1, low=-3.0, high=24.484375)  # Two points of the grid lie just under a threshold.
def test_clipping_to_the_effective_ranges_changes_no_result(function, seed, low, high):
    net = Net(seed)
    graph = net.graph(function(net, net.input("x", 2000)))
    (found,), x = find_functions(graph.subgraphs[0]), net.rng.uniform(low, high, 2000).astype(np.float32)
    ranges = effective_ranges(found.steps, (low, high), ((len(found.steps), 1e-3),))
    (expected,) = interpret(serialize(graph), {"x": [x]}, xnnpack=False).values()
    for applied in (ranges, *({position: bounds} for position, bounds in ranges.items())):
        np.testing.assert_allclose(evaluate(found.steps, x, applied)[-1], expected[0], atol=2.5e-3)
    assert ranges.get(0, (low, high))[0] > -16


@named(TAILED)
@settings(max_examples=6)
@given(seeds, shapes)
def test_a_negative_tail_takes_no_steps(function, seed, shape):
    graph, net = among_neighbours(function, seed, shape, bias=DEAD_CHANNELS)
    done = holds(serialize(graph), net.samples(24), 23, fully_quantize=True)
    assert least_held(done.model, "before") > -12


def test_a_tail_that_something_else_reads_is_kept():
    net = Net()
    before = net.dense(net.input("x", 1, 16), 16, bias=DEAD_CHANNELS, name="before")
    model = net.model(net.concat([spellings.silu(net, before), before]))
    assert least_held(holds(model, net.samples(), 30, fully_quantize=True).model, "before") < -150


def test_a_tail_that_the_function_shows_is_kept():
    def leaky(net, x):
        return either(net, "ADD", spellings.silu(net, x), either(net, "MUL", x, 0.1))

    graph, net = among_neighbours(leaky, 0, (1, 16), bias=DEAD_CHANNELS)
    assert least_held(holds(serialize(graph), net.samples(), 25, fully_quantize=True).model, "before") < -150


@settings(max_examples=10)
@given(seeds, shapes, st.booleans())
def test_the_branch_that_a_select_never_picks_takes_no_steps(seed, shape, is_first):
    net = Net(seed)
    x, picked = net.input("x", *shape), (DEAD_CHANNELS == 0) == is_first
    branches = [net.dense(x, 16, bias=DEAD_CHANNELS), net.dense(x, 16)][:: 1 if is_first else -1]
    model = net.model(spellings.where(net, net.input("pick", *shape, dtype=DType.BOOL), *branches))
    holds(model, net.samples(24) | {"pick": np.broadcast_to(picked, (24, *shape))}, 28, fully_quantize=True)
