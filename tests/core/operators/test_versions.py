import pytest

from fqtool import quantize
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.versions import MIN_RUNTIME_VERSION, update_versions
from support.operator_cases import operator_of, quantized
from support.operator_catalog import CASES, NAMED
from support.targets import LITERT

INT16, DYNAMIC, WEIGHT_ONLY = {"inference_type": "int16"}, {"mode": "dynamic"}, {"mode": "weight-only"}
PER_TENSOR, INT4 = {"disable_per_channel": True}, {"weight_bits": 4}


@pytest.mark.parametrize(
    ("name", "options", "kind", "version"),
    [
        ("CONV_2D", {}, "CONV_2D", 3),
        ("CONV_2D", INT16, "CONV_2D", 4),
        ("CONV_2D", INT4, "CONV_2D", 7),
        ("CONV_2D", DYNAMIC, "CONV_2D", 5),
        ("CONV_2D", DYNAMIC | PER_TENSOR, "CONV_2D", 2),
        ("CONV_2D-grouped", {}, "CONV_2D", 6),
        ("DEPTHWISE_CONV_2D", DYNAMIC, "DEPTHWISE_CONV_2D", 6),
        ("TRANSPOSE_CONV-no-bias", {}, "TRANSPOSE_CONV", 2),
        ("TRANSPOSE_CONV-no-bias", INT16, "TRANSPOSE_CONV", 3),
        ("FULLY_CONNECTED", {}, "FULLY_CONNECTED", 4),
        ("FULLY_CONNECTED-keep-dims", {}, "FULLY_CONNECTED", 5),
        ("FULLY_CONNECTED", INT16, "FULLY_CONNECTED", 7),
        ("FULLY_CONNECTED", DYNAMIC | PER_TENSOR, "FULLY_CONNECTED", 9),
        ("FULLY_CONNECTED", INT4, "FULLY_CONNECTED", 10),
        ("FULLY_CONNECTED", DYNAMIC, "FULLY_CONNECTED", 12),
        ("FULLY_CONNECTED", INT16 | INT4, "FULLY_CONNECTED", 13),
        ("FULLY_CONNECTED", WEIGHT_ONLY, "FULLY_CONNECTED", 1),
        ("FULLY_CONNECTED", WEIGHT_ONLY | PER_TENSOR, "DEQUANTIZE", 2),
        ("FULLY_CONNECTED", {"inference_type": "float16"}, "DEQUANTIZE", 3),
        ("FULLY_CONNECTED", WEIGHT_ONLY, "DEQUANTIZE", 5),
        ("FULLY_CONNECTED", WEIGHT_ONLY | INT4, "DEQUANTIZE", 6),
        ("FULLY_CONNECTED", {}, "QUANTIZE", 1),
        ("FULLY_CONNECTED", INT16, "QUANTIZE", 2),
        ("BATCH_MATMUL-weights", DYNAMIC, "BATCH_MATMUL", 4),
        ("EMBEDDING_LOOKUP", DYNAMIC, "EMBEDDING_LOOKUP", 4),
        ("EMBEDDING_LOOKUP", DYNAMIC | PER_TENSOR, "EMBEDDING_LOOKUP", 1),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", {}, "UNIDIRECTIONAL_SEQUENCE_LSTM", 1),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", DYNAMIC, "UNIDIRECTIONAL_SEQUENCE_LSTM", 3),
        ("SUB", INT16, "SUB", 5),
        ("TRANSPOSE-rank5", {}, "TRANSPOSE", 4),
    ],
    ids=str,
)
def test_version_is_the_one_that_the_runtime_gives_to_that_kernel(name, options, kind, version):
    assert operator_of(quantized(NAMED[name], LITERT, **options), kind).version == version


@pytest.mark.parametrize(
    ("stated", "options", "needed"),
    [
        (b"1.5.0", {}, b"1.14.0"),
        (b"1.5.0", INT16, b"2.3.0"),
        (b"2.9.0", INT4, b"2.11.0"),
        (b"", DYNAMIC, b"2.17.0"),
        (b"2.20.1", DYNAMIC, b"2.20.1"),
    ],
)
def test_min_runtime_version_rises_and_never_falls(stated, options, needed):
    case = NAMED["FULLY_CONNECTED"]
    graph = read_model(case.model).copy()
    graph.metadata[MIN_RUNTIME_VERSION] = stated.ljust(16, b"\0")
    result = quantize(serialize(graph), calib=case.samples, effort="fast", check=False, **options).model
    assert read_model(result).metadata[MIN_RUNTIME_VERSION] == needed.ljust(16, b"\0")


def test_float_model_is_left_as_it_is():
    for case in CASES:
        graph = case.graph()
        update_versions(graph)
        assert next(op for op in graph.operators() if op.kind == case.kind).version == case.version
        assert graph.metadata == {}
