"""`fqtool calibrate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli import options
from fqtool.cli.render.console import progress, say, show_notes
from fqtool.core.base.notes import counted


@options.with_flags(options.RunFlags)
def calibrate(
    output: options.OutputPath,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="MODEL | SHARDS...", help="A float .tflite file or, with --merge, calibration files."),
    ] = None,
    calib: Annotated[str | None, typer.Option("--calib", "--data", metavar="DATA", help="Calibration samples.")] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Merge calibration files of one model.")] = False,
    keep_samples: Annotated[
        int, typer.Option(metavar="N", min=0, help="Samples to store for tuning; 0 stores none of your data.")
    ] = 256,
    quiet: options.Quiet = False,
    **keywords: Any,
) -> None:
    """Collect a model's activation statistics on samples and save them, for `quantize --calib`."""
    from fqtool.core.calibration import pipeline
    from fqtool.core.calibration.stored import is_calibration_file

    shards = list(files or [])
    if not merge and len(shards) > 1:
        raise typer.BadParameter("give one model, or add --merge to merge calibration files.")
    has_model = shards and (not merge or (shards[0].suffix == ".tflite" and not is_calibration_file(shards[0])))
    with progress() as advance:
        done = pipeline.calibrate(
            shards.pop(0) if has_model else None,
            output,
            calib=calib,
            merge=shards,
            keep_samples=keep_samples,
            on_progress=advance,
            **keywords,
        )
    show_notes(done.notes)
    samples = counted(done.samples, "sample")
    say(f"Wrote {output}: the statistics of {samples}, and {done.kept_samples} of them for tuning", "bold")
