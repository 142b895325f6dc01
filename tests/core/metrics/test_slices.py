import numpy as np
import pytest
from hypothesis import given, strategies as st

from fqtool.core.metrics.slices import ColumnStats, distinct_slices

RNG = np.random.default_rng(0)


def columns(*peaks, rows=64):
    return (RNG.random((rows, len(peaks))) * peaks).astype(np.float32)


@pytest.mark.parametrize(
    ("values", "ends"),
    [
        (columns(640, 480, 200, 300, 1, 1, 1), [(0, 4), (4, 7)]),
        (columns(640, 640, 640, 640, 1, 640, 640), [(0, 4), (4, 5), (5, 7)]),
        (columns(1, 320, 320, 90, 90), [(0, 1), (1, 5)]),
        (columns(640, 640, 640, 640, 1, 1e-3, 1e-6, 0.2), [(0, 4), (4, 8)]),
        (columns(640, 640, 640, 640, 1, 80), [(0, 4), (4, 5), (5, 6)]),
    ],
)
def test_boxes_and_scores_are_told_apart(values, ends):
    assert [(part.start, part.stop) for part in distinct_slices(values)] == ends


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(columns(1, 1, 1e-3, 1e-5), id="rare classes"),
        pytest.param(RNG.standard_normal((64, 128)), id="embedding"),
        pytest.param(np.maximum(RNG.standard_normal((64, 8)) * 9 - [0, 0, 0, 99, 0, 0, 0, 20], 0), id="dead units"),
        pytest.param(columns(*[224, 224, 5] * 21), id="landmarks"),
        pytest.param(columns(200, 200, 2e-6, 200, 200, 60), id="origin at zero"),
        pytest.param(columns(200, 200, -0.5, 200, 200, 60), id="origin near zero"),
        pytest.param(columns(255, 250, 240).reshape(1, 8, 8, 3), id="image"),
        pytest.param(columns(50, 0.01, rows=2), id="too few rows"),
        pytest.param(np.zeros((16, 4)), id="zeros"),
        pytest.param(np.full((16, 4), np.nan), id="nan"),
    ],
)
def test_ordinary_outputs_are_one_slice(values):
    assert distinct_slices(values) == [slice(0, values.shape[-1])]


@given(st.lists(st.sampled_from([0, 1e-3, 1, 30, 1e4]), min_size=1, max_size=12), st.integers(1, 63))
def test_slices_tile_the_axis_however_the_samples_are_split(peaks, cut):
    values = columns(*peaks)
    parts = distinct_slices(values)
    assert [index for part in parts for index in range(len(peaks))[part]] == list(range(len(peaks)))
    assert (ColumnStats.of(values[:cut]) + ColumnStats.of(values[cut:])).slices() == parts
