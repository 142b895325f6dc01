"""What a target says that it cannot do, its runtime really cannot; and its conversions are right."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType
from fqtool.core.graph.model import Graph, Operator, Quantization, Subgraph, Tensor
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import OPERATOR_CODES
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.compatibility import installed_is_newer, obstacles
from fqtool.core.operators.spec import Scale
from fqtool.core.operators.table import OPERATORS
from fqtool.core.runtime.interpreter import _module
from support.operator_cases import Values, case, const, goes_wrong, mask, quantized, run, worst_sqnr, x
from support.operator_catalog import CASES, NAMED
from support.targets import EACH_TARGET, KERNELS, LITERT, MICRO, RUNTIMES, TFLITE_RUNTIME, on, pretend

FIRST = {each.kind: each for each in reversed(CASES) if each.variant != "table"}


def _check_reported_and_wrong(model, each, target):
    assert obstacles(read_model(model), target)
    assert goes_wrong(model, each, KERNELS[target.name], floor_db=25)


@pytest.mark.parametrize("target", [on(LITERT), on(TFLITE_RUNTIME)])
def test_highest_versions_are_the_runtimes_own(target):
    interpreter = _module(f"{target.package.replace('-', '_')}.interpreter", "").Interpreter

    def loads(kind, version):
        source, result = Tensor("source", FLOAT32, (1,)), Tensor("result", FLOAT32, (1,))
        graph = Graph([Subgraph("main", [source], [result], [Operator(kind, [source], [result], version=version)])])
        try:
            interpreter(model_content=serialize(graph))
        except ValueError as error:
            return "Registration failed" not in str(error)
        return True

    assert [kind for kind, version in target.versions.items() if not loads(kind, version)] == []
    if not installed_is_newer(target):
        unknown = [(kind, target.versions.get(kind, 0) + 1) for kind in OPERATOR_CODES if kind != "CUSTOM"]
        assert [code for code in unknown if loads(*code)] == []


def _lacking(target):
    for dtype, kinds in target.lacks.items():
        yield from (on(target, FIRST[kind], dtype) for kind in sorted(kinds) if dtype in OPERATORS[kind].versions)


@pytest.mark.parametrize(("target", "each", "dtype"), [p for target in RUNTIMES for p in _lacking(target)])
def test_lacking_kernel_goes_wrong(target, each, dtype, monkeypatch):
    if installed_is_newer(target):
        pytest.skip("a newer runtime may have the kernel")
    pretend(monkeypatch, target, lacks={})
    _check_reported_and_wrong(quantized(each, target, inference_type=str(dtype)), each, target)


@pytest.mark.micro
@pytest.mark.parametrize("each", [each for each in CASES if obstacles(each.graph(), MICRO)], ids=str)
def test_float_operator_that_micro_refuses_goes_wrong(each):
    _check_reported_and_wrong(each.model, each, MICRO)


@pytest.mark.micro
@pytest.mark.parametrize("name", ["RELU6", "SPACE_TO_BATCH_ND"])
def test_row_goes_wrong_without_its_change(name):
    _check_reported_and_wrong(quantized(NAMED[name], LITERT), NAMED[name], MICRO)


@pytest.mark.parametrize(
    ("target", "name", "columns"),
    [
        on(LITERT, "LESS-small", {"input_scales": {}}),
        on(LITERT, "EQUAL-large", {"input_scales": {}}),
        on(LITERT, "MATRIX_DIAG", {"symmetric": False}),
        on(LITERT, "MAXIMUM", {"scale": Scale.FREE}),
        on(LITERT, "SOFTMAX", {"fixed": {INT8: (1 / 100, 0)}}),
        on(MICRO, "ADD_N", {"symmetric": False}),
        on(MICRO, "CUMSUM", {"symmetric": False}),
        on(MICRO, "TANH", {"fixed": {INT8: (1 / 64, 0)}}),
    ],
)
def test_row_goes_wrong_without_its_column(target, name, columns, monkeypatch):
    each = NAMED[name]
    pretend(monkeypatch, target, changes={each.kind: columns})
    _check_reported_and_wrong(quantized(each, target), each, target)


def test_hard_swish_gets_an_output_scale_that_its_kernel_takes(monkeypatch):
    each = case("HARD_SWISH", x(low=-3, high=40))
    options = {"output_range": {"out0": (-0.1, 0.1)}}
    assert obstacles(read_model(quantized(each, LITERT, **options)), LITERT) == []
    pretend(monkeypatch, LITERT, changes={each.kind: {"gain": np.inf}})
    model = quantized(each, LITERT, **options)
    assert obstacles(read_model(model), LITERT)
    with pytest.raises(ValueError, match="cannot load"):
        run(model, each.samples)


def _of_rank(kind, rank):
    whole, even, odd = (2,) * rank, ((2, 1) * 4)[:rank], ((1, 2) * 4)[:rank]
    special = {
        "TRANSPOSE": lambda: case(kind, x(*whole), list(range(rank))[::-1]),
        "SLICE": lambda: case(kind, x(*whole), [1] * rank, [1] * rank),
        "STRIDED_SLICE": lambda: case(kind, x(*whole), [1] * rank, [2] * rank, [1] * rank),
        "PAD": lambda: case(kind, x(*whole), [[1, 0]] * rank),
        "BROADCAST_TO": lambda: case(kind, x(*even), list(whole), version=2),
        "BATCH_MATMUL": lambda: case(kind, x(*whole), x(*whole)),
        "CONCATENATION": lambda: case(kind, x(*whole), x(*whole)),
        "L2_NORMALIZATION": lambda: case(kind, x(*whole)),
        "SELECT_V2": lambda: case(kind, mask(*even), x(*whole), 1.0),
        "PRELU": lambda: case(kind, x(*whole), const(*odd)),
        "LESS": lambda: case(kind, x(*even), x(*odd), outputs=(DType.BOOL,)),
    }
    return special.get(kind, lambda: case(kind, x(*even), x(*odd, low=1)))()


RANKS = {
    LITERT.name: "PAD:5 BATCH_MATMUL:5",
    TFLITE_RUNTIME.name: "PAD:5 SLICE:5 STRIDED_SLICE:5 TRANSPOSE:6 L2_NORMALIZATION:4 MUL:4 SQUARED_DIFFERENCE:4"
    " PRELU:4 LESS:4 SUB:5 DIV:5 MAXIMUM:5 SELECT_V2:5 ADD:6",
    MICRO.name: "TRANSPOSE:5 BROADCAST_TO:5 SLICE:5 STRIDED_SLICE:4 CONCATENATION:6 L2_NORMALIZATION:4 PRELU:4",
}


@pytest.mark.parametrize(
    ("target", "kind", "most"),
    [on(target, *entry.split(":")) for target in RUNTIMES for entry in RANKS[target.name].split()],
)
def test_rank_limit_is_the_kernels_own(target, kind, most):
    fits, exceeds = _of_rank(kind, int(most)), _of_rank(kind, int(most) + 1)
    assert obstacles(fits.graph(), target) == []
    assert not goes_wrong(None, fits, KERNELS[target.name], floor_db=90)
    assert obstacles(exceeds.graph(), target)
    assert installed_is_newer(target) or goes_wrong(None, exceeds, KERNELS[target.name], floor_db=90)


@pytest.mark.micro
@pytest.mark.parametrize(
    "each",
    [
        case("CONCATENATION", *[x(2, 2)] * 11),
        case("PAD", x(2, 3), np.array([[1, 0], [0, 1]], np.int64)),
        case("PAD", x(2, 3), Values((2, 2), 1, 1, INT32)),
        case("TRANSPOSE", x(3), Values((1,), 0, 0, INT32)),
        case("RESIZE_BILINEAR", x(), Values((2,), 8, 8, INT32)),
        case("STRIDED_SLICE", x(), [0, 1], [0, 3], [1, 1], ellipsisMask=1),
    ],
    ids=str,
)
def test_other_limits_of_micro_are_its_kernels_own(each):
    _check_reported_and_wrong(each.model, each, MICRO)


def _retyped(each, dtype):
    inputs = [Values(v.shape, 1, 5, dtype, v.role) if getattr(v, "dtype", 0) is FLOAT32 else v for v in each.inputs]
    inputs = [np.array(v, dtype.numpy) if isinstance(v, float) else v for v in inputs]
    return replace(each, inputs=inputs, outputs=[dtype if t is FLOAT32 else t for t in each.outputs])


@pytest.mark.micro
@pytest.mark.parametrize("dtype", [INT32, DType.INT64, DType.BOOL], ids=str)
def test_micro_has_just_the_listed_kernels_of_plain_types(dtype):
    def runs(each):
        graph = _retyped(each, dtype).graph()
        for tensor, values in zip(graph.subgraphs[0].outputs, each.expected, strict=True):
            tensor.shape = values.shape[1:]
        try:
            run(serialize(graph), _retyped(each, dtype).samples, *KERNELS[MICRO.name])
        except ValueError:
            return False
        return True

    rows = [each for kind, each in FIRST.items() if MICRO.spec(kind) and not each.build]
    rows = [each for each in rows if not OPERATORS[each.kind].hybrid_inputs and each.kind != "EMBEDDING_LOOKUP"]
    assert [each.kind for each in rows if runs(each) != (each.kind in MICRO.only[dtype])] == []


GRIDS = {FLOAT32: None, INT8: (1 / 50, -60), UINT8: (1 / 55, 70), INT16: (1 / 9000, 0)}


@pytest.mark.parametrize("target", EACH_TARGET)
@pytest.mark.parametrize(("source", "result"), list(product(GRIDS, list(GRIDS)[1:])), ids=str)
def test_quantize_converts_just_the_listed_types(target, source, result):
    given, wanted = (
        Tensor(name, dtype, (1, 50), None, GRIDS[dtype] and Quantization.of(*GRIDS[dtype]))
        for name, dtype in (("in0", source), ("out0", result))
    )
    graph = Graph([Subgraph("main", [given], [wanted], [Operator("QUANTIZE", [given], [wanted])])])
    wrong = goes_wrong(serialize(graph), case("RESHAPE", x(1, 50), [1, 50]), KERNELS[target.name], floor_db=35)
    assert target.converts(source, result) != wrong
    assert bool(obstacles(graph, target)) == wrong


@pytest.mark.parametrize("target", EACH_TARGET)
@pytest.mark.parametrize("port", ["uint8", "int8", "int16"])
@pytest.mark.parametrize(("name", "inside"), [("ADD", "int8"), ("ADD", "int16"), ("SIN", "int8")])
def test_any_port_type_is_reached_by_conversions_that_the_target_has(target, port, name, inside):
    model = quantized(NAMED[name], target, inference_type=inside, input_type=port, output_type=port)
    graph = read_model(model)
    assert {str(tensor.dtype) for tensor in (*graph.subgraphs[0].inputs, *graph.subgraphs[0].outputs)} == {port}
    assert obstacles(graph, target) == []
    assert worst_sqnr(NAMED[name], model, KERNELS[target.name]) > 35


@pytest.mark.micro
@pytest.mark.parametrize(
    ("source", "result"), list(product([FLOAT32, INT8, UINT8, INT32, DType.INT64, DType.BOOL], repeat=2)), ids=str
)
def test_micro_casts_just_the_listed_types(source, result):
    each = case("CAST", Values((2, 3), 0, 2, source, levels=2), outputs=(result,))
    assert bool(obstacles(each.graph(), MICRO)) == goes_wrong(None, each, KERNELS[MICRO.name], floor_db=90)
