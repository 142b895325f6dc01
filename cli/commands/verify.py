"""`fqtool verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli.options import AsJson, Bgr, CustomOpLibraries, ExitCode, MaxSamples, Mean, Quiet, Resize, Scale, Std
from fqtool.cli.render.console import progress, say, show_notes, stdout
from fqtool.core.base.choices import Kernels
from fqtool.core.base.notes import Note


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def verify(
    original: Annotated[
        Path, typer.Argument(metavar="FLOAT", help="The original model or, alone, one with NumericVerify operators.")
    ],
    quantized: Annotated[Path | None, typer.Argument(metavar="[QUANTIZED]", help="The model to judge.")] = None,
    data: Annotated[str | None, _option("Data", "DATA", "Samples that calibration did not see.")] = None,
    labels: Annotated[Path | None, _option("Data", "FILE", "The true class of each sample.")] = None,
    report: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Write a report: .json, .html, .md, .csv, or .xml for JUnit. Repeatable."),
    ] = None,
    min_sqnr: Annotated[
        float | None, _option("Gates", "DB", "Floor for each output and each distinct slice of one. Default: 10.")
    ] = None,
    tolerance: Annotated[
        float | None, _option("Gates", "STEPS", "Limit for each operator's own error, in quantization steps.")
    ] = None,
    atol: Annotated[float | None, _option("Gates", "X", "Limit for the absolute error of every output value.")] = None,
    rtol: Annotated[float | None, _option("Gates", "X", "The same, relative to the value; adds to --atol.")] = None,
    min_agreement: Annotated[
        float | None, _option("Gates", "FRACTION", "Share of samples on which both must pick the same class.")
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, _option("Gates", "FRACTION", "Accuracy on --labels that may be lost, such as 0.01.")
    ] = None,
    tensor_min_sqnr: Annotated[
        list[str] | None, _option("Gates", "NAME=DB", "Floor for the tensors that a name or regex fits. Repeatable.")
    ] = None,
    tensor_tolerance: Annotated[
        list[str] | None, _option("Gates", "NAME=STEPS", "--tolerance for the tensors that it fits. Repeatable.")
    ] = None,
    output_range: Annotated[
        list[str] | None,
        _option("Gates", "NAME=MIN:MAX", "Clip both models' output first. Default: what quantize was given."),
    ] = None,
    baseline: Annotated[Path | None, _option("Drift", "FILE", "Fail if figures fell short of those kept here.")] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Write the baseline instead.", rich_help_panel="Drift")
    ] = False,
    max_drift: Annotated[float | None, _option("Drift", "DB", "What an output or tensor may lose. Default: 1.")] = None,
    kernels: Annotated[
        Kernels | None, typer.Option(case_sensitive=False, help="What runs the quantized model. Default: xnnpack.")
    ] = None,
    device_outputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Judge these outputs, captured on a device: .npz or .npy.")
    ] = None,
    custom_op_library: CustomOpLibraries = None,
    resize: Resize = None,
    scale: Scale = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    max_samples: MaxSamples = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings. Default: the nearest fqtool.toml or pyproject.toml.")
    ] = None,
    no_config: Annotated[bool, typer.Option("--no-config", help="Look for no settings file.")] = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Measure how far a quantized model is from its original, say where and why, and hold it to gates."""
    from fqtool.cli.render.verify import show_summary
    from fqtool.verify.options import find_settings
    from fqtool.verify.pipeline import verify_models
    from fqtool.verify.reports.formats import as_json as json_text

    if config is None and not no_config and (config := find_settings(Path.cwd())):
        show_notes([Note(f"Settings come from {config}.")])
    with progress() as advance:
        result = verify_models(
            original,
            quantized,
            data,
            labels=labels,
            report=report or None,
            min_sqnr=min_sqnr,
            tolerance=tolerance,
            atol=atol,
            rtol=rtol,
            min_agreement=min_agreement,
            max_accuracy_drop=max_accuracy_drop,
            tensor_min_sqnr=tensor_min_sqnr or None,
            tensor_tolerance=tensor_tolerance or None,
            output_range=output_range or None,
            baseline=baseline,
            update_baseline=update_baseline,
            max_drift=max_drift,
            kernels=kernels,
            device_outputs=device_outputs,
            custom_op_library=custom_op_library or None,
            resize=resize,
            scale=scale,
            mean=mean,
            std=std,
            bgr=bgr or None,
            max_samples=max_samples,
            config=config,
            on_progress=advance,
        )
    show_notes(result.notes)
    if as_json:
        stdout.out(json_text(result), end="")
    else:
        show_summary(result)
        for path in report or ():
            say(f"  Wrote {path}")
    if quiet:
        show_notes(Note(f"{gate.title} failed: {gate.detail}", True) for gate in result.gates if not gate.passed)
    raise typer.Exit(ExitCode.OK if result.passed else ExitCode.GATE_FAILED)
