"""The `fqtool` command: its subcommands, and the one place where exceptions become exit codes."""

import gc
import sys
import traceback
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from fqtool import __version__
from fqtool.cli.options import ExitCode
from fqtool.cli.render.console import say, set_quiet, show_error
from fqtool.cli.supervisor import supervise
from fqtool.core.base.errors import InputError

COMMANDS = (
    "quantize",
    "verify",
    "compare",
    "calibrate",
    "inspect",
    "export",
    "ops",
    "sparsify",
    "convert",
    "qat",
    "fake_quant",
)
_OBJECTS_PER_COLLECTION = 50_000  # Modules and graphs are many objects that all stay, so collecting often finds little.


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_tidy_values(super().get_params(ctx), ctx)


class _RootCommand(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_tidy_values(super().get_params(ctx), ctx)


def _with_tidy_values(parameters: list[Any], ctx: Any) -> list[Any]:
    """Typer's help would show `--quiet <bool>`, as if a switch took a value, and break choices in mid-word."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.metavar is None and hasattr(parameter, "display_type"):
            shown = parameter.display_type(ctx)
            parameter.metavar = shown.strip("<>").replace("|", " | ") if "|" in shown else None
    return parameters


app = typer.Typer(
    name="fqtool",
    cls=_RootCommand,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={
        "help_option_names": ["-h", "--help"],
        # Accepts --disable_per_channel, and INT8 for int8.
        "token_normalize_func": lambda token: token.replace("_", "-").lower(),
    },
)
for _name in COMMANDS:
    app.command(cls=_Command)(getattr(import_module(f"fqtool.cli.commands.{_name}"), _name))


def _show_version(wanted: bool) -> None:
    if wanted:
        from fqtool.core.kernels.backends import describe
        from fqtool.core.runtime.interpreter import runtime_version

        say("\n".join([f"fqtool {__version__}", f"runtime: {runtime_version()}", *describe()]))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show versions and back ends.")
    ] = False,
) -> None:
    """Quantize TFLite (LiteRT) models and prove that they still compute the right thing."""


def run(arguments: list[str] | None = None) -> int:
    """Run a command in this process and return its exit code."""
    set_quiet(False)
    try:
        app(arguments, prog_name="fqtool")
    except SystemExit as done:
        return done.code if isinstance(done.code, int) else ExitCode.OK
    except InputError as error:
        show_error(str(error))
        return ExitCode.BAD_INPUT
    except MemoryError:
        show_error("there is not enough memory for this run. Set FQTOOL_WORKERS=1, or use a machine with more.")
        return ExitCode.BAD_INPUT
    except Exception:
        traceback.print_exc()
        show_error("this is a fault in fqtool, not in your files. Please report it with the lines above.")
        return ExitCode.FAULT
    return ExitCode.OK


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.exit(supervise(run))
