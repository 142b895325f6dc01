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

pytestmark = pytest.mark.usefixtures("all_int8")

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


@pytest.mark.parametrize("options", [{"mode": "dynamic"}, {"keep_float": ["EXP"]}, {"keep_float": ["LOG"]}], ids=str)
def test_float_operators_are_not_rewritten(options):
    graph, net = among_neighbours(spellings.softplus, 0, (1, 16), spread=3)
    assert {"EXP", "ADD", "LOG"} <= set(in_float(quantized(serialize(graph), net.samples(), **options).model))


def sharp(net, x, beta):
    return either(net, "MUL", spellings.softplus(net, either(net, "MUL", x, beta)), 1 / beta)


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (lambda net, x: either(net, "MINIMUM", sharp(net, x, 100.0), 1.0), "MINIMUM"),
        (lambda net, x: net.op("RELU_0_TO_1", [sharp(net, x, 20.0)]), "RELU_0_TO_1"),
        (lambda net, x: either(net, "MINIMUM", spellings.selu(net, x), 100.0), "MINIMUM"),
        (lambda net, x: net.op("LOG", [either(net, "ADD", spellings.softplus(net, x), 1e-6)]), "ADD"),
        (lambda net, x: either(net, "MAXIMUM", spellings.softplus(net, x), 1e-30), "MAXIMUM"),
    ],
)
def test_a_clamp_or_an_epsilon_after_the_function_stays(function, kept):
    net = Net()
    graph = net.graph(function(net, net.input("x", 1, 16)))
    kinds = rewritten(graph, {"x": net.samples(4)["x"] / 8})
    assert "EXP" not in kinds
    assert kept in kinds[-2:]


@pytest.mark.parametrize("function", [spellings.softplus, spellings.selu])
@pytest.mark.parametrize("before", [spellings.silu, spellings.hard_swish, spellings.softplus, spellings.selu])
def test_it_is_found_after_another_elementwise_function(function, before):
    graph, net = among_neighbours(lambda net, x: function(net, before(net, x)), 0, (1, 16), spread=3)
    kinds = rewritten(graph, net.samples(4))
    assert "EXP" not in kinds


def test_a_function_with_two_readers_is_replaced_for_both():
    def twice(net, x):
        y = spellings.softplus(net, x)
        return net.add(net.op("TANH", [y]), net.mul(y, 2.0))

    graph, net = among_neighbours(twice, 0, (1, 16), spread=3)
    assert "EXP" not in rewritten(graph, net.samples(4))


@pytest.mark.parametrize("function", [spellings.softplus, spellings.selu])
def test_the_stable_form_keeps_its_headroom_in_int16(function):
    graph, net = among_neighbours(function, 1, (1, 16), spread=3)
    model, samples = serialize(graph), net.samples(32)
    done = quantized(model, samples, inference_type="int16")
    assert worst_sqnr(model, done.model, {"x": samples["x"] * 1.3}) > 38


def test_an_older_budget_recipe_gets_the_operators_that_its_rules_were_found_for(tmp_path):
    graph, net = among_neighbours(spellings.softplus, 0, (1, 16), spread=3)
    model, samples, path = serialize(graph), net.samples(), tmp_path / "r.toml"
    for line, is_rewritten in (("", False), ("rewrite-set = 2", True)):
        path.write_text(f"version = 1\nheld-out = 0.25\n{line}\n")
        assert ("EXP" not in dict(operators(quantized(model, samples, recipe=path).model))) == is_rewritten
