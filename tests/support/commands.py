"""Run the fqtool command, quickly in this process or as the installed program."""

import re
import subprocess
import sys
from pathlib import Path

from fqtool.cli.app import run

PROGRAM = Path(sys.executable).with_name("fqtool")


def run_in_process(arguments, capfd):
    capfd.readouterr()
    code = run([str(argument) for argument in arguments])
    return subprocess.CompletedProcess(arguments, code, *map(_without_progress, capfd.readouterr()))


def run_program(*arguments, **options):
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    done.stderr = _without_progress(done.stderr)
    return done


def _without_progress(text):
    """Those lines depend on how busy the machine is."""
    return re.sub(r"(?m)^progress: .*\n", "", text)
