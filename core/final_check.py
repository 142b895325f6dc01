"""Before a model is written: does it load, on its target too, and does it still resemble its source?"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fqtool.core.algorithms.budget.kept_labels import KeptLabels
from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.base.choices import Effort
from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.graph.model import Graph
from fqtool.core.metrics.catalog import metric_text
from fqtool.core.metrics.custom import CustomMetric
from fqtool.core.metrics.error import decibels
from fqtool.core.metrics.evaluation import Evaluation
from fqtool.core.metrics.reference import Reference, comparable_samples
from fqtool.core.metrics.tasks.anchors import RawAnchors
from fqtool.core.metrics.tasks.task import POOR_DB
from fqtool.core.operators.compatibility import cpu_fallbacks, obstacles, unregistered, vendor_obstacles
from fqtool.core.operators.ports import port_cautions
from fqtool.core.planning.recipe import Recipe
from fqtool.core.runtime.pieces import needs_pieces
from fqtool.core.runtime.program import Program, Runtime, RuntimeRefusalError

CHECKED_SAMPLES = 32
_MOST_HELD_OUT = 64
_CHECKED_BYTES = 4 << 20  # Of inputs: a large input means a slow model, and many values in each sample.
_STRETCH = 25.0  # An output's range over that of its middle half. It is about 7 for normal values.


@dataclass(frozen=True)
class TaskResult:
    """How some outputs are read, and how the quantized model does at that."""

    outputs: tuple[str, ...]
    task: str
    reason: str  # What the task was inferred from.
    metrics: dict[str, float]  # The main one first.


@dataclass(frozen=True)
class Figures:
    sqnr_db: dict[str, float] = field(default_factory=dict)
    tasks: tuple[TaskResult, ...] = ()
    samples: int = 0
    is_held_out: bool = False


def check_target(graph: Graph, recipe: Recipe, *, strict: bool) -> list[Note]:
    found = obstacles(graph, recipe.runtime)
    if found and strict:
        lines = [f"{graph.name} would not run on --target {recipe.target}:", *(f"  {each}" for each in found[:12])]
        raise InputError("\n".join([*lines, "Choose another target, or write it all the same with --no-check."]))
    found += [*cpu_fallbacks(graph, recipe.runtime), *vendor_obstacles(graph, recipe.runtime)]
    if recipe.runtime.memory:  # A microcontroller lacks some custom operators that this machine has.
        found += unregistered(graph, recipe.runtime)
    notes = [Note(f"on {recipe.target}: {each}", warning=True) for each in found]
    return notes + [Note(f"{each}.", warning=True) for each in port_cautions(graph, recipe.runtime)]


def check_outputs(
    source: Graph,
    result: Graph,
    model: CalibratedModel,
    recipe: Recipe,
    custom: Sequence[CustomMetric] = (),
    labels: KeptLabels | None = None,
) -> tuple[Figures, list[Note]]:
    """Measure the result on the held-out samples, or else on a few others. Raises if it does not load or run."""
    if not model.samples:
        return Figures(), [_check_loading(source, result, model.runtime)]
    size = sum(value.nbytes for value in model.samples[0].values)
    samples = (
        model.held_out[:_MOST_HELD_OUT] or model.samples[: min(max(_CHECKED_BYTES // max(size, 1), 4), CHECKED_SAMPLES)]
    )
    samples = comparable_samples(source, samples)
    if needs_pieces(source, with_activations=False):
        source = source.copy()  # The file itself would be loaded whole.
    try:
        reference = Reference(source, samples, model.runtime, recipe.output_range, model.tasks)
    except RuntimeRefusalError:  # The runtime has no kernel for some forms of FAKE_QUANT.
        reference = Reference(model.graph, samples, model.runtime, recipe.output_range, model.tasks)
    outputs = reference.run(result)
    sqnr_db = {name: decibels(1, share) for name, share in reference.plain().noise(outputs).items()}
    evaluation = reference.evaluate(outputs, custom, labels.of(samples) if labels else None)
    tasks = tuple(
        TaskResult(
            tuple(each.name for each in task.outputs), str(task.kind), task.reason, evaluation.metrics[task.output]
        )
        for task in evaluation.tasks
        if task.output in evaluation.metrics
    )
    notes = [*_ruined(evaluation, sqnr_db), *_suggest_output_ranges(model, recipe, reference)]
    return Figures(sqnr_db, tasks, len(samples), bool(model.held_out)), notes


def _ruined(evaluation: Evaluation, sqnr_db: dict[str, float]) -> Iterator[Note]:
    """What `verify` would fail by default."""
    advice = "Run `fqtool verify` for the cause, or set a budget with --min-sqnr or --min-metric."
    for task in evaluation.tasks:
        name, is_numeric = task.output.name, task.keeps_sqnr and task.output.spec.is_real
        own = {part: db for part, db in sqnr_db.items() if is_numeric and (part == name or part.startswith(f"{name}["))}
        faults = [(part, f"its SQNR is {db:.1f} dB") for part, db in own.items() if db < POOR_DB]
        failed = [each for each in evaluation.default_checks(task) if not each.passed]
        # Among so few samples, one that is wrong says little.
        failed = [each for each in failed if (each.limit.metric, each.measured) != ("wrong_samples", 1)]
        figures = [metric_text(each.limit.metric, each.measured or 0) for each in failed]
        for part, fault in faults or [(name, ", ".join(figures))] * bool(figures):
            yield Note(f'output "{part}" is probably RUINED: {fault}. {advice}', warning=True)


def _check_loading(source: Graph, result: Graph, runtime: Runtime) -> Note:
    try:
        Program(result, runtime).start()
    except RuntimeRefusalError as refusal:
        try:
            Program(source, runtime).start()
        except RuntimeRefusalError:
            return Note(f"the result was not checked, since the source does not load either: {refusal.reason}", True)
        raise
    return Note("the result loads. With no samples from --calib, it was not compared with its source.")


def _suggest_output_ranges(model: CalibratedModel, recipe: Recipe, reference: Reference) -> Iterator[Note]:
    """Where a few values stretch an output's range, only the application knows whether they matter."""
    for task in model.tasks:
        tensor, seen = task.output.tensor, model.observed.get(task.output.key)
        if isinstance(task, RawAnchors) and recipe.effort is Effort.FAST and not task.is_declared:
            yield Note(f'"{tensor.name}" looks like a detector\'s scores. Add --task detection for a finer scale.')
        if not seen or not task.keeps_sqnr or tensor.key in recipe.output_range:
            continue
        values = np.concatenate([np.empty(0, np.float32), *map(np.ravel, reference.values(task.output))])
        if values.size >= 256:
            low, high = np.percentile(np.nan_to_num(values).astype(np.float64), [25, 75])
            stretched = seen.high - seen.low > _STRETCH * (high - low) > 0 and not 0 <= seen.low <= seen.high <= 1
            if stretched and recipe.computes_in_integers:
                flag = shlex.quote(f"{tensor.name}=MIN:MAX")
                yield Note(
                    f'a few values stretch output "{tensor.name}" to [{seen.low:.4g}, {seen.high:.4g}], '
                    f"while half lie in [{low:.3g}, {high:.3g}]. "
                    f"If the application has no use for them, add --output-range {flag}."
                )
