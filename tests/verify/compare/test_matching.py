from dataclasses import replace

import numpy as np
import pytest

from fqtool.core.graph.metadata import Adjustment, QuantizationMetadata, factors_of
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.verify.pipeline import verify_models
from support.damage import anonymous, attention_mask, edited, plain_int8
from support.models import Net


def figures(report):
    return {tensor.name: (tensor.sqnr_db, tensor.local_sqnr_db) for tensor in report.tensors}


def test_renamed_tensors_are_found_by_structure(cnn):
    named, renamed = (verify_models(cnn.model, each, cnn.data) for each in (cnn.quantized, anonymous(cnn.quantized)))
    assert figures(renamed) == figures(named)
    assert (named.matched.by_name, renamed.matched.by_name, renamed.matched.by_structure) == (8, 0, 8)


def test_siblings_in_another_order_are_told_apart_by_their_weights():
    trap = attention_mask(0)
    graph = read_model(anonymous(trap.broken)).copy()
    operators = graph.subgraphs[0].operators
    key = next(place for place, op in enumerate(operators) if op.kind == "BATCH_MATMUL") - 1
    operators[key - 1], operators[key] = operators[key], operators[key - 1]
    expected = figures(verify_models(trap.model, trap.broken, trap.data))
    assert figures(verify_models(trap.model, serialize(graph), trap.data)) == expected


def test_a_name_that_a_converter_gave_to_another_tensor_does_not_mislead():
    net = Net()
    first = net.dense(net.input("x", 1, 8), 8, name="dense")
    model, data = net.model(net.dense(net.dense(first, 8, name="dense1"), 4, name="out")), net.samples()
    quantized = plain_int8(model, data)

    def append_digits(tensors):
        tensors["dense"].name, tensors["dense1"].name = "dense1", "dense11"

    expected = figures(verify_models(model, quantized, data))
    assert figures(verify_models(model, edited(quantized, append_digits), data)) == expected


def fused_and_split():
    nets = Net(), Net()
    weights, bias, zeros = nets[0].random(8, 8), nets[0].random(8), np.zeros(8, np.float32)
    last = nets[0].random(4, 8)
    fused, split = nets
    hidden = fused.dense(fused.input("x", 1, 8), 8, "relu", weights, bias, name="fused")
    product = split.dense(split.input("x", 1, 8), 8, None, weights, zeros, name="product")
    active = split.op("RELU", [split.add(product, bias, name="biased")], name="active")
    ends = ((fused, hidden), (split, active))
    return *(net.model(net.dense(x, 4, None, last, zeros[:4], name="out")) for net, x in ends), fused.samples()


def test_a_fused_operator_is_compared_with_the_end_of_what_it_replaces():
    fused, split, data = fused_and_split()
    report = verify_models(split, anonymous(plain_int8(fused, data)), data)
    assert list(figures(report)) == ["x", "active", "out"]
    assert min(min(pair) for pair in figures(report).values()) > 30


def test_tensors_that_only_the_quantized_model_has_are_counted():
    fused, split, data = fused_and_split()
    report = verify_models(fused, plain_int8(split, data), data)
    assert report.matched.unmatched == ("product", "biased")
    assert min(figures(report)["fused"]) > 25


def test_ports_in_another_order_are_lined_up():
    net = Net()
    a, b = net.input("a", 1, 4), net.input("b", 1, 4)
    model = net.model(net.op("SUB", [a, b], options="SubOptions", name="minus"), net.mul(a, b, name="times"))
    net.inputs.reverse()
    swapped = net.model(*(op.outputs[0] for op in reversed(net.operators)))
    assert [output.sqnr_db for output in verify_models(model, swapped, net.samples()).outputs] == [200, 200]


def rescaled(exponents, **fields):
    """A float model, and a quantized one whose hidden channels were scaled on purpose."""
    net, factors = Net(), factors_of(exponents)
    hidden = net.dense(net.input("x", 1, 8), 4, "relu", name="hidden")
    model, data = net.model(net.dense(hidden, 3, name="out")), net.samples(64)

    def scale(tensors):
        tensors["hidden/weights"].data = tensors["hidden/weights"].data * factors[:, None]
        tensors["hidden/bias"].data = tensors["hidden/bias"].data * factors
        tensors["out/weights"].data = tensors["out/weights"].data / factors

    graph = read_model(plain_int8(edited(model, scale), data)).copy()
    QuantizationMetadata({"hidden": replace(Adjustment(factors), **fields)}).store(graph)
    return model, serialize(graph), data


def test_channel_factors_are_undone_on_either_side():
    model, one, data = rescaled([8, 0, 8, 4])
    _, other, _ = rescaled([-4, 4, 0, -4])
    for pair in ((model, one), (one, other)):
        report = verify_models(*pair, data, tolerance=4)
        assert min(min(each) for each in figures(report).values()) > 25
        assert report.passed
    assert min(min(each) for each in figures(verify_models(one, one, data)).values()) > 100


def test_large_tensors_are_decoded_by_the_interpreter_with_the_same_result(monkeypatch):
    arguments = rescaled([8, 0, 8, 4])
    expected = figures(verify_models(*arguments))
    monkeypatch.setattr("fqtool.verify.compare.rewiring.LARGE", 1)
    assert figures(verify_models(*arguments)) == {name: pytest.approx(dbs, abs=0.01) for name, dbs in expected.items()}


@pytest.mark.parametrize(
    ("fields", "counts_in_sqnr", "counts_in_steps"),
    [({}, True, True), ({"trimmed": True}, True, False), ({"effective_range": (0, 1)}, False, False)],
)
def test_saturation_counts_unless_it_was_intended(fields, counts_in_sqnr, counts_in_steps):
    model, quantized, data = rescaled([0, 0, 0, 0], **fields)

    def narrow(tensors):
        tensors["hidden"].quantization = replace(tensors["hidden"].quantization, scale=np.float32([1 / 255]))

    hidden = verify_models(model, edited(quantized, narrow), data).tensors[1]
    assert (hidden.local_sqnr_db < 20, hidden.local_max_steps > 10) == (counts_in_sqnr, counts_in_steps)
