"""What an algorithm is, and what it may ask about the model."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from fqtool.core.algorithms.analysis.sensitivity import sensitivities
from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.calibration.channels import ChannelObserver, ChannelStats
from fqtool.core.calibration.observer import observe
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import Links, activations
from fqtool.core.graph.model import Array, Graph, Operator
from fqtool.core.metrics.reference import Reference
from fqtool.core.metrics.score import Losses, Score
from fqtool.core.operators.roles import constant_weights, sharing_layers, weights_of
from fqtool.core.planning.plan import Plan
from fqtool.core.planning.recipe import Recipe

_FEWEST_SAMPLES = 24  # However large the model.
_SCREENING_WORK = 1e8
_VALUES_PER_OPERATOR = 2000  # Calling a kernel takes as long as computing about so many values.
_VALUES_PER_PRODUCT = 1 / 200


class Context:
    """Measurements of one calibrated model. Each is made when an algorithm first needs it, and then shared."""

    def __init__(self, model: CalibratedModel, recipe: Recipe, reference: Reference) -> None:
        self.model, self._recipe, self.reference = model, recipe, reference
        self.work = work_of(model.graph) * len(model.samples)  # Of one run over the samples.
        self._losses: WeakKeyDictionary[Plan, Losses] = WeakKeyDictionary()

    def channel_stats(self, candidate: Candidate) -> dict[str, ChannelStats]:
        """Of each activation of the candidate's graph, by key."""
        stats = self._channel_stats
        return stats | {key: stats[key].scaled(factors) for key, factors in candidate.factors.items()}

    def sensitivity(self, candidate: Candidate) -> dict[str, Array]:
        """How much noise in each channel of each activation reaches the outputs, by key."""
        found = self._sensitivity
        return found | {key: found[key] / np.square(factors) for key, factors in candidate.factors.items()}

    def score(self, candidate: Candidate) -> Score:
        return Score.of(self.losses(candidate))

    def losses(self, candidate: Candidate) -> Losses:
        if candidate.plan not in self._losses:
            self._losses[candidate.plan] = self.reference.errors(candidate.build().graph)
        return self._losses[candidate.plan]

    @cached_property
    def screening(self) -> Reference:
        """With fewer samples if the model is large, to rank choices of which the best are then measured on all."""
        return self.reference.first(len(affordable(self.model.graph, self.reference.samples, _SCREENING_WORK)))

    @cached_property
    def frozen(self) -> set[str]:
        """The keys of what training or the recipe fixed, and of shared weights, which must stay equal."""
        graph, links = self.model.graph, Links(self.model.graph)
        labels = {tensor: op.label for tensor, op in links.producer.items()}
        fixed = [tensor for tensor in activations(graph) if self._recipe.fixed_range(labels.get(tensor), tensor)]
        return {*graph.learned, *(tensor.key for tensor in (*fixed, *weights_of(self.sharing)))}

    @cached_property
    def sharing(self) -> list[list[Operator]]:
        return sharing_layers(self.model.graph)

    @cached_property
    def _channel_stats(self) -> dict[str, ChannelStats]:
        observer = ChannelObserver(activations(self.model.graph))
        observe(self.model.graph, self.model.counted_samples("Measuring channels"), self.model.runtime, observer)
        return observer.stats()

    @cached_property
    def _sensitivity(self) -> dict[str, Array]:
        graph, recipe = self.model.graph, self._recipe
        fixed = {t.key: r for op in graph.operators() for t in op.outputs if (r := recipe.fixed_range(op.label, t))}
        return sensitivities(graph, self._channel_stats, {**recipe.output_range, **fixed})


class Algorithm(Protocol):
    """A frozen dataclass of settings, with one method."""

    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        """A new candidate, or the given one if there is nothing to do. The caller judges the result."""


def work_of(graph: Graph) -> float:
    """The cost of one sample, counted in values so that results never depend on a clock."""
    work = float(sum(math.prod(tensor.shape) + _VALUES_PER_OPERATOR for tensor in activations(graph)))
    for op in graph.operators():
        if (found := constant_weights(op)) and found[0].data is not None and op.outputs[0].shape:
            work += math.prod(found[1].shape) * (math.prod(op.outputs[0].shape[:-1]) + 20) * _VALUES_PER_PRODUCT
    return work


def affordable(graph: Graph, samples: Sequence[Sample], work: float) -> list[Sample]:
    return list(samples[: max(int(work / (work_of(graph) + 1)), _FEWEST_SAMPLES)])
