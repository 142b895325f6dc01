"""`fqtool quantize`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli import options
from fqtool.cli.render.console import progress, show_error, show_notes
from fqtool.cli.render.quantize import show_quantized, show_trials
from fqtool.core.base.choices import Effort, InferenceType, Mode, PortType, TargetName
from fqtool.core.base.errors import BudgetError

_TYPES, _BUDGET, _RECIPE, _DEBUG, _SOURCE = "Types", "Accuracy", "Recipes", "Checking", "Other sources"


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, case_sensitive=False, **settings)


def quantize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float .tflite file, or what `convert` takes.")],
    output: options.OutputPath,
    calib: Annotated[
        str | None, typer.Option(metavar="DATA", help="Calibration samples, or a file from `fqtool calibrate`.")
    ] = None,
    target: Annotated[
        TargetName | None,
        typer.Option(case_sensitive=False, show_default="litert", help="The runtime that is to load the result."),
    ] = None,
    inference_type: Annotated[
        InferenceType | None, _option(_TYPES, "int16 has 8-bit weights; uint8 is int8 inside.", show_default="int8")
    ] = None,
    fully_quantize: Annotated[
        bool, _option(_TYPES, "Integer inputs, outputs and operators, or an error.", "--fully-quantize")
    ] = False,
    input_type: Annotated[PortType | None, _option(_TYPES, "The type of the model's float inputs.")] = None,
    output_type: Annotated[PortType | None, _option(_TYPES, "The type of the model's float outputs.")] = None,
    mode: Annotated[Mode | None, _option(_TYPES, "Only static needs data.", show_default="static")] = None,
    disable_per_channel: Annotated[
        bool, _option(_TYPES, "One scale for all of a layer's weights.", "--disable-per-channel")
    ] = False,
    weight_bits: Annotated[
        int | None, _option(_TYPES, "The width of weights.", metavar="8|4", show_default="8")
    ] = None,
    block_size: Annotated[int | None, _option(_TYPES, "A scale for each N 4-bit weights.", metavar="N")] = None,
    keep_float: Annotated[
        list[str] | None,
        _option(_TYPES, "Operators or layer names to leave in float. Repeatable.", metavar="OP_OR_REGEX"),
    ] = None,
    effort: Annotated[Effort | None, _option(_BUDGET, "fast is plain min/max.", show_default="balanced")] = None,
    output_range: Annotated[
        list[str] | None,
        _option(_BUDGET, "The application has no use for values past these ends. Repeatable.", metavar="NAME=MIN:MAX"),
    ] = None,
    min_sqnr: Annotated[
        float | None, _option(_BUDGET, "Find the cheapest model whose outputs reach this.", metavar="DB")
    ] = None,
    min_agreement: Annotated[
        float | None, _option(_BUDGET, "... whose top class is the float model's this often.", metavar="FRACTION")
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, _option(_BUDGET, "... that loses at most this much accuracy.", metavar="FRACTION")
    ] = None,
    labels: Annotated[Path | None, _option(_BUDGET, "The classes of the calibration samples.", metavar="FILE")] = None,
    recipe: Annotated[Path | None, _option(_RECIPE, "Settings and rules in TOML; flags win.", metavar="FILE")] = None,
    save_recipe: Annotated[Path | None, _option(_RECIPE, "Write what this run decided.", metavar="FILE")] = None,
    no_check: Annotated[bool, _option(_DEBUG, "Do not run the result before writing it.", "--no-check")] = False,
    enable_numeric_verify: Annotated[
        bool, _option(_DEBUG, "Write a debug model that checks each operator.", "--enable-numeric-verify")
    ] = False,
    log_if_failed: Annotated[
        bool, _option(_DEBUG, "Make the debug model fail past the tolerance.", "--log-if-failed")
    ] = False,
    tolerance: Annotated[
        float | None, _option(_DEBUG, "An operator's allowed error.", metavar="STEPS", show_default="5")
    ] = None,
    inputs: Annotated[list[str] | None, _option(_SOURCE, "The inputs of a frozen GraphDef.", metavar="NAMES")] = None,
    outputs: Annotated[list[str] | None, _option(_SOURCE, "The outputs of a frozen GraphDef.", metavar="NAMES")] = None,
    custom_op_library: options.CustomOpLibraries = None,
    resize: options.Resize = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
    max_samples: options.MaxSamples = None,
    quiet: options.Quiet = False,
) -> None:
    """Quantize a float model, and check the result on the real interpreter."""
    from fqtool.core import pipeline

    try:
        with progress() as advance:
            done = pipeline.quantize(
                model,
                output,
                calib=calib,
                inference_type=inference_type,
                fully_quantize=fully_quantize or None,
                disable_per_channel=disable_per_channel or None,
                input_type=input_type,
                output_type=output_type,
                mode=mode,
                weight_bits=weight_bits,
                block_size=block_size,
                target=target,
                keep_float=keep_float or (),
                effort=effort,
                output_range=output_range,
                min_sqnr=min_sqnr,
                min_agreement=min_agreement,
                labels=labels,
                max_accuracy_drop=max_accuracy_drop,
                recipe=recipe,
                save_recipe=save_recipe,
                enable_numeric_verify=enable_numeric_verify,
                log_if_failed=log_if_failed,
                tolerance=tolerance,
                check=not no_check,
                inputs=inputs,
                outputs=outputs,
                custom_op_library=custom_op_library or (),
                on_progress=advance,
                resize=resize,
                scale=scale,
                mean=mean,
                std=std,
                bgr=bgr,
                max_samples=max_samples,
            )
    except BudgetError as error:
        show_trials(error.trials)
        show_error(str(error))
        raise typer.Exit(options.ExitCode.GATE_FAILED) from None
    show_notes(done.notes)
    show_quantized(done, output)
