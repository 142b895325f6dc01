"""A job is what there is to quantize; a design is one way to do it, ready to be built."""

from dataclasses import dataclass, field, replace

from fqtool.core.base.intervals import UNBOUNDED, Range
from fqtool.core.base.notes import Note, Progress, no_progress
from fqtool.core.calibration.min_max import collect
from fqtool.core.calibration.statistics import Extremes
from fqtool.core.data.spec import Sample, SampleStream
from fqtool.core.graph.metadata import Adjustment
from fqtool.core.graph.model import Array, Graph, Quantization
from fqtool.core.planning.plan import Plan
from fqtool.core.planning.planner import make_plan
from fqtool.core.planning.recipe import Recipe
from fqtool.core.quantization.apply import Applied, apply_plan
from fqtool.core.runtime.program import Runtime


@dataclass(frozen=True)
class Job:
    graph: Graph  # Prepared.
    learned: dict[str, Quantization]
    observed: dict[str, Extremes]
    samples: list[Sample]  # To tune on.
    runtime: Runtime
    on_progress: Progress = no_progress

    def limited_to(self, samples: list[Sample]) -> "Job":
        """A job that knows nothing of the other samples, not even their ranges, but where only they reach."""
        observed = collect(self.graph, SampleStream("", len(samples), iter(samples)), self.runtime, 0).tensors
        return replace(self, observed=self.observed | observed, samples=samples)


@dataclass
class Design:
    """A plan, and the float graph that it is for: the job's own, or one with rescaled channels."""

    job: Job
    recipe: Recipe
    graph: Graph
    plan: Plan
    factors: dict[str, Array] = field(default_factory=dict)
    limits: dict[str, Range] = field(default_factory=dict)  # The ranges that were chosen by error, by tensor key.
    harmless: list[str] = field(default_factory=list)  # Those of them whose saturation was measured not to matter.
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def plain(cls, job: Job, recipe: Recipe) -> "Design":
        """Minimum and maximum, and rounding to nearest."""
        return cls(job, recipe, job.graph, make_plan(job.graph, job.observed, recipe))

    def build(self) -> Applied:
        return apply_plan(self.graph, self.plan, self.job.learned, self.recipe.runtime)

    def adjustments(self) -> dict[str, Adjustment]:
        """By key, the tensors that differ from the source's on purpose."""
        visible = {tensor.key: bounds for tensor, bounds in self.plan.visible.items()}
        return {
            key: Adjustment(self.factors.get(key), visible.get(key, UNBOUNDED), key in self.limits)
            for key in self.factors | visible | self.limits
        }
