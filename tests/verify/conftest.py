from types import SimpleNamespace

import pytest

from support.damage import plain_int8
from support.models import small_cnn


@pytest.fixture
def on_litert(monkeypatch):
    """The oracle is LiteRT, whose integer kernels round otherwise than those of tflite-runtime."""
    monkeypatch.setenv("FQTOOL_RUNTIME", "ai-edge-litert")


@pytest.fixture(scope="session")
def cnn():
    """A sound pair, as `*cnn.pair`, with samples."""
    model, net = small_cnn()
    calib, data = net.samples(128), net.samples(24)
    quantized = plain_int8(model, calib)
    return SimpleNamespace(model=model, quantized=quantized, pair=(model, quantized), calib=calib, data=data)
