"""What XNNPACK is said to take, for every row of the table, against the real interpreter."""

import pytest

from fqtool import quantize
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16
from fqtool.core.graph.model import Quantization
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.delegate import XNNPACK
from fqtool.core.operators.roles import data_inputs
from fqtool.core.runtime.delegation import find_delegation
from support.operator_cases import Case, case, ids, operator_of, quantized, weights, worst_sqnr, x
from support.operator_catalog import CASES
from support.oracle import partitions
from support.targets import KERNELS, LITERT, TFLITE_RUNTIME, on

_POOL = {"filterWidth": 2, "filterHeight": 2, "strideW": 3, "strideH": 3}
AT_THE_LIMITS = [
    *(case("CONCATENATION", *[x(2, 3)] * count, variant=f"of-{count}") for count in (1, 5, 6)),
    *(case("SPLIT", 1, x(2, 20), variant=f"into-{n}", outputs=(FLOAT32,) * n, numSplits=n) for n in (1, 4, 5)),
    *(case(kind, x(), variant="gaps", **_POOL) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")),
    case("STRIDED_SLICE", x(3, 8), [1, 2], [3, 6], [1, 1], variant="plain"),
    case("SLICE", x(3, 8), ids(2, under=2), [1, 4], variant="computed"),
    case("LEAKY_RELU", x(), variant="flat", alpha=0.0),
    case("LEAKY_RELU", x(), variant="nearly-flat", alpha=0.001),
    case("PRELU", x(), x(8), variant="computed"),
    case("ADD", x(*[2] * 7), x(*[2] * 7), variant="rank7"),
    case("FULLY_CONNECTED", x(1, 64), weights(8, 64), x(8), variant="computed-bias"),
]
ALL = [*CASES, *AT_THE_LIMITS]
SINGLE = [each for each in ALL if not each.build]


def is_inside(model, each: Case):
    return each.kind not in find_delegation(read_model(model)).outside


@pytest.mark.parametrize(("target", "each"), [on(LITERT, each) for each in ALL])
def test_it_takes_just_the_listed_float_operators(target, each):
    assert is_inside(each.model, each) == XNNPACK.takes(operator_of(each.model, each.kind), FLOAT32)
    if not each.build:  # The count of partitions is all that this needs from the runtime.
        assert is_inside(each.model, each) == (partitions(each.model) == 1)


@pytest.mark.parametrize(
    ("target", "each", "dtype"),
    [
        on(LITERT, each, dtype)
        for each in ALL
        for dtype in (INT8, INT16)
        if not LITERT.obstacle(next(op for op in each.graph().operators() if op.kind == each.kind), dtype)
        if dtype not in each.stays_float
        if each.variant != "computed-bias"
    ],
)
def test_it_takes_just_the_listed_integer_operators(target, each, dtype):
    model, source = quantized(each, target, inference_type=str(dtype)), operator_of(each.model, each.kind)
    op, expected = operator_of(model, each.kind), XNNPACK.takes(source, dtype)
    if expected and each.kind in XNNPACK.gains:
        scales = [op.inputs[position].quantization.scale[0] for position, _ in data_inputs(source)]
        expected = XNNPACK.takes_scales(source, scales, op.outputs[0].quantization.scale[0])
    if each.variant == "constant-left":  # Only a model that is to stay inside gets the right operand symmetric.
        expected = False
    assert is_inside(model, each) == expected


@pytest.mark.parametrize(("target", "each"), [on(LITERT, each) for each in SINGLE])
def test_the_default_stays_inside_wherever_float_does(target, each):
    done = quantize(each.model, calib=each.samples, effort="fast")
    if is_inside(each.model, each):
        assert (partitions(done.model), done.delegation.outside) == (1, {})
    assert done.delegation.added == {}
    assert worst_sqnr(each, done.model, KERNELS[target.name]) > min(33, each.floor_db)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("is_within", [True, False])
@pytest.mark.parametrize(("target", "kind"), [on(LITERT, kind) for kind in ("ADD", "SUB", "MUL", "LEAKY_RELU")])
def test_the_bounds_on_the_scales_are_the_real_ones(target, kind, side, is_within):
    each = case(kind, x(), alpha=1.0) if kind == "LEAKY_RELU" else case(kind, x(), x())
    graph = read_model(quantized(each, target, fully_quantize=True)).copy()
    (op,) = graph.operators()
    for tensor in op.present:
        tensor.quantization = Quantization.of(1.0)
    gain = XNNPACK.gains[kind][side] * (1.02 if is_within != side else 0.98)
    op.outputs[0].quantization = Quantization.of(1 / gain)
    assert partitions(serialize(graph)) == is_within == XNNPACK.takes_scales(op, [1.0] * len(op.inputs), 1 / gain)


@pytest.mark.parametrize(
    ("target", "each"), [on(LITERT, each) for each in CASES if "CONV" in each.kind and not each.variant]
)
def test_dynamic_layers_stay_inside(target, each):
    assert is_inside(quantized(each, target, mode="dynamic"), each) == (each.kind not in XNNPACK.no_hybrid)
    done = quantize(each.model, mode="dynamic")
    assert (partitions(done.model), done.delegation.outside, done.weights) == (1, {}, {"int8": 1})


@pytest.mark.parametrize("target", [on(TFLITE_RUNTIME)])
def test_the_older_runtime_delegates_no_integer_layer(target):
    each = CASES[[each.kind for each in CASES].index("CONV_2D")]
    assert target.delegate is None
    assert find_delegation(read_model(each.model)).partitions == 1
    found = find_delegation(read_model(quantized(each, target, fully_quantize=True)))
    assert (found.partitions, found.outside, found.warning) == (0, {"CONV_2D": 1}, None)
