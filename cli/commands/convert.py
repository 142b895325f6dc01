"""`fqtool convert`."""

from pathlib import Path
from typing import Annotated

import typer

from fqtool.cli.options import ExitCode, OutputPath, Quiet
from fqtool.cli.render.console import progress, say, show_error, show_notes
from fqtool.core.base.notes import counted

_GRAPH, _CUSTOM, _CHECK = "GraphDef", "Custom operators", "Check against the source"
_SOURCE_HELP = "A SavedModel folder, or a .keras, .h5, .pb, .pbtxt or .pt2 file."


def convert(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help=_SOURCE_HELP, show_default=False)],
    output: OutputPath,
    input_shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N,N,...", help="Fix an input's dynamic dimensions. Repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option(metavar="NAME[,NAME]", help="The input tensors.", rich_help_panel=_GRAPH)
    ] = None,
    outputs: Annotated[
        list[str] | None, typer.Option(metavar="NAME[,NAME]", help="The output tensors.", rich_help_panel=_GRAPH)
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="PREFIX", help="The variables of a graph that is not frozen.", rich_help_panel=_GRAPH),
    ] = None,
    custom_opdefs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Their OpDefs, as protobuf text. Repeatable.", rich_help_panel=_CUSTOM),
    ] = None,
    allow_custom_ops: Annotated[
        bool,
        typer.Option(
            "--allow-custom-ops", help="Keep operators that TFLite lacks as custom ones.", rich_help_panel=_CUSTOM
        ),
    ] = False,
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="DATA", help="Samples to use, not random ones.", rich_help_panel=_CHECK),
    ] = None,
    min_sqnr: Annotated[
        float | None,
        typer.Option(metavar="DB", help="Minimum per output: 40, or 15 for QAT models.", rich_help_panel=_CHECK),
    ] = None,
    check: Annotated[bool, typer.Option(help="Whether to run the check.", rich_help_panel=_CHECK)] = True,
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the converter's full log.")] = None,
    quiet: Quiet = False,
) -> None:
    """Convert a TensorFlow, Keras or PyTorch model to TFLite, and check it against the source."""
    from fqtool.core import conversion
    from fqtool.core.conversion.check import MismatchError

    try:
        with progress() as advance:
            done = conversion.convert(
                source,
                output,
                inputs=inputs,
                outputs=outputs,
                input_shape=input_shape,
                checkpoint=checkpoint,
                custom_opdefs=custom_opdefs,
                allow_custom_ops=allow_custom_ops,
                data=data,
                check=check,
                min_sqnr=min_sqnr,
                log=log,
                on_progress=advance,
            )
    except MismatchError as error:
        show_error(str(error))
        raise typer.Exit(ExitCode.GATE_FAILED) from None
    show_notes(done.notes)
    samples = counted(done.samples, "random sample" if data is None else "sample")
    verdict = f"matches {source} on {samples}" if done.outputs else "was not checked"
    say(f"Wrote {output} ({len(done.model):,} bytes), which {verdict}", "bold")
    for match in done.outputs:
        if match.agreement is None:
            say(f"  {match.name}: SQNR {match.sqnr_db:.1f} dB, largest error {match.max_abs_error:.2g}")
        else:
            say(f"  {match.name}: {match.agreement:.1%} of the values are equal")
