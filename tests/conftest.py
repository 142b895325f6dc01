"""Markers for what a test needs beyond the default install. It skips when that is absent, unless --require names it."""

import shutil
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from support.commands import run_in_process
from support.paths import SHARED
from support.targets import without_delegate

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _has_gpu():
    if not find_spec("cupy"):
        return False
    import cupy

    return cupy.is_available()


NEEDS = {
    "shared": ("the folder ../shared with the corpus and the traps", SHARED.is_dir),
    "tensorflow": ("TensorFlow", lambda: find_spec("tensorflow")),
    "litert_quantizer": ("litert-quantizer", lambda: find_spec("litert_quantizer")),
    "torch": ("litert-torch", lambda: find_spec("litert_torch")),
    "tflite_runtime": ("tflite-runtime", lambda: find_spec("tflite_runtime")),
    "micro": ("tflite-micro", lambda: find_spec("tflite_micro")),
    "vela": ("ethos-u-vela", lambda: find_spec("ethosu")),
    "mediapipe": ("mediapipe and unshare", lambda: find_spec("mediapipe") and shutil.which("unshare")),
    "cc": ("a C compiler", lambda: shutil.which("cc")),
    "nvcc": ("nvcc", lambda: shutil.which("nvcc")),
    "cupy": ("CuPy and NVRTC", lambda: find_spec("cupy")),
    "gpu": ("CuPy and a GPU", _has_gpu),
    "chromium": ("Chromium", lambda: shutil.which("chromium")),
    "actionlint": ("actionlint", lambda: shutil.which("actionlint")),
}


def pytest_addoption(parser):
    parser.addoption("--require", default="", help=f"fail, not skip, without these: {','.join(NEEDS)}")


def pytest_configure(config):
    if unknown := set(config.getoption("--require").split(",")) - {"", *NEEDS}:
        raise pytest.UsageError(f"--require knows nothing of {', '.join(sorted(unknown))}")
    for marker, (what, _) in NEEDS.items():
        config.addinivalue_line("markers", f"{marker}: needs {what}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker, (what, present) in NEEDS.items():
        if item.get_closest_marker(marker) and not present():
            required = marker in item.config.getoption("--require").split(",")
            (pytest.fail if required else pytest.skip)(f"needs {what}")


@pytest.fixture
def fqtool(capfd):
    """Runs the command line in this process: `fqtool("inspect", path).stdout`."""
    return lambda *arguments: run_in_process(arguments, capfd)


@pytest.fixture
def all_int8():
    """For tests of integer kernels that the default would leave in float, to stay inside XNNPACK."""
    with without_delegate():
        yield


@pytest.fixture(params=["default", "all-int8"])
def is_all_int8(request):
    """Runs a test both ways."""
    if request.param == "all-int8":
        request.getfixturevalue("all_int8")
    return request.param == "all-int8"
