"""The scoreboard, case by case, as the installed command and an independent judge find it."""

import os
import re
import subprocess
import sys
from functools import cache

import pytest

from support.commands import PROGRAM
from support.paths import SHARED

pytestmark = [pytest.mark.scoreboard, pytest.mark.shared]

CORPUS, SMALL = "corpus/*/case.json", "corpus/[aik]*/case.json"
# The scoreboard's arguments, and the files that mark the cases of that run.
QUICK = {
    **dict.fromkeys(["corpus", "verify", "accuracy", "per-tensor", "tasks-auto", "delegated"], CORPUS),
    "traps": "traps/*/trap.json",
    "verdicts": "verdicts/*/verdict.json",
    "detector": "corpus/face_detection/case.json",
    "diagnosis": "traps/*/broken.tflite",
    "drift": SMALL,
    **{f"{table} --only ad_autoencoder ic_resnet8 kws_dscnn": SMALL for table in ("modes", "budget", "tasks")},
}
SLOW = dict.fromkeys(["modes", "budget", "tasks", "accuracy --effort best"], CORPUS)
WITH_A_MEAN = {"corpus", "accuracy", "per-tensor", "tasks", "tasks-auto", "accuracy --effort best"}
MEAN = "mean-gain"

# The cases that are known to miss, by table and cause. One that starts to hold fails until it is removed here.
MISSES = {"tasks": {"the mean gain is 0.3 dB short": MEAN}}


class MissError(AssertionError):
    """The scoreboard judged the case, and it fell short. No other failure is expected."""


@cache
def rows(arguments):
    """Whether each case holds, with the scoreboard's line for it."""
    environment = os.environ | {"PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    command = [sys.executable, "-B", SHARED / "scoreboard.py", *arguments.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    found = {row[2]: (row[1] == "ok", row[0]) for row in re.finditer(r"^(ok|MISS) +(\S+).*", done.stdout, re.M)}
    assert found, done.stderr[-2000:]
    if summary := re.search(r".* mean gain .*", done.stdout):
        found[MEAN] = (done.returncode == 0, summary[0])  # The mean is over the cases that hold, so all must.
    return found


def cases(tables):
    for arguments, pattern in tables.items():
        table = arguments.split()[0]
        reasons = {name: reason for reason, names in MISSES.get(table, {}).items() for name in names.split()}
        names = [path.parent.name for path in sorted(SHARED.glob(pattern))]
        for name in names + [MEAN] * (arguments in WITH_A_MEAN):
            missed = pytest.mark.xfail(name in reasons, reason=reasons.get(name, ""), raises=MissError, strict=True)
            # One worker takes all cases of a table, so that it runs once.
            yield pytest.param(arguments, name, id=f"{table}-{name}", marks=[missed, pytest.mark.xdist_group(table)])


def check(arguments, name):
    holds, line = rows(arguments)[name]
    print(line)
    if not holds:
        raise MissError(line)


@pytest.mark.parametrize(("arguments", "name"), list(cases(QUICK)))
def test_quick_table(arguments, name):
    check(arguments, name)


@pytest.mark.parametrize(("arguments", "name"), list(cases(SLOW)))
def test_slow_table(arguments, name):
    check(arguments, name)
