"""`fqtool quantize`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fqtool.cli.options import ExitCode, OutputPath, Quiet, RunFlags, SourceFlags, TaskFlags, flag, with_flags
from fqtool.cli.render.console import progress, show_error, show_notes
from fqtool.core.base.choices import Effort, InferenceType, Mode, PortType, TargetName
from fqtool.core.base.errors import BudgetError

_TYPES, _BUDGET, _RECIPE, _DEBUG = "Types", "Accuracy", "Recipes", "Checking"


class QuantizeFlags:
    calib: Annotated[str | None, flag(None, "Calibration samples, or a file from `fqtool calibrate`.", "DATA")] = None
    target: Annotated[TargetName | None, flag(None, "The runtime that will load it.", show_default="litert")] = None
    strip_names: Annotated[
        bool, flag(None, "Drop the names of inner tensors, to save flash.", None, "--strip-names")
    ] = False
    inference_type: Annotated[
        InferenceType | None, flag(_TYPES, "int16 has 8-bit weights; uint8 is int8 inside.", show_default="int8")
    ] = None
    fully_quantize: Annotated[
        bool, flag(_TYPES, "Integer inputs, outputs and operators, or an error.", None, "--fully-quantize")
    ] = False
    input_type: Annotated[PortType | None, flag(_TYPES, "The type of the model's float inputs.")] = None
    output_type: Annotated[PortType | None, flag(_TYPES, "The type of the model's float outputs.")] = None
    mode: Annotated[Mode | None, flag(_TYPES, "Only static needs data.", show_default="static")] = None
    disable_per_channel: Annotated[
        bool, flag(_TYPES, "One scale for all of a layer's weights.", None, "--disable-per-channel")
    ] = False
    weight_bits: Annotated[int | None, flag(_TYPES, "The width of weights.", "8|4", show_default="8")] = None
    block_size: Annotated[int | None, flag(_TYPES, "A scale for each N 4-bit weights.", "N")] = None
    keep_float: Annotated[
        list[str] | None, flag(_TYPES, "Operators or layer names to leave in float. Repeatable.", "OP_OR_REGEX")
    ] = None
    external_normalization: Annotated[
        bool,
        flag(_TYPES, "Leave the inputs' normalisation to the application.", None, "--external-normalization"),
    ] = False
    rewrites: Annotated[
        bool | None, flag(_TYPES, "Replace operators that integers compute badly.", show_default="rewrites")
    ] = None
    effort: Annotated[Effort | None, flag(_BUDGET, "fast is plain min/max.", show_default="balanced")] = None
    time_limit: Annotated[
        float | None, flag(_BUDGET, "Stop tuning then, and keep the best so far. Not reproducible.", "SECONDS")
    ] = None
    output_range: Annotated[
        list[str] | None, flag(_BUDGET, "The application ignores values outside it. Repeatable.", "NAME=MIN:MAX")
    ] = None
    min_sqnr: Annotated[
        float | None, flag(_BUDGET, "Find the cheapest model with this signal-to-quantization-noise ratio.", "DB")
    ] = None
    min_agreement: Annotated[float | None, flag(_BUDGET, "... with this top-1 agreement.", "FRACTION")] = None
    max_accuracy_drop: Annotated[float | None, flag(_BUDGET, "... with at most this accuracy drop.", "FRACTION")] = None
    min_metric: Annotated[
        list[str] | None,
        flag(_BUDGET, "... with this much of a metric, such as mask_iou=0.95. Repeatable.", "NAME=VALUE"),
    ] = None
    max_metric: Annotated[list[str] | None, flag(_BUDGET, "... or with at most this much.", "NAME=VALUE")] = None
    labels: Annotated[
        str | None, flag(_BUDGET, "The classes or targets of the calibration samples.", "FILE[:COLUMN]")
    ] = None
    recipe: Annotated[Path | None, flag(_RECIPE, "Settings and rules in TOML; flags win.", "FILE")] = None
    save_recipe: Annotated[Path | None, flag(_RECIPE, "Write what this run decided.", "FILE")] = None
    no_check: Annotated[bool, flag(_DEBUG, "Do not run the result before writing it.", None, "--no-check")] = False
    enable_numeric_verify: Annotated[
        bool, flag(_DEBUG, "Write a debug model that checks each operator.", None, "--enable-numeric-verify")
    ] = False
    log_if_failed: Annotated[
        bool, flag(_DEBUG, "Make the debug model fail past the tolerance.", None, "--log-if-failed")
    ] = False
    tolerance: Annotated[
        float | None, flag(_DEBUG, "An operator's allowed error, in quantization steps.", "LSB", show_default="5")
    ] = None


@with_flags(QuantizeFlags, SourceFlags, TaskFlags, RunFlags)
def quantize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float .tflite file, or what `convert` takes.")],
    output: OutputPath,
    quiet: Quiet = False,
    **keywords: Any,
) -> None:
    """Quantize a float model, and check the result on the real interpreter."""
    from fqtool.cli.render.quantize import show_quantized, show_trials
    from fqtool.core import pipeline

    check = not keywords.pop("no_check", False)
    try:
        with progress() as advance:
            done = pipeline.quantize(model, output, check=check, on_progress=advance, **keywords)
    except BudgetError as error:
        show_trials(error.trials)
        show_error(str(error))
        raise typer.Exit(ExitCode.GATE_FAILED) from None
    show_notes(done.notes)
    show_quantized(done, output)
