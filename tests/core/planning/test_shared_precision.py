"""Loops, branches and state: what is handed on unchanged must keep one encoding."""

import numpy as np
import pytest

from fqtool import InputError
from fqtool.core.graph.dtypes import FLOAT32, DType
from fqtool.core.graph.edit import new_options
from fqtool.core.graph.model import Graph, Operator, Tensor
from fqtool.core.graph.writer import serialize
from support.judging import both_efforts, crossed, holds, in_float, quantized
from support.models import Net, signature

WAYS = [{"fully_quantize": True}, {"inference_type": "int16"}, {"mode": "dynamic"}]


def callee(callees, values, build):
    """Appends a subgraph that takes tensors like `values`, and returns its number."""
    callees.append(None)
    number = len(callees)
    net = Net(number, f"sub{number}/")
    inputs = [net.input(f"{net.prefix}in{n}", *each.shape, dtype=each.dtype) for n, each in enumerate(values)]
    callees[number - 1] = net.subgraph(*build(net, *inputs))
    return number


def call(net, kind, inputs, like, **numbers):
    outputs = [each.like(f"{net.prefix}{kind}{len(net.operators)}:{n}", each.dtype) for n, each in enumerate(like)]
    net.operators.append(Operator(kind, inputs, outputs, new_options(f"{kind.title()}Options", **numbers)))
    return outputs


def loop(net, callees, values, body, turns=3):
    values = [net.constant(0), *values]
    test = callee(callees, values, lambda n, count, *_: [n.op("LESS", [count, turns], dtype=DType.BOOL)])
    step = callee(
        callees, values, lambda n, count, *rest: [n.op("ADD", [count, 1], dtype=DType.INT32), *body(n, *rest)]
    )
    return call(net, "WHILE", values, values, condSubgraphIndex=test, bodySubgraphIndex=step)[1:]


def branch(net, callees, x, first, second, threshold=0.0):
    above = (
        net.op("GREATER", [net.mean(x, 1), threshold], dtype=DType.BOOL) if isinstance(threshold, float) else threshold
    )
    one, other = (callee(callees, [x], lambda n, value, build=build: [build(n, value)]) for build in (first, second))
    return call(net, "IF", [above, x], [x], thenSubgraphIndex=one, elseSubgraphIndex=other)[0]


def cell(net, x):
    return net.op("TANH", [net.dense(x, 8)])


def flag(net):
    return net.input("flag", 1, dtype=DType.BOOL)


def shared_body(net, callees, x):
    (first,) = loop(net, callees, [x], lambda n, v: [cell(n, v)])
    values = [net.constant(0), first]
    return call(net, "WHILE", values, values, condSubgraphIndex=1, bodySubgraphIndex=2)[1]


FLOWS = {
    "loop": lambda net, subs, x: loop(net, subs, [x], lambda n, v: [cell(n, v)])[0],
    "growing": lambda net, subs, x: loop(net, subs, [x], lambda n, v: [n.add(v, v)])[0],
    "nested": lambda net, subs, x: loop(
        net, subs, [x], lambda n, v: loop(n, subs, [v], lambda m, w: [cell(m, w)], 2), 2
    )[0],
    "zero-state": lambda net, subs, x: loop(
        net, subs, [net.constant(np.zeros((1, 8))), x], lambda n, h, v: [cell(n, n.add(h, v)), v]
    )[0],
    "carried-weights": lambda net, subs, x: loop(
        net, subs, [x, net.constant(net.random(8, 8, spread=0.3))], lambda n, v, w: [n.dense(v, 8, weights=w), w]
    )[0],
    "carried-bias": lambda net, subs, x: loop(
        net, subs, [x, net.constant(net.random(8))], lambda n, v, b: [n.dense(v, 8, bias=b), b]
    )[0],
    "swapped": lambda net, subs, x: net.add(*loop(net, subs, [x, net.mul(x, 3.0)], lambda n, a, b: [b, cell(n, a)])),
    "twice-given": lambda net, subs, x: net.add(*loop(net, subs, [x, x], lambda n, a, b: [n.add(a, b), b])),
    "constant-result": lambda net, subs, x: net.add(
        *loop(net, subs, [x, x], lambda n, a, b: [n.add(a, b), n.constant(n.random(1, 8))])
    ),
    "shared-body": shared_body,
    "branch": lambda net, subs, x: branch(net, subs, x, cell, lambda n, v: n.dense(v, 8), flag(net)),
    "identity-branch": lambda net, subs, x: branch(net, subs, x, cell, lambda n, v: v, flag(net)),
    "loop-in-branch": lambda net, subs, x: branch(
        net, subs, x, lambda n, v: loop(n, subs, [v], lambda m, w: [cell(m, w)])[0], cell, flag(net)
    ),
    "branch-in-loop": lambda net, subs, x: loop(
        net, subs, [x, flag(net)], lambda n, v, f: [branch(n, subs, v, cell, lambda m, w: m.dense(w, 8), f), f]
    )[0],
}


def with_flow(flow):
    net, callees = Net(), []
    result = flow(net, callees, net.dense(net.input("x", 1, 8), 8))
    samples = net.samples(32) | {"flag": np.arange(32).reshape(-1, 1) % 2 == 0}
    return net.model(net.dense(result, 4), callees=callees), {x.name: samples[x.name] for x in net.inputs}


@crossed("flow", FLOWS, WAYS)
def test_control_flow_tracks_the_float_model(flow, options):
    done = holds(*with_flow(FLOWS[flow]), 18 if flow == "nested" else 22, **options)
    assert "mode" in options or not done.float_operators


@both_efforts
def test_a_branch_that_calibration_never_takes_stays_right(effort):
    model, samples = with_flow(
        lambda net, subs, x: branch(net, subs, x, cell, lambda n, v: n.mul(n.dense(v, 8), 0.3), flag(net))
    )
    calib = samples | {"flag": np.ones((32, 1), bool)}
    done = holds(model, samples, 25, calib=calib, effort=effort)
    assert "no calibration sample reached it" in {each.reason for each in done.float_operators}
    assert any(note.warning and "every branch" in note.text for note in done.notes)
    with pytest.raises(InputError, match="no calibration sample reached it"):
        quantized(model, calib, fully_quantize=True)


@both_efforts
def test_a_loop_that_calibration_never_enters(effort):
    model, samples = with_flow(lambda net, subs, x: loop(net, subs, [x], lambda n, v: [cell(n, v)], turns=0)[0])
    holds(model, samples, 28, effort=effort)


def test_a_float_operator_inside_an_integer_loop():
    done = holds(
        *with_flow(lambda net, subs, x: loop(net, subs, [x], lambda n, v: [n.op("SIN", [n.dense(v, 8)])])[0]), 22
    )
    assert in_float(done.model) == ["SIN"]


def handle(net, name):
    known = [op.outputs[0] for op in net.operators if op.option("sharedName") == name]
    options = {"dtype": DType.RESOURCE, "sharedName": name, "container": ""}
    return known[0] if known else net.op("VAR_HANDLE", [], (), "VarHandleOptions", **options)


def assign(net, name, value):
    net.operators.append(Operator("ASSIGN_VARIABLE", [handle(net, name), value], []))


def read(net, name):
    return net.op("READ_VARIABLE", [handle(net, name)], (1, 8))


def with_variables(build, **first):
    net, start = Net(), Net(prefix="start/")
    for name, value in first.items():
        assign(start, name, start.constant(np.full((1, 8), value, np.float32)))
    net.operators.append(Operator("CALL_ONCE", [], [], new_options("CallOnceOptions", initSubgraphIndex=1)))
    callees = [start.subgraph()]
    return net.model(net.dense(build(net, callees, net.input("x", 1, 8)), 4), callees=callees), net.samples(48)


def two_variables(net, callees, x):
    slow, loud = read(net, "slow"), read(net, "loud")
    assign(net, "slow", net.add(net.mul(slow, 0.5), net.dense(x, 8)))
    assign(net, "loud", net.mul(cell(net, slow), 200.0))
    return net.add(slow, net.mul(loud, 0.01))


def delay_line(net, callees, x):
    first, second = read(net, "slow"), read(net, "loud")
    assign(net, "loud", first)
    assign(net, "slow", x)
    return net.concat([x, first, second])


def state_in_loop(net, callees, x):
    def body(inner, value):
        assign(inner, "slow", result := cell(inner, inner.add(value, read(inner, "slow"))))
        return [result]

    return net.add(loop(net, callees, [x], body)[0], net.add(read(net, "slow"), read(net, "loud")))


@crossed("build", [two_variables, delay_line], WAYS)
def test_variables_each_keep_one_scale(build, options):
    done = holds(*with_variables(build, slow=0.0, loud=2.0), 24, **options)
    assert "mode" in options or not in_float(done.model)


@both_efforts
def test_a_variable_that_a_loop_writes(effort):
    holds(*with_variables(state_in_loop, slow=0.0, loud=2.0), 24, effort=effort)


def test_one_access_in_float_keeps_the_whole_variable_in_float():
    done = holds(*with_variables(two_variables, slow=0.0, loud=2.0), 24, keep_float="READ_VARIABLE")
    assert {each.op for each in done.float_operators} == {"READ_VARIABLE", "ASSIGN_VARIABLE"}


@both_efforts
def test_signatures_that_share_a_variable(effort):
    write, fetch = Net(prefix="a/"), Net(1, "b/")
    assign(write, "kept", stored := write.dense(write.input("x", 1, 8), 8))
    subgraphs = [write.subgraph(stored), fetch.subgraph(fetch.add(read(fetch, "kept"), fetch.input("y", 1, 8)))]
    model = serialize(Graph(subgraphs, [signature(key, n, subgraphs[n]) for n, key in enumerate(("a", "b"))]))
    holds(model, write.samples() | fetch.samples(), 25, effort=effort)


def lstm(net, x, units, forget=0.0, projection=False):
    weights = [net.random(units, size, spread=size**-0.5) for size in [x.shape[-1]] * 4 + [units] * 4]
    biases = [net.random(units, spread=0.1) + np.float32(forget * (gate == 1)) for gate in range(4)]
    states = [Tensor(f"state{len(net.operators)}:{n}", FLOAT32, (1, units), is_variable=True) for n in range(2)]
    project = net.random(units, units, spread=0.4) if projection else None
    inputs = [x, *weights, None, None, None, *biases, project, None, *states, *[None] * 4]
    options = "UnidirectionalSequenceLSTMOptions"
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, (*x.shape[:2], units), options, fusedActivationFunction=4)


def reversed_in_time(net, x):
    return net.op("REVERSE_V2", [x, [1]])


RECURRENT = {
    "stacked": lambda net, x: lstm(net, lstm(net, x, 8), 12),
    "long-memory": lambda net, x: lstm(net, x, 8, forget=3.0),
    "two-ways": lambda net, x: net.concat(
        [lstm(net, x, 8), reversed_in_time(net, lstm(net, reversed_in_time(net, x), 8))]
    ),
    "beside-its-input": lambda net, x: net.concat([lstm(net, x, 8), x]),
    "projected": lambda net, x: lstm(net, x, 8, projection=True),
}


@crossed("form", RECURRENT, [{}, *WAYS[1:]])
def test_fused_lstms(form, options):
    net = Net()
    done = holds(net.model(net.dense(RECURRENT[form](net, net.input("x", 1, 7, 6)), 4)), net.samples(24), 22, **options)
    assert options or form == "projected" or not in_float(done.model)
