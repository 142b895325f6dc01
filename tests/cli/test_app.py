import os
import re
import shutil
import subprocess
from contextlib import suppress

import numpy as np
import pytest

from fqtool import __version__
from fqtool.cli.app import COMMANDS
from support.commands import PROGRAM, run_program
from support.models import Net

NAMES = [name.replace("_", "-") for name in COMMANDS]
QUANTIZE = ["quantize", "model.tflite", "--calib", "calib.npy", "-o", "int8.tflite"]
VERIFY = ["verify", "model.tflite", "int8.tflite", "--data", "eval.npy"]
COLOUR = re.compile(r"\x1b\[(\d+;)*[349][0-8](;\d+)*m")
TERMINAL_VARIABLES = ("NO_COLOR", "FORCE_COLOR", "PY_COLORS", "GITHUB_ACTIONS", "TTY_COMPATIBLE", "TTY_INTERACTIVE")

posix = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal and bash")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    net = Net()
    (tmp_path / "model.tflite").write_bytes(net.model(net.dense(net.input("x", 1, 16), 8)))
    for seed, name in enumerate(["calib.npy", "eval.npy"]):
        np.save(tmp_path / name, np.random.default_rng(seed).uniform(-1, 1, (128, 16)).astype(np.float32))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    for name in TERMINAL_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def on_a_terminal(*arguments):
    """All that the installed command shows there."""
    ours, its = os.openpty()
    with subprocess.Popen([PROGRAM, *arguments], stdin=subprocess.DEVNULL, stdout=its, stderr=its) as process:
        os.close(its)
        shown = b""
        with suppress(OSError):  # How Linux ends a terminal.
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.mark.parametrize("command", ["", *NAMES])
def test_help_imports_neither_numpy_nor_the_runtime(command, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = run_program(*command.split(), "--help")
    assert done.returncode == 0
    assert f"Usage: fqtool {command}" in done.stdout
    imported = set(re.findall(r"\| +(\w+)[\w.]*$", done.stderr, re.M))
    assert "typer" in imported
    assert not imported & {"numpy", "ai_edge_litert", "tflite_runtime", "flatbuffers", "PIL", "jinja2"}


@pytest.mark.parametrize("arguments", [[], ["-h"]], ids=["bare", "-h"])
def test_the_overview_lists_every_command(arguments):
    shown = run_program(*arguments).stdout
    assert [name for name in NAMES if f" {name} " not in shown] == []


@pytest.mark.parametrize("command", ["", *NAMES])
def test_help_offers_no_value_for_a_switch(fqtool, command):
    assert "<bool>" not in fqtool(*command.split(), "--help").stdout


def test_help_keeps_choices_whole_on_a_narrow_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert {"tflite-runtime", "float16", "weight-only", "letterbox"} <= set(
        run_program("quantize", "-h").stdout.split()
    )


def test_underscores_and_capitals_mean_the_same(fqtool, tmp_path):
    models = []
    for flags in (
        "--disable-per-channel --fully-quantize --input-type uint8 --target tflite-runtime",
        "--disable_per_channel --fully_quantize --input_type=UINT8 --target TFLite_Runtime",
        "",
    ):
        assert fqtool(*QUANTIZE, *flags.split()).returncode == 0
        models.append((tmp_path / "int8.tflite").read_bytes())
    assert models[0] == models[1] != models[2]


def test_file_names_keep_their_spelling(fqtool, tmp_path):
    assert fqtool("fake_quant", "calib.npy", "--num_bits=4", "--output=My_File.npy").returncode == 0
    assert "My_File.npy" in [path.name for path in tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["quantise"], "quantise"),
        (["inspect"], "MODEL"),
        (["inspect", "missing.tflite"], "missing.tflite"),
        (["inspect", "calib.npy"], "calib.npy"),
        ([*QUANTIZE, "--fuly-quantize"], "--fully-quantize"),
        ([*QUANTIZE, "--mode", "quick"], "weight-only"),
    ],
)
def test_bad_input_is_exit_code_2(arguments, named):
    done = run_program(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr
    assert "Traceback" not in done.stderr


def test_a_fault_of_ours_is_exit_code_3(fqtool, monkeypatch):
    monkeypatch.setattr("fqtool.core.inspection.inspect_model", lambda *_, **__: 1 / 0)
    done = fqtool("inspect", "model.tflite")
    assert done.returncode == 3
    assert "ZeroDivisionError" in done.stderr
    assert "fault in fqtool" in done.stderr


def test_version_names_the_runtime_and_the_back_ends():
    done = run_program("--version")
    assert done.returncode == 0
    first, runtime, *kernels = done.stdout.splitlines()
    assert first == f"fqtool {__version__}"
    assert re.fullmatch(r"runtime: (ai-edge-litert|tflite-runtime) \d\S+", runtime)
    assert [line.split()[0] for line in kernels] == ["NumPy", "Native", "CUDA"]


def test_quiet_keeps_errors_and_the_exit_code_and_does_not_outlast_its_run(fqtool):
    done = fqtool(*QUANTIZE, "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    failed = fqtool(*VERIFY, "-q", "--min-sqnr", "200")
    assert failed.returncode == 1
    assert "--min-sqnr" in failed.stderr
    assert "error: " in fqtool(*VERIFY, "-q", "--labels", "missing.npy").stderr
    assert "FULLY_CONNECTED" in fqtool("inspect", "model.tflite").stdout


def test_piped_output_is_plain():
    for arguments in (QUANTIZE, VERIFY, ["--help"]):
        done = run_program(*arguments)
        assert done.returncode == 0
        assert done.stdout
        assert "\x1b" not in done.stdout + done.stderr


@posix
def test_a_terminal_gets_a_progress_bar_unless_quiet():
    shown = on_a_terminal(*QUANTIZE)
    assert "\N{BOX DRAWINGS HEAVY HORIZONTAL}" in shown
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l") >= 0, "the cursor is left hidden"
    assert on_a_terminal(*QUANTIZE, "--quiet") == ""


@posix
@pytest.mark.parametrize("arguments", [VERIFY, ["--help"]], ids=["verify", "help"])
def test_no_color_is_respected(fqtool, monkeypatch, arguments):
    fqtool(*QUANTIZE)
    assert COLOUR.search(on_a_terminal(*arguments))
    monkeypatch.setenv("NO_COLOR", "1")
    assert not COLOUR.search(on_a_terminal(*arguments))


@posix
@pytest.mark.parametrize(
    ("typed", "offered"),
    [("qu", "quantize"), ("quantize --fully", "--fully-quantize"), ("quantize --effort b", "balanced best")],
)
def test_bash_completes(typed, offered, monkeypatch):
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}")
    script = f"""
        eval "$(fqtool --show-completion)"
        COMP_WORDS=(fqtool {typed}) COMP_CWORD={len(typed.split())}
        _fqtool_completion fqtool
        echo "${{COMPREPLY[*]}}" | xargs
    """
    done = subprocess.run([shutil.which("bash"), "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == offered, done.stderr
