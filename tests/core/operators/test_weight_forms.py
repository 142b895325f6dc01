"""Each form of weights is right on the targets that take it, and wrong on those that do not."""

import pytest

from fqtool import InputError
from fqtool.core.graph.dtypes import FLOAT16, FLOAT32, INT4, INT8, INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Operator
from fqtool.core.graph.reader import read_model
from fqtool.core.operators.compatibility import granularity_of, obstacles, vendor_obstacles
from fqtool.core.operators.table import OPERATORS
from fqtool.core.operators.target import Target
from support.operator_cases import goes_wrong, quantized, worst_sqnr
from support.operator_catalog import CASES
from support.targets import KERNELS, LITERT, MICRO, RUNTIMES, TFLITE_RUNTIME, on, pretend

FLOOR_DB = {INT4: 15, INT8: 33, FLOAT16: 60}
WAYS = {
    "int8": ({}, INT8),
    "int16": ({"inference_type": "int16"}, INT16),
    "dynamic": ({"mode": "dynamic"}, FLOAT32),
    "weight-only": ({"mode": "weight-only"}, FLOAT32),
}
# The variants whose shapes decide which kernel runs.
SHAPES = ("", "odd", "grouped", "keep-dims", "narrow", "short", "weights", "adjoint-weights", "rank3", "table")


def _weights(graph, kind):
    """The operator, its weights as they are stored, and whether they are behind a DEQUANTIZE."""
    op = next(op for op in graph.operators() if op.kind == kind)
    tensor = op.inputs[OPERATORS[kind].weights.input]
    widener = Links(graph).producer.get(tensor)
    return op, widener.inputs[0] if widener else tensor, bool(widener)


def _forms():
    layers = [case for case in CASES if case.variant in SHAPES and getattr(OPERATORS.get(case.kind), "weights", None)]
    for case in layers:
        if (weights := _weights(case.graph(), case.kind)[1]).data is None:
            continue
        blocks = ["block"] if len(weights.shape) == 2 and weights.shape[1] % 16 == 0 else []
        ways = list(WAYS) if OPERATORS[case.kind].weights.required else ["dynamic", "weight-only"]
        for way in ways if case.variant in ("", "odd", "weights", "table") else ways[:-1]:
            yield from ((case, way, INT8, per) for per in ("tensor", "channel"))
            yield from ((case, way, INT4, per) for per in ("tensor", "channel", *blocks * (way == "dynamic")))


FORMS = [(target, *form) for target in RUNTIMES for form in _forms() if form[1] not in target.refused_modes]


def _options(way, stored, per):
    bits = {"weight_bits": 4} if stored is INT4 else {}
    return WAYS[way][0] | bits | {"tensor": {"disable_per_channel": True}, "block": {"block_size": 16}}.get(per, {})


def _is_taken(target, case, way, stored, per, by=Target.takes_weights):
    op = Operator("DEQUANTIZE", [], []) if way == "weight-only" else _weights(case.graph(), case.kind)[0]
    if case.variant == "keep-dims" and op.outputs:
        op.outputs[0].shape = (1, 1, 1)
    elif op.kind == "FULLY_CONNECTED":
        op.outputs[0].shape = (1, 1)
    return by(target, op, WAYS[way][1], stored, per)


@pytest.mark.parametrize(("target", "case", "way", "stored", "per"), [on(*form) for form in FORMS])
def test_weights_get_the_asked_form_or_another_that_is_right(target, case, way, stored, per):
    model = quantized(case, target, **_options(way, stored, per))
    graph = read_model(model)
    _, weights, widened = _weights(graph, case.kind)
    if _is_taken(target, case, way, stored, per, Target.is_safe_form):
        assert (weights.dtype, granularity_of(weights), widened) == (stored, per, way == "weight-only")
    assert obstacles(graph, target) == []
    assert [each for each in vendor_obstacles(graph, target) if "weights" in each] == []
    assert worst_sqnr(case, model, KERNELS[target.name]) > FLOOR_DB[weights.dtype]


class _AnyForm(dict):
    def get(self, key, default=None):
        return self if isinstance(key, str) else lambda op: True


@pytest.mark.parametrize(
    ("target", "case", "way", "stored", "per"),
    [on(*form) for form in FORMS if not _is_taken(*form) and form[1].kind != "GATHER"],
)
def test_refused_form_goes_wrong_and_is_reported(target, case, way, stored, per, monkeypatch):
    pretend(monkeypatch, target, weights=_AnyForm(), vendor_kernels=())
    model = quantized(case, target, **_options(way, stored, per))
    assert obstacles(read_model(model), target)
    assert goes_wrong(model, case, KERNELS[target.name], FLOOR_DB[stored])


@pytest.mark.parametrize("size", [2, 4, 8, 32, 64])
@pytest.mark.parametrize(("target", "kind"), [on(LITERT, "FULLY_CONNECTED"), on(LITERT, "EMBEDDING_LOOKUP")])
def test_any_even_block_size_is_right(target, kind, size):
    case = next(case for case in CASES if case.kind == kind)
    model = quantized(case, target, mode="dynamic", weight_bits=4, block_size=size)
    assert _weights(read_model(model), kind)[1].quantization.details.blockSize == size
    assert worst_sqnr(case, model, KERNELS[target.name]) > 20


@pytest.mark.parametrize("target", [on(TFLITE_RUNTIME), on(MICRO)])
def test_table_is_int8_where_there_is_no_int16_lookup(target):
    case = next(case for case in CASES if case.kind == "EMBEDDING_LOOKUP")
    model = quantized(case, target, inference_type="int16")
    assert _weights(read_model(model), case.kind)[1].dtype is INT8
    assert worst_sqnr(case, model, KERNELS[target.name]) > FLOOR_DB[INT8]


DENSE = next(case for case in CASES if case.kind == "FULLY_CONNECTED")


@pytest.mark.parametrize("target", [on(target) for target in RUNTIMES if "float16" not in target.refused_modes])
def test_float16_weights_are_right(target):
    model = quantized(DENSE, target, inference_type="float16")
    assert _weights(read_model(model), DENSE.kind)[1].dtype is FLOAT16
    assert worst_sqnr(DENSE, model, KERNELS[target.name]) > FLOOR_DB[FLOAT16]


@pytest.mark.parametrize("options", [{"mode": "dynamic"}, {"inference_type": "float16"}])
def test_refused_mode_says_why(options):
    (mode,) = options.values()
    with pytest.raises(InputError, match=MICRO.refused_modes[mode]):
        quantized(DENSE, MICRO, **options)


@pytest.mark.micro
@pytest.mark.parametrize("options", [{"mode": "dynamic"}, {"inference_type": "float16"}])
def test_refused_mode_goes_wrong_and_is_reported(options):
    model = quantized(DENSE, LITERT, disable_per_channel=True, **options)
    assert obstacles(read_model(model), MICRO)
    assert goes_wrong(model, DENSE, KERNELS[MICRO.name], FLOOR_DB[INT8])
