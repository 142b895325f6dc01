"""`fqtool sparsify`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fqtool.cli import options
from fqtool.cli.render.console import plain, progress, say, show_notes, stdout
from fqtool.core.base.choices import TargetName

if TYPE_CHECKING:
    from fqtool.core.sparsity.pipeline import Sparsified, StoredWeights

_MOST_ROWS = 20


@options.with_flags(options.RunFlags)
def sparsify(
    model: options.ModelPath,
    output: options.OutputPath,
    prune: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="First prune this fraction of each layer's weights by magnitude."),
    ] = None,
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="Samples on which to measure the output error.")
    ] = None,
    target: Annotated[
        TargetName, typer.Option(case_sensitive=False, help="The runtime that is to load the result.")
    ] = TargetName.LITERT,
    quiet: options.Quiet = False,
    **keywords: Any,
) -> None:
    """Store pruned weights in the runtime's sparse formats, for a smaller file."""
    from fqtool.core.sparsity import pipeline

    with progress() as advance:
        done = pipeline.sparsify(
            model, output=output, prune=prune, data=data, target=target, on_progress=advance, **keywords
        )
    show_notes(done.notes)
    size, before = len(done.model), done.source_bytes
    say(f"Wrote {output}: {size:,} bytes, {size / before:.0%} of {before:,}", "bold")
    say(f"  Sparse: {sum(each.block is not None for each in done.weights)} of {len(done.weights)} weight tensors")
    _show_weights(done)
    for cost in done.outputs:
        change = f"SQNR {cost.sqnr_db:.1f} dB, largest error {cost.max_abs_error:.3g}"
        agreement = "" if cost.agreement is None else f", top-1 agreement {cost.agreement:.3f}"
        say(f"  Output {cost.name}: {change + agreement if cost.max_abs_error else 'unchanged'}")


def _show_weights(done: "Sparsified") -> None:
    from rich.table import Column, Table

    numbers = (Column(title, justify="right") for title in ("Zeros", "Bytes", "Now"))
    table = Table(Column("Weights", overflow="fold"), "Operator", *numbers, "Stored as", box=None, padding=(0, 0, 0, 2))
    largest = sorted(done.weights, key=lambda each: -each.dense_bytes)
    for each in largest[:_MOST_ROWS]:
        sizes = (f"{each.dense_bytes:,}", f"{each.stored_bytes:,}")
        table.add_row(plain(each.name), each.op, f"{each.zeros:.0%}", *sizes, _form(each))
    if largest:
        stdout.print(table)
    if largest[_MOST_ROWS:]:
        say(f"  and {len(largest) - _MOST_ROWS} smaller ones")


def _form(weights: "StoredWeights") -> str:
    if weights.block is None:
        return f"dense: {weights.reason}"
    blocks = "single values" if max(weights.block) == 1 else "x".join(map(str, weights.block)) + " blocks"
    return f"{blocks}, {'DENSIFY' if weights.densify else 'sparse kernel'}"
