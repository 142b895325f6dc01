import pytest
from hypothesis import given, settings, strategies as st

from fqtool import calibrate, verify_models
from fqtool.core.graph.writer import serialize
from fqtool.core.passes.pipeline import prepare
from support.judging import holds, in_float, quantized, said
from support.models import Net
from support.oracle import operators
from support.rewriting import assert_equal_in_float
from support.spellings import either, seeds, shapes


def call(net, inputs, number):
    values = {"name": "test.block", "decompositionSubgraphIndex": number, "compositeAttributes": [0, 0, 1, 0, 0, 36, 1]}
    output = net.op("STABLEHLO_COMPOSITE", inputs, options="StableHLOCompositeOptions")
    for field, value in values.items():
        setattr(net.operators[-1].options, field, value)
    return output


def composite_model(seed=0, shape=(1, 16), calls=2, is_nested=False):
    """Each call of the one decomposition sees values ten times as large as the one before."""
    net, body, inner = Net(seed), Net(seed + 1, "body/"), Net(seed + 2, "inner/")
    first, second = body.input("body/a", *shape), body.input("body/b", *shape)
    mixed = either(body, "ADD", body.dense(first, 16), second)
    callees = [body.subgraph(call(body, [mixed], 2) if is_nested else mixed)]
    callees += [inner.subgraph(inner.dense(inner.input("inner/a", *shape), 16))] * is_nested
    x, outputs = net.input("x", *shape), []
    for n in range(calls):
        outputs.append(call(net, [net.mul(x, 10.0**n), x][:: net.rng.choice([1, -1])], 1))
    return net.graph(*outputs, callees=callees), net


@settings(max_examples=15)
@given(seeds, shapes, st.integers(1, 3), st.booleans())
def test_inlining_is_equal_in_float_and_each_call_gets_its_own_ranges(seed, shape, calls, is_nested):
    graph, net = composite_model(seed, shape, calls, is_nested)
    inlined, samples = prepare(graph)[0], net.samples(8)
    assert len(inlined.subgraphs) == 1
    assert_equal_in_float(serialize(graph), serialize(inlined), samples)
    done = holds(serialize(graph), samples, 28, fully_quantize=True, effort="fast")
    assert not in_float(done.model)
    assert "StableHLO composite" in said(done)


def test_a_subgraph_after_the_decomposition_keeps_its_number():
    graph, net = composite_model()
    other = Net(5, "other/")
    second = other.graph(other.dense(other.input("x", 1, 16), 4))
    graph.subgraphs += second.subgraphs
    second.signatures[0].key, second.signatures[0].subgraph = "other", 2
    graph.signatures += second.signatures
    holds(serialize(graph), net.samples(), 28, fully_quantize=True)


def test_verify_compares_the_operators_inside():
    graph, net = composite_model()
    model = serialize(graph)
    report = verify_models(model, quantized(model, net.samples()).model, net.samples())
    assert report.passed
    assert [each.op for each in report.tensors].count("FULLY_CONNECTED") == 2


def test_a_calibration_file_gives_the_same_model():
    graph, net = composite_model()
    model, samples = serialize(graph), net.samples()
    assert quantized(model, calibrate(model, calib=samples)).model == quantized(model, samples).model


@pytest.mark.parametrize("options", [{"mode": "dynamic"}, {"rewrites": False}], ids=str)
def test_composites_stay_without_integer_operators_or_rewrites(options):
    graph, net = composite_model()
    done = holds(serialize(graph), net.samples(), 28, **options)
    assert [kind for kind, _ in operators(done.model)].count("STABLEHLO_COMPOSITE") == 2


def test_composites_that_are_named_stay_whole_and_the_recipe_keeps_them_so(tmp_path):
    graph, net = composite_model()
    model, samples = serialize(graph), net.samples()
    done = holds(model, samples, 28, keep_float="stablehlo_composite", save_recipe=tmp_path / "r.toml")
    assert in_float(done.model).count("STABLEHLO_COMPOSITE") == 2
    assert "no such operator" not in said(done)
    assert quantized(model, samples, recipe=tmp_path / "r.toml").model == done.model


def test_a_recipe_from_before_inlining_keeps_the_composites(tmp_path):
    graph, net = composite_model()
    (tmp_path / "r.toml").write_text("version = 1\nheld-out = 0.25\n")
    assert "STABLEHLO_COMPOSITE" in in_float(
        quantized(serialize(graph), net.samples(), recipe=tmp_path / "r.toml").model
    )
