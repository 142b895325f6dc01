"""`fqtool ops`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from fqtool.cli import options
from fqtool.cli.render.console import say, stdout
from fqtool.core.base.choices import TargetName


def ops(
    target: Annotated[
        TargetName, typer.Option(case_sensitive=False, help="The runtime whose kernels to list.")
    ] = TargetName.LITERT,
    as_json: options.AsJson = False,
) -> None:
    """List the operators that can be quantized, with their types and weight formats."""
    from rich.table import Table

    from fqtool.core.operators.listing import SCHEMA, supported_ops
    from fqtool.core.operators.targets import TARGETS

    rows, runtime = supported_ops(target), TARGETS[target]
    if as_json:
        listed = {"schema": SCHEMA, "target": runtime.name, "operators": [asdict(row) for row in rows]}
        print(json.dumps(listed | {"refused_modes": dict(runtime.refused_modes)}, indent=2))
        return
    rest = "All others run on the CPU." if runtime.cpu else "All others stay in float."
    say(f"{len(rows)} operators can be quantized for {runtime.title}. {rest}", "bold")
    table = Table("Operator", "Types", "Scales", "Weights", "Weights with --mode dynamic", box=None)
    if runtime.delegate:
        table.add_column(f"In {runtime.delegate.name}")
    for row in rows:
        delegated = [" ".join(row.delegated)] * bool(runtime.delegate)
        table.add_row(row.name, " ".join(row.types), row.scales, _forms(row.weights), _forms(row.dynamic), *delegated)
    stdout.print(table)
    for mode, reason in runtime.refused_modes.items():
        say(f"No {mode} models: {reason}.")


def _forms(forms: tuple[str, ...]) -> str:
    """Such as "int8 per channel/tensor"."""
    by_type: dict[str, list[str]] = {}
    for stored, granularity in (form.split(" per-") for form in forms):
        by_type.setdefault(stored, []).append(granularity)
    return ", ".join(f"{stored} per {'/'.join(granularities)}" for stored, granularities in by_type.items())
