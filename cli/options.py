"""The exit codes, and the arguments that several subcommands share."""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli.render.console import set_quiet
from fqtool.core.base.choices import TaskKind
from fqtool.core.base.options import set_signature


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


def flag(panel: str | None, text: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, case_sensitive=False, **settings)


def with_flags(*groups: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the attributes of these classes as flags. Its `**keywords` get those that the user gave.

    A flag is named as its keyword in the Python API, so a command passes them on as they are.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        hints = {name: (hint, getattr(group, name)) for group in groups for name, hint in group.__annotations__.items()}
        added = [Parameter(name, Parameter.KEYWORD_ONLY, default=d, annotation=h) for name, (h, d) in hints.items()]
        *own, _ = (each.replace(kind=Parameter.KEYWORD_ONLY) for each in signature(command).parameters.values())

        @wraps(command)
        def run(**values: Any) -> None:
            absent = [name for name, (_, default) in hints.items() if values[name] is default or values[name] == []]
            command(**{name: value for name, value in values.items() if name not in absent})

        required = [each for each in own if each.default is each.empty]
        set_signature(run, Signature([*required, *added, *own[len(required) :]]))
        return run

    return decorate


class TaskFlags:
    """For each command that judges a model by what its application reads. docs/tasks.md has the kinds."""

    task: Annotated[
        list[str] | None,
        flag("Task", f"How outputs are read: {', '.join(TaskKind)}. Repeatable.", "[OUTPUT=]KIND", show_default="auto"),
    ] = None
    metric: Annotated[
        list[str] | None, flag("Task", "A function(original, quantized, labels). Repeatable.", "FILE.py:FUNCTION")
    ] = None


class RunFlags:
    """For each command that runs a model on samples. docs/data.md says how stored data becomes samples."""

    custom_op_library: Annotated[
        list[Path] | None, flag(None, "A shared library with custom operators' kernels. Repeatable.", "FILE[:FUNCTION]")
    ] = None
    resize: Annotated[
        str | None, flag("Data", "How images are fitted to the input.", "stretch | center-crop | letterbox")
    ] = None
    scale: Annotated[str | None, flag("Data", "Multiply stored values by this, such as 1/255.", "X")] = None
    mean: Annotated[str | None, flag("Data", "Subtract this from scaled values.", "X[,X,X]")] = None
    std: Annotated[str | None, flag("Data", "Then divide by this.", "X[,X,X]")] = None
    bgr: Annotated[bool, flag("Data", "The model takes blue, green, red.", None, "--bgr")] = False
    max_samples: Annotated[int | None, flag("Data", "Use at most this many samples.", "N", min=1)] = None
    columns: Annotated[
        list[str] | None, flag("Data", "A table's columns to feed, in order: headings, or positions from 1.", "A,B,...")
    ] = None
    ignore_columns: Annotated[list[str] | None, flag("Data", "A table's columns to leave out.", "A,B,...")] = None


class SourceFlags:
    """For each command whose float model may be anything that `convert` takes."""

    inputs: Annotated[list[str] | None, flag("Other sources", "The inputs of a frozen GraphDef.", "NAMES")] = None
    outputs: Annotated[list[str] | None, flag("Other sources", "The outputs of a frozen GraphDef.", "NAMES")] = None
