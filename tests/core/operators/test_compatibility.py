"""Faults that other tools' models have. test_targets.py and test_weight_forms.py have those of single kernels."""

import io
from dataclasses import replace

import flatbuffers
import numpy as np
import pytest

from fqtool import quantize
from fqtool.core.graph.dtypes import INT32
from fqtool.core.graph.model import Quantization, Signature, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import schema
from fqtool.core.graph.writer import serialize, write_model
from fqtool.core.operators.compatibility import cautions, obstacles, unregistered
from fqtool.core.operators.float_fallbacks import with_float_fallbacks
from fqtool.core.sparsity.pipeline import sparsify
from support.models import Net
from support.operator_cases import goes_wrong, quantized, worst_sqnr
from support.operator_catalog import NAMED
from support.targets import KERNELS, LITERT, MICRO, RUNTIMES, TFLITE_RUNTIME, on

DENSE = NAMED["FULLY_CONNECTED"]


def _edited(name, edit, **options):
    case = NAMED[name]
    graph = read_model(quantized(case, TFLITE_RUNTIME, **options)).copy()
    edit(next(op for op in graph.operators() if op.kind == case.kind))
    return serialize(graph)


def _finer_output(factor):
    def edit(op):
        grid = op.outputs[0].quantization
        op.outputs[0].quantization = Quantization.of(grid.scale / factor, grid.zero_point)

    return edit


def _shift_input(op):
    op.inputs[0].quantization = Quantization.of(op.inputs[0].quantization.scale, -1)


def _shift_weights(op):
    op.inputs[1].quantization = Quantization.of(op.inputs[1].quantization.scale, 40)
    op.inputs[1].data = np.minimum(op.inputs[1].data, 87) + np.int8(40)


def _widen_fill(op):
    op.inputs[2] = Tensor.constant("fill", np.array(-2.5, np.float32))


def _drop_bias(op):
    op.inputs[2] = None


def _future_version(op):
    op.version = 99


@pytest.mark.parametrize(
    ("target", "name", "edit", "options", "words"),
    [
        on(LITERT, "CONV_2D", _finer_output(1e6), {}, "XNNPACK refuses"),
        on(LITERT, "ADD", _finer_output(1e7), {}, "too far below"),
        on(LITERT, "ADD", _shift_input, {"inference_type": "int16"}, "zero point of 0"),
        on(LITERT, "CONV_2D", _drop_bias, {}, "needs a bias"),
        on(LITERT, "CONV_2D", _shift_weights, {}, "takes to be 0"),
        on(LITERT, "PADV2", _widen_fill, {}, "differ in type"),
        on(TFLITE_RUNTIME, "CONV_2D", _drop_bias, {}, "needs a bias"),
        on(TFLITE_RUNTIME, "ADD", _future_version, {}, "version 99, and tflite-runtime loads up to 5"),
        on(MICRO, "RESHAPE", _finer_output(2), {}, "does not rescale"),
    ],
)
def test_fault_is_named_and_real(target, name, edit, options, words):
    model = _edited(name, edit, **options)
    (found,) = obstacles(read_model(model), target)
    assert found.startswith(f'{name} "out0')
    assert words in found
    assert goes_wrong(model, NAMED[name], KERNELS[target.name], floor_db=20)


@pytest.mark.micro
def test_micro_ignores_versions():
    model = _edited("ADD", _future_version)
    assert obstacles(read_model(model), MICRO) == []
    assert worst_sqnr(NAMED["ADD"], model, KERNELS[MICRO.name]) > 40


@pytest.mark.micro
@pytest.mark.parametrize(
    ("name", "options", "crashes"),
    [("FULLY_CONNECTED", {}, False), ("FULLY_CONNECTED", {"weight_bits": 4}, True), ("MEAN", {}, True)],
)
def test_scratch_memory_in_an_uncalled_subgraph_crashes_micro(name, options, crashes):
    graph = read_model(NAMED["RELU"].model).copy()
    graph.subgraphs += read_model(quantized(NAMED[name], MICRO, **options)).subgraphs
    assert bool(obstacles(graph, MICRO)) == crashes
    assert goes_wrong(serialize(graph), NAMED["RELU"], KERNELS[MICRO.name], floor_db=90) == crashes


def test_newer_litert_gets_the_benefit_of_the_doubt():
    graph = read_model(_edited("ADD", _future_version))
    assert obstacles(graph, replace(LITERT, release=(999, 0)))
    assert obstacles(graph, replace(LITERT, release=(1, 0))) == []


@pytest.mark.parametrize("target", [on(target) for target in RUNTIMES])
def test_constants_stored_by_offset(target, tmp_path):
    file = io.BytesIO()
    write_model(read_model(DENSE.model), file, inline_limit=0)
    (tmp_path / "offset.tflite").write_bytes(file.getvalue())
    wrong = goes_wrong(file.getvalue(), DENSE, KERNELS[target.name], floor_db=90)
    assert bool(obstacles(read_model(tmp_path / "offset.tflite"), target)) == wrong == (target is MICRO)


@pytest.mark.tflite_runtime
def test_unused_operator_code_that_is_too_new():
    stored = schema.ModelT.InitFromPackedBuf(DENSE.model, 0)
    stored.operatorCodes.append(schema.OperatorCodeT(version=6))
    builder = flatbuffers.Builder()
    builder.Finish(stored.Pack(builder), b"TFL3")
    model = bytes(builder.Output())
    assert "ADD version 6" in obstacles(read_model(model), TFLITE_RUNTIME)[0]
    assert goes_wrong(model, DENSE, KERNELS[TFLITE_RUNTIME.name], floor_db=90)


def test_sparse_weights_are_in_the_way_on_micro_alone():
    graph = read_model(sparsify(DENSE.model, prune=0.9).model)
    assert [bool(obstacles(graph, target)) for target in (LITERT, TFLITE_RUNTIME, MICRO)] == [False, False, True]


def test_custom_operators_are_listed_apart_and_grouped():
    net = Net()
    value = net.input("x", 1, 4)
    for code in ("Mine", "Mine", "FlexErf", "TFLite_Detection_PostProcess"):
        value = net.op("CUSTOM", [value])
        net.operators[-1].custom_code = code
    assert obstacles(net.graph(value), LITERT) == []
    assert unregistered(net.graph(value), LITERT) == [
        'Mine "custom1" and 1 more: the application must register this custom operator',
        'FlexErf "custom3": it needs TensorFlow\'s Flex delegate',
    ]


def test_cautions():
    net = Net()
    graph = net.graph(net.op("RELU", [net.input("audio", -1, -1, 4)]))
    graph.signatures.append(Signature("other", 0, {}, {}))
    assert cautions(graph, LITERT) == []
    assert ["signatures" in each or '"audio"' in each for each in cautions(graph, MICRO)] == [True, True]

    def narrow_bias(op):
        op.inputs[2].dtype, op.inputs[2].data = INT32, op.inputs[2].data.astype(np.int32)

    assert "wrap" in cautions(read_model(_edited(DENSE.kind, narrow_bias, inference_type="int16")), LITERT)[0]


@pytest.mark.parametrize(
    ("target", "name", "options"),
    [on(LITERT, "ADD_N", {}), on(LITERT, "SQUARED_DIFFERENCE-constant", {"inference_type": "int16"})],
)
def test_stand_ins_run_a_micro_model_where_its_kernel_is_lacking(target, name, options):
    graph = read_model(quantized(NAMED[name], MICRO, **options))
    assert 35 < worst_sqnr(NAMED[name], serialize(with_float_fallbacks(graph, target)), KERNELS[target.name]) < 100
    assert with_float_fallbacks(graph, MICRO) is graph
    checked = quantize(NAMED[name].model, calib=NAMED[name].samples, target="micro", **options)
    assert min(checked.sqnr_db.values()) > 35
