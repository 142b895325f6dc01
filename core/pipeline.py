"""`quantize`, from end to end. It sits here because every run ends by verifying what it made."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fqtool.core.algorithms.budget.criteria import HELD_OUT, Budget, Trial, labels_of_kept
from fqtool.core.algorithms.budget.search import search
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.tuning import tune
from fqtool.core.base.choices import Effort, TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, check_output, write_file, writing
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.calibration.pipeline import Calibration, statistics_of
from fqtool.core.calibration.statistics import KEPT_SAMPLES, Statistics
from fqtool.core.data.labels import Labels
from fqtool.core.data.options import DataKeywords, DataOptions
from fqtool.core.data.sources import Data
from fqtool.core.data.spec import Sample
from fqtool.core.final_check import CHECKED_SAMPLES, check_target, last_check
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Graph
from fqtool.core.graph.output_ranges import OutputRanges
from fqtool.core.graph.reader import Model, read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.targets import TARGETS
from fqtool.core.passes.pipeline import prepare
from fqtool.core.passes.powers import replace_powers
from fqtool.core.planning.recipe import Recipe
from fqtool.core.planning.recipe_file import recipe_text
from fqtool.core.planning.settings import settle_recipe
from fqtool.core.quantization.numeric_verify import CUSTOM_CODE, add_numeric_verify
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.interpreter import runtime_name
from fqtool.core.runtime.program import Runtime

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_TOLERANCE = 5.0
_LEAST_TOLERANCE = 0.1  # The NumericVerify kernel never fails under this.
_BUDGET_SAMPLES = 1024


@dataclass(frozen=True)
class FloatOperator:
    """An operator that runs in float although the model as a whole was to be integer."""

    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class Quantized:
    """A quantized model, and what is known about it."""

    model: bytes = field(repr=False)
    source_bytes: int
    samples: int
    operators: dict[str, int]  # How many compute in each type, conversions apart.
    float_operators: tuple[FloatOperator, ...]
    sqnr_db: dict[str, float]  # Of each output and distinct slice, on calibration samples. Empty if not compared.
    trials: tuple[Trial, ...]  # What the search for a budget tried.
    notes: tuple[Note, ...]
    recipe: str = field(repr=False)  # TOML that makes these bytes again from the same model and data.

    def save(self, path: PathLike) -> None:
        write_file(path, self.model)


def quantize(
    model: Model,
    output: PathLike | None = None,
    *,
    calib: Data | Calibration | None = None,
    inference_type: Any = None,
    fully_quantize: bool | None = None,
    disable_per_channel: bool | None = None,
    input_type: Any = None,
    output_type: Any = None,
    mode: str | None = None,
    weight_bits: int | None = None,
    block_size: int | None = None,
    target: str | None = None,
    keep_float: Iterable[str] | str = (),
    effort: str | None = None,
    output_range: OutputRanges | None = None,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    labels: Labels | None = None,
    max_accuracy_drop: float | None = None,
    recipe: PathLike | None = None,
    save_recipe: PathLike | None = None,
    enable_numeric_verify: bool = False,
    log_if_failed: bool = False,
    tolerance: float | None = None,
    check: bool = True,
    inputs: Iterable[str] | str | None = None,
    outputs: Iterable[str] | str | None = None,
    custom_op_library: Iterable[PathLike] = (),
    on_progress: Progress = no_progress,
    **data_options: Unpack[DataKeywords],
) -> Quantized:
    """Quantize a float model, and write it to `output` if that is given.

    The options are those of `fqtool quantize`; one left at None takes the recipe's value, or else its default.
    Raises InputError for what cannot be used, and BudgetError for a budget that cannot be met. Neither writes a file.
    """
    options, budget = DataOptions(**data_options), Budget(min_sqnr, min_agreement, max_accuracy_drop)
    _check_debug_options(enable_numeric_verify, log_if_failed, tolerance)
    _check_paths(output, save_recipe, recipe, model, calib, labels)
    notes: list[Note] = []
    source = _read_source(model, inputs, outputs, notes, on_progress)
    prepared = prepare(source)
    host = TargetName.TFLITE_RUNTIME if runtime_name() == "tflite-runtime" else TargetName.LITERT
    wanted = settle_recipe(
        prepared.graph,
        recipe,
        keep_float,
        output_range,
        notes,
        inference_type=inference_type,
        fully_quantize=fully_quantize,
        disable_per_channel=disable_per_channel,
        input_type=input_type,
        output_type=output_type,
        mode=mode,
        weight_bits=weight_bits,
        block_size=block_size,
        target=target or (None if recipe else host),
        effort=effort,
        held_out=HELD_OUT if budget else None,
    )
    if wanted.fully_quantize and (count := replace_powers(prepared.graph)):
        notes.append(Note(f"wrote {count} powers as MUL or SQRT, which have integer kernels."))
    if enable_numeric_verify and CUSTOM_CODE not in wanted.runtime.custom:
        raise InputError(
            f"--target {wanted.target} has no {CUSTOM_CODE} kernel. Make the debug model without --target."
        )
    runtime, statistics = Runtime(registerers=load_libraries(custom_op_library), host=TARGETS[host]), Statistics()
    if calib is not None:
        keep = _BUDGET_SAMPLES if wanted.held_out else CHECKED_SAMPLES if wanted.effort is Effort.FAST else KEPT_SAMPLES
        statistics = statistics_of(source, prepared.graph, calib, options, runtime, keep, notes, on_progress)
    job = CalibratedModel(
        prepared.graph, prepared.learned, statistics.tensors, statistics.samples, runtime, on_progress
    )
    job, unseen = _hold_out(job, wanted)
    trials: tuple[Trial, ...] = ()
    classes = labels_of_kept(budget, labels, calib, options, source, statistics, notes)
    if budget:
        candidate, trials = search(job, wanted, budget, unseen, classes)
    else:
        candidate = tune(job, wanted)

    applied, adjustments = candidate.build(), candidate.adjustments()
    QuantizationMetadata(adjustments, dict(wanted.output_range), tuple(statistics.digests)).store(applied.graph)
    notes += [*prepared.notes, *candidate.plan.notes, *applied.notes, *candidate.notes]
    notes += check_target(applied.graph, wanted, strict=check)
    content, sqnr_db = serialize(applied.graph), {}
    if check:
        result = replace(applied.graph, name=f"the quantized {source.name.removeprefix('the ')}", source=content)
        sqnr_db = last_check(source, result, job, wanted, notes)
    if enable_numeric_verify:
        clipped = {key for key, adjustment in adjustments.items() if adjustment.saturates}
        if not add_numeric_verify(
            applied, clipped, DEFAULT_TOLERANCE if tolerance is None else tolerance, log_if_failed
        ):
            raise InputError(
                f"--enable-numeric-verify found no integer operator in {source.name}. Use static int8 or int16."
            )
        content = serialize(applied.graph)
    done = Quantized(
        model=content,
        source_bytes=source.source.stat().st_size if isinstance(source.source, Path) else len(source.source or b""),
        samples=statistics.count,
        operators=dict(Counter(str(op_plan.precision.compute) for op_plan in candidate.plan.operators.values())),
        float_operators=_float_operators(candidate),
        sqnr_db=sqnr_db,
        trials=trials,
        notes=tuple(dict.fromkeys(notes)),
        recipe=recipe_text(candidate.recipe),
    )
    _write(done, output, save_recipe)
    return done


def _check_debug_options(enabled: bool, log_if_failed: bool, tolerance: float | None) -> None:
    if not enabled and (log_if_failed or tolerance is not None):
        raise InputError("--log-if-failed and --tolerance shape the debug model. Add --enable-numeric-verify.")
    if tolerance is not None and not (_LEAST_TOLERANCE if log_if_failed else 0) <= tolerance < math.inf:
        raise InputError(
            f"--tolerance is {tolerance}, which the interpreter never checks. Give {_LEAST_TOLERANCE} or more."
        )


def _check_paths(
    output: PathLike | None, save_recipe: PathLike | None, recipe: PathLike | None, *inputs: object
) -> None:
    if output is not None:
        check_output(output, recipe, *inputs)
    if save_recipe is not None:
        check_output(save_recipe, *inputs)
        if output is not None and os.path.realpath(output) == os.path.realpath(save_recipe):
            raise InputError(f"{output} is named for both the model and the recipe. Give each its own path.")


def _read_source(model: Model, inputs: Any, outputs: Any, notes: list[Note], on_progress: Progress) -> Graph:
    if isinstance(model, str | os.PathLike) and not str(model).endswith(".tflite"):
        from fqtool.core.conversion import convert, is_source  # Not on the path of every run.

        if is_source(model):
            converted = convert(model, inputs=inputs, outputs=outputs, on_progress=on_progress)
            notes += converted.notes
            return replace(read_model(converted.model), name=str(model))
    if inputs or outputs:
        raise InputError("--inputs and --outputs pick the ends of a frozen GraphDef. Drop them for a .tflite model.")
    return read_model(model)


def _hold_out(job: CalibratedModel, recipe: Recipe) -> tuple[CalibratedModel, list[Sample]]:
    """The job without the recipe's share of the samples, and that share."""
    if not recipe.held_out or len(job.samples) < 2:
        return job, []
    count = min(max(round(len(job.samples) * (1 - recipe.held_out)), 1), len(job.samples) - 1)
    return job.limited_to(job.samples[:count]), job.samples[count:]


def _float_operators(candidate: Candidate) -> tuple[FloatOperator, ...]:
    steps = candidate.plan.operators.items()
    return tuple(
        FloatOperator(op.key, op.label, op_plan.precision.reason) for op, op_plan in steps if op_plan.precision.reason
    )


def _write(done: Quantized, output: PathLike | None, save_recipe: PathLike | None) -> None:
    if output is None:
        if save_recipe is not None:
            write_file(save_recipe, done.recipe)
        return
    with writing(output) as file:
        file.write(done.model)
        file.flush()
        if save_recipe is not None:  # Inside, so that if either cannot be written, both stay as they were.
            write_file(save_recipe, done.recipe)
