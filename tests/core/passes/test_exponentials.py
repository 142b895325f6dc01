import numpy as np
import pytest
from hypothesis import given, settings

from fqtool.core.base.choices import InferenceType
from fqtool.core.graph.writer import serialize
from support import spellings
from support.judging import holds, in_float, quantized, said
from support.models import Net
from support.oracle import operators, worst_sqnr
from support.rewriting import rewritten
from support.spellings import among_neighbours, either, seeds, shapes

FUNCTIONS = [spellings.softplus, spellings.torch_softplus, spellings.mish, spellings.elu, spellings.selu]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)


@each_function
@pytest.mark.parametrize("width", [InferenceType.INT8, InferenceType.INT16])
@settings(max_examples=10)
@given(seeds, shapes)
def test_the_stable_form_is_equal_in_float(function, width, seed, shape):
    graph, net = among_neighbours(function, seed, shape, spread=3)
    kinds = rewritten(graph, net.samples(4), inference_type=width)
    assert "SELECT_V2" not in kinds
    assert {"ABS", "ELU", "MINIMUM"} & set(kinds)


@each_function
@pytest.mark.parametrize(("width", "floor"), [("int8", 24), ("int16", 38)])
@settings(max_examples=4)
@given(seeds, shapes)
def test_it_holds_in_integers_alone(function, width, floor, seed, shape):
    graph, net = among_neighbours(function, seed, shape, spread=3)
    options = {"inference_type": width, "fully_quantize": True, "effort": "fast"}
    assert not in_float(holds(serialize(graph), net.samples(16), floor, **options).model)


def wrong_constant(net, x):
    return net.op("LOG", [either(net, "ADD", net.op("EXP", [x]), 1.01)])


def wrong_threshold(net, x):
    return spellings.where(net, spellings.above(net, x, 0.5), x, spellings.subtract(net, net.op("EXP", [x]), 1.0))


def stable_already(net, x):
    tail = spellings.softplus(net, net.op("NEG", [net.op("ABS", [x])]))
    return either(net, "ADD", net.op("RELU", [x]), tail)


@pytest.mark.parametrize("function", [wrong_constant, wrong_threshold, stable_already])
def test_other_functions_are_left_alone(function):
    graph, net = among_neighbours(function, 0, (1, 16), spread=3)
    assert rewritten(graph, net.samples(4)) == [op.kind for op in graph.operators()]


def test_an_exponential_that_is_read_elsewhere_stays():
    net = Net()
    power = net.op("EXP", [net.input("x", 1, 16)])
    graph = net.graph(net.op("LOG", [net.add(power, 1.0)]), net.dense(power, 2))
    kinds = rewritten(graph, net.samples(4))
    assert ("EXP" in kinds, "ABS" in kinds, "ADD" in kinds) == (True, True, False)


def test_one_switch_keeps_the_operators(tmp_path, fqtool):
    graph, net = among_neighbours(spellings.softplus, 0, (1, 16), spread=3)
    model, samples = serialize(graph), net.samples()
    done = quantized(model, samples, fully_quantize=True)
    assert "wrote 1 softplus function" in said(done)
    (tmp_path / "m.tflite").write_bytes(model)
    np.savez(tmp_path / "c.npz", **samples)
    files = tmp_path / "m.tflite", "--calib", tmp_path / "c.npz", "-o", tmp_path / "q", "--save-recipe", tmp_path / "r"
    assert "softplus" not in fqtool("quantize", *files, "--fully-quantize", "--no-rewrites").stdout
    assert [kind for kind, _ in operators(tmp_path / "q")] == [op.kind for op in graph.operators()]
    assert worst_sqnr(model, tmp_path / "q", samples) < worst_sqnr(model, done.model, samples) - 10
    assert quantized(model, samples, recipe=tmp_path / "r").model == (tmp_path / "q").read_bytes()


@pytest.mark.parametrize("options", [{"mode": "dynamic"}, {"keep_float": ["EXP", "ADD", "LOG"]}], ids=str)
def test_float_operators_are_not_rewritten(options):
    graph, net = among_neighbours(spellings.softplus, 0, (1, 16), spread=3)
    assert {"EXP", "ADD", "LOG"} <= set(in_float(quantized(serialize(graph), net.samples(), **options).model))
