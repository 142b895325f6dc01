"""The installed program when things go wrong: it says so once, and every existing file stays as it was."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fqtool.core.graph.writer import serialize
from support.commands import PROGRAM
from support.libraries import SOFTSIGN, compile_library, custom_model
from support.loops import counting_loop
from support.models import small_cnn

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends signals")

QUANTIZE = ("quantize", "model.tflite", "--calib", "data.npz", "-o", "out.tflite", "--effort", "fast")

# Runs SCRIPT, in place of a command, while out.tflite is half written. It is started by a fork or, as on Windows and
# macOS, anew.
STAND_IN = """
import ctypes, os, signal, sys, time
from fqtool.cli import supervisor
from fqtool.core.base.files import writing
from fqtool.core.base.supervision import DEADLINES

def work():
    with writing("out.tflite") as file:
        file.write(b"new")
        exec(os.environ["SCRIPT"])
    return 1

supervisor.FORKS, supervisor._GRACE = sys.argv[1] == "fork", 0.3
supervisor._RESTART = os.environ["STAND_IN"]
sys.exit(supervisor.supervise(work))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a model, its data and an old output."""
    model, net = small_cnn()
    (tmp_path / "model.tflite").write_bytes(model)
    (tmp_path / "out.tflite").write_bytes(b"old")
    np.savez(tmp_path / "data.npz", **net.samples())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return tmp_path


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def start(*command, environment=(), **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True} | options
    # A test run in the background would pass on that it ignores SIGINT.
    streams.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    return subprocess.Popen(command, text=True, env={**os.environ, **dict(environment)}, **streams)


@pytest.fixture(params=["fork", "spawn"])
def stand_in(request, folder):
    return lambda script: start(
        sys.executable, "-c", STAND_IN, request.param, environment={"SCRIPT": script, "STAND_IN": STAND_IN}
    )


def assert_one_error(process, before, *words):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 2
    (line,) = errors.splitlines()
    assert line.startswith("error: ")
    assert all(word in line for word in words)
    assert contents() == before


def test_results_and_the_exit_code_come_through(stand_in):
    process = stand_in("print('done')")
    assert (*process.communicate(), process.returncode) == ("done\n", "", 1)
    assert Path("out.tflite").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("script", "word"),
    [
        ("ctypes.string_at(0)", "crashed (Segmentation fault"),
        ("os.abort()", "crashed (Abort"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "lack of memory"),
        ("with DEADLINES.entry(0.2): ctypes.PyDLL(None).sleep(100)", "did not end within 0.2 seconds"),
    ],
)
def test_a_death_in_the_middle_of_a_write_is_one_message(stand_in, script, word):
    before = contents()
    assert_one_error(stand_in(script), before, word)


def test_a_long_run_of_short_calls_is_left_alone(stand_in):
    script = "for _ in range(30):\n with DEADLINES.entry(0.5): time.sleep(0.04)"
    assert stand_in(script).wait(120) == 1


@pytest.mark.parametrize(
    ("send", "number", "script", "code"),
    [
        (os.killpg, signal.SIGINT, "", 130),  # As a terminal sends Ctrl-C.
        (os.kill, signal.SIGINT, "", 130),
        (os.kill, signal.SIGTERM, "", -signal.SIGTERM),
        (os.kill, signal.SIGTERM, "signal.signal(signal.SIGTERM, signal.SIG_IGN); ", -signal.SIGTERM),
        (os.kill, signal.SIGKILL, "", -signal.SIGKILL),
    ],
    ids=["ctrl-c", "interrupt", "terminate", "terminate-unheeded", "kill"],
)
def test_a_stop_reaches_the_child_and_leaves_no_temp_file(stand_in, send, number, script, code):
    before, process = contents(), stand_in(f"{script}os.write(1, b'ready\\n'); time.sleep(100)")
    process.stdout.readline()
    assert len(contents()) == len(before) + 1
    send(process.pid, number)
    assert process.communicate(timeout=60) == ("", "")  # The pipes close only when the child has gone too.
    assert (process.returncode, contents()) == (code, before)


def test_ctrl_c_during_calibration(folder):
    Path("slow.py").write_text("import time\ndef samples():\n print('ready', flush=True)\n time.sleep(100)\n yield")
    before = contents()
    process = start(PROGRAM, "quantize", "model.tflite", "--calib", "slow.py:samples", "-o", "out.tflite")
    assert "ready\n" in iter(process.stderr.readline, "")
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, contents()) == (130, before)


def test_an_endless_loop(folder):
    Path("model.tflite").write_bytes(serialize(counting_loop(step=0)))
    np.savez("data.npz", x=np.ones((8, 4), np.float32))
    before, process = contents(), start(PROGRAM, *QUANTIZE, environment={"FQTOOL_TIMEOUT": "0.3"})
    assert_one_error(process, before, "one run of model.tflite did not end", "FQTOOL_TIMEOUT")


def test_only_a_model_with_a_loop_has_a_deadline(folder):
    assert start(PROGRAM, *QUANTIZE, environment={"FQTOOL_TIMEOUT": "not even read"}).wait(120) == 0


@pytest.mark.cc
def test_a_kernel_that_crashes(folder):
    library = compile_library(folder, SOFTSIGN.replace("x->data.f[i]", "*(volatile float *)0"))
    model, samples, _ = custom_model()
    Path("model.tflite").write_bytes(model)
    np.savez("data.npz", **samples)
    before = contents()
    assert_one_error(start(PROGRAM, *QUANTIZE, "--custom-op-library", library), before, "model.tflite", "custom kernel")


def test_a_full_disk(folder):
    import resource

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = contents()
    assert_one_error(start(PROGRAM, *QUANTIZE, preexec_fn=fill), before, "cannot write out.tflite")


def test_running_out_of_memory(fqtool, folder, monkeypatch):
    monkeypatch.setattr("fqtool.core.graph.writer._Writer.chunks", lambda *_: np.empty(1 << 60, np.uint8))
    before, done = contents(), fqtool(*QUANTIZE)
    assert (done.returncode, "memory" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ("quantize", "model.tflite", "--calib", "data.npz", "-o", "./model.tflite"),
        ("quantize", "model.tflite", "--calib", "data.npz", "-o", "data.npz"),
        ("calibrate", "model.tflite", "--calib", "data.npz", "-o", "model.tflite"),
        ("sparsify", "model.tflite", "-o", "model.tflite"),
        ("sparsify", "model.tflite", "--data", "data.npz", "-o", "data.npz"),
    ],
)
def test_an_output_that_names_an_input(fqtool, folder, arguments):
    before, done = contents(), fqtool(*arguments)
    assert (done.returncode, "also an input" in done.stderr, contents()) == (2, True, before)


def test_a_closed_pipe_changes_neither_the_result_nor_the_exit_code(folder):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(PROGRAM, "sparsify", "model.tflite", "-o", "out.tflite", stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(120) == 0
    assert Path("out.tflite").read_bytes()[4:8] == b"TFL3"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_standard_output_on_a_full_disk(folder):
    with Path("/dev/full").open("w") as full:
        assert_one_error(start(PROGRAM, "--version", stdout=full), contents(), "cannot write to standard output")
