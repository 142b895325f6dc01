import re
from math import inf, nan

import numpy as np
import pytest

from fqtool.core.metrics.tasks.task import Drawing
from fqtool.verify.reports.drawings import picture


def numbers(shape):
    return [float(each) for each in re.findall(r"-?[\d.]+|nan|inf", shape.path)]


def painted(shape, size):
    mask = np.zeros(size, bool)
    for x, y, length in re.findall(r"M(\d+) (\d+)h(\d+)", shape.path):
        mask[int(y), int(x) : int(x) + int(length)] = True
    return mask


def test_masks_paint_each_class_and_the_changes():
    wanted, got = np.random.default_rng(0).integers(0, 3, (2, 5, 9))
    drawn = picture(Drawing("mask", wanted.tolist(), got.tolist()))
    assert (drawn.width, drawn.height) == (9, 5)
    for panel, mask in zip(drawn.panels, (wanted, got), strict=False):
        assert (sum(int(each.tooltip[-1]) * painted(each, mask.shape) for each in panel.shapes) == mask).all()
    assert (painted(drawn.panels[2].shapes[0], got.shape) == (wanted != got)).all()


@pytest.mark.parametrize("unit", [1, 320])
def test_boxes_fill_the_panel_in_any_unit(unit):
    drawn = picture(Drawing("boxes", [[unit / 2, unit / 2, unit, unit, 0.9]], []))
    assert numbers(drawn.panels[0].shapes[0])[:4] == [50, 50, 95, 95]
    assert [each.title for each in drawn.panels] == ["Float: 1 detection", "Quantized: 0 detections"]


def test_a_wild_point_does_not_shrink_the_others():
    drawn = picture(Drawing("points", [[0, 0], [1, 1], [0, 1]], [[1e30, 0], [1, 1], [nan, 1]]))
    x0, _, _, x1, *_ = numbers(drawn.panels[0].shapes[0])
    assert x1 - x0 == 45
    assert drawn.panels[1].title == "Quantized: 3 points, 1 not finite"


@pytest.mark.parametrize(
    "drawing",
    [
        Drawing("points", [[nan, inf]], [[-inf, 0]]),
        Drawing("points", [[3, 3]], [[3, 3], [3, 3]]),
        Drawing("boxes", [], [[0, 0, inf, 1, 0.5], [0, 0, 0, 0, 0.4]]),
        Drawing("boxes", [[nan] * 5], []),
        Drawing("mask", [[nan, 1]], [[1], [inf]]),
    ],
)
def test_odd_values_stay_inside_the_panel(drawing):
    shapes = [shape for panel in picture(drawing).panels for shape in panel.shapes]
    assert all(abs(number) <= 100 for shape in shapes for number in numbers(shape))


@pytest.mark.parametrize("drawing", [None, Drawing("boxes", [], []), Drawing("mask", [[]], [[]])])
def test_nothing_to_draw(drawing):
    assert picture(drawing) is None
