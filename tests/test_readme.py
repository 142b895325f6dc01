"""The README's commands and code run as written, and the manual's links and flags exist."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer

import fqtool
from fqtool.cli.app import app
from fqtool.verify.diagnosis.finding import Cause
from support.commands import run_program
from support.paths import EXAMPLES, ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *sorted(EXAMPLES.glob("*/README.md"))]
COMMANDS = typer.main.get_command(app).commands
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
# The manual also shows the flags of other programs, and of this project's scripts.
OTHER_PROGRAMS = {"--require", "--only", "--strict", "--accelerator-config", "--output-dir"}
SCRIPTS = [*ROOT.glob("benchmarks/*.py"), *EXAMPLES.glob("*/*.py")]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(page.read_text("utf-8")) if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "bash", "shell")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fqtool ")]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_in(text):
    return {flag.replace("_", "-") for flag in FLAG.findall(text)}


def flags_of(*commands):
    spellings = (each.opts + each.secondary_opts for command in commands for each in command.params)
    return {"--help", *(flag for flags in spellings for flag in flags)}


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(EXAMPLES / "fashion_mnist", tmp_path / "examples" / "fashion_mnist")
    return tmp_path


def test_the_commands_run(clone):
    assert [arguments[0] for arguments in commands(README)][:2] == ["quantize", "verify"]
    for arguments in commands(README):
        done = run_program(*arguments, cwd=clone)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "PASSED" in (clone / "report.html").read_text("utf-8").upper()


def test_the_firmware_page_runs_and_its_cpp_uses_what_was_exported(clone):
    page = ROOT / "docs" / "firmware.md"
    for arguments in commands(page)[:4]:
        assert run_program(*arguments, cwd=clone).returncode == 0
    written = "".join(path.name + path.read_text() for path in (clone / "firmware").iterdir())
    used = set(re.findall(r"fashion_model\w*", blocks(page, "cpp")[0], re.I))
    assert len(used) > 4
    assert [name for name in used if name not in written] == []


def test_the_python_runs(clone):
    script = "\n".join([*blocks(README, "python"), "assert report.passed"])
    subprocess.run([sys.executable, "-c", script], cwd=clone, check=True)


def test_the_python_api_page_runs_and_names_every_export(clone):
    page = ROOT / "docs" / "python-api.md"
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=clone, check=True)
    assert [name for name in fqtool.__all__ if not re.search(rf"`{name}[`(]", prose(page))] == []


def test_every_cause_is_explained():
    assert [cause for cause in Cause if f"`{cause}`" not in prose(ROOT / "docs" / "verify.md")] == []


@each_page
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:cli|core|verify|tests)/[\w/.]*)`", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in prose(README)] == []


@each_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@each_page
def test_flags_exist(page):
    for name, *arguments in commands(page):
        if not name.startswith("-"):
            assert flags_in(" ".join(arguments)) - flags_of(COMMANDS[name]) == set(), name
    known = flags_of(typer.main.get_command(app), *COMMANDS.values()) | OTHER_PROGRAMS
    for script in SCRIPTS:
        known |= flags_in(" ".join(re.findall(r'add_argument\(\s*"(--[\w-]+)', script.read_text("utf-8"))))
    assert flags_in(page.read_text("utf-8")) - known == set()


@each_page
def test_make_targets_exist(page):
    targets = set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text("utf-8"), re.M))
    assert set(re.findall(r"(?:`|^)make ([a-z-]+)(?=`| [A-Z]+=|$)", page.read_text("utf-8"), re.M)) - targets == set()
