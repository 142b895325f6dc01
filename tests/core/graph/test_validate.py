"""Each kind of damage gets a message that names it, and sound models are never refused for being unusual."""

import io
import random
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import schema
from fqtool.core.graph.sparse import densify
from fqtool.core.graph.validate import limits
from fqtool.core.graph.writer import serialize
from fqtool.core.sparsity.pipeline import sparsify
from support.loops import branches, counting_loop
from support.models import Net, small_cnn
from support.mutations import damage, edited
from support.paths import ROOT
from support.pruned import pruned_layer

MODELS = {
    "cnn": lambda: small_cnn()[0],
    "int8": lambda: pruned_layer("conv", "int8", per_channel=True)[0],
    "sparse": lambda: sparsify(pruned_layer("dense", block=4)[0]).model,
    "loop": lambda: serialize(counting_loop()),
    "branches": lambda: serialize(branches()),
}
TENSOR, OP, MAIN = "subgraphs.0.tensors", "subgraphs.0.operators", "subgraphs.0"
CSR = f"{TENSOR}.1.sparsity.dimMetadata.1"


def changed(model, path, value):
    """The model with the field at a dotted path set to a value, or to what a function makes of it."""

    def edit(table):
        *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
        for step in steps:
            table = table[step] if isinstance(step, int) else getattr(table, step)
        fields = table if isinstance(last, int) else vars(table)
        fields[last] = value(fields[last]) if callable(value) else value

    return edited(MODELS[model](), edit)


@pytest.mark.parametrize(
    ("model", "path", "value", "message"),
    [
        ("cnn", "version", 4, "version 4 of the format.*upgrade"),
        ("cnn", "subgraphs", [], "subgraph 0 of 0"),
        ("cnn", "operatorCodes.0.builtinCode", 5000, "operator with code 5000.*upgrade"),
        ("cnn", f"{TENSOR}.1.type", 99, "of type 99.*upgrade"),
        ("cnn", f"{TENSOR}.3.type", schema.TensorType.INT64, "mixes float32 and int64"),
        ("cnn", f"{TENSOR}.1.type", schema.TensorType.RESOURCE, "inputs of float32, resource, float32"),
        ("cnn", f"{TENSOR}.1.type", schema.TensorType.INT32, "inputs of float32, int32, float32"),
        ("cnn", f"{TENSOR}.2.type", schema.TensorType.INT32, "inputs of float32, float32, int32"),
        ("cnn", f"{TENSOR}.1.externalBuffer", 1, "in another file"),
        ("cnn", f"{TENSOR}.1.buffer", 999, "buffer 999 of"),
        ("cnn", f"{TENSOR}.1.buffer", 0, "is read before"),
        ("cnn", f"{TENSOR}.1.shape.0", 17, "has 1728 bytes, but 459 float32 values take 1836"),
        ("cnn", f"{TENSOR}.1.shape.0", 15, "has 1728 bytes"),
        ("cnn", f"{TENSOR}.1.shape.0", -1, "negative size"),
        ("cnn", f"{TENSOR}.1.shape", [16, 27], r"weights have shape \[16, 27\]"),
        ("cnn", f"{TENSOR}.0.shape.3", 4, "do not fit 4 input channels"),
        ("cnn", f"{TENSOR}.0.shape.1", 2**31 - 1, "bytes in one tensor.*the limit is"),
        ("cnn", f"{TENSOR}.0.shape", [0, *[2**31 - 1] * 3], "bytes in one tensor"),
        ("cnn", f"{TENSOR}.3.shape.1", 1 << 20, "at most 3,072 values, but its output holds 134,217,728"),
        ("cnn", f"{TENSOR}.0.shape", [1] * 17, "17 axes"),
        ("cnn", "buffers.1", schema.BufferT(offset=16, size=2**40), "past its own end"),
        ("cnn", f"{OP}.0.opcodeIndex", 99, "operator code 99 of"),
        ("cnn", f"{OP}.0.inputs.1", -2, "tensor -2 of"),
        ("cnn", f"{OP}.0.inputs.1", -1, "cannot work with 2 inputs"),
        ("cnn", f"{OP}.0.inputs.2", 1, "16 channels, but a bias"),
        ("cnn", f"{OP}.0.outputs.0", -1, "tensor -1 of"),
        ("cnn", f"{OP}.0.outputs", [], "cannot give 0 outputs"),
        ("cnn", f"{OP}.0.outputs.0", 1, "given a value twice"),
        ("cnn", f"{OP}.1.inputs.0", 6, "is read before"),  # Its own output.
        ("cnn", OP, lambda operators: operators[::-1], "is read before"),
        ("cnn", OP, lambda operators: operators[:-1], '"scores" is read before'),
        ("cnn", OP, lambda operators: operators * 2, "given a value twice"),
        ("cnn", f"{OP}.0.builtinOptionsType", 0, "options are missing"),
        ("cnn", f"{OP}.0.builtinOptionsType", 250, "options of kind 250"),
        ("cnn", f"{OP}.0.builtinOptions.strideW", 0, "strideW is 0"),
        ("cnn", f"{OP}.0.builtinOptions.fusedActivationFunction", 9, "fusedActivationFunction is 9"),
        ("cnn", f"{MAIN}.outputs.0", -1, "tensor -1 of"),
        ("cnn", "signatureDefs.0.inputs.0.tensorIndex", 1, "no input or output"),
        ("cnn", "signatureDefs.0.subgraphIndex", 1, "subgraph 1 of 1"),
        ("cnn", "signatureDefs", lambda signatures: signatures * 2, "same name"),
        ("int8", f"{TENSOR}.0.quantization.scale.0", np.nan, "(?<=^the model )has an invalid scale, nan,.*Quantize"),
        ("int8", f"{TENSOR}.0.quantization.scale.0", np.inf, "(?<=^the model )has an invalid scale, inf,"),
        ("int8", f"{TENSOR}.1.quantization.scale.3", -1, "(?<=^the model )has an invalid scale, -1,"),
        ("int8", f"{TENSOR}.0.quantization.zeroPoint.0", -(2**63), "(?<=^the model )has an invalid zero point"),
        ("int8", f"{TENSOR}.0.quantization.zeroPoint.0", 256, "(?<=^the model )has an invalid zero point"),
        ("int8", f"{TENSOR}.1.quantization.zeroPoint", [0, 0], "16 scales and 2 zero points"),
        ("int8", f"{TENSOR}.1.quantization.quantizedDimension", 1, "16 scales for axis 1"),
        ("int8", f"{TENSOR}.1.quantization.quantizedDimension", -4, "16 scales for axis -4"),
        ("sparse", f"{TENSOR}.1.sparsity.traversalOrder.0", 1, "each axis once"),
        ("sparse", f"{TENSOR}.1.sparsity.blockMap.0", 2, "block map"),
        ("sparse", f"{TENSOR}.1.sparsity.dimMetadata.2.denseSize", 0, "blocks of 0"),
        ("sparse", f"{TENSOR}.1.sparsity.dimMetadata.0.denseSize", 47, "47 positions"),
        ("sparse", f"{CSR}.arrayIndices.values.0", 32, "outside its shape"),
        ("sparse", f"{CSR}.arraySegments.values.1", 999, "do not add up"),
        ("sparse", f"{CSR}.arraySegmentsType", 0, "neither dense nor compressed"),
        ("sparse", "buffers.1.data", lambda data: data[:-16], "values take"),
        ("loop", f"{OP}.0.builtinOptions.bodySubgraphIndex", 3, "does not exist"),
        ("loop", f"{OP}.0.builtinOptions.bodySubgraphIndex", -1, "does not exist"),
        ("loop", f"{OP}.0.builtinOptions.bodySubgraphIndex", 1, "differ in their inputs or outputs"),
        ("branches", f"{OP}.2.builtinOptions.thenSubgraphIndex", 0, "subgraph 0 calls itself"),
    ],
)
def test_damage_is_named(model, path, value, message):
    with pytest.raises(InputError, match=f"^the model .*{message}"):
        read_model(changed(model, path, value))


@pytest.mark.parametrize(
    ("model", "path", "value"),
    [
        ("cnn", f"{TENSOR}.3.shape", []),  # Not inferred.
        ("cnn", f"{TENSOR}.0.shape", [4, 64, 64, 3]),  # Resized, leaving the other shapes stale.
        ("cnn", f"{TENSOR}.0.quantization", schema.QuantizationParametersT(scale=[0.0], zeroPoint=[0])),
        ("cnn", f"{OP}.3.builtinOptionsType", 0),
        ("cnn", "operatorCodes", lambda codes: [*codes, schema.OperatorCodeT(127, None, 1, 5000)]),  # Unused.
        ("cnn", "signatureDefs", None),
        ("int8", f"{TENSOR}.1.quantization.zeroPoint", [0]),
        ("int8", f"{TENSOR}.2.quantization.quantizedDimension", 3),
    ],
)
def test_what_real_exporters_do_is_not_damage(model, path, value):
    assert len([*read_model(changed(model, path, value)).operators()]) == len(
        [*read_model(MODELS[model]()).operators()]
    )


@pytest.mark.parametrize("content", [b"", b"TFL", b"PK\3\4 a zip, as a .keras file is"])
def test_other_files_are_told_from_models(content, tmp_path):
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.tflite is (empty|not a TFLite model)"):
        read_model(tmp_path / "m.tflite")


def test_a_model_cut_off_anywhere_is_refused():
    content = MODELS["loop"]()
    for length in range(len(content)):
        with pytest.raises(InputError):
            read_model(content[:length])


def test_a_constant_that_would_fill_memory_is_refused():
    net = Net()
    paddings = [[0, 0], [0, 1 << 28]]
    with pytest.raises(InputError, match="it would make 268,435,460 values, but its output holds 6"):
        read_model(net.model(net.op("PAD", [net.input("x", 1, 4), paddings], (1, 6))))


def test_a_huge_length_is_refused_before_anything_is_read():
    content = bytearray(MODELS["cnn"]() + bytes(8 * limits.TENSORS.most))
    table = schema.Model.GetRootAs(content, 0).Subgraphs(0)._tab
    struct.pack_into("<I", content, table.Vector(table.Offset(4)) - 4, limits.TENSORS.most + 1)
    with pytest.raises(InputError, match="has 500,001 tensors, and the limit is 500,000"):
        read_model(bytes(content))


def test_tables_that_share_a_long_vector_cannot_multiply_the_work(monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", limits.Limit(5000, "connections"))
    net = Net()
    parts = [net.input("x", 1)] * 1000
    first = net.concat(parts)
    content = bytearray(net.model(first, *(net.concat(parts[:1]) for _ in range(5))))
    main = schema.Model.GetRootAs(content).Subgraphs(0)
    fields = [table.Pos + table.Offset(6) for table in (main.Operators(n)._tab for n in range(6))]
    for field in fields[1:]:  # Each operator's inputs become the first's.
        struct.pack_into("<I", content, field, fields[0] + struct.unpack_from("<I", content, fields[0])[0] - field)
    assert len(content) < 6000
    with pytest.raises(InputError, match="connections, and the limit is 5,000"):
        read_model(content)


def nested(depth):
    subgraphs = []
    for number in range(depth):
        net = Net(prefix=f"{number}/")
        x, callee = net.input("x", 1, dtype=DType.BOOL), number + 1
        options = {"dtype": x.dtype, "thenSubgraphIndex": callee, "elseSubgraphIndex": callee}
        subgraphs.append(net.subgraph(net.op("IF", [x, x], None, "IfOptions", **options) if callee < depth else x))
    return serialize(Graph(subgraphs))


def test_nesting_has_limits():
    assert len(read_model(nested(16)).subgraphs) == 16
    with pytest.raises(InputError, match="counting a subgraph's for each call"):
        read_model(nested(32))
    with pytest.raises(InputError, match="33 levels of subgraphs"):
        read_model(nested(2000))


def zipped(content, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a", compression) as archive:
        archive.writestr("labels.txt", "cat\n" * 1000)
    return file.getvalue()


def test_appended_files_are_checked(monkeypatch):
    whole = zipped(MODELS["cnn"]())
    assert read_model(whole).files == {"labels.txt": b"cat\n" * 1000}
    with pytest.raises(InputError, match="zip of label files"):
        read_model(whole[:-85] + b"\xff" * 4 + whole[-81:])
    monkeypatch.setattr(limits, "COPIED_BYTES", limits.Limit(3000, "bytes"))
    with pytest.raises(InputError, match="the limit is 3,000"):
        read_model(whole)


def test_weights_that_happen_to_spell_the_end_of_a_zip_are_weights():
    net = Net()
    values = np.frombuffer(b"PK\5\6" + bytes(range(60)), np.float32)
    assert read_model(net.model(net.add(net.input("x", 16), net.constant(values)))).files == {}


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")
def test_reading_leaves_the_weights_on_disk(tmp_path):
    net, path = Net(), tmp_path / "large.tflite"
    path.write_bytes(net.model(net.dense(net.input("x", 1, 4096), 4096, weights=np.ones((4096, 4096), np.float32))))
    graph = read_model(path)
    resident_kib = int(Path("/proc/self/smaps").read_text().split(str(path))[1].split("Rss:")[1].split()[0])
    assert resident_kib < graph.tensors()[1].data.nbytes / 1024 / 8


@pytest.mark.parametrize("model", MODELS)
def test_a_damaged_model_is_refused_or_is_sound_enough_to_write(model):
    content, rng, refused = zipped(MODELS[model]()), random.Random(0), 0
    for _ in range(150):
        try:
            graph = read_model(damage(content, rng)[1])
        except InputError:
            refused += 1
            continue
        assert all(densify(tensor).shape == tensor.shape for tensor in graph.tensors() if tensor.sparsity)
        read_model(serialize(graph))
    assert 30 < refused < 140


def test_the_manual_states_each_limit():
    page = (ROOT / "docs" / "limits.md").read_text()
    for limit in (each for each in vars(limits).values() if isinstance(each, limits.Limit)):
        assert (f"| {limit.most >> 30} GiB |" if limit.most >> 30 else f"| {limit.most:,} |") in page
