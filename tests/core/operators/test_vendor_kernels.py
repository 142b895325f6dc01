"""The forms that CMSIS-NN and the Xtensa kernels refuse or misread. No package has those kernels to run."""

import numpy as np
import pytest

from fqtool import inspect_model, quantize
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.compatibility import obstacles, vendor_obstacles
from support.judging import said
from support.operator_cases import operator_of, quantized, worst_sqnr
from support.operator_catalog import NAMED
from support.targets import CMSIS_NN, KERNELS, LITERT, MICRO

DENSE = NAMED["FULLY_CONNECTED"]


def _scales(model):
    return operator_of(model, "FULLY_CONNECTED").inputs[1].quantization.scale


def _as_xtensa_reads(model):
    graph = read_model(model).copy()
    for tensor in next(op for op in graph.operators() if op.kind == "FULLY_CONNECTED").inputs[1:]:
        tensor.quantization = Quantization.of(tensor.quantization.scale[0])
    return serialize(graph)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("FULLY_CONNECTED", {"inference_type": "int16"}, "per-channel int8 weights"),
        ("FULLY_CONNECTED-keep-dims", {"disable_per_channel": True}, "per-tensor int8 weights"),
        ("CONV_2D-grouped", {"weight_bits": 4}, "int4 weights"),
        ("CONV_2D-grouped", {"inference_type": "int16"}, "ignores the groups"),
        ("DEPTHWISE_CONV_2D", {"weight_bits": 4}, "int4 weights"),
        ("TRANSPOSE_CONV-relu", {"inference_type": "int16"}, "ignores its fused activation"),
    ],
)
def test_what_cmsis_nn_gets_wrong_is_reported_and_avoided(name, options, words):
    case, options = NAMED[name], options | {"fully_quantize": True}
    unsafe, safe = (quantized(case, target, **options) for target in (LITERT, CMSIS_NN))
    assert words in obstacles(read_model(unsafe), CMSIS_NN)[0]
    on_micro = inspect_model(unsafe, target="micro").target
    assert on_micro.runs
    assert any(words in each and "cmsis-nn" in each for each in on_micro.cautions)
    assert obstacles(read_model(safe), CMSIS_NN) == []
    assert worst_sqnr(case, safe, KERNELS[LITERT.name]) > 30


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "FULLY_CONNECTED-keep-dims"])
@pytest.mark.parametrize("inference_type", ["int8", "int16"])
def test_micro_writes_dense_layers_that_all_kernels_read(name, inference_type):
    case = NAMED[name]
    done = quantize(case.model, calib=case.samples, target="micro", inference_type=inference_type)
    assert len(np.unique(_scales(done.model))) == 1
    assert vendor_obstacles(read_model(done.model), MICRO) == []
    assert worst_sqnr(case, _as_xtensa_reads(done.model), KERNELS[LITERT.name]) > 33
    assert ("--target cmsis-nn keeps" in said(done)) == (inference_type == "int8")


def test_cmsis_nn_keeps_int8_scales_per_channel_which_xtensa_would_misread():
    model = quantized(DENSE, CMSIS_NN)
    assert len(np.unique(_scales(model))) > 1
    assert worst_sqnr(DENSE, _as_xtensa_reads(model), KERNELS[LITERT.name]) < 15
    (caution,) = inspect_model(model, target="micro").target.cautions
    assert "Xtensa" in caution
    assert "--disable-per-channel" in caution


def test_micro_warns_of_what_no_form_of_weights_avoids():
    case = NAMED["CONV_2D-grouped"]
    done = quantize(case.model, calib=case.samples, target="micro", inference_type="int16")
    assert ["with cmsis-nn" in note.text for note in done.notes if note.warning] == [True]


def test_an_lstm_gets_a_caution_about_its_state():
    model = quantized(NAMED["UNIDIRECTIONAL_SEQUENCE_LSTM"], CMSIS_NN)
    assert "zero state" in inspect_model(model, target="cmsis-nn").target.cautions[0]
