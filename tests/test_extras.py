"""Each extra resolves, from wheels alone, wherever docs/install.md says that it does."""

import re
import subprocess
import sys

import pytest

from fqtool.core.base.documents import read_toml
from support.paths import ROOT

PLATFORMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_34", "aarch64-apple-darwin", "x86_64-pc-windows-msvc")
PROJECT = read_toml(ROOT / "pyproject.toml")["project"]
ROWS = re.findall(r"^\| (?:`([\w-]+)`|None) \|[^|]+\|(.*)\|$", (ROOT / "docs" / "install.md").read_text("utf-8"), re.M)
# What each is there for.
BRINGS = {
    "": {"ai-edge-litert"},
    "tensorflow": {"tensorflow", "keras"},
    "torch": {"litert-torch"},
    "cuda": {"cupy-cuda12x", "nvidia-cuda-nvrtc-cu12"},
    "micro": {"tflite-micro"},
    "tflite-runtime": {"tflite-runtime"},
}


def claims():
    for extra, cells in ROWS:
        for platform, cell in zip(PLATFORMS, cells.split("|"), strict=True):
            if minors := [int(each) for each in re.findall(r"3\.(\d+)", cell)]:
                yield from ((extra, platform, f"3.{minor}") for minor in range(minors[0], minors[-1] + 1))


def resolve(extra, platform, python):
    """The version of each package, by name."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--only-binary", ":all:"]
    command += ["--python-platform", platform, "--python-version", python, *(["--extra", extra] if extra else [])]
    for reach in (["--offline"], []):  # Asking the index again for each case would take many minutes.
        if not (
            done := subprocess.run(command + reach, cwd=ROOT, capture_output=True, text=True, check=False)
        ).returncode:
            break
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"^([\w.-]+?)(?:-cpu)?==(\S+)", done.stdout, re.M))


def test_the_table_has_every_extra_and_every_python():
    assert {extra for extra, _ in ROWS} == {"", *PROJECT["optional-dependencies"]} - {"test", "dev", "fuzz"}
    classified = set(re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"])))
    assert {python for extra, _, python in claims() if not extra} == classified


@pytest.mark.packaging
@pytest.mark.parametrize(("extra", "platform", "python"), list(claims()))
def test_it_resolves(extra, platform, python):
    assert BRINGS[extra] <= resolve(extra, platform, python).keys()


@pytest.mark.packaging
@pytest.mark.parametrize(("platform", "python"), [(PLATFORMS[0], "3.12"), (PLATFORMS[2], "3.11")])
def test_numpy_is_held_back_only_where_tflite_runtime_comes(platform, python):
    assert not resolve("tflite-runtime", platform, python)["numpy"].startswith("1.")


@pytest.mark.packaging
def test_intel_macs_still_lack_the_runtime():
    with pytest.raises(AssertionError, match="ai-edge-litert"):
        resolve("", "x86_64-apple-darwin", "3.12")
