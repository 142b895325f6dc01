"""Every row of the table, in each of its types, on each target's real interpreter."""

import pytest

from fqtool import quantize
from fqtool.core.graph.dtypes import FLOAT32, INT8, INT16
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.schema import OPERATOR_CODES
from fqtool.core.operators.compatibility import obstacles
from fqtool.core.operators.table import OPERATORS
from support.operator_cases import operator_of, quantized, worst_sqnr
from support.operator_catalog import CASES
from support.targets import KERNELS, LITERT, RUNTIMES, on

FLOOR_DB = {INT8: 33, INT16: 60}
FLOOR_WITH_INT8_WEIGHTS_DB = 42
RUNNABLE = [(target, case) for target in RUNTIMES for case in CASES if not obstacles(case.graph(), target)]


def _types(target, case):
    spec = target.spec(case.kind)
    return spec.versions if spec else {}


def test_every_row_is_a_builtin_that_is_tested_in_each_of_its_types():
    assert set(OPERATORS) <= set(OPERATOR_CODES) & {case.kind for case in CASES}
    tested = {(case.kind, t) for target, case in RUNNABLE for t in _types(target, case) if t not in case.stays_float}
    assert tested == {(kind, dtype) for kind, spec in OPERATORS.items() for dtype in spec.versions}
    assert [case for target, case in RUNNABLE if target is LITERT] == CASES


@pytest.mark.parametrize(
    ("target", "case", "dtype"),
    [on(target, case, dtype) for target, case in RUNNABLE for dtype in _types(target, case)],
)
def test_integer_operator_tracks_float(target, case, dtype):
    model = quantized(case, target, inference_type=str(dtype))
    op = operator_of(model, case.kind)
    types = {tensor.dtype for tensor in (*op.present, *op.outputs)}
    assert (FLOAT32 in types, dtype in types) == ((True, False) if dtype in case.stays_float else (False, True))
    assert obstacles(read_model(model), target) == []
    floor = min(FLOOR_DB[dtype], case.floor_db, FLOOR_WITH_INT8_WEIGHTS_DB if INT8 in types else FLOOR_DB[dtype])
    assert worst_sqnr(case, model, KERNELS[target.name]) > floor


@pytest.mark.parametrize(
    ("target", "case"), [on(target, case) for target, case in RUNNABLE if not case.variant and not _types(target, case)]
)
def test_operator_without_integer_kernel_stays_float_with_a_reason(target, case):
    result = quantize(case.model, calib=case.samples, target=target.name, effort="fast", check=False)
    assert ["kernel for it" in str(each) for each in result.float_operators] == [True]
    assert worst_sqnr(case, result.model, KERNELS[target.name]) > 100


@pytest.mark.parametrize(
    ("target", "case"),
    [on(target, case) for target, case in RUNNABLE if (spec := target.spec(case.kind)) and spec.hybrid_inputs],
)
def test_recurrent_layer_takes_int8_matrices_in_dynamic_mode(target, case):
    model = quantized(case, target, mode="dynamic")
    op = operator_of(model, case.kind)
    assert {tensor.dtype for tensor in op.present if tensor.data is not None and tensor.data.ndim == 2} == {INT8}
    assert obstacles(read_model(model), target) == []
    assert worst_sqnr(case, model, KERNELS[target.name]) > FLOOR_DB[INT8]
