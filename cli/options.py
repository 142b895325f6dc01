"""The exit codes, and the arguments that several subcommands share."""

from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer

from fqtool.cli.render.console import set_quiet


class ExitCode(IntEnum):
    OK = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130


def _apply_quiet(quiet: bool) -> bool:
    set_quiet(quiet)
    return quiet


ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite file.", show_default=False)]
OutputPath = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the result.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", callback=_apply_quiet, help="Print only warnings and errors.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]
CustomOpLibraries = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE[:FUNCTION]", help="A shared library with kernels of custom operators. Repeatable."),
]

# How a folder of images becomes samples; see docs/data.md.
_DATA = "Data"
Resize = Annotated[
    str | None,
    typer.Option(
        metavar="stretch | center-crop | letterbox", help="How images are fitted to the input.", rich_help_panel=_DATA
    ),
]
Scale = Annotated[
    str | None,
    typer.Option(metavar="X", help="Multiply pixels (0 to 255) by this, such as 1/255.", rich_help_panel=_DATA),
]
Mean = Annotated[
    str | None, typer.Option(metavar="X[,X,X]", help="Subtract this from scaled pixels.", rich_help_panel=_DATA)
]
Std = Annotated[str | None, typer.Option(metavar="X[,X,X]", help="Then divide by this.", rich_help_panel=_DATA)]
Bgr = Annotated[bool, typer.Option("--bgr", help="The model takes blue, green, red.", rich_help_panel=_DATA)]
MaxSamples = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Use at most this many samples.", rich_help_panel=_DATA)
]
