"""A model that is read and written again is the same model."""

import io
import zipfile
from itertools import combinations

import numpy as np
import pytest
from ai_edge_litert.tools import flatbuffer_utils
from hypothesis import given, strategies as st

from fqtool import quantize
from fqtool.core.graph.dtypes import FLOAT32, INT4, INT8
from fqtool.core.graph.model import Quantization, Signature, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import schema
from fqtool.core.graph.values import pack_int4
from fqtool.core.graph.writer import serialize, write_model
from support.loops import branches, counting_loop
from support.models import Net, small_cnn
from support.mutations import edited
from support.oracle import interpret, load, parse
from support.paths import SHARED
from support.pruned import pruned_layer

names = st.text("ab/;: é猫<\n", min_size=1, max_size=8)
file_names = st.text("abc_.é", min_size=1, max_size=8)


def plain(value):
    """The schema's objects as lists and dictionaries, which compare by value."""
    if isinstance(value, list | np.ndarray):
        return [plain(each) for each in (value.tolist() if isinstance(value, np.ndarray) else value)] or None
    if type(value).__module__ == schema.__name__:
        return type(value).__name__, {name: plain(each) for name, each in vars(value).items()}
    return value


def meaning(content):
    """All that a file says, without its numbering, read with none of fqtool's code."""
    model = parse(content)

    def data(index):
        buffer = model.buffers[index]
        if buffer.offset > 1:
            return content[buffer.offset : buffer.offset + buffer.size]
        return b"" if buffer.data is None else buffer.data.tobytes()

    def tensors(graph, indices):
        return [None if n < 0 else tensor(graph.tensors[n]) for n in ([] if indices is None else indices)]

    def tensor(raw):
        given = raw.quantization
        scales = given and plain(given.scale) and plain([given.scale, given.zeroPoint, given.quantizedDimension])
        fields = [raw.shape, raw.shapeSignature, raw.type, raw.isVariable, raw.sparsity]
        return raw.name or b"", plain(fields), scales, data(raw.buffer)

    def operator(graph, op):
        code = model.operatorCodes[op.opcodeIndex]
        kind = max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode or None, code.version
        options = plain([op.builtinOptions, op.builtinOptions2, op.customOptions])
        return kind, options, [tensors(graph, side) for side in (op.inputs, op.outputs, op.intermediates)]

    def signature(raw):
        graph = model.subgraphs[raw.subgraphIndex]
        ports = [[(e.name, tensors(graph, [e.tensorIndex])) for e in side or []] for side in (raw.inputs, raw.outputs)]
        return raw.signatureKey, raw.subgraphIndex, ports

    archive = zipfile.ZipFile(io.BytesIO(content)) if zipfile.is_zipfile(io.BytesIO(content)) else None
    return {
        "ports": [
            (each.name or b"", tensors(each, each.inputs), tensors(each, each.outputs)) for each in model.subgraphs
        ],
        "operators": [[operator(each, op) for op in each.operators or []] for each in model.subgraphs],
        "signatures": [signature(each) for each in model.signatureDefs or []],
        "metadata": [(each.name, data(each.buffer)) for each in model.metadata or []],
        "description": model.description or b"",
        "files": [(name, archive.read(name)) for name in archive.namelist()] if archive else [],
    }


def outputs(content):
    """For seeded inputs, by position, so that it needs no signature."""
    interpreter, rng = load(content), np.random.default_rng(0)
    for each in interpreter.get_input_details():
        interpreter.set_tensor(each["index"], (rng.random(each["shape"]) * 2).astype(each["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]).tobytes() for each in interpreter.get_output_details()]


def assert_survives(content):
    again = serialize(read_model(content))
    assert meaning(again) == meaning(content)
    assert outputs(again) == outputs(content)  # Loading from bytes runs the flatbuffer verifier first.
    assert serialize(read_model(content)) == again
    assert serialize(read_model(again)) == again
    return again


@st.composite
def graphs(draw):
    net = Net(draw(st.integers(0, 9)))
    values = [net.input(draw(names), draw(st.sampled_from([1, -1])), 4) for _ in range(draw(st.integers(1, 3)))]
    inputs = len(values)
    for _ in range(draw(st.integers(1, 5))):
        x, y, name = draw(st.sampled_from(values)), draw(st.sampled_from(values)), draw(names | st.just("twin"))
        steps = (lambda: net.dense(x, 4, "relu", name=name), lambda: net.add(x, y, name), lambda: net.softmax(x, name))  # noqa: B023
        values.append(draw(st.sampled_from(steps))())
    results = draw(st.permutations(values[inputs:]))
    graph = net.graph(*results)
    ports = (
        {f"{side}{n}": position for n, position in enumerate(draw(st.permutations(range(count))))}
        for side, count in (("in", inputs), ("out", len(results)))
    )
    graph.signatures = [Signature(draw(names), 0, *ports)] if draw(st.booleans()) else []
    graph.metadata = draw(st.dictionaries(names, st.binary(max_size=40), max_size=3))
    graph.files = draw(st.dictionaries(file_names, st.binary(max_size=40), max_size=3))
    graph.description = draw(names)
    return graph


@given(graphs())
def test_built_models_survive(graph):
    content = serialize(graph)
    assert assert_survives(content) == content
    read = read_model(content)
    assert (read.metadata, read.files, read.description) == (graph.metadata, graph.files, graph.description)
    assert [vars(each) for each in read.signatures] == [vars(each) for each in graph.signatures]
    assert [tensor.name for tensor in read.tensors()] == [tensor.name for tensor in graph.tensors()]
    assert len({tensor.key for tensor in read.tensors()}) == len(read.tensors())


@given(graphs())
def test_models_that_the_generated_bindings_packed_survive(graph):
    assert_survives(edited(serialize(graph), lambda parsed: None))


@pytest.mark.parametrize("build", [counting_loop, branches])
def test_control_flow_survives(build):
    assert_survives(serialize(build()))


@pytest.mark.parametrize("form", ["float16", "weight-only", "hybrid", "int8", "int16"])
def test_quantized_models_survive(form):
    assert_survives(pruned_layer("conv", form, per_channel=True)[0])


def test_block_scales_survive_although_no_operator_lists_them():
    net = Net()
    values, scales = net.rng.integers(-8, 8, (8, 64), np.int8), net.rng.random((8, 2)).astype(np.float16)
    details = schema.BlockwiseQuantizationT(blockSize=32)
    parts = (Tensor.constant("scales", scales), None)
    blocks = Quantization(np.empty(0, np.float32), np.empty(0, np.int64), 0, details, parts)
    y = net.dense(net.input("x", 1, 64), 8, weights=Tensor("w", INT4, (8, 64), pack_int4(values), blocks), name="y")
    samples = net.samples(2)
    expected = samples["x"] @ (values * np.repeat(scales, 32, 1)).T
    np.testing.assert_allclose(interpret(assert_survives(net.model(y)), samples)["y"], expected, atol=1)


@pytest.mark.shared
@pytest.mark.parametrize("path", sorted(SHARED.rglob("*.tflite")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_real_models_survive(path):
    content = path.read_bytes()
    again = serialize(read_model(path))
    assert meaning(again) == meaning(content)
    assert serialize(read_model(again)) == again
    if not any(op.custom_code for op in read_model(path).operators()):
        assert outputs(again) == outputs(content)


def test_constants_are_aligned_to_16_bytes():
    net = Net()
    y = net.input("x", 1)
    for size in range(1, 9):
        y = net.concat([y, net.constant(net.random(size))])
    content = net.model(y)
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert [(each.data.ctypes.data - start) % 16 for each in parse(content).buffers[1:]] == [0] * 8


def test_equal_constants_and_long_vectors_are_stored_once_and_others_are_not_merged():
    net = Net()
    same, x = net.random(64, 64), net.input("x", 1, 64)
    almost = same.copy()
    almost[40, 7] += 1
    content = net.model(*(net.dense(x, 64, weights=each) for each in (same, same.copy(), almost)))
    assert (content.count(same.tobytes()), content.count(almost.tobytes())) == (1, 1)

    def zero_points(count):
        tensors = [Tensor(f"t{n}", INT8, (512,), None, Quantization.of(net.rng.random(512))) for n in range(count)]
        net.inputs, net.operators = tensors, []
        return net.model(*tensors).count(bytes(8 * 512))

    assert zero_points(3) == 1


def test_editing_one_tensor_in_place_changes_no_other(tmp_path):
    source, net = small_cnn()
    quantize(source, tmp_path / "q.tflite", calib=net.samples(), fully_quantize=True, effort="fast")
    main = flatbuffer_utils.read_model(str(tmp_path / "q.tflite")).subgraphs[0]
    grids = [t.quantization for t in main.tensors if t.quantization and len(t.quantization.scale) == 1]
    vectors = [*(t.shape for t in main.tensors), *(q.zeroPoint for q in grids), *(q.scale for q in grids)]
    vectors += [each for op in (main, *main.operators) for each in (op.inputs, op.outputs)]
    assert not any(np.shares_memory(*pair) for pair in combinations(vectors, 2))


def test_past_the_inline_limit_constants_are_stored_by_offset(tmp_path):
    content, _ = small_cnn()
    graph, path = read_model(content), tmp_path / "large.tflite"
    graph.metadata["note"], graph.files["labels.txt"] = b"kept", b"cat\ndog\n"
    with path.open("wb") as file:
        write_model(graph, file, inline_limit=100)
    buffers = parse(path).buffers[1:]
    assert all(each.data is None and each.offset % 16 == 0 and each.offset > 1 for each in buffers)
    assert outputs(path) == outputs(content)
    assert serialize(read_model(path)) == serialize(graph)


def test_constants_are_read_only_views_of_the_file(tmp_path):
    (tmp_path / "model.tflite").write_bytes(small_cnn()[0])
    constants = [t.data for t in read_model(tmp_path / "model.tflite").tensors() if t.data is not None]
    assert constants
    assert not any(each.flags.owndata or each.flags.writeable for each in constants)


def test_a_name_that_is_not_utf_8_keeps_its_bytes():
    content = edited(small_cnn()[0], lambda parsed: setattr(parsed.subgraphs[0].tensors[1], "name", b"\xff\xfe"))
    assert parse(serialize(read_model(content))).subgraphs[0].tensors[1].name == b"\xff\xfe"


def test_a_copy_can_be_edited_without_touching_the_original():
    content, _ = small_cnn()
    graph = read_model(content)
    copy = graph.copy()
    copy.subgraphs[0].operators.pop()
    copy.metadata["new"] = b""
    for tensor in copy.tensors():
        tensor.name, tensor.dtype = "changed", FLOAT32
    assert serialize(graph) == content
