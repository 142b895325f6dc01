import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.data.spec import Sample
from fqtool.core.graph.reader import read_model
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.interpreter import runtime_name
from fqtool.core.runtime.program import Program, Runtime
from support.commands import PROGRAM
from support.libraries import EXAMPLE, SOFTSIGN, compile_library, custom_model
from support.oracle import operators, sqnr_db

ADD_CUSTOM = "_ZN6tflite17MutableOpResolver9AddCustomEPKcPK18TfLiteRegistrationi"
REGISTERER = SOFTSIGN.replace("Register_SOFTSIGN", "unlisted") + f"""
    void {ADD_CUSTOM}(void *resolver, const char *name, const void *registration, int version);
    void AddMyOps(void *resolver) {{
      static struct {{ TfLiteRegistration known; void *later[16]; }} whole;
      whole.known = *unlisted();
      {ADD_CUSTOM}(resolver, "Softsign", &whole, 1);
    }}"""  # fmt: skip


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("kernel"))


def run(model, samples, libraries, kernels=Kernels.XNNPACK):
    program = Program(read_model(model), Runtime(kernels, load_libraries(libraries)))
    return np.stack([first for (first,) in program.outputs(Sample(0, (x,)) for x in samples["x"])])


def test_no_libraries_give_no_registerers():
    assert load_libraries([]) == ()


@pytest.mark.cc
@pytest.mark.parametrize("kernels", [Kernels.XNNPACK, Kernels.BUILTIN, Kernels.REFERENCE])
def test_a_plain_c_kernel_runs(library, kernels):
    model, samples, expected = custom_model()
    np.testing.assert_allclose(run(model, samples, [library], kernels), expected, atol=1e-5)


@pytest.mark.cc
@pytest.mark.tflite_runtime
def test_tflite_runtime_takes_both_a_plain_kernel_and_a_registerer(library, tmp_path):
    assert runtime_name() == "tflite-runtime"
    model, samples, expected = custom_model()
    for given in (library, f"{compile_library(tmp_path, REGISTERER)}:AddMyOps"):
        np.testing.assert_allclose(run(model, samples, [given]), expected, atol=1e-5)


@pytest.mark.cc
def test_a_registerer_is_called_with_each_resolver(library, tmp_path):
    source = '#include <stdio.h>\nvoid Mine(void **resolver) { printf("%s", *resolver ? "called " : ""); fflush(0); }'
    mine, (model, samples, _) = compile_library(tmp_path, source), custom_model()
    (tmp_path / "model.tflite").write_bytes(model)
    np.savez(tmp_path / "data.npz", **samples)
    libraries = ["--custom-op-library", f"{mine}:Mine", "--custom-op-library", library]
    arguments = ["quantize", "model.tflite", "--calib", "data.npz", "-o", "out.tflite", *libraries]
    assert subprocess.run([PROGRAM, *arguments], cwd=tmp_path, capture_output=True, check=True).stdout.startswith(
        b"called"
    )


@pytest.mark.cc
@pytest.mark.parametrize(
    ("code", "symbol"),
    [
        ("MySoftSign", "Register_MySoftSign"),
        ("MySoftSign", "Register_MY_SOFT_SIGN"),
        ("Addons>Soft", "Register_Addons_Soft"),
        ("Softsign", "_ZN6tflite3ops6custom17Register_SOFTSIGNEv"),  # As C++ spells it in tflite::ops::custom.
    ],
)
def test_the_usual_spellings_are_found(code, symbol, tmp_path):
    model, samples, expected = custom_model(code)
    library = compile_library(tmp_path, SOFTSIGN.replace("Register_SOFTSIGN", symbol))
    np.testing.assert_allclose(run(model, samples, [library]), expected, atol=1e-5)


@pytest.mark.cc
def test_a_library_reaches_only_the_runs_that_it_was_given_to(library):
    model, samples, _ = custom_model()
    run(model, samples, [library])
    with pytest.raises(InputError, match=r"Softsign.*--custom-op-library"):
        run(model, samples, [])
    with pytest.raises(InputError, match="Other"):
        run(custom_model("Other")[0], samples, [library])


@pytest.mark.cc
def test_quantize_and_verify_run_a_real_kernel(fqtool, library, tmp_path):
    model, samples, expected = custom_model()
    source, result, data, report = (tmp_path / name for name in ("in.tflite", "out.tflite", "data.npz", "report.json"))
    source.write_bytes(model)
    np.savez(data, **samples)
    refused = fqtool("quantize", source, "--calib", data, "-o", result)
    assert (refused.returncode, "--custom-op-library" in refused.stderr) == (2, True)

    assert fqtool("quantize", source, "--calib", data, "-o", result, "--custom-op-library", library).returncode == 0
    layers = [each for each in operators(result) if "QUANTIZE" not in each[0]]
    assert layers == [("FULLY_CONNECTED", "int8"), ("CUSTOM", "float32"), ("FULLY_CONNECTED", "int8")]
    done = fqtool("verify", source, result, "--data", data, "--custom-op-library", library, "--report", report)
    assert done.returncode == 0
    measured = sqnr_db(expected, run(result, samples, [library]))
    assert measured > 30
    assert json.loads(report.read_text())["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.3)


@pytest.mark.cc
def test_the_examples_commands_work(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (commands,) = re.findall("```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)
    environment = {**os.environ, "PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)
    assert ("FULLY_CONNECTED", "int8") in operators(tmp_path / "int8.tflite")


@pytest.mark.cc
def test_unusable_libraries_are_explained(library, tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    unlinked = compile_library(tmp_path, "void TfLiteAbsent(void); void Register_X(void) { TfLiteAbsent(); }")
    for given, message in [
        (tmp_path / "missing.so", "does not exist"),
        (tmp_path / "text.so", "built for this machine"),
        (f"{library}:Absent", 'has no function "Absent"'),
        (unlinked, "TfLiteAbsent.*link them into the library"),
    ]:
        with pytest.raises(InputError, match=message):
            load_libraries([given])
