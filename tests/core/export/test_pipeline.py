"""The exported C is compiled with warnings as errors, and its self-test drives a real interpreter."""

import ctypes
import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool import InputError, export, inspect_model, quantize
from fqtool.core.base.choices import Kernels
from fqtool.core.export import c_text
from fqtool.core.graph.dtypes import DType
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.values import to_stored
from fqtool.core.graph.writer import serialize
from fqtool.core.runtime.micro_arithmetic import like_micro
from fqtool.core.runtime.program import Program, Runtime
from support.consumers import micro_arena
from support.data_files import metadata_with
from support.judging import said
from support.models import Net, small_cnn
from support.operator_cases import quantized
from support.operator_catalog import NAMED
from support.paths import SHARED
from support.tables import raw_features
from support.targets import MICRO

STRICT = "-std=c99 -pedantic -Wall -Wextra -Wconversion -Wshadow -Wdouble-promotion -Wcast-qual -Wtrigraphs -Werror"
HOSTILE = '*/ #error "x" /* ??/\n\\\udcff\x00'
cc = pytest.mark.cc


class Result(ctypes.Structure):
    _fields_ = (("values", ctypes.c_uint32), ("wrong", ctypes.c_uint32), ("max_difference", ctypes.c_float))


def build(folder, extra="", *flags):
    (folder / "extra.c").write_text(f'#include "model.h"\n{extra}\n')
    library = folder / f"firmware{len(list(folder.iterdir()))}.so"
    subprocess.run(["cc", *STRICT.split(), *flags, "-shared", "-fPIC", *folder.glob("*.c"), "-o", library], check=True)
    return ctypes.CDLL(str(library))


def self_test(library, program, fault=lambda outputs: 0, restarts=False):
    """Run the C function, with the interpreter in the place of a board's."""
    main, runner, result = program.graph.subgraphs[0], program.start(), Result()
    inputs, outputs = ([np.zeros(t.shape, t.dtype.numpy) for t in side] for side in (main.inputs, main.outputs))

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    def invoke(context):
        for buffer, values in zip(outputs, (program.start() if restarts else runner).call(0, inputs), strict=True):
            buffer[...] = values
        return fault(outputs)

    pointers = ((ctypes.c_void_p * len(side))(*(each.ctypes.data for each in side)) for side in (inputs, outputs))
    return library.model_self_test(*pointers, invoke, None, ctypes.byref(result)), result


def macro(done, name):
    return re.search(rf"#define {name} (.*)", "".join(done.files.values()))[1]


@pytest.fixture(scope="module")
def cnn():
    source, net = small_cnn()
    return quantize(source, calib=net.samples(), target="micro", fully_quantize=True).model, net.samples()


@cc
def test_the_array_is_the_file_and_the_header_describes_it(cnn, tmp_path):
    model, _ = cnn
    done, found = export(model, tmp_path), inspect_model(model, target="micro")
    assert (
        sorted(done.files)
        == sorted(path.name for path in tmp_path.iterdir())
        == ["model.c", "model.h", "model_micro.h"]
    )
    library = build(
        tmp_path,
        "const int shape[] = MODEL_INPUT0_SHAPE, zero = MODEL_INPUT0_ZERO_POINT;"
        "const float scale = MODEL_INPUT0_SCALE;"
        "int stored(float x) { return model_quantize_input0(x); }"
        "float real(int x) { return model_dequantize_output0((model_output0_type)x); }",
    )
    array = (ctypes.c_ubyte * len(model)).in_dll(library, "model_tflite")
    assert (bytes(array), ctypes.addressof(array) % 16) == (model, 0)
    assert tuple((ctypes.c_int * 4).in_dll(library, "shape")) == found.inputs[0].shape
    assert ctypes.c_float.in_dll(library, "scale").value == found.inputs[0].scale
    assert ctypes.c_int.in_dll(library, "zero").value == found.inputs[0].zero_point
    assert int(macro(done, "MODEL_ARENA_BYTES")) == done.arena_bytes == found.target.arena_needed_bytes
    values = np.float32([*np.linspace(-6, 6, 501), *(np.arange(-300, 300) / 2 * found.inputs[0].scale), 1e30, -1e30])
    expected = to_stored(read_model(model).subgraphs[0].inputs[0], values)
    assert [library.stored(ctypes.c_float(each)) for each in values] == expected.tolist()
    library.real.restype = ctypes.c_float
    assert library.real(64) == 0.75


def test_the_resolver_has_just_the_operators_in_use(cnn):
    text = export(cnn[0]).files["model_micro.h"]
    methods = ["AddAdd", "AddConv2D", "AddDepthwiseConv2D", "AddFullyConnected", "AddMean", "AddSoftmax"]
    assert re.findall(r"resolver\.(\w+)\(", text) == methods
    assert "MicroMutableOpResolver<6>" in text


@cc
def test_the_self_test_catches_one_lsb_and_a_failed_run(cnn, tmp_path):
    def off_by_one(outputs):
        outputs[0][0, 2] ^= 1
        return 0

    export(cnn[0], tmp_path, data=cnn[1])
    library, program = build(tmp_path), like_micro(read_model(cnn[0]))
    status, result = self_test(library, program)
    assert (status, result.values, result.wrong) == (0, 16 * 5, 0)
    status, result = self_test(library, program, off_by_one)
    assert (status, result.wrong, result.max_difference) == (1, 16, 1)
    assert self_test(library, program, lambda outputs: 7)[0] == -1
    assert self_test(build(tmp_path, "", "-DMODEL_OUTPUT0_TOLERANCE=1"), program, off_by_one)[0] == 0


@cc
@pytest.mark.micro
@pytest.mark.parametrize("has_micro", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16", "uint8"])
@pytest.mark.parametrize(
    "name",
    ["FULLY_CONNECTED", "SOFTMAX", "SPLIT", "ARG_MAX", "SELECT_V2", "UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"],
)
def test_the_self_test_passes_on_tflite_micro(name, dtype, has_micro, tmp_path, monkeypatch):
    monkeypatch.setattr("fqtool.core.export.vectors.has_micro", lambda: has_micro)
    case = NAMED[name]
    model = case.model if dtype == "float32" else quantized(case, MICRO, inference_type=dtype, fully_quantize=True)
    done = export(model, tmp_path, data=case.samples)
    program = Program(read_model(model), Runtime(Kernels.MICRO))
    assert self_test(build(tmp_path), program, restarts="LSTM" in name)[0] == 0
    assert micro_arena(model, done.arena_bytes)
    if dtype != "float32":
        assert (macro(done, "MODEL_OUTPUT0_TOLERANCE") == "0") == ("self-test allows" not in said(done))
        assert not has_micro or macro(done, "MODEL_OUTPUT0_TOLERANCE") == "0"


@cc
def test_a_float_output_that_is_nan_fails(tmp_path):
    case = NAMED["FULLY_CONNECTED"]
    export(case.model, tmp_path, data=case.samples)
    library, program = build(tmp_path), Program(read_model(case.model))
    assert self_test(library, program)[0] == 0
    assert self_test(library, program, lambda outputs: outputs[0].fill(np.nan) or 0)[0] == 1


def _normalised(library, values):
    library.normalised.restype = ctypes.c_float
    return [library.normalised(ctypes.c_float(each), ctypes.c_size_t(n)) for n, each in enumerate(values)]


NORMALISED = "float normalised(float x, size_t n) { return model_normalize_input0(x, n); }"


@cc
def test_an_external_normalisation_is_in_the_header_and_in_the_test_inputs(tmp_path):
    source, draw = raw_features()
    samples = draw(32)
    done = quantize(source, calib=samples, target="micro", fully_quantize=True, external_normalization=True)
    export(done.model, tmp_path, data=samples)
    library, raw = build(tmp_path, NORMALISED), samples["x"][0].ravel()
    expected = done.normalizations[0].apply(raw)
    assert _normalised(library, raw) == pytest.approx(expected, abs=1e-5)
    stored = to_stored(read_model(done.model).subgraphs[0].inputs[0], expected)
    assert list((ctypes.c_int8 * raw.size).in_dll(library, "model_test_input0")) == stored.tolist()


@cc
def test_the_metadatas_normalisation_is_in_the_header(cnn, tmp_path):
    graph = read_model(cnn[0]).copy()
    graph.metadata |= metadata_with([120, 110, 100], [60, 50, 40])
    export(serialize(graph), tmp_path)
    assert _normalised(build(tmp_path, NORMALISED), [0, 10, 20, 180]) == pytest.approx([-2, -2, -2, 1])


@cc
def test_names_stay_harmless(tmp_path):
    net = Net()
    result = net.op("CUSTOM", [net.input(HOSTILE, 1, 4)], name=HOSTILE + "2")
    net.operators[-1].custom_code = HOSTILE
    done = export(net.model(result), tmp_path)
    assert not any('#error "x' in text or not text.isascii() for text in done.files.values())
    assert "must register" in said(done)
    literal = re.search(r'AddCustom\(("[^"]*"), model_custom_kernel0\(\)\)', done.files["model_micro.h"])[1]
    code = HOSTILE.encode(errors="surrogateescape")
    assert (
        bytes((ctypes.c_ubyte * len(code)).in_dll(build(tmp_path, f"const char code[] = {literal};"), "code")) == code
    )


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_literal_is_exact(value):
    assert np.float32(re.fullmatch(r"(-?\d\.\d+e[-+]\d+)f", c_text.literal(value))[1]) == value


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("kws.tflite", "kws_model"),
        ("My Model-v2.tflite", "my_model_v2"),
        ("8bit.tflite", "model_8bit"),
        ("猫", "model"),
    ],
)
def test_the_name_comes_from_the_file(cnn, file, name, tmp_path):
    (tmp_path / file).write_bytes(cnn[0])
    assert export(tmp_path / file).name == name


def test_the_command(fqtool, cnn, tmp_path):
    (tmp_path / "q.tflite").write_bytes(cnn[0])
    np.savez(tmp_path / "data.npz", **cnn[1])
    arguments = ("export", tmp_path / "q.tflite", "-o", tmp_path / "new" / "src", "--name", "kws")
    done = fqtool(*arguments, "--data", tmp_path / "data.npz", "--max-samples", 3)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Self-test: 3 samples" in done.stdout
    assert len(list((tmp_path / "new" / "src").glob("kws*"))) == 5
    assert "kws_test.c is from another run" in fqtool(*arguments).stderr


def test_bad_input_writes_nothing(cnn, tmp_path):
    model, data = cnn
    net = Net()
    complex_input = net.model(net.op("RESHAPE", [net.input("z", 4, dtype=DType.COMPLEX64), [4]], dtype=DType.COMPLEX64))
    for given_model, options, message in (
        (quantize(small_cnn()[0], mode="dynamic").model, {}, r"(?s)would not run.*--target micro"),
        (complex_input, {}, "complex64"),
        (model, {"name": "../x"}, "C identifier"),
        (model, {"target": "litert"}, "micro, cmsis-nn, ethos-u"),
        (model, {"data": np.zeros((4, 7))}, "shape"),
        (model, {"expected_from": model}, "Add --data"),
        (model, {"data": data, "expected_from": small_cnn()[0]}, "very file"),
    ):
        with pytest.raises(InputError, match=message):
            export(given_model, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    (tmp_path / "out").write_text("a file")
    with pytest.raises(InputError, match="not a writable folder"):
        export(model, tmp_path / "out")


def test_samples_that_all_saturate_get_a_warning(cnn):
    assert "proves little" in said(export(cnn[0], data=np.abs(cnn[1]["image"]) * 1e3 + 1e3))


def test_the_tolerance_covers_both_ways_in_which_micro_has_multiplied_scales():
    case = NAMED["FULLY_CONNECTED-no-bias"]
    model = quantized(case, MICRO, fully_quantize=True)
    samples = case.inputs[0].draw(np.random.default_rng(2), 100)
    runners = [like_micro(read_model(model), older=older).start() for older in (False, True)]
    assert any(not np.array_equal(*(runner.call(0, [each])[0] for runner in runners)) for each in samples)
    assert macro(export(model, data=samples, max_samples=300), "MODEL_OUTPUT0_TOLERANCE") == "1"


def test_values_under_the_tolerance_are_named():
    net = Net()
    weights = net.random(6, 8) * np.float32([[100]] * 4 + [[0.01]] * 2)
    source = net.model(
        net.op("SIN", [net.dense(net.input("x", 1, 8), 6)]), net.dense(net.inputs[0], 6, weights=weights)
    )
    model = quantize(source, calib=net.samples(), target="micro").model
    assert "2 of the 6 values" in said(export(model, data=net.samples()))


@pytest.mark.micro
@pytest.mark.shared
def test_a_detector_gets_the_shapes_that_micro_does_not_work_out():
    folder = SHARED / "traps" / "detection_postprocess"
    with pytest.raises(InputError, match="leaves out its outputs' shapes"):
        export(folder / "model.tflite")
    model = quantize(folder / "model.tflite", calib=folder / "calib.npz", target="micro").model
    graph, samples = read_model(model), dict(np.load(folder / "calib.npz"))
    results = (
        Program(graph).start().call(0, [next(iter(samples.values()))[:1].reshape(graph.subgraphs[0].inputs[0].shape)])
    )
    assert [each.shape for each in results] == [tensor.shape for tensor in graph.subgraphs[0].outputs]
    done = export(model, data=samples)
    assert micro_arena(model, done.arena_bytes)
