from itertools import repeat

import numpy as np

from fqtool.core.graph.reader import read_model
from fqtool.core.metrics.tasks.examples import Examples, are_probabilities, as_rows
from fqtool.core.runtime.program import Runtime
from support.task_models import classifier, heatmaps, identity, scenes, selecting


def test_no_more_samples_are_taken_than_are_kept():
    case = classifier()
    stream = repeat(case.examples().samples[0], 40)
    assert len(Examples(read_model(case.model), stream, Runtime(), {}).samples) == 32
    assert len(list(stream)) == 8


def test_values_are_clipped_to_the_output_range():
    case = identity([[-5.0, 0.5, 5.0]] * 2)
    examples = Examples(read_model(case.model), case.examples().samples, Runtime(), {"out": (0, 1)})
    assert examples.rows(examples.outputs[0]).tolist() == [[0, 0.5, 1]]


def test_a_dynamic_output_has_the_largest_shape_that_was_seen():
    case = selecting("trimmed NMS", ("boxes",)).on(np.concatenate([scenes(1, count) for count in (1, 4, 0)]))
    examples = case.examples()
    assert examples.shape(examples.outputs[0]) == (4, 4)
    assert examples.rows(examples.outputs[0]).shape == (5, 4)


def test_only_an_image_input_has_an_image_size():
    found = [case.examples() for case in (heatmaps(), classifier())]
    assert [each.image_size(each.outputs[0]) for each in found] == [16, 0]


def test_rows_run_along_the_given_axis():
    assert as_rows(np.arange(6).reshape(1, 2, 3), 1).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_probabilities_lie_from_0_to_1():
    assert [are_probabilities(np.array(each)) for each in ([0, 1], [0, 1.1], [], [np.nan])] == [True] + [False] * 3
