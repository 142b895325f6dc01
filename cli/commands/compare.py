"""`fqtool compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli.options import AsJson, ExitCode, Quiet, RunFlags, SourceFlags, TaskFlags, flag, with_flags
from fqtool.cli.render.console import progress, say, show_notes, stdout
from fqtool.core.base.choices import Effort, TargetName

_LIMITS = "Limits"


class CompareFlags:
    data: Annotated[str | None, flag("Data", "Samples that calibration did not see. Required.", "DATA")] = None
    calib: Annotated[
        str | None, flag("Data", "Calibration samples. Without them, only forms that need none are made.", "DATA")
    ] = None
    labels: Annotated[str | None, flag("Data", "The true class, or the targets, of --data.", "FILE[:COLUMN]")] = None
    output: Annotated[Path | None, flag(None, "Write each form into this folder.", "DIR", "--output", "-o")] = None
    report: Annotated[
        list[Path] | None, flag(None, "Write a report: .html with plots, .json, .md or .csv. Repeatable.", "FILE")
    ] = None
    target: Annotated[TargetName | None, flag(None, "The runtime that will load it.", show_default="litert")] = None
    effort: Annotated[Effort | None, flag(None, "For each form. fast is plain min/max.", show_default="balanced")] = (
        None
    )
    min_metric: Annotated[
        list[str] | None, flag(_LIMITS, "Recommend only a model with this much of a metric. Repeatable.", "NAME=VALUE")
    ] = None
    max_metric: Annotated[list[str] | None, flag(_LIMITS, "... or with at most this much.", "NAME=VALUE")] = None
    output_range: Annotated[
        list[str] | None, flag("Task", "The application ignores values outside it. Repeatable.", "NAME=MIN:MAX")
    ] = None


@with_flags(CompareFlags, SourceFlags, TaskFlags, RunFlags)
def compare(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float .tflite file, or what `convert` takes.")],
    quantized: Annotated[
        list[Path] | None, typer.Argument(metavar="[QUANTIZED]...", help="More models to weigh, from any tool.")
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **keywords: Any,
) -> None:
    """Make each form of a model, measure its size, accuracy and latency, and recommend one."""
    from fqtool.cli.render.compare import show_comparison
    from fqtool.verify.tradeoff import formats, pipeline

    with progress() as advance:
        found = pipeline.compare(model, quantized or (), on_progress=advance, **keywords)
    show_notes(found.notes)
    if as_json:
        stdout.out(formats.as_json(found), end="")
    else:
        show_comparison(found)
        if "output" in keywords:
            say(f"  Wrote the forms into {keywords['output']}")
        for path in keywords.get("report", ()):
            say(f"  Wrote {path}")
    if found.recommended is None:
        raise typer.Exit(ExitCode.GATE_FAILED)
