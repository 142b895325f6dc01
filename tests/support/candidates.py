"""Build the inputs of an algorithm without running `quantize`."""

from fqtool.core.algorithms.candidate import CalibratedModel, Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import activations
from fqtool.core.metrics.reference import Reference
from fqtool.core.planning.recipe import Recipe
from fqtool.core.runtime.program import Runtime


def calibrated(graph, values):
    samples, runtime = [Sample(0, (each,)) for each in values], Runtime()
    return CalibratedModel(graph, tensor_stats(graph, activations(graph), samples, runtime), samples, runtime)


def min_max_candidate(graph, values, **settings):
    model, recipe = calibrated(graph, values), Recipe(**settings)
    return Candidate.min_max(model, recipe), Context(model, recipe, Reference(graph, model.samples, model.runtime, {}))
