"""`quantize`: read, rewrite, calibrate, tune, apply, check and write."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fqtool.core.algorithms.budget.criteria import HELD_OUT, Trial, labels_of_kept
from fqtool.core.algorithms.budget.search import search_budget
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.tuning import tune
from fqtool.core.base.choices import Effort, TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, write_file, writing
from fqtool.core.base.notes import Note
from fqtool.core.base.options import as_list, takes_options
from fqtool.core.calibration.pipeline import statistics_of
from fqtool.core.calibration.statistics import KEPT_SAMPLES, Statistics
from fqtool.core.data.spec import Sample
from fqtool.core.final_check import CHECKED_SAMPLES, check_outputs, check_target
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Graph
from fqtool.core.graph.reader import read_model
from fqtool.core.graph.writer import serialize
from fqtool.core.operators.targets import TARGETS
from fqtool.core.options import DEFAULT_TOLERANCE, QuantizeOptions
from fqtool.core.passes.pipeline import INTEGER_ONLY_PASSES, prepare, run_passes
from fqtool.core.planning.recipe import Recipe
from fqtool.core.planning.recipe_file import recipe_text
from fqtool.core.planning.settings import resolve_recipe
from fqtool.core.quantization.apply import Applied
from fqtool.core.quantization.numeric_verify import CUSTOM_CODE, add_numeric_verify
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.interpreter import runtime_name
from fqtool.core.runtime.program import Runtime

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


@takes_options(QuantizeOptions)
def quantize(options: QuantizeOptions) -> Quantized:
    """Quantize a float model, and write it to `output` if that is given.

    The options are those of `fqtool quantize`; one left at None takes the recipe's value, or else its default.
    Raises InputError for what cannot be used, and BudgetError for a budget that cannot be met. Neither writes a file.
    """
    source, read_notes = _read(options)
    graph, recipe, rewrite_notes = _rewrite(options, source)
    runtime = Runtime(registerers=load_libraries(options.custom_op_library), host=TARGETS[_host()])
    statistics, data_notes = _calibrate(options, source, graph, recipe, runtime)
    model = CalibratedModel(graph, statistics.tensors, statistics.samples, runtime, options.on_progress)
    model, held_out = _hold_out(model, recipe)
    candidate, trials = _tune(options, source, model, held_out, statistics, recipe)
    applied = candidate.build()
    metadata = QuantizationMetadata(candidate.adjustments(), dict(recipe.output_range), tuple(statistics.digests))
    metadata.store(applied.graph)
    content, sqnr_db, check_notes = _check(options, source, applied.graph, model, recipe)
    notes = [*read_notes, *rewrite_notes, *data_notes, *candidate.plan.notes, *applied.notes, *candidate.notes]
    precisions = {op: each.precision for op, each in candidate.plan.operators.items()}
    done = Quantized(
        model=_debug_model(options, applied, metadata) if options.enable_numeric_verify else content,
        source_bytes=source.source_bytes,
        samples=statistics.count,
        operators=dict(Counter(str(each.compute) for each in precisions.values())),
        float_operators=tuple(FloatOperator(op.key, op.label, p.reason) for op, p in precisions.items() if p.reason),
        sqnr_db=sqnr_db,
        trials=trials,
        notes=tuple(dict.fromkeys([*notes, *check_notes])),
        recipe=recipe_text(candidate.recipe),
    )
    _write(done, options.output, options.save_recipe)
    return done


def _read(options: QuantizeOptions) -> tuple[Graph, Sequence[Note]]:
    model, inputs, outputs = options.model, as_list(options.inputs), as_list(options.outputs)
    if isinstance(model, str | os.PathLike) and not str(model).endswith(".tflite"):
        from fqtool.core.conversion import convert, is_source  # Not on the path of every run.

        if is_source(model):
            converted = convert(model, inputs=inputs, outputs=outputs, on_progress=options.on_progress)
            return replace(read_model(converted.model), name=str(model)), converted.notes
    if options.inputs or options.outputs:
        raise InputError("--inputs and --outputs name tensors of a frozen GraphDef. Drop them for a .tflite model.")
    return read_model(model), ()


def _rewrite(options: QuantizeOptions, source: Graph) -> tuple[Graph, Recipe, list[Note]]:
    """The graph after the passes, and the recipe, whose rules are checked against it."""
    graph, notes = prepare(source)
    target = options.target or (None if options.recipe else _host())
    settings = vars(options) | {"target": target, "held_out": HELD_OUT if options.budget else None}
    recipe, recipe_notes = resolve_recipe(graph, options.recipe, options.keep_float, settings)
    if options.enable_numeric_verify and CUSTOM_CODE not in recipe.runtime.custom:
        raise InputError(f"--target {recipe.target} has no {CUSTOM_CODE} kernel. Drop --target for the debug model.")
    if recipe.fully_quantize:
        notes += run_passes(graph, INTEGER_ONLY_PASSES)
    return graph, recipe, recipe_notes + notes


def _host() -> TargetName:
    return TargetName.TFLITE_RUNTIME if runtime_name() == "tflite-runtime" else TargetName.LITERT


def _calibrate(
    options: QuantizeOptions, source: Graph, graph: Graph, recipe: Recipe, runtime: Runtime
) -> tuple[Statistics, list[Note]]:
    if options.calib is None:
        return Statistics(), []
    keep = _BUDGET_SAMPLES if recipe.held_out else CHECKED_SAMPLES if recipe.effort is Effort.FAST else KEPT_SAMPLES
    return statistics_of(source, graph, options.calib, options, runtime, keep, options.on_progress)


def _hold_out(model: CalibratedModel, recipe: Recipe) -> tuple[CalibratedModel, list[Sample]]:
    """The model without the recipe's held-out share of the samples, and that share."""
    if not recipe.held_out or len(model.samples) < 2:
        return model, []
    count = min(max(round(len(model.samples) * (1 - recipe.held_out)), 1), len(model.samples) - 1)
    return model.limited_to(model.samples[:count]), model.samples[count:]


def _tune(
    options: QuantizeOptions,
    source: Graph,
    model: CalibratedModel,
    held_out: list[Sample],
    statistics: Statistics,
    recipe: Recipe,
) -> tuple[Candidate, tuple[Trial, ...]]:
    if not options.budget:
        return tune(model, recipe), ()
    labels, notes = None, list[Note]()
    if options.max_accuracy_drop is not None:
        labels, notes = labels_of_kept(options.labels, options.calib, options, source, statistics)
    candidate, trials = search_budget(model, recipe, options.budget, held_out, labels)
    return candidate.with_notes(*notes), trials


def _check(
    options: QuantizeOptions, source: Graph, graph: Graph, model: CalibratedModel, recipe: Recipe
) -> tuple[bytes, dict[str, float], list[Note]]:
    """The file's content, and each output's SQNR as that very content gives it."""
    notes, content = check_target(graph, recipe, strict=options.check), serialize(graph)
    if not options.check:
        return content, {}, notes
    result = replace(graph, name=f"the quantized {source.name.removeprefix('the ')}", source=content)
    sqnr_db, warnings = check_outputs(source, result, model, recipe)
    return content, sqnr_db, notes + warnings


def _debug_model(options: QuantizeOptions, applied: Applied, metadata: QuantizationMetadata) -> bytes:
    clipped = {key for key, adjustment in metadata.adjustments.items() if adjustment.saturates}
    tolerance = DEFAULT_TOLERANCE if options.tolerance is None else options.tolerance
    if not add_numeric_verify(applied, clipped, tolerance, options.log_if_failed):
        name = applied.graph.name
        raise InputError(f"--enable-numeric-verify found no integer operator in {name}. Use static int8 or int16.")
    return serialize(applied.graph)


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
