"""Hold a rewritten float graph to its original on the real interpreter."""

import numpy as np

from fqtool.core.algorithms.candidate import CalibratedModel
from fqtool.core.algorithms.integer_forms import with_integer_forms
from fqtool.core.calibration.min_max import tensor_stats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.links import activations
from fqtool.core.graph.writer import serialize
from fqtool.core.planning.recipe import Recipe
from fqtool.core.runtime.program import Runtime
from support.oracle import interpret


def assert_equal_in_float(original, rewritten, samples):
    expected, actual = interpret(original, samples, xnnpack=False), interpret(rewritten, samples, xnnpack=False)
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape
        np.testing.assert_allclose(actual[name], wanted, rtol=1e-4, atol=1e-5 * np.abs(wanted).max())


def rewritten(graph, samples, **settings):
    """The kinds of its operators in their integer forms, which must compute the same within the ranges they state."""
    rows, runtime = [Sample(0, values) for values in zip(*samples.values(), strict=True)], Runtime()
    model = CalibratedModel(graph, tensor_stats(graph, activations(graph), rows, runtime), rows, runtime)
    model, notes = with_integer_forms(model, Recipe(**settings))
    assert bool(notes) == (model.graph is not graph)
    assert_equal_in_float(serialize(graph), serialize(model.graph), samples)
    for key, seen in tensor_stats(model.graph, activations(model.graph), rows, runtime).items():
        stated, slack = model.observed[key], 1e-4 * (1 + seen.high - seen.low)
        assert stated.low - slack <= seen.low <= seen.high <= stated.high + slack, key
    return [op.kind for op in model.graph.operators()]
