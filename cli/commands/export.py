"""`fqtool export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli.options import ModelPath, Quiet, RunFlags, flag, with_flags
from fqtool.cli.render.console import say, show_notes
from fqtool.core.base.notes import counted


class ExportFlags:
    data: Annotated[str | None, flag("Data", "Samples for a self-test: up to 16, or --max-samples.", "DATA")] = None
    name: Annotated[str | None, flag(None, "What the files and symbols start with. Default: the file's.", "NAME")] = (
        None
    )
    target: Annotated[
        str | None, flag(None, "The kernels. Default: what it was made for.", "micro | cmsis-nn | ethos-u")
    ] = None
    expected_from: Annotated[
        Path | None, flag(None, "For a model that Vela compiled: the one before, to run the samples.", "FILE")
    ] = None


@with_flags(ExportFlags, RunFlags)
def export(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    quiet: Quiet = False,
    **keywords: Any,
) -> None:
    """Write a model as C for TFLite Micro: the array, a header, the operator resolver and a self-test."""
    from fqtool.core.export import pipeline

    done = pipeline.export(model, output, **keywords)
    show_notes(done.notes)
    say(f"Wrote {', '.join(done.files)} to {output}", "bold")
    say(f"  Model: {done.model_bytes:,} bytes. Tensor arena on {done.target}: {done.arena_bytes:,} bytes")
    say(f"  Resolver: {', '.join(done.operators)}")
    say(f"  Self-test: {counted(done.samples, 'sample')}" if done.samples else "  For a self-test, add --data.")
