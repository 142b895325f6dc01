import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from support.paths import ROOT

ACTION = (ROOT / "action.yml").read_text()
needs_bash = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX bash")


def run_step(folder, status, **inputs):
    runner = {
        "GITHUB_STEP_SUMMARY": "summary",
        "GITHUB_OUTPUT": "output",
        "PROGRAM": Path(sys.executable).with_name("fqtool"),
        "REPORTS": "reports",
    }
    variables = os.environ | {name: str(value) for name, value in (runner | inputs).items()}
    script = textwrap.dedent(ACTION.rpartition("run: |\n")[2])
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=variables, capture_output=True)
    assert done.returncode == status, done.stderr
    assert (folder / "output").read_text() == f"passed={str(not status).lower()}\n"


@needs_bash
@pytest.mark.parametrize(
    ("args", "status", "heading"),
    [
        ("", 0, "PASSED"),
        ("--tensor-min-sqnr '^(stem|no such)$=90'\n--atol 1", 1, "FAILED"),
        ("--wrong", 2, "could not run"),
    ],
)
def test_the_step_writes_the_summary_and_keeps_the_exit_code(cnn, tmp_path, args, status, heading):
    original, quantized = tmp_path / "a model; $(false).tflite", tmp_path / "int8.tflite"
    original.write_bytes(cnn.model)
    quantized.write_bytes(cnn.quantized)
    np.savez(tmp_path / "eval.npz", **cnn.data)
    run_step(tmp_path, status, ORIGINAL=original, QUANTIZED=quantized, DATA="eval.npz", ARGS=args)
    assert (tmp_path / "summary").read_text().startswith(f"## fqtool verify: {heading}")


@needs_bash
def test_without_models_the_step_summarizes_all_sections_even_if_one_is_unreadable(cnn, tmp_path):
    (tmp_path / "model.tflite").write_bytes(cnn.model)
    np.savez(tmp_path / "eval.npz", **cnn.data)
    sections = '[models.sound]\nquantized = "model.tflite"\n[models.absent]\nquantized = "absent.tflite"'
    (tmp_path / "fqtool.toml").write_text(f'original = "model.tflite"\n{sections}')
    run_step(tmp_path, 2, ORIGINAL="", QUANTIZED="", DATA="eval.npz", ARGS="")
    assert "| sound | PASSED" in (tmp_path / "summary").read_text()


# Like setup-python's interpreter in a container. It copies itself into the environment that it makes.
RELOCATED_PYTHON = """#!/bin/sh
[ "$LD_LIBRARY_PATH" = "{root}/lib:/opt/mine" ] || exit 127
[ "$2" != venv ] || {{ mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/fqtool"; }}
"""


@needs_bash
def test_both_steps_give_python_its_library(tmp_path):
    python = tmp_path / "bin" / "python"
    python.parent.mkdir()
    python.write_text(RELOCATED_PYTHON.format(root=tmp_path))
    python.chmod(0o755)
    runner = {"RUNNER_OS": "Linux", "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": "installed", "PYTHON": str(python)}
    script = textwrap.dedent(ACTION.split("run: |\n")[1].partition("\n\n")[0])
    variables = os.environ | runner | {"LD_LIBRARY_PATH": "/opt/mine"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=variables, check=True)
    outputs = dict(line.split("=", 1) for line in (tmp_path / "installed").read_text().splitlines())
    wired = re.findall(r"(\w+): \$\{\{ steps\.install\.outputs\.(\w+)", ACTION)
    run_step(tmp_path, 0, **{variable: outputs[name] for variable, name in wired})


def lint(folder, workflow):
    (folder / ".git").mkdir(exist_ok=True)
    (folder / ".github" / "workflows").mkdir(parents=True, exist_ok=True)
    (folder / ".github" / "workflows" / "gate.yml").write_text(workflow)
    shutil.copy(ROOT / "action.yml", folder)
    return subprocess.run(["actionlint"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.actionlint
def test_the_documented_workflow_fits_the_action(tmp_path):
    documented = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "ci.md").read_text(), re.S)[1]
    workflow = re.sub(r"uses: \S+/fqtool@\S+", "uses: ./", documented)
    assert lint(tmp_path, workflow) == ""
    assert "not defined in action" in lint(tmp_path, workflow.replace(" quantized:", " quantised:"))


@pytest.mark.actionlint
def test_the_steps_themselves_are_sound(tmp_path):
    # actionlint reads only the interface of an action, so its steps are checked as those of a workflow.
    names = re.findall(r"^  ([\w-]+):$", ACTION.partition("\ninputs:\n")[2].partition("\noutputs:")[0], re.M)
    inputs = "".join(f"      {name}: {{type: string}}\n" for name in names)
    steps = textwrap.indent(ACTION.partition("  using: composite\n")[2], "  ")
    head = f"on:\n  workflow_call:\n    inputs:\n{inputs}jobs:\n  gate:\n    runs-on: ubuntu-latest\n"
    assert lint(tmp_path, head + steps) == ""
    assert "not defined" in lint(tmp_path, head + steps.replace("inputs.labels", "inputs.label"))
