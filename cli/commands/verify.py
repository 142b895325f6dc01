"""`fqtool verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli.options import AsJson, ExitCode, Quiet, RunFlags, SourceFlags, TaskFlags, flag, with_flags
from fqtool.cli.render.console import progress, progress_paused, say, show_notes, stdout
from fqtool.core.base.choices import Kernels
from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note

_GATES, _DRIFT = "Gates", "Drift"


class VerifyFlags:
    data: Annotated[str | None, flag("Data", "Samples that calibration did not see.", "DATA")] = None
    labels: Annotated[str | None, flag("Data", "The true class, or the targets, of each sample.", "FILE[:COLUMN]")] = (
        None
    )
    report: Annotated[
        list[Path] | None, flag(None, "Write a report: .json, .html, .md, .csv, or .xml for JUnit. Repeatable.", "FILE")
    ] = None
    min_sqnr: Annotated[
        float | None,
        flag(_GATES, "Least signal-to-quantization-noise ratio of each output and distinct slice.", "DB"),
    ] = None
    tolerance: Annotated[float | None, flag(_GATES, "Largest per-layer error, in quantization steps.", "LSB")] = None
    atol: Annotated[float | None, flag(_GATES, "Limit for the absolute error of every output value.", "X")] = None
    rtol: Annotated[float | None, flag(_GATES, "The same, relative to the value; adds to --atol.", "X")] = None
    min_agreement: Annotated[float | None, flag(_GATES, "Least share of equal top-1 predictions.", "FRACTION")] = None
    max_accuracy_drop: Annotated[
        float | None, flag(_GATES, "Accuracy on --labels that may be lost, such as 0.01.", "FRACTION")
    ] = None
    min_metric: Annotated[
        list[str] | None, flag(_GATES, "Least value of a metric, such as mask_iou=0.95. Repeatable.", "NAME=VALUE")
    ] = None
    max_metric: Annotated[list[str] | None, flag(_GATES, "Greatest value of one. Repeatable.", "NAME=VALUE")] = None
    max_slowdown: Annotated[
        float | None, flag(_GATES, "Greatest latency over the original's, timed on this computer.", "RATIO")
    ] = None
    ignore_interface: Annotated[
        bool, flag(_GATES, "Allow inputs and outputs to move or be renamed.", None, "--ignore-interface")
    ] = False
    tensor_min_sqnr: Annotated[
        list[str] | None, flag(_GATES, "Least SQNR of the tensors that a name or regex fits. Repeatable.", "NAME=DB")
    ] = None
    tensor_tolerance: Annotated[
        list[str] | None, flag(_GATES, "--tolerance for the tensors that it fits. Repeatable.", "NAME=LSB")
    ] = None
    output_range: Annotated[
        list[str] | None,
        flag(_GATES, "Clip both models' output first. Default: what quantize was given.", "NAME=MIN:MAX"),
    ] = None
    baseline: Annotated[Path | None, flag(_DRIFT, "Fail if figures fell short of those kept here.", "FILE")] = None
    update_baseline: Annotated[
        bool, flag(_DRIFT, "Write the baseline instead, if the other gates hold.", None, "--update-baseline")
    ] = False
    max_drift: Annotated[float | None, flag(_DRIFT, "What an output or tensor may lose. Default: 1.", "DB")] = None
    outputs_only: Annotated[
        bool, flag(None, "Judge the outputs alone: quicker, but with no diagnosis.", None, "--outputs-only")
    ] = False
    kernels: Annotated[Kernels | None, flag(None, "What runs the quantized model. Default: xnnpack.")] = None
    device_outputs: Annotated[
        Path | None,
        flag(None, "Judge these outputs, captured on a device: .npz, .npy, .csv, .bin or a folder.", "FILE"),
    ] = None
    max_device_lsb: Annotated[
        int | None, flag(_GATES, "Largest difference of --device-outputs from this machine's.", "N")
    ] = None


@with_flags(VerifyFlags, SourceFlags, TaskFlags, RunFlags)
def verify(
    original: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FLOAT]",
            help="The original: a .tflite file or what `convert` takes; alone, a model with NumericVerify operators. "
            "Default: every model of the settings.",
        ),
    ] = None,
    quantized: Annotated[Path | None, typer.Argument(metavar="[QUANTIZED]", help="The model to judge.")] = None,
    config: Annotated[
        Path | None, flag(None, "Settings. Default: the nearest fqtool.toml or pyproject.toml.", "FILE")
    ] = None,
    no_config: Annotated[bool, typer.Option("--no-config", help="Look for no settings file.")] = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **keywords: Any,
) -> None:
    """Measure how far a quantized model is from its original, say where and why, and hold it to gates."""
    from fqtool.verify.settings.file import find_settings

    if config is None and not no_config and (config := find_settings(Path.cwd())):
        show_notes([Note(f"Settings come from {config}.")])
    if original is not None:
        raise typer.Exit(_verify_pair(original, quantized, config, as_json, quiet, keywords))
    if config is None:
        raise InputError(
            "there are no models to verify. Give FLOAT and QUANTIZED, or list them as [models.NAME] in fqtool.toml."
        )
    raise typer.Exit(_verify_project(config, as_json, quiet, keywords))


def _verify_pair(
    original: Path, quantized: Path | None, config: Path | None, as_json: bool, quiet: bool, keywords: dict[str, Any]
) -> ExitCode:
    from fqtool.cli.render.verify import show_diagnosis, show_figures, show_summary, show_verdict
    from fqtool.verify.pipeline import verify_models
    from fqtool.verify.reports import wording
    from fqtool.verify.reports.as_json import as_json as json_text
    from fqtool.verify.reports.report import Report

    early: list[Report] = []

    def announce(report: Report) -> None:
        early.append(report)
        if as_json:
            show_notes([Note(f"{wording.verdict_of(report.passed)}  {wording.headline(report)}")])
        else:
            with progress_paused():
                show_verdict(report)
                show_figures(report)
        show_notes([Note("The diagnosis follows, and can only add warnings. --outputs-only leaves it out.")])

    with progress() as advance:
        result = verify_models(original, quantized, config=config, on_progress=advance, on_verdict=announce, **keywords)
    show_notes(result.notes)
    if as_json:
        stdout.out(json_text(result), end="")
    else:
        (show_diagnosis if early else show_summary)(result)
        if early and wording.verdict(result) != wording.verdict(early[0]):
            show_verdict(result)
        for path in keywords.get("report", ()):
            say(f"  Wrote {path}")
    if quiet:
        show_notes(Note(f"{gate.title} failed: {gate.detail}", True) for gate in result.gates if not gate.passed)
    return ExitCode.OK if result.passed else ExitCode.GATE_FAILED


def _verify_project(config: Path, as_json: bool, quiet: bool, keywords: dict[str, Any]) -> ExitCode:
    from fqtool.cli.render.project import show_failed_gates, show_messages, show_table
    from fqtool.verify.project import verify_project
    from fqtool.verify.reports.project_formats import as_json as json_text

    with progress() as advance:
        result = verify_project(config, on_progress=advance, **keywords)
    if as_json:
        stdout.out(json_text(result), end="")
    else:
        show_table(result)
        for path in keywords.get("report", ()):
            say(f"  Wrote {path}")
    show_messages(result)
    if quiet:
        show_failed_gates(result)
    if any(model.error for model in result.models):
        return ExitCode.BAD_INPUT
    return ExitCode.OK if result.passed else ExitCode.GATE_FAILED
