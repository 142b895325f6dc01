"""What is particular to the CUDA back end. The other files here compare its results, as "cuda-on-cpu" and "cuda"."""

import re
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.kernels import backends
from fqtool.core.kernels.fake_quant import (
    fake_quant_with_min_max_args,
    fake_quant_with_min_max_args_gradient,
    fake_quant_with_min_max_vars,
    fake_quant_with_min_max_vars_gradient,
)
from fqtool.core.kernels.quantize_dequantize import quantize_and_dequantize_v2
from support import cuda_on_cpu
from support.kernels import CUDA_BACKENDS, using

KERNELS = {"simulate", "gradient", "ranges", "fold"}
X = np.random.default_rng(0).standard_normal(100_000, np.float32)


@pytest.fixture
def cuda():
    with using("cuda-on-cpu"):
        return import_module("fqtool.core.kernels.cuda")


def check_arithmetic(ptx):
    """Nothing is fused, approximated or atomic, and float32 arithmetic flushes subnormal numbers."""
    assert set(re.findall(r"\.entry (\w+)", ptx)) == KERNELS
    operations = set(re.findall(r"\b(?:add|sub|mul|div|rcp|fma|mad)\.[\w.]*f32", ptx))
    assert operations == {f"{name}.rn.ftz.f32" for name in ("add", "sub", "mul", "div")}
    assert not re.search(r"\b(atom|red)\.", ptx)


@pytest.mark.nvcc
def test_nvcc_compiles_it_exactly_and_without_spills(cuda, tmp_path):
    (tmp_path / "kernels.cu").write_text(cuda.source())
    command = ["nvcc", "-cubin", "-arch=sm_80", "--keep", "--resource-usage", "-Werror=all-warnings", "-ftz=true"]
    done = subprocess.run([*command, *cuda.OPTIONS, "kernels.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    check_arithmetic((tmp_path / "kernels.ptx").read_text())
    assert re.findall(r"(\d+) bytes stack frame", done.stdout + done.stderr) == ["0"] * len(KERNELS)


@pytest.mark.cupy
def test_nvrtc_compiles_it_exactly():
    """Through CuPy's own binding, which unlike RawModule needs no GPU."""
    nvrtc = import_module("cupy").cuda.nvrtc
    cuda = import_module("fqtool.core.kernels.cuda")
    program = nvrtc.createProgram(cuda.source(), "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*cuda.OPTIONS, "-ftz=true", "-arch=compute_75"))
    finally:
        assert not nvrtc.getProgramLog(program)
    check_arithmetic(nvrtc.getPTX(program).decode())


@pytest.mark.cupy
def test_the_extra_brings_the_compiler_and_the_headers():
    """From its own wheels, as on a machine that has only a driver."""
    from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib

    assert load_nvidia_dynamic_lib("nvrtc").abs_path.startswith(sys.prefix)
    assert find_nvidia_header_directory("cudart").startswith(sys.prefix)


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
def test_a_gpu_that_compiles_is_live(backend):
    with using(backend):
        assert backends.describe()[-1].startswith("CUDA kernels: CuPy")


def test_a_gpu_without_a_compiler_is_not(monkeypatch):
    def missing(code, options):
        raise RuntimeError('Failure finding "libnvrtc.so.12"')

    monkeypatch.setattr(cuda_on_cpu, "RawModule", missing)
    with using("cuda-on-cpu"):
        assert re.fullmatch(r"CUDA kernels: off \(.*\[cuda\] extra.*libnvrtc.*\)", backends.describe()[-1])


@pytest.mark.cc
def test_an_operation_is_one_launch_and_sums_add_only_small_ones():
    with using("cuda-on-cpu") as move:
        cuda_on_cpu.launches.clear()
        fake_quant_with_min_max_args(move(X))
        fake_quant_with_min_max_args_gradient(move(X), move(X))
        fake_quant_with_min_max_vars_gradient(move(X), move(X), -1, 1)
    assert cuda_on_cpu.launches == ["simulate", "gradient", "gradient", "fold", "fold", "fold"]


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
def test_results_stay_on_the_device_and_sums_repeat(backend):
    with using(backend) as move:
        x = move(X)
        runs = [fake_quant_with_min_max_vars_gradient(x, x, -1, move(np.array(1.0))) for _ in range(3)]
        assert all(type(result) is type(x) for result in runs[0])
        assert len({tuple(result.get().tobytes() for result in results) for results in runs}) == 1


@pytest.mark.parametrize("backend", CUDA_BACKENDS)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda move: fake_quant_with_min_max_args(move(X), out=X.copy()),
            "out is on the CPU, but the input is on GPU",
        ),
        (lambda move: fake_quant_with_min_max_args(X, out=move(X)), "out is on GPU 0, but the input is on the CPU"),
        (lambda move: fake_quant_with_min_max_args_gradient(X, move(X)), "gradients is on the CPU"),
        (lambda move: fake_quant_with_min_max_vars(X, move(np.array(0.0)), 1), "min is on GPU 0"),
        (lambda move: quantize_and_dequantize_v2(move(X.astype(float)), 0, 0), "input is float64"),
    ],
)
def test_mixed_devices_are_refused(backend, call, message):
    with using(backend) as move, pytest.raises(InputError, match=message):
        call(move)
