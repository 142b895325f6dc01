import pytest
from hypothesis import given, strategies as st

from fqtool import verify_models
from support.judging import both_efforts, holds, in_float, quantized
from support.models import Net
from support.networks import pool
from support.oracle import partitions, worst_sqnr
from support.rewriting import rewritten
from support.spellings import seeds


@given(st.integers(1, 6), st.integers(1, 3), st.integers(6, 9), st.booleans(), st.sampled_from([0, 1, 3]), seeds)
def test_a_pool_is_rewritten_only_into_an_equal_operator(side, stride, size, is_valid, activation, seed):
    net = Net(seed)
    x = pool(net, net.input("x", 1, size, size, 3), side, stride, int(is_valid), fusedActivationFunction=activation)
    kind, _ = rewritten(net.graph(net.conv(x, 128)), net.samples(2))
    if is_valid:
        is_global = side == size and not activation
        assert kind == ("MEAN" if is_global else "DEPTHWISE_CONV_2D" if side <= 5 else "AVERAGE_POOL_2D")


def test_a_pool_with_dynamic_sides_is_not_taken_for_a_global_one():
    net = Net()
    x = net.input("x", 1, -1, -1, 3)
    x.shape = (1, 2, 2, 3)
    graph = net.graph(pool(net, x, 2, padding=0))
    assert rewritten(graph, {"x": net.random(2, 1, 5, 5, 3)}) == ["AVERAGE_POOL_2D"]


FORMS = {
    "global-pool": lambda net, x: pool(net, x, 8),
    "global-pool-relu": lambda net, x: net.op("RELU", [pool(net, x, 8)]),
    "pool": lambda net, x: pool(net, x, 2, padding=0),
    "relu": lambda net, x: net.add(x, net.op("RELU", [x])),
    "relu6": lambda net, x: net.add(x, net.op("RELU6", [x])),
    "maximum": lambda net, x: net.add(x, net.op("MAXIMUM", [0.0, x], x.shape)),
    "neg": lambda net, x: net.op("NEG", [x]),
    "div": lambda net, x: net.op("DIV", [net.op("TANH", [x]), -3.0], options="DivOptions"),
}


def around(form):
    net = Net()
    return net.graph(net.conv(FORMS[form](net, net.conv(net.input("x", 1, 8, 8, 64), 8)), 4, size=1)), net


@both_efforts
@pytest.mark.parametrize("form", FORMS)
def test_the_form_is_equal_and_runs_in_int8_inside_xnnpack(form, effort):
    graph, net = around(form)
    assert rewritten(graph, net.samples(2)) != [op.kind for op in graph.operators()]
    model, samples = net.model(*graph.subgraphs[0].outputs), net.samples()
    done = holds(model, samples, 28, effort=effort)
    assert (partitions(done.model), done.delegation.outside, in_float(done.model)) == (1, {}, [])
    report = verify_models(model, done.model, samples)
    assert (report.passed, report.findings, report.matched.unmatched) == (True, (), ())


@pytest.mark.parametrize("form", FORMS)
def test_an_all_integer_model_keeps_its_operators(form):
    graph, net = around(form)
    assert set(rewritten(graph, net.samples(2), fully_quantize=True)) <= {op.kind for op in graph.operators()}


def test_a_pool_gets_a_scale_of_its_own():
    graph, net = around("global-pool")
    model, calib = net.model(*graph.subgraphs[0].outputs), net.samples(64)
    default, integer = (quantized(model, calib, effort="fast", fully_quantize=each).model for each in (False, True))
    assert worst_sqnr(model, default, calib) > worst_sqnr(model, integer, calib) + 6


@both_efforts
@pytest.mark.parametrize("bias", [0.0, -30.0, -900.0])
def test_an_activation_written_as_a_product_still_narrows_its_input(bias, effort):
    net = Net()
    hidden = net.dense(net.input("x", 1, 16), 16, bias=[bias] + [0.0] * 15)
    model = net.model(net.dense(net.op("RELU", [net.reshape(hidden, 1, 4, 4)]), 4))
    calib, unseen = net.samples(64), net.samples(64)
    default, integer = (quantized(model, calib, effort=effort, fully_quantize=each).model for each in (False, True))
    assert worst_sqnr(model, default, unseen) > worst_sqnr(model, integer, unseen) - 1


def test_nothing_is_rewritten_after_a_float_operator_or_at_a_cost_in_size():
    net = Net()
    x = net.op("RELU", [net.op("GELU", [net.conv(net.input("x", 1, 10, 10, 2), 256, size=1)], options="GeluOptions")])
    graph = net.graph(pool(net, x, 5))
    assert rewritten(graph, net.samples(2)) == [op.kind for op in graph.operators()]
