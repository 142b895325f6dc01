import re

import numpy as np
import pytest

from fqtool import quantize, verify_models
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from support.data_files import metadata_with
from support.models import Net
from support.oracle import load


def two_by_two():
    net = Net()
    a, b = net.input("a", 1, 4), net.input("b", 1, 6)
    return net.model(net.dense(a, 3, name="first"), net.dense(b, 2, name="second")), net.samples()


def changed(model, *edits):
    graph = read_model(model)
    for edit in edits:
        edit(graph)
    return serialize(graph)


def without_signature(graph):
    graph.signatures.clear()


def outputs_swapped(graph):
    graph.subgraphs[0].outputs.reverse()
    for signature in graph.signatures:
        signature.outputs = {name: 1 - place for name, place in signature.outputs.items()}


def inputs_swapped(graph):
    graph.subgraphs[0].inputs.reverse()


def output_renamed(graph):
    graph.signatures[0].outputs["other"] = graph.signatures[0].outputs.pop("second")


@pytest.mark.parametrize(
    ("both", "edit", "message"),
    [
        ((), without_signature, 'signature "serving_default" is gone'),
        ((), output_renamed, 'no longer has "second"'),
        ((without_signature,), outputs_swapped, "outputs .* changed places"),
        ((without_signature,), inputs_swapped, "inputs changed places"),
    ],
)
def test_a_change_fails_although_the_values_are_equal(both, edit, message):
    model, data = two_by_two()
    pair = changed(model, *both), changed(model, *both, edit)
    (gate,) = (each for each in verify_models(*pair, data).gates if not each.passed)
    assert gate.kind == "interface"
    assert re.search(message, gate.detail)
    assert verify_models(*pair, data, ignore_interface=True).passed


def test_outputs_may_change_places_behind_a_signature():
    model, data = two_by_two()
    assert verify_models(model, changed(model, outputs_swapped), data).passed


def test_a_uint8_input_must_take_the_pixels_that_the_metadata_describes():
    net = Net()
    graph = net.graph(net.conv(net.input("x", 1, 4, 4, 3), 4))
    bare = serialize(graph)
    graph.metadata |= metadata_with([127.5], [127.5])
    model, data = serialize(graph), net.rng.uniform(-0.2, 0.6, (32, 4, 4, 3)).astype(np.float32)
    pinned = quantize(model, calib=data, inference_type="uint8").model
    scale, zero_point = load(pinned).get_input_details()[0]["quantization"]
    assert (scale, zero_point) == (pytest.approx(1 / 127.5), pytest.approx(127.5, abs=0.5))
    assert verify_models(model, pinned, data).passed
    calibrated = quantize(bare, calib=data, inference_type="uint8").model
    report = verify_models(model, changed(calibrated, lambda each: each.metadata.update(graph.metadata)), data)
    assert [each.kind for each in report.gates if not each.passed] == ["interface"]
