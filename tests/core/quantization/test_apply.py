"""Graphs of every shape come out with their inputs, outputs and names, and with no conversion wasted."""

import io
import zipfile

import numpy as np
import pytest

from fqtool import InputError
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Graph
from fqtool.core.graph.writer import serialize
from support.judging import both_efforts, conversions, crossed, holds, quantized
from support.models import Net, signature, small_cnn
from support.oracle import interpret, load, operators, parse, sqnr_db

WAYS = [
    {},
    {"inference_type": "uint8"},
    {"inference_type": "int16", "fully_quantize": True},
    {"inference_type": "float16"},
]


def by_position(model, rows):
    """Each output in real units, for rows of inputs in the graph's order."""
    interpreter, found = load(model), []
    for row in rows:
        for sink, value in zip(interpreter.get_input_details(), row, strict=True):
            interpreter.resize_tensor_input(sink["index"], value.shape)
        interpreter.allocate_tensors()
        for sink, value in zip(interpreter.get_input_details(), row, strict=True):
            scale, zero = sink["quantization"]
            if scale:
                value = np.clip(np.rint(value / scale) + zero, np.iinfo(sink["dtype"]).min, np.iinfo(sink["dtype"]).max)
            interpreter.set_tensor(sink["index"], value.astype(sink["dtype"]))
        interpreter.invoke()
        sources = [
            (interpreter.get_tensor(each["index"]), *each["quantization"]) for each in interpreter.get_output_details()
        ]
        found.append([(value.astype(float).ravel() - zero) * (scale or 1) for value, scale, zero in sources])
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def names(model):
    interpreter = load(model)
    return [
        [each["name"] for each in side] for side in (interpreter.get_input_details(), interpreter.get_output_details())
    ]


def tracks(model, rows, **options):
    done = quantized(model, rows, **options)
    assert min(map(sqnr_db, by_position(model, rows), by_position(done.model, rows))) > 26
    return done


ENDS = {
    "input-as-output": lambda net, x, hidden: [net.dense(hidden, 4), x],
    "output-used-inside": lambda net, x, hidden: [hidden, net.dense(hidden, 4)],
    "output-twice": lambda net, x, hidden: [hidden, hidden],
    "constant-output": lambda net, x, hidden: [hidden, net.constant(net.random(1, 4))],
    "unused-input": lambda net, x, hidden: [hidden][: len([net.input("idle", 1, 2)])],
    "unused-result": lambda net, x, hidden: [hidden, net.dense(hidden, 4)][:1],
    "index-output": lambda net, x, hidden: [
        hidden,
        net.op("SHAPE", [hidden], (2,), "ShapeOptions", dtype=DType.INT32, outType=2),
    ],
    "sigmoid-joined": lambda net, x, hidden: [gate := net.op("LOGISTIC", [hidden]), net.concat([gate, hidden])],
    "only-moves": lambda net, x, hidden: [net.reshape(x, 2, 4)],
}


@crossed("ends", ENDS, WAYS)
def test_unusual_inputs_and_outputs_without_a_signature(ends, options):
    net = Net()
    x = net.input("x", 1, 8)
    model = serialize(Graph([net.subgraph(*ENDS[ends](net, x, net.dense(x, 8, "relu")))]))
    done = tracks(model, [list(row) for row in zip(*net.samples().values(), strict=True)], **options)
    assert names(done.model) == names(model)


@crossed("name", ["", "same", "x/int8", 'é "\n[red]'], WAYS[:2])
def test_names_that_repeat_or_are_empty(name, options):
    net = Net()
    hidden = net.mul(net.dense(net.input("x", 1, 8), 8, "relu"), 100.0)
    graph = Graph([net.subgraph(net.dense(hidden, 4), net.dense(net.mul(hidden, 1e-4), 4))])
    rows = [[row] for row in net.samples()["x"]]
    for tensor in graph.tensors():
        tensor.name = name
    done = tracks(serialize(graph), rows, **options)
    assert names(done.model) == [[name], [name, name]]


@pytest.mark.parametrize("options", [*WAYS, {"effort": "balanced"}], ids=str)
def test_samples_of_different_lengths(options):
    net = Net()
    steps = net.dense(net.input("x", -1, -1, 8), 8, "relu")
    model = net.model(net.dense(steps, 4), net.mean(steps, 1))
    done = tracks(model, [[net.random(1 + n % 2, 2 + n, 8)] for n in range(16)], **options)
    assert load(done.model).get_input_details()[0]["shape_signature"].tolist() == [-1, -1, 8]


@crossed("dtype", [DType.INT32, DType.INT64, DType.UINT8, DType.BOOL], WAYS)
def test_integer_and_boolean_inputs_keep_their_type(dtype, options):
    net = Net()
    given = net.input("given", 1, 8, dtype=dtype)
    if dtype in (DType.INT32, DType.INT64):
        x = net.op("GATHER", [net.random(50, 8), given], (1, 8, 8), "GatherOptions")
    elif dtype is DType.BOOL:
        x = net.op("SELECT_V2", [given, net.random(1, 8), net.random(1, 8)])
    else:
        x, options = net.mul(net.op("CAST", [given]), 1 / 50), options | {"fully_quantize": False}
    samples = {"given": net.rng.integers(0, 2 if dtype is DType.BOOL else 50, (32, 1, 8)).astype(dtype.numpy)}
    done = holds(net.model(net.dense(x, 4)), samples, 28, **options)
    assert load(done.model).get_input_details()[0]["dtype"] == dtype.numpy


@pytest.mark.parametrize("inference_type", ["int8", "int16"])
@pytest.mark.usefixtures("all_int8")
def test_a_saturated_value_is_negated_too(inference_type):
    net = Net()
    model = net.model(net.op("NEG", [net.input("x", 1, 2)], name="y"))
    done = quantized(model, np.float32([[[-1, 1]], [[0, 0.5]]]), inference_type=inference_type)
    np.testing.assert_allclose(interpret(done.model, {"x": np.float32([[[-3, 3]]])})["y"], [[[1, -1]]], 1e-4)


def test_rows_of_a_table_that_calibration_never_read_are_kept():
    net = Net()
    table = net.random(50, 8) * np.repeat([1, 3], 25)[:, None].astype(np.float32)
    model = net.model(net.op("GATHER", [table, net.input("ids", 1, 8, dtype=DType.INT32)], (1, 8, 8), "GatherOptions"))
    ids = net.rng.integers(0, 25, (16, 1, 8), np.int32)
    holds(model, {"ids": ids + 25}, 30, calib={"ids": ids})


def signatures(count):
    nets = [Net(prefix=f"{key}/") for key in "ab"[:count]]
    subgraphs = [
        net.subgraph(net.dense(net.dense(net.input(f"x{n}", 1, 128), 128, "relu"), 128)) for n, net in enumerate(nets)
    ]
    samples = {f"x{n}": net.samples(24)[f"x{n}"] * 20**n for n, net in enumerate(nets)}
    return serialize(Graph(subgraphs, [signature("ab"[n], n, each) for n, each in enumerate(subgraphs)])), samples


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"effort": "balanced"},
        {"mode": "dynamic"},
        {"mode": "dynamic", "effort": "balanced"},
        {"inference_type": "float16"},
    ],
    ids=str,
)
def test_signatures_still_share_their_weights(options):
    one, two = (holds(*signatures(count), 28, **options) for count in (1, 2))
    assert len(two.model) < 1.25 * len(one.model)


@both_efforts
def test_a_signature_without_data_stays_right_and_small(effort):
    model, samples = signatures(2)
    done = holds(model, samples, 28, calib={"a/x0": samples["x0"]}, effort=effort)
    assert {each.reason for each in done.float_operators} == {"no calibration sample reached it"}
    assert len(done.model) < len(model) / 2
    with pytest.raises(InputError, match="no calibration sample reached it"):
        quantized(model, {"a/x0": samples["x0"]}, fully_quantize=True)


@pytest.mark.parametrize("target", ["litert", "tflite-runtime", "micro"])
@pytest.mark.parametrize(
    "types", [("int8", "float32"), ("uint8", "int8"), ("float32", "uint8"), ("int16", "int16")], ids=str
)
@pytest.mark.parametrize("inside", ["int8", "int16"])
def test_any_types_at_the_ends(inside, types, target):
    model, net = small_cnn()
    done = holds(
        model, net.samples(8), 28, inference_type=inside, input_type=types[0], output_type=types[1], target=target
    )
    interpreter = load(done.model)
    ends = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    assert tuple(each["dtype"].__name__ for each in ends) == types


def test_mixed_types_convert_once_at_each_border(tmp_path):
    net = Net()
    trunk = net.dense(net.input("x", 1, 8), 8, name="trunk")
    wide = net.add(net.dense(trunk, 8, name="wide1"), net.dense(trunk, 8, name="wide2"), name="wide3")
    exact = net.mul(net.dense(wide, 8, name="exact1"), wide, name="exact2")
    (tmp_path / "r.toml").write_text(
        'version = 1\n[[rule]]\nname = "wide"\ntype = "int16"\n[[rule]]\nname = "exact"\nkeep-float = true'
    )
    done = holds(net.model(net.dense(exact, 4), exact), net.samples(), 24, recipe=tmp_path / "r.toml")
    assert done.operators == {"int8": 2, "int16": 3, "float32": 2}
    assert [each for each in operators(done.model) if "QUANTIZE" in each[0]] == [
        ("QUANTIZE", "int8"),
        ("QUANTIZE", "int16"),
        ("DEQUANTIZE", "float32"),
        ("QUANTIZE", "int8"),
        ("DEQUANTIZE", "float32"),
    ]


def test_metadata_and_appended_files_survive():

    net = Net()
    graph = net.graph(net.dense(net.input("x", 1, 8), 4))
    graph.metadata["mine"], graph.files["labels.txt"] = b"kept", b"cat\ndog\n"
    done = holds(serialize(graph), net.samples(), 30, fully_quantize=True)
    assert b"mine" in [entry.name for entry in parse(done.model).metadata]
    assert zipfile.ZipFile(io.BytesIO(done.model)).read("labels.txt") == b"cat\ndog\n"
    assert not conversions(done.model)
