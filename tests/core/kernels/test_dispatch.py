"""What all the public kernels accept: any strides and types, and `out`."""

import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.kernels.fake_quant import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_vars_gradient,
    fake_quant_with_min_max_vars_per_channel,
)
from fqtool.core.kernels.quantize_dequantize import quantize_and_dequantize_v2
from support.kernels import BACKENDS, CPU_BACKENDS, assert_same_bits, awkward_copies, on_host, using

X = np.random.default_rng(0).normal(0, 4, (40, 50)).astype(np.float32)
LOWS, HIGHS = np.linspace(-3, 0, 40), np.linspace(1, 4, 40)
FORWARD = [
    fake_quant_with_min_max_args,
    lambda x, **out: fake_quant_with_min_max_vars_per_channel(x, LOWS, HIGHS, axis=0, **out),
    lambda x, **out: quantize_and_dequantize_v2(x, 0, 0, axis=1, **out),
]


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("kernel", FORWARD)
def test_input_may_lie_anywhere_in_memory(backend, kernel):
    with using(backend):
        for x in awkward_copies(X):
            assert_same_bits(kernel(x), kernel(X))
            assert_same_bits(x.astype(np.float32), X)


@pytest.mark.parametrize("values", [[1, 2], np.array([1, 2], np.int8), np.float16([1, 2]), np.float64([1, 2])])
def test_other_real_types_become_float32(values):
    assert_same_bits(fake_quant_with_min_max_args(values, 0, 3, 2), np.float32([1, 2]))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kernel", FORWARD)
@pytest.mark.parametrize(
    ("source", "destination"),
    [
        pytest.param(np.s_[:40], np.s_[40:], id="apart"),
        pytest.param(np.s_[:40], np.s_[:40], id="same memory"),
        pytest.param(np.s_[:40], np.s_[1:41], id="overlapping ahead"),
        pytest.param(np.s_[1:41], np.s_[:40], id="overlapping behind"),
        pytest.param(np.s_[:40], np.s_[::2], id="strided out"),
        pytest.param(np.s_[::2], np.s_[:40], id="strided input"),
    ],
)
def test_out_receives_the_result_and_nothing_else_changes(backend, kernel, source, destination):
    original = np.concatenate([X, -X])
    expected = original.copy()
    expected[destination] = kernel(original[source])
    with using(backend) as move:
        memory = move(original)
        out = memory[destination]
        assert kernel(memory[source], out=out) is out
        assert_same_bits(on_host(memory), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("overwritten", [0, 1])
def test_a_gradient_may_overwrite_either_input(backend, overwritten):
    expected = fake_quant_with_min_max_vars_gradient(X[::-1], X, -2, 3)
    with using(backend) as move:
        arrays = move(X[::-1].copy()), move(X.copy())
        results = fake_quant_with_min_max_vars_gradient(*arrays, -2, 3, out=arrays[overwritten])
        assert results[0] is arrays[overwritten]
        for result, wanted in zip(results, expected, strict=True):
            assert_same_bits(on_host(result), wanted)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((50, 40), np.float32), r"out must be float32 of shape \(40, 50\)"),
        (np.empty((40, 50)), "but is float64"),
        (np.broadcast_to(np.float32(0), (40, 50)), "out is read-only"),
        ([], "not a list"),
    ],
)
def test_an_unfit_out_is_refused(out, message):
    with pytest.raises(InputError, match=message):
        fake_quant_with_min_max_args(X, out=out)


def test_the_memory_of_a_large_result_is_reused_only_when_no_view_of_it_is_left():
    x = np.ones(1 << 20, np.float32)
    first = fake_quant_with_min_max_args(x, 0, 3, 2)
    address, view = first.ctypes.data, first[10:][::2]
    del first
    second = fake_quant_with_min_max_args(x * 2, 0, 3, 2)
    assert (view == 1).all()
    assert (second == 2).all()
    del view
    assert fake_quant_with_min_max_args(x).ctypes.data == address
