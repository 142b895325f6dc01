"""`quantize`: read, rewrite, calibrate, tune, apply, check and write."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from fqtool.core.algorithms.budget.criteria import HELD_OUT, Trial
from fqtool.core.algorithms.budget.kept_labels import KeptLabels
from fqtool.core.algorithms.budget.search import search_budget
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.external_normalization import externalize
from fqtool.core.algorithms.float_ends import with_float_ends
from fqtool.core.algorithms.implied_ranges import with_implied_ranges
from fqtool.core.algorithms.integer_forms import with_integer_forms
from fqtool.core.algorithms.tuning import Tuner
from fqtool.core.algorithms.wide_norms import with_wide_norms
from fqtool.core.base.choices import Effort, Mode, Objective, TargetName
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, write_files
from fqtool.core.base.notes import Note
from fqtool.core.base.options import as_list, takes_options
from fqtool.core.base.time_limit import TimeLimit
from fqtool.core.calibration.pipeline import statistics_of
from fqtool.core.calibration.statistics import KEPT_SAMPLES, Statistics
from fqtool.core.data.sources import Data
from fqtool.core.final_check import CHECKED_SAMPLES, Figures, TaskResult, check_outputs, check_target
from fqtool.core.graph.detection_postprocess import state_shapes
from fqtool.core.graph.metadata import QuantizationMetadata
from fqtool.core.graph.model import Graph, Tensor
from fqtool.core.graph.normalization import Normalization, normalization_text
from fqtool.core.graph.signatures import calls
from fqtool.core.graph.stripping import strip_names
from fqtool.core.graph.value_graph import ValueGraph
from fqtool.core.graph.writer import serialize
from fqtool.core.metrics.custom import load_metrics
from fqtool.core.metrics.requirements import requirements
from fqtool.core.metrics.tasks.examples import Examples
from fqtool.core.metrics.tasks.inference import infer_tasks
from fqtool.core.metrics.tasks.task import Answers, Task
from fqtool.core.metrics.truth import read_truth
from fqtool.core.operators.roles import constant_weights, hybrid_matrices
from fqtool.core.operators.targets import TARGETS
from fqtool.core.options import DEFAULT_TOLERANCE, QuantizeOptions
from fqtool.core.passes.composites import COMPOSITE
from fqtool.core.passes.pipeline import prepare
from fqtool.core.planning.default_mode import DYNAMIC_NOTE, prefers_dynamic
from fqtool.core.planning.learned_weights import with_learned_bits
from fqtool.core.planning.recipe import LayerType, Recipe
from fqtool.core.planning.recipe_file import names_setting, read_recipe, recipe_text
from fqtool.core.planning.settings import given_settings, resolve_recipe
from fqtool.core.quantization.apply import Applied
from fqtool.core.quantization.numeric_verify import CUSTOM_CODE, add_numeric_verify
from fqtool.core.runtime.custom import load_libraries
from fqtool.core.runtime.delegation import Delegation, delegation_notes, find_delegation
from fqtool.core.runtime.interpreter import host_target
from fqtool.core.runtime.program import Runtime
from fqtool.core.source import read_source

_BUDGET_SAMPLES = 1024
_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.2, 4, 32  # Without a budget.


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
    sqnr_db: dict[str, float]  # Of each output and distinct slice. Empty if not compared.
    trials: tuple[Trial, ...]  # What the search for a budget tried.
    notes: tuple[Note, ...]
    recipe: str = field(repr=False)  # TOML that makes these bytes again from the same model and data.
    tasks: tuple[TaskResult, ...] = ()
    checked_samples: int = 0  # How many of the calibration samples gave `sqnr_db` and the tasks' metrics,
    held_out: bool = False  # and whether tuning was kept from seeing them.
    normalizations: tuple[Normalization, ...] = ()  # What the application must apply, with `external_normalization`.
    weights: dict[str, int] = field(default_factory=dict)  # How many layers store their weights in each type.
    delegation: Delegation | None = None  # None if the target has no delegate, or without `check`.

    def save(self, path: PathLike) -> None:
        """With `normalizations`, their constants go into a file beside the model."""
        _write(self, path, None)


@takes_options(QuantizeOptions)
def quantize(options: QuantizeOptions) -> Quantized:
    """Quantize a float model, and write it to `output` if that is given.

    The options are those of `fqtool quantize`; one left at None takes the recipe's value, or else its default.
    Raises InputError for what cannot be used, and BudgetError for a budget that cannot be met. Neither writes a file.
    """
    time_limit = TimeLimit(options.time_limit)
    source, read_notes = read_source(options.model, options.inputs, options.outputs, options.on_progress)
    graph, recipe, rewrite_notes = _rewrite(options, source)
    custom = load_metrics(options.metric)
    required = requirements(options.min_metric, options.max_metric, custom, graph)
    runtime = Runtime(registerers=load_libraries(options.custom_op_library), host=TARGETS[host_target()])
    statistics, data_notes = _calibrate(options, source, graph, recipe, runtime)
    statistics, normalizations, input_notes = (
        externalize(graph, statistics, runtime)
        if recipe.external_normalization
        else (statistics, [], _stale_constants(options.output))
    )
    tasks, labels, label_notes = _tasks_and_labels(options, graph, recipe, runtime, statistics)
    model = CalibratedModel(
        graph,
        statistics.tensors,
        statistics.samples,
        runtime,
        options.on_progress,
        tasks,
        known=statistics.results,
        time_limit=time_limit,
    )
    model, form_notes = with_integer_forms(model, recipe)
    recipe, norm_notes = with_wide_norms(model.graph, recipe)
    model = _hold_out(model, recipe)
    recipe, range_notes = with_implied_ranges(model, recipe)
    if options.has_budget:
        budget = replace(options.budget, requirements=required, custom=custom)
        candidate, trials = search_budget(model, recipe, budget, labels)
    else:
        with _with_warnings(read_notes):
            candidate, trials = _tune(model, recipe), ()
    applied = candidate.build()
    metadata = _metadata(candidate, statistics, normalizations)
    metadata.store(applied.graph)
    target_notes = check_target(applied.graph, recipe, strict=options.check)
    content = serialize(strip_names(applied.graph, source) if recipe.strip_names else applied.graph)
    figures, check_notes, delegation = Figures(), list[Note](), None
    if options.check:  # On the very bytes that are written.
        options.on_progress("Checking", 0, None)
        result = replace(applied.graph, name=f"the quantized {source.name.removeprefix('the ')}", source=content)
        figures, check_notes = check_outputs(graph if normalizations else source, result, model, recipe, custom, labels)
        delegation = find_delegation(result, runtime) if recipe.runtime.delegate else None
    notes = [*read_notes, *rewrite_notes, *form_notes, *norm_notes, *data_notes, *label_notes, *range_notes]
    notes += [
        *candidate.plan.notes,
        *input_notes,
        *applied.notes,
        *candidate.notes,
        *time_limit.notes(),
        *target_notes,
        *check_notes,
        *delegation_notes(delegation),
    ]
    precisions = {op: each.precision for op, each in candidate.plan.operators.items()}
    done = Quantized(
        model=_debug_model(options, applied, metadata) if options.enable_numeric_verify else content,
        source_bytes=source.source_bytes,
        samples=statistics.count,
        operators=dict(Counter(str(each.compute) for each in precisions.values())),
        float_operators=tuple(FloatOperator(op.key, op.label, p.reason) for op, p in precisions.items() if p.reason),
        sqnr_db=figures.sqnr_db,
        trials=trials,
        notes=tuple(dict.fromkeys(notes)),
        recipe=recipe_text(candidate.recipe),
        tasks=figures.tasks,
        checked_samples=figures.samples,
        held_out=figures.is_held_out,
        normalizations=tuple(normalizations),
        weights=_weight_types(applied),
        delegation=delegation,
    )
    _write(done, options.output, options.save_recipe)
    return done


@contextmanager
def _with_warnings(notes: Iterable[Note]) -> Iterator[None]:
    """The converter's may name an error's cause, such as a model that has learned no ranges."""
    try:
        yield
    except InputError as error:
        raise InputError("\n  ".join([str(error), *(note.text for note in notes if note.warning)])) from None


def _rewrite(options: QuantizeOptions, source: Graph) -> tuple[Graph, Recipe, list[Note]]:
    """The graph after the passes, and the recipe, whose rules are checked against it."""
    stored = Recipe() if options.recipe is None else read_recipe(options.recipe)
    target = options.target or (None if options.recipe else host_target())
    settings = vars(options) | {"target": target, "held_out": HELD_OUT if options.has_budget else None}
    settings = given_settings(settings | {"objective": None if options.min_sqnr is None else Objective.SQNR})
    wanted = replace(stored, **settings)
    named = {name.upper() for name in (*as_list(options.keep_float), *(rule.op for rule in stored.rules)) if name}
    inline = wanted.computes_in_integers and wanted.rewrite_set > 1 and COMPOSITE not in named
    graph, notes = prepare(source, rewrites=wanted.rewrites, inline=inline)
    if not wanted.runtime.resizes_tensors:
        state_shapes(graph)
    is_named = options.mode or options.inference_type or names_setting(options.recipe, "mode", "inference-type")
    if not is_named and not options.enable_numeric_verify and prefers_dynamic(graph, wanted):
        graph, recipe, notes = _rewrite(replace(options, mode=Mode.DYNAMIC), source)
        return graph, recipe, [DYNAMIC_NOTE, *notes]
    recipe, recipe_notes = resolve_recipe(graph, stored, options.recipe, options.keep_float, settings)
    if options.weight_bits is None and not names_setting(options.recipe, "weight-bits"):
        recipe, bits_notes = with_learned_bits(graph, recipe)
        notes += bits_notes
    if options.enable_numeric_verify and CUSTOM_CODE not in recipe.runtime.custom:
        raise InputError(f"--target {recipe.target} has no {CUSTOM_CODE} kernel. Drop --target for the debug model.")
    if options.enable_numeric_verify and recipe.strip_names:
        raise InputError("the debug model reports its errors by the tensors' names. Drop --strip-names for it.")
    if recipe.external_normalization and options.output is not None:
        options.check_beside(normalization_path(options.output))
    return graph, recipe, recipe_notes + notes


def _calibrate(
    options: QuantizeOptions, source: Graph, graph: Graph, recipe: Recipe, runtime: Runtime
) -> tuple[Statistics, list[Note]]:
    if options.calib is None:
        return Statistics(), []
    only_checks = recipe.effort is Effort.FAST and not recipe.external_normalization
    keep = _BUDGET_SAMPLES if recipe.held_out else CHECKED_SAMPLES if only_checks else KEPT_SAMPLES
    return statistics_of(source, graph, options.calib, options, runtime, keep, options.on_progress)


def _tasks_and_labels(
    options: QuantizeOptions, graph: Graph, recipe: Recipe, runtime: Runtime, statistics: Statistics
) -> tuple[list[Task], KeptLabels | None, list[Note]]:
    needs_classes, is_labelled = options.max_accuracy_drop is not None, options.labels is not None
    is_stream = bool(statistics.positions) and len(calls(graph)) == 1
    if (needs_classes or is_labelled) and not is_stream:
        flag = "--max-accuracy-drop" if needs_classes else "--labels"
        raise InputError(f"{flag} needs labelled samples as --calib, for a model with one signature.")
    if not statistics.samples:
        return [], None, []
    examples = Examples(graph, statistics.samples, runtime, recipe.output_range, statistics.results)
    tasks = infer_tasks(examples, recipe.task)
    if not (is_stream and (needs_classes or options.metric or options.min_metric or options.max_metric)):
        return tasks, None, []
    data, has_metric = cast(Data, options.calib), bool(options.metric)
    truth, notes = read_truth(
        examples, tasks, options.labels, data, options, needs_classes=needs_classes, has_custom_metric=has_metric
    )
    if truth is None:
        return tasks, None, notes
    first = Answers(examples.samples[0].values, examples.results[0], examples.results[0])
    return tasks, KeptLabels(truth, statistics, max(truth.task.labels_for(first), 1)), notes


def _hold_out(model: CalibratedModel, recipe: Recipe) -> CalibratedModel:
    """Keep the last samples from tuning. A budget's share is also kept from the ranges, so it judges those too."""
    samples = model.samples
    if recipe.held_out and len(samples) > 1:
        count = min(max(round(len(samples) * (1 - recipe.held_out)), 1), len(samples) - 1)
        return replace(model.limited_to(samples[:count]), held_out=samples[count:])
    count = min(int(len(samples) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    if recipe.effort is Effort.FAST or count < _FEWEST_HELD_OUT:
        return model
    return replace(model, samples=samples[:-count], held_out=samples[-count:])


def _tune(model: CalibratedModel, recipe: Recipe) -> Candidate:
    tuner = Tuner(model, recipe)
    tuned = tuner.tune(recipe)
    # A budget's recipe has rules for the ends already.
    return tuned if recipe.effort is Effort.FAST or recipe.held_out else with_float_ends(tuner, tuned)


def _weight_types(applied: Applied) -> dict[str, int]:
    values, types = ValueGraph(applied.graph), Counter[str]()
    for old, new in applied.quantized_ops.items():
        found = constant_weights(old)
        for position in [found[0].input] if found else [position for position, _ in hybrid_matrices(old)[:1]]:
            types[str(values.root(cast(Tensor, new.inputs[position])).dtype)] += 1
    return dict(types.most_common())


def _metadata(candidate: Candidate, statistics: Statistics, moved: list[Normalization]) -> QuantizationMetadata:
    recipe = candidate.recipe
    settings = {"effort": str(recipe.effort)}
    settings |= {"fully-quantize": "true"} if recipe.fully_quantize else {}
    settings |= {} if recipe.target is TargetName.LITERT else {"target": str(recipe.target)}
    settings |= {"default-form": "true"} if recipe.delegate and not any(rule.type for rule in recipe.rules) else {}
    settings |= {} if recipe.rewrites else {"no-rewrites": "true"}
    has_float_ends = any(rule.reason and rule.type is LayerType.FLOAT32 for rule in recipe.rules)
    settings |= {"float-ends": "true"} if has_float_ends and not recipe.held_out else {}
    ranges, digests = dict(recipe.output_range), tuple(statistics.digests)
    return QuantizationMetadata(candidate.adjustments(), ranges, digests, recipe.task, tuple(moved), settings)


def _debug_model(options: QuantizeOptions, applied: Applied, metadata: QuantizationMetadata) -> bytes:
    clipped = {key for key, adjustment in metadata.adjustments.items() if adjustment.saturates}
    tolerance = DEFAULT_TOLERANCE if options.tolerance is None else options.tolerance
    if not add_numeric_verify(applied, clipped, tolerance, options.log_if_failed):
        name = applied.graph.name
        raise InputError(f"--enable-numeric-verify found no integer operator in {name}. Use static int8 or int16.")
    return serialize(applied.graph)


def _write(done: Quantized, output: PathLike | None, save_recipe: PathLike | None) -> None:
    files: list[tuple[PathLike | None, bytes | str]] = [(output, done.model), (save_recipe, done.recipe)]
    if output is not None and done.normalizations:
        files.append((normalization_path(output), normalization_text(done.normalizations)))
    write_files({path: content for path, content in files if path is not None})


def _stale_constants(output: PathLike | None) -> list[Note]:
    if output is None or not Path(output).name or not (path := normalization_path(output)).is_file():
        return []
    return [Note(f"{path} is from another run: this model takes raw features. Delete that file.", warning=True)]


def normalization_path(output: PathLike) -> Path:
    return Path(output).with_suffix(".normalization.json")
