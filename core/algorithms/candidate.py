"""A calibrated model is what there is to quantize; a candidate is one way to quantize it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fqtool.core.base.choices import Objective
from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.base.notes import Note, Progress, no_progress, with_progress
from fqtool.core.base.time_limit import TimeLimit
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import activations
from fqtool.core.graph.metadata import Adjustment
from fqtool.core.graph.model import Array, Graph
from fqtool.core.metrics.reference import Reference, comparable_samples
from fqtool.core.metrics.tasks.examples import Known
from fqtool.core.metrics.tasks.task import Task
from fqtool.core.planning.plan import Plan
from fqtool.core.planning.planner import make_plan
from fqtool.core.planning.recipe import Recipe
from fqtool.core.quantization.apply import Applied, apply_plan
from fqtool.core.runtime.program import Runtime


@dataclass(frozen=True)
class CalibratedModel:
    graph: Graph  # After the passes.
    observed: dict[str, TensorStats]
    samples: list[Sample]  # To tune on.
    runtime: Runtime
    on_progress: Progress = no_progress
    tasks: Sequence[Task] = ()
    held_out: list[Sample] = field(default_factory=list)  # To judge on.
    known: Known = field(default_factory=dict)  # The outputs that calibration saw.
    time_limit: TimeLimit = field(default_factory=TimeLimit)

    def reference(self, samples: Sequence[Sample], recipe: Recipe) -> Reference:
        """It scores by the loss that the recipe's objective names."""
        tasks = self.tasks if recipe.objective is Objective.TASK else ()
        return Reference(
            self.graph, comparable_samples(self.graph, samples), self.runtime, recipe.output_range, tasks, self.known
        )

    def counted_samples(self, stage: str) -> Iterator[Sample]:
        return with_progress(self.samples, stage, len(self.samples), self.on_progress)

    def limited_to(self, samples: list[Sample]) -> "CalibratedModel":
        """As if calibrated on these samples alone. A tensor that they do not reach keeps its statistics."""
        observed = tensor_stats(self.graph, activations(self.graph), samples, self.runtime)
        return replace(self, observed=self.observed | observed, samples=samples)


@dataclass(frozen=True)
class Candidate:
    """A plan, with all that it was made from. Values by tensor are stored under the tensors' keys."""

    model: CalibratedModel
    recipe: Recipe
    graph: Graph  # In float: the model's own, or an equalized copy.
    observed: dict[str, TensorStats]  # Of that graph.
    plan: Plan
    clip_all: bool = False  # Whether every tensor is clipped to its effective range.
    factors: dict[str, Array] = field(default_factory=dict)  # Of equalization, for each channel.
    ranges: dict[str, Interval] = field(default_factory=dict)  # Those that a search chose in place of min/max.
    safely_clipped: tuple[str, ...] = ()  # The tensors among them whose saturation was measured not to matter.
    notes: tuple[Note, ...] = ()

    @classmethod
    def min_max(cls, model: CalibratedModel, recipe: Recipe) -> "Candidate":
        """Min/max ranges, and weights rounded to nearest."""
        return cls(model, recipe, model.graph, model.observed, make_plan(model.graph, model.observed, recipe))

    def replanned(self, **changes: Any) -> "Candidate":
        """With these fields changed, and a new plan that follows from them. It drops any fitted weights."""
        new = replace(self, **changes)
        return replace(new, plan=make_plan(new.graph, new.observed, new.recipe, new.ranges, new.clip_all))

    def with_reasons(self, recipe: Recipe) -> "Candidate":
        """With a recipe whose rules differ only in the reasons that they give."""
        plans = make_plan(self.graph, self.observed, recipe, self.ranges, self.clip_all).operators
        return replace(self, recipe=recipe, plan=replace(self.plan, operators=plans))

    def with_notes(self, *notes: Note) -> "Candidate":
        return replace(self, notes=(*self.notes, *notes))

    def build(self) -> Applied:
        return apply_plan(self.graph, self.plan, self.recipe.runtime)

    def adjustments(self) -> dict[str, Adjustment]:
        """The tensors that differ from the source's on purpose."""
        effective = {tensor.key: bounds for tensor, bounds in self.plan.effective_ranges.items()}
        inputs = [tensor.key for each in self.graph.subgraphs for tensor in each.inputs if tensor.key in self.ranges]
        calibrated = {key: self.observed[key][:2] for key in inputs}
        return {
            key: Adjustment(
                self.factors.get(key), effective.get(key, UNBOUNDED), key in self.ranges, calibrated.get(key)
            )
            for key in self.factors | effective | self.ranges
        }
