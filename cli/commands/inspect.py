"""`fqtool inspect`."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from fqtool.cli import options
from fqtool.cli.render.console import plain, say, show_notes, stdout
from fqtool.core.base.choices import TargetName

if TYPE_CHECKING:
    from fqtool.core.inspection import Inspection, MemoryLimit, OperatorInfo, TargetInfo, TensorInfo

_LARGEST = 5
_NUMBERS = ("Count", "Version", "Bytes", "MACs", "Share", "Zero point")
_TENSOR_COLUMNS = ("Type", "Shape", "Scale", "Zero point")


def inspect(
    model: options.ModelPath,
    target: Annotated[
        TargetName | None,
        typer.Option(case_sensitive=False, help="Say whether this runtime will run it, and exit with 1 if not."),
    ] = None,
    max_ram: Annotated[
        str | None, options.flag(None, "Exit with 1 if the tensor arena needs more, such as 256K.", "BYTES")
    ] = None,
    max_flash: Annotated[str | None, options.flag(None, "Exit with 1 if the file is larger.", "BYTES")] = None,
    tensors: Annotated[bool, typer.Option("--tensors", help="List every tensor with its scale.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a model's inputs, outputs, signatures, operators, scales and size, and whether it fits a target."""
    from fqtool.core.inspection import inspect_model
    from fqtool.core.runtime.delegation import delegation_notes

    found = inspect_model(model, target=target, max_ram=max_ram, max_flash=max_flash)
    if as_json:
        print(json.dumps(found.to_dict(), indent=2, allow_nan=False))
    else:
        if found.target:
            _show_verdict(found.target, str(model))
        _show_limits(found.limits)
        _show(found, str(model), every_tensor=tensors)
        show_notes(delegation_notes(found.delegation))
    if not found.passed:
        raise typer.Exit(options.ExitCode.GATE_FAILED)


def _show_verdict(verdict: "TargetInfo", name: str) -> None:
    if verdict.runs:
        say(f"OK  nothing known stops {name} from running on {verdict.name}", "bold green")
    else:
        is_npu = verdict.name == TargetName.ETHOS_U
        fault = "will not run wholly" if is_npu else "will not load, or not compute right,"
        say(f"FAILED  {name} {fault} on {verdict.name}", "bold red")
    for line in (*verdict.obstacles, *(f"Caution: {each}" for each in verdict.cautions)):
        say(f"  {line}")
    say("")


def _show_limits(limits: Sequence["MemoryLimit"]) -> None:
    for each in limits:
        what = "the tensor arena needs about" if each.kind == "max-ram" else "the file has"
        text = f"{what} {each.measured:,} bytes, and --{each.kind} is {each.limit:,}"
        say(f"OK  {text}" if each.passed else f"FAILED  {text}", "bold green" if each.passed else "bold red")
    if limits:
        say("")


def _show(found: "Inspection", name: str, *, every_tensor: bool) -> None:
    counts = {"operator": sum(row.count for row in found.operators), "subgraph": found.subgraphs}
    facts = [f"{count:,} {what}{'s' * (count != 1)}" for what, count in {"byte": found.file_bytes, **counts}.items()]
    say(f"{name}: {', '.join(facts)}{'; it keeps state between runs' * found.stateful}", "bold")
    if found.compiled_by:
        say(f"  Compiled by {found.compiled_by} for an Ethos-U NPU, whose commands and weights are the uint8 constants")
    if found.macs is not None:
        say(f"  {found.macs:,} multiply-accumulates (MACs) in a run")
    if found.target and found.target.arena_bytes:
        used, needed = found.target.arena_bytes, found.target.arena_needed_bytes
        say(f"  Tensor arena: about {used:,} bytes" + f", and {needed:,} while the model loads" * (needed != used))
    if found.delegation:
        say(f"  {found.delegation}")
    _table(("Input", *_TENSOR_COLUMNS), map(_tensor_cells, found.inputs))
    for each in found.normalized_inputs:
        say(f'  "{each}" takes (x - mean) * scale, with the constants that --external-normalization wrote.')
    _table(("Output", *_TENSOR_COLUMNS), map(_tensor_cells, found.outputs))
    signatures = [(each.key, ", ".join(each.inputs), ", ".join(each.outputs)) for each in found.signatures]
    _table(("Signature", "Inputs", "Outputs"), signatures)
    _table(("Operator", "Type", "Weights", "Count", "Version", "Bytes", "MACs"), map(_operator_cells, found.operators))
    parts = [(part, f"{size:,}", f"{size / found.file_bytes:.1%}") for part, size in found.bytes.items()]
    _table(("Where the bytes go", "Bytes", "Share"), parts)
    largest = sorted((each for each in found.tensors if each.bytes), key=lambda each: -each.bytes)[:_LARGEST]
    title, listed = ("Tensor", found.tensors) if every_tensor else ("Largest constants", largest)
    _table((title, *_TENSOR_COLUMNS, "Bytes"), [(*_tensor_cells(t), f"{t.bytes:,}" if t.bytes else "") for t in listed])
    for title, entries in (("Metadata", found.metadata), ("Appended file", found.files)):
        _table((title, "Bytes"), [(key, f"{size:,}") for key, size in entries.items()])


def _operator_cells(row: "OperatorInfo") -> tuple[str, ...]:
    macs = f"{row.macs:,}" if row.macs else ""
    return row.op, row.type, row.weights or "", f"{row.count}", f"{row.version}", f"{row.bytes:,}", macs


def _tensor_cells(tensor: "TensorInfo") -> tuple[str, ...]:
    scale = "" if tensor.scale is None else f"{tensor.scale:.6g}"
    if tensor.scale_range and not scale:
        scale = f"{tensor.scale_range[0]:.3g} to {tensor.scale_range[1]:.3g} per {tensor.granularity}"
    zero_point = "" if tensor.zero_point is None else str(tensor.zero_point)
    return tensor.name, tensor.type + " sparse" * tensor.sparse, str(list(tensor.shape)), scale, zero_point


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table, omitting empty columns. Prints nothing if there are no rows."""
    from rich.table import Column, Table

    cells = [[plain(cell) for cell in row] for row in rows]
    used = [n for n in range(len(titles)) if any(row[n] for row in cells)]
    columns = [Column(titles[n], justify="right" if titles[n] in _NUMBERS else "left", overflow="fold") for n in used]
    if columns:
        table = Table(*columns, box=None, padding=(0, 0, 0, 2))
        for row in cells:
            table.add_row(*(row[n] for n in used))
        say("")
        stdout.print(table)
