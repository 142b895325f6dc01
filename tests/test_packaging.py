"""What users install is complete, holds nothing else, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from fqtool import __version__
from fqtool.core.base.documents import read_toml
from support.paths import EXAMPLES, ROOT

EXAMPLE = EXAMPLES / "fashion_mnist"
LAYERS = ("cli", "core", "verify")
MODULES = {
    "__init__.py",
    *(path.relative_to(ROOT).as_posix() for name in LAYERS for path in (ROOT / name).rglob("*.py")),
}


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder, **variables):
    """Into a new environment, by pip or by the uv that UV names. Returns the command."""
    scripts = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    python = shutil.which("python", path=scripts)
    if uv := os.environ.get("UV"):
        installer = [uv, "pip", "install", "--python", python, "--refresh-package", "fqtool"]
    else:
        installer = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(*installer, requirement, cwd=folder, env=os.environ | variables)
    return shutil.which("fqtool", path=scripts)


def check_the_two_commands(fqtool, folder):
    model, calib, data = (EXAMPLE / name for name in ("model.tflite", "calib.npz", "eval.npz"))
    run(fqtool, "quantize", model, "--calib", calib, "--fully-quantize", "-o", "int8.tflite", cwd=folder)
    assert "PASSED" in run(fqtool, "verify", model, "int8.tflite", "--data", data, "--report", "x.html", cwd=folder)
    assert "probabilities" in (folder / "x.html").read_text("utf-8")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own: with changes not yet committed, and without what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=folder)
    return folder


def build(repository, folder, *options):
    installer = ["--installer", "uv"] if os.environ.get("UV") else []
    run(sys.executable, "-m", "build", *installer, "--outdir", folder, *options, repository, cwd=folder)


def test_the_list_of_packages_matches_the_folders():
    listed = read_toml(ROOT / "pyproject.toml")["tool"]["setuptools"]["packages"]
    folders = {Path(module).parent for module in MODULES}
    assert sorted(listed) == sorted(".".join(["fqtool", *folder.parts]) for folder in folders)
    assert all((ROOT / folder / "__init__.py").exists() for folder in folders)


@pytest.mark.packaging
@pytest.mark.cc
def test_a_wheel_built_from_the_sdist(repository, tmp_path):
    build(repository, tmp_path)
    (sdist,), (wheel,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.whl")
    with tarfile.open(sdist) as archive:
        sources = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "Makefile", "tests/conftest.py", "examples/fashion_mnist/model.tflite"} <= sources
    assert ("-cp311-abi3-" in wheel.name) == (sys.version_info >= (3, 11))

    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    assert {name.partition("/")[0] for name in names} == {"fqtool", f"fqtool-{__version__}.dist-info"}
    held = {name.removeprefix("fqtool/") for name in names if name.startswith("fqtool/")}
    (extension,) = (name for name in held if name.endswith((".so", ".pyd")))
    files = (path for name in LAYERS for path in (ROOT / name).rglob("templates/*"))
    templates = {path.relative_to(ROOT).as_posix() for path in files}
    kernels = {f"core/kernels/{name}" for name in ("_native.pyi", "csrc/arithmetic.h", "csrc/kernels.cu")}
    assert held == MODULES | templates | kernels | {"__init__.pyi", "py.typed", extension}

    fqtool = install(wheel, tmp_path)
    assert "Native kernels: off" not in run(fqtool, "--version")
    check_the_two_commands(fqtool, tmp_path)


@pytest.mark.packaging
@pytest.mark.cc
def test_an_install_from_a_git_url(repository, tmp_path):
    fqtool = install(f"git+{repository.as_uri()}", tmp_path)
    assert "Native kernels: off" not in run(fqtool, "--version")
    check_the_two_commands(fqtool, tmp_path)


@pytest.mark.packaging
@pytest.mark.skipif(os.name == "nt", reason="CC does not choose the compiler there")
def test_an_install_without_a_compiler(repository, tmp_path):
    build(repository, tmp_path, "--sdist")
    fqtool = install(*tmp_path.glob("*.tar.gz"), tmp_path, CC=str(tmp_path / "no-compiler"))
    assert "the C extension is not built" in run(fqtool, "--version")
    check_the_two_commands(fqtool, tmp_path)


@pytest.mark.actionlint
@pytest.mark.parametrize("name", ["tests.yml", "wheels.yml"])
def test_the_workflow_is_sound(name, tmp_path):
    workflow = ROOT / ".github" / "workflows" / name
    run("actionlint", workflow)
    (tmp_path / name).write_text(workflow.read_text().replace("matrix.", "matrix.no_"))
    assert subprocess.run(["actionlint", tmp_path / name], capture_output=True, check=False).returncode == 1
