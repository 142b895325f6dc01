"""Run the fqtool command, quickly in this process or as the installed program."""

import subprocess
import sys
from pathlib import Path

from fqtool.cli.app import run

PROGRAM = Path(sys.executable).with_name("fqtool")


def run_in_process(arguments, capfd):
    capfd.readouterr()
    code = run([str(argument) for argument in arguments])
    return subprocess.CompletedProcess(arguments, code, *capfd.readouterr())


def run_program(*arguments, **options):
    return subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
