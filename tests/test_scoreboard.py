"""Every table of the scoreboard holds, as the installed command and an independent judge find it."""

import os
import subprocess
import sys

import pytest

from support.commands import PROGRAM
from support.paths import SHARED

pytestmark = [pytest.mark.scoreboard, pytest.mark.shared]

QUICK = ["corpus", "verify", "traps", "accuracy", "per-tensor", "detector", "diagnosis", "drift"]
SLOW = ["modes", "budget"]
SMALL_MODELS = ["ad_autoencoder", "ic_resnet8", "kws_dscnn"]


def judge(*arguments):
    environment = os.environ | {"PATH": f"{PROGRAM.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
    command = [sys.executable, "-B", SHARED / "scoreboard.py", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("table", QUICK)
def test_quick_table_holds(table):
    judge(table)


@pytest.mark.parametrize("table", SLOW)
def test_table_holds_on_the_small_models(table):
    judge(table, "--only", *SMALL_MODELS)


def missed(table, reason):
    return pytest.param(table, marks=pytest.mark.xfail(reason=f"{reason}: see docs/accuracy.md"))


@pytest.mark.parametrize(
    "table",
    [
        "modes",
        missed("budget", "two models' evaluation samples lie outside their calibration samples"),
        "accuracy --effort best",
    ],
)
def test_slow_table_holds(table):
    judge(*table.split())
