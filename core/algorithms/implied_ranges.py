"""Ranges that follow from how the application feeds and reads the model. Each becomes a rule of the recipe."""

from collections.abc import Iterator

from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.base.choices import Effort, Objective
from fqtool.core.base.intervals import Interval
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import FLOAT32, UINT8
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Tensor
from fqtool.core.graph.pixels import normalised_inputs, pixel_range
from fqtool.core.metrics.tasks.examples import FloatModel, Values
from fqtool.core.planning.recipe import Recipe, Rule

_Implied = tuple[Tensor, Interval, str]


def with_implied_ranges(model: CalibratedModel, recipe: Recipe) -> tuple[Recipe, list[Note]]:
    """A range that training, a rule or --output-range gives to the same tensor wins."""
    if not recipe.computes_in_integers:
        return recipe, []
    links, notes = Links(model.graph), []
    for tensor, interval, why in (*_pixel_ranges(model, recipe), *_task_ranges(model, recipe)):
        producer = links.producer.get(tensor)
        neighbours = [*filter(None, [producer]), *(op for op, _ in links.consumers(tensor))]
        label = producer.label if producer else None
        is_given = tensor.key in recipe.output_range or recipe.fixed_range(label, tensor)
        if not is_given and not any(op.kind in ("QUANTIZE", "DEQUANTIZE") for op in neighbours):
            low, high = (float(f"{end:.6g}") for end in interval)
            recipe = recipe.with_rules(Rule(tensors=frozenset({tensor.key}), range=(low, high)))
            notes.append(Note(f'"{tensor.name}" holds {low:.3g} to {high:.3g}: {why}.'))
    return recipe, notes


def _pixel_ranges(model: CalibratedModel, recipe: Recipe) -> Iterator[_Implied]:
    for tensor, stated in normalised_inputs(model.graph):
        if tensor.dtype is FLOAT32 and recipe.port_type(recipe.input_type) is UINT8 and (found := pixel_range(stated)):
            yield tensor, found, "the metadata's normalisation gives that for raw pixels"


def _task_ranges(model: CalibratedModel, recipe: Recipe) -> Iterator[_Implied]:
    def values(entry: int) -> Iterator[Values]:
        yield from FloatModel(model.graph, model.runtime).values([s for s in model.samples if s.entry == entry])

    for task in model.tasks if recipe.objective is Objective.TASK else ():
        if task.is_declared or recipe.effort is not Effort.FAST:
            for output, interval in task.ranges(values(task.output.entry)).items():
                yield (
                    output.tensor,
                    interval,
                    f"{task.kind} reads no more of it. --task regression keeps all its values",
                )
