import json

import numpy as np
import pytest

from fqtool import InputError, quantize
from fqtool.core.graph.writer import serialize
from fqtool.core.inspection import inspect_model
from support.models import Net, small_cnn
from support.oracle import load
from support.paths import SHARED


def _quantized(**options):
    model, net = small_cnn()
    return quantize(model, calib=net.samples(8), **options).model


def test_inputs_and_outputs_agree_with_the_interpreter():
    model = _quantized(fully_quantize=True)
    found, interpreter = inspect_model(model), load(model)
    details = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    assert [(t.name, t.type, t.shape, (t.scale, t.zero_point)) for t in (*found.inputs, *found.outputs)] == [
        (each["name"], np.dtype(each["dtype"]).name, tuple(each["shape"]), each["quantization"]) for each in details
    ]
    (signature,) = found.signatures
    assert (signature.key, list(signature.inputs), list(signature.outputs)) == (
        "serving_default",
        ["image"],
        ["scores"],
    )


def test_operators_are_grouped_with_their_types_and_bytes():
    rows = {row.op: row for row in inspect_model(_quantized()).operators}
    conv = rows["CONV_2D"]
    assert (conv.type, conv.weights, conv.count, conv.version) == ("int8", "int8", 2, 3)
    assert conv.bytes == 16 * 27 + 16 * 16 + 2 * 16 * 4
    hybrid = {row.op: row for row in inspect_model(_quantized(mode="dynamic", weight_bits=4)).operators}
    assert (hybrid["CONV_2D"].type, hybrid["CONV_2D"].weights) == ("float32", "int4")


def test_per_channel_and_blockwise_scales_are_given_as_a_range():
    net = Net()
    model = net.model(net.dense(net.input("x", 1, 64), 8, name="dense"))
    for options, granularity in (({}, "channel"), ({"weight_bits": 4, "block_size": 32}, "block")):
        tensors = {t.name: t for t in inspect_model(quantize(model, mode="dynamic", **options).model).tensors}
        weights = tensors["dense/weights"]
        assert (weights.granularity, weights.scale) == (granularity, None)
        assert 0 < weights.scale_range[0] < weights.scale_range[1]


def test_bytes_add_up_and_count_a_shared_buffer_once():
    net = Net()
    same = net.random(64, 64)
    graph = net.graph(net.dense(net.dense(net.input("x", -1, 64), 64, weights=same), 64, weights=same))
    graph.metadata["notes"], graph.files["labels.txt"] = b"x" * 100, b"cat\n" * 50
    found = inspect_model(serialize(graph))
    assert sum(found.bytes.values()) == found.file_bytes == len(serialize(graph))
    assert found.bytes["float32 constants"] == same.nbytes + 2 * 64 * 4
    assert (found.bytes["metadata"], found.bytes["appended files"]) == (100, 200)
    assert (found.metadata, found.files, found.inputs[0].shape) == ({"notes": 100}, {"labels.txt": 200}, (-1, 64))


def test_target_verdict():
    model = _quantized(mode="dynamic")
    assert inspect_model(model).target is None
    assert inspect_model(model, target="litert").target.runs
    verdict = inspect_model(model, target="TFLITE_RUNTIME").target
    assert not verdict.runs
    assert verdict.obstacles == ('FULLY_CONNECTED "logits": it is version 12, and tflite-runtime loads up to 10',)
    with pytest.raises(InputError, match='Did you mean "micro"'):
        inspect_model(model, target="mikro")


@pytest.mark.shared
def test_every_shared_model_is_described_and_runs_on_litert():
    paths = sorted(SHARED.glob("*/*/model.tflite"))
    assert paths
    for path in paths:
        found = inspect_model(path, target="litert")
        assert found.target.obstacles == ()
        assert sum(found.bytes.values()) == path.stat().st_size
        assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["schema"] == 1
