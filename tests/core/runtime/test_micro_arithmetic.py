"""LiteRT can stand in for TFLite Micro, bit for bit, wherever `is_exact` says so."""

import numpy as np
import pytest

from fqtool.core.base.choices import Kernels
from fqtool.core.graph.reader import read_model
from fqtool.core.operators.compatibility import obstacles
from fqtool.core.runtime.micro_arithmetic import is_exact, like_micro
from fqtool.core.runtime.program import Program, Runtime
from support.operator_cases import quantized
from support.operator_catalog import CASES
from support.targets import CMSIS_NN, MICRO

pytestmark = pytest.mark.micro
DENSE = next(case for case in CASES if case.kind == "FULLY_CONNECTED")


def outputs(program, case, count=100):
    rng, runner = np.random.default_rng(2), program.start()
    inputs = [each.draw(rng, count) for each in case.inputs if getattr(each, "role", "") == "input"]
    feeds = ([np.asarray(value) for value in feed] for feed in zip(*inputs, strict=True))
    return np.concatenate([each.flatten() for feed in feeds for each in runner.call(0, feed)])


@pytest.mark.parametrize(
    ("case", "options"),
    [
        pytest.param(case, options, id=f"{case}-{options}")
        for case in CASES
        if not obstacles(case.graph(), CMSIS_NN)
        for options in ({}, {"inference_type": "int16"}, {"disable_per_channel": True}, {"weight_bits": 4})
        if case.kind == "FULLY_CONNECTED" or set(options) <= {"inference_type"}
    ],
)
def test_an_exact_model_gives_micros_outputs(case, options):
    graph = read_model(quantized(case, CMSIS_NN, **options))
    if not is_exact(graph):
        pytest.skip("not claimed to be exact")
    assert np.array_equal(outputs(like_micro(graph), case), outputs(Program(graph, Runtime(Kernels.MICRO)), case))


def test_the_reference_kernels_alone_would_differ_in_a_dense_layer():
    graph = read_model(quantized(DENSE, MICRO, fully_quantize=True))
    on_micro, plain = (
        outputs(Program(graph, Runtime(each)), DENSE, 2000) for each in (Kernels.MICRO, Kernels.REFERENCE)
    )
    assert is_exact(graph)
    assert not np.array_equal(plain, on_micro)
    assert np.array_equal(outputs(like_micro(graph), DENSE, 2000), on_micro)
