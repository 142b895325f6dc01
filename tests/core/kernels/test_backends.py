import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.kernels import backends
from fqtool.core.kernels.fake_quant import fake_quant_with_min_max_args
from fqtool.core.kernels.spec import GridRule, RoundingForm
from support.kernels import NATIVE_BACKENDS, assert_same_bits, using

needs_native = pytest.mark.skipif(not NATIVE_BACKENDS, reason="needs the C extension")


def python(code, **environment):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FQTOOL")} | environment
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.cc
def test_the_extension_is_built_where_there_is_a_compiler():
    assert NATIVE_BACKENDS, "the build is optional, so it may have failed unseen: install again with `pip install -v`"


@needs_native
def test_describe_says_what_is_live():
    with using(NATIVE_BACKENDS[-1], threads=3):
        assert f"Native kernels: {NATIVE_BACKENDS[-1]}, 3 threads" in backends.describe()
    with using("numpy"):
        assert "Native kernels: off (FQTOOL_KERNELS is numpy)" in backends.describe()


def test_numpy_does_the_work_without_the_extension_or_cupy():
    printed = python(
        "import sys; sys.modules['fqtool.core.kernels._native'] = sys.modules['cupy'] = None\n"
        "from fqtool.core.kernels import backends, fake_quant\n"
        "print(fake_quant.fake_quant_with_min_max_args([1.4], 0, 3, 2), *backends.describe())"
    )
    assert printed.startswith("[1.] NumPy kernels")
    assert "Native kernels: off (the C extension is not built" in printed
    assert "CUDA kernels: off" in printed


@pytest.mark.parametrize(("backend", "threads"), [("sse9", 1), *((name, "0") for name in NATIVE_BACKENDS[:1])])
def test_a_bad_setting_is_explained(backend, threads):
    with using(backend, threads), pytest.raises(InputError, match=r"FQTOOL_KERNEL\w+ is"):
        fake_quant_with_min_max_args([1.0])


@needs_native
def test_calls_from_many_threads_do_not_disturb_each_other():
    x = np.random.default_rng(0).standard_normal(600_000, np.float32)
    widths = [2, 4, 8, 16]
    with using("numpy"):
        expected = {bits: fake_quant_with_min_max_args(x, num_bits=bits) for bits in widths}
    with using(NATIVE_BACKENDS[-1], threads=4), ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda bits: fake_quant_with_min_max_args(x, num_bits=bits), widths * 10)
        for bits, result in zip(widths * 10, results, strict=True):
            assert_same_bits(result, expected[bits])


@needs_native
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_forked_child_starts_threads_of_its_own():
    printed = python(
        "import os, numpy\n"
        "from fqtool.core.kernels.fake_quant import fake_quant_with_min_max_args as kernel\n"
        "x = numpy.ones(1 << 20, 'f4'); kernel(x)\n"
        "if not os.fork(): print(kernel(x, 0, 3, 2).sum() == x.size, len(os.listdir('/proc/self/task')))\n"
        "else: os.wait()",
        FQTOOL_KERNEL_THREADS="3",
    )
    assert printed == "True 3\n"


X, BOUND = np.ones(6, np.float32), np.ones(1, np.float32)


@needs_native
@pytest.mark.parametrize(
    ("x", "layout", "bound", "out"),
    [
        (X, (1, 1, 7), BOUND, X.copy()),
        (X, (-1, 1, -6), BOUND, X.copy()),
        (X, (1, 2, 3), BOUND, X.copy()),
        (X, (1, 1, 6), BOUND, X[:5].copy()),
        (X, (1, 1, 6), BOUND, np.frombuffer(bytes(24), np.float32)),
        (X, (1, 1, 6), BOUND, np.zeros(25, np.uint8)[1:].view(np.float32)),
        (X[::2], (1, 1, 3), BOUND, X[:3].copy()),
        (X.astype(np.int32), (1, 1, 6), BOUND, X.copy()),
    ],
)
def test_the_extension_checks_its_buffers_itself(x, layout, bound, out):
    with using(NATIVE_BACKENDS[0]), pytest.raises(ValueError, match=r"array|buffer"):
        backends.cpu().simulate(x, layout, bound, bound, GridRule(RoundingForm.NUDGED_DIVIDE, 0, 255), out)
