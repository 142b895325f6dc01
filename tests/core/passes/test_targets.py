"""Each integer form and guard, on each target's own runtime."""

import pytest

from fqtool import InputError, inspect_model, verify_models
from fqtool.core.graph.dtypes import INT32, UINT8, DType
from fqtool.core.graph.writer import serialize
from support import spellings
from support.judging import quantized, said
from support.models import Net
from support.targets import KERNELS, LITERT, RUNTIMES, on


def log_softmax(net, x):
    return net.op("LOG_SOFTMAX", [net.mul(x, 4.0)])


def division(net, x):
    divisor = net.add(net.op("ABS", [x]), net.op("ABS", [net.dense(x, 16)]))  # It comes near zero.
    return net.op("DIV", [x, divisor], options="DivOptions")


def zeros(net, x):
    return net.concat([x, net.op("ZEROS_LIKE", [x])])


def conv3d(net, x):
    options = {f"stride{axis}": 1 for axis in "DHW"}
    clip = net.reshape(x, 1, 4, 2, 2, 4)
    return net.op("CONV_3D", [clip, net.random(3, 2, 2, 4, 4), net.random(4)], options="Conv3DOptions", **options)


def cast(dtype):
    def from_integers(net, x):
        return net.add(x, net.op("CAST", [net.input("n", *x.shape, dtype=dtype)]))

    from_integers.__name__ += f"_{dtype}"
    return from_integers


FORMS = [spellings.softplus, spellings.mish, spellings.selu, log_softmax, division, zeros, conv3d]
FORMS += [cast(dtype) for dtype in (DType.BOOL, UINT8, INT32)]


@pytest.mark.parametrize("width", ["int8", "int16"])
@pytest.mark.parametrize(("target", "form"), [on(target, form) for target in RUNTIMES for form in FORMS])
def test_it_runs_right_or_says_why_not(target, form, width):
    net = Net()
    model = serialize(net.graph(form(net, net.dense(net.input("x", 1, 4, 16), 16, weights=net.random(16, 16)))))
    samples = net.samples()
    samples |= {"n": net.rng.integers(0, 9, samples["n"].shape).astype(samples["n"].dtype)} if "n" in samples else {}
    try:
        done = quantized(model, samples, target=target.name, fully_quantize=True, inference_type=width, effort="fast")
    except InputError as error:
        refusal = str(error)
    else:
        assert inspect_model(done.model, target=target.name).target.runs
        is_warned = target is not LITERT and "kernel clips" in said(done)
        for kernels in KERNELS[target.name]:
            assert verify_models(model, done.model, samples, kernels=kernels).outputs[0].sqnr_db > 14 or is_warned
        return
    assert target is not LITERT
    assert "cannot be fully quantized" in refusal
