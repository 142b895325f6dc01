import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fqtool.core.graph.dtypes import INT8, INT16
from fqtool.core.graph.edit import Names
from fqtool.core.graph.model import Quantization
from fqtool.core.quantization.guards import Guards
from support import spellings
from support.judging import holds, in_float, quantized, said
from support.models import Net
from support.oracle import interpret, load
from support.spellings import seeds, shapes


@pytest.mark.parametrize("xnnpack", [True, False])
@given(st.one_of(st.tuples(st.just(INT8), st.integers(-128, 127)), st.just((INT16, 0))), st.floats(1e-4, 100))
def test_only_a_zero_divisor_moves(xnnpack, encoding, scale):
    (dtype, zero), net = encoding, Net()
    stored = np.arange(dtype.limits[0], dtype.limits[1] + 1).astype(dtype.numpy)
    x = net.input("x", len(stored), dtype=dtype)
    x.quantization = Quantization.of(scale, zero)
    runner = load(net.model(Guards(net.operators, Names([x])).nonzero(x)), xnnpack).get_signature_runner()
    (got,) = runner(x=stored).values()
    np.testing.assert_array_equal(got[stored != zero], stored[stored != zero])
    assert abs(int(got[stored == zero][0]) - zero) == 1


def divide(net, x, y):
    return net.op("DIV", [x, y], options="DivOptions")


@pytest.mark.parametrize("options", [{}, {"fully_quantize": True}, {"inference_type": "int16"}], ids=str)
@settings(max_examples=6)
@given(seeds, shapes, st.sampled_from([[1], [-1], [1, -1]]))
def test_a_zero_that_calibration_never_saw_does_not_abort(options, seed, shape, signs):
    net = Net(seed)
    model = net.model(divide(net, net.input("x", *shape), net.input("y", *shape)))
    size = (8, *shape)
    samples = net.samples(8) | {"y": (net.rng.uniform(1, 2, size) * net.rng.choice(signs, size)).astype(np.float32)}
    done = holds(model, samples, 25, effort="fast", **options)
    for xnnpack in (True, False):
        (got,) = interpret(done.model, samples | {"y": np.zeros(size, np.float32)}, xnnpack).values()
        assert got.shape == size
        assert in_float(done.model) or np.isfinite(got).all()


@settings(max_examples=8)
@given(seeds, shapes)
def test_a_division_that_selects_its_zeros_away_holds_in_integers(seed, shape):
    net = Net(seed)
    x, count = net.input("x", *shape), net.input("count", *shape)
    model = net.model(spellings.where(net, spellings.above(net, count, 0.5), divide(net, x, count), 0.0))
    samples = net.samples(16) | {"count": net.rng.integers(0, 5, (16, *shape)).astype(np.float32)}
    assert not in_float(holds(model, samples, 25, fully_quantize=True).model)


def test_min_max_normalisation_survives_a_constant_sample():
    net = Net()
    x = net.input("x", 1, 32)
    low, high = (net.op(f"REDUCE_{end}", [x, [1]], (1, 1), "ReducerOptions", keepDims=True) for end in ("MIN", "MAX"))
    span = net.add(spellings.subtract(net, high, low), 1e-7)
    model, samples = net.model(divide(net, spellings.subtract(net, x, low), span)), net.samples()
    samples["x"][0] = 0.5
    done = holds(model, samples, 28, fully_quantize=True)
    assert "A zero counts as 1 LSB" in said(done)
    assert not in_float(quantized(model, samples, fully_quantize=True, effort="fast").model)
