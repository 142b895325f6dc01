"""Run a test once for each target, on that target's own runtime."""

from dataclasses import replace
from inspect import isfunction
from unittest.mock import patch

import pytest

from fqtool.core.base.choices import Kernels, TargetName
from fqtool.core.operators.targets import TARGETS
from fqtool.core.runtime.interpreter import runtime_name

LITERT, TFLITE_RUNTIME, MEDIAPIPE, MICRO, CMSIS_NN, ETHOS_U = (TARGETS[name] for name in TargetName)
RUNTIMES = (LITERT, TFLITE_RUNTIME, MICRO)  # The others are built on these, and have tests for what differs.
KERNELS = {
    LITERT.name: (Kernels.XNNPACK, Kernels.BUILTIN),
    TFLITE_RUNTIME.name: (Kernels.XNNPACK, Kernels.BUILTIN),
    MICRO.name: (Kernels.MICRO,),
}
_MARKS = {
    LITERT.name: pytest.mark.skipif(runtime_name() != LITERT.package, reason="another runtime takes LiteRT's place"),
    TFLITE_RUNTIME.name: pytest.mark.tflite_runtime,
    MICRO.name: pytest.mark.micro,
}


def on(target, *values):
    """A parameter set that starts with the target, and runs only where its runtime is."""
    names = [value.__name__ if isfunction(value) else str(value) for value in values]  # No addresses, for xdist.
    return pytest.param(target, *values, marks=_MARKS[target.name], id="-".join([target.name, *names]))


EACH_TARGET = [on(target) for target in RUNTIMES]


def pretend(monkeypatch, target, **fields):
    """Make the quantizer believe these things of the target, so that it writes what the target would refuse."""
    monkeypatch.setitem(TARGETS, TargetName(target.name), replace(target, **fields))


def without_delegate():
    """A context in which every operator that has an integer kernel gets it, with float inputs and outputs too."""
    return patch.dict(TARGETS, {TargetName.LITERT: replace(TARGETS[TargetName.LITERT], delegate=None)})
