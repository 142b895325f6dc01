"""A job is what there is to quantize; a design is one way to do it, ready to be built."""

from dataclasses import dataclass, field, replace

from fqtool.core.base.intervals import UNBOUNDED, Interval
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.calibration.min_max import collect
from fqtool.core.calibration.statistics import TensorStats
from fqtool.core.data.spec import Sample, SampleStream
from fqtool.core.graph.metadata import Adjustment
from fqtool.core.graph.model import Array, Graph, Quantization
from fqtool.core.planning.plan import Plan
from fqtool.core.planning.planner import make_plan
from fqtool.core.planning.recipe import Recipe
from fqtool.core.quantization.apply import Applied, apply_plan
from fqtool.core.runtime.program import Runtime


@dataclass(frozen=True)
class CalibratedModel:
    graph: Graph  # Prepared.
    learned: dict[str, Quantization]
    observed: dict[str, TensorStats]
    samples: list[Sample]  # To tune on.
    runtime: Runtime
    on_progress: Progress = no_progress

    def limited_to(self, samples: list[Sample]) -> "CalibratedModel":
        """A job that knows nothing of the other samples, not even their ranges, but where only they reach."""
        observed = collect(self.graph, SampleStream("", len(samples), iter(samples)), self.runtime, 0).tensors
        return replace(self, observed=self.observed | observed, samples=samples)


@dataclass
class Candidate:
    """A plan, and the float graph that it is for: the job's own, or one with rescaled channels."""

    model: CalibratedModel
    recipe: Recipe
    graph: Graph
    plan: Plan
    factors: dict[str, Array] = field(default_factory=dict)
    limits: dict[str, Interval] = field(default_factory=dict)  # The ranges that were chosen by error, by tensor key.
    harmless: list[str] = field(default_factory=list)  # Those of them whose saturation was measured not to matter.
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def plain(cls, model: CalibratedModel, recipe: Recipe) -> "Candidate":
        """Minimum and maximum, and rounding to nearest."""
        return cls(model, recipe, model.graph, make_plan(model.graph, model.observed, recipe))

    def build(self) -> Applied:
        return apply_plan(self.graph, self.plan, self.model.learned, self.recipe.runtime)

    def adjustments(self) -> dict[str, Adjustment]:
        """By key, the tensors that differ from the source's on purpose."""
        effective_range = {tensor.key: bounds for tensor, bounds in self.plan.effective_ranges.items()}
        return {
            key: Adjustment(self.factors.get(key), effective_range.get(key, UNBOUNDED), key in self.limits)
            for key in self.factors | effective_range | self.limits
        }
