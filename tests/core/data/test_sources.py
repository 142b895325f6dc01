import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from fqtool.core.data.sources import open_samples
from fqtool.core.graph.signatures import EntryPoint
from support.data_files import model, ramp, read, spec, takes

TWO_SIGNATURES = [EntryPoint("ask", (spec("query", 1, 2),)), EntryPoint("index", (spec("document", 1, 3),))]


def test_entries_are_interleaved_and_limited_one_by_one():
    result = read({"query": ramp(2, 2), "document": ramp(9, 3)}, TWO_SIGNATURES, max_samples=4)
    assert [sample.entry for sample in result.samples] == [0, 1, 0, 1, 1, 1]
    assert_array_equal(np.concatenate(result.column(entry=1)), ramp(4, 3))


def test_an_entry_without_data_gets_none():
    assert {sample.entry for sample in read({"document": ramp(3, 3)}, TWO_SIGNATURES).samples} == {1}


def test_a_generator_is_read_no_further_than_needed():
    numbers = itertools.count()
    assert len(read(([np.full(2, n)] for n in numbers), takes(1, 2), max_samples=3).samples) == 3
    assert next(numbers) == 3


def test_a_generator_may_give_one_signature_after_the_other():
    items = [("ask", {"query": row}) for row in ramp(5, 2)] + [("index", {"document": row}) for row in ramp(5, 3)]
    assert [sample.entry for sample in read(iter(items), TWO_SIGNATURES, max_samples=2).samples] == [0, 0, 1, 1]


def test_an_endless_generator_for_one_of_two_signatures_ends():
    result = read(itertools.repeat({"query": ramp(2)}), TWO_SIGNATURES, max_samples=2)
    assert len(result.samples) == 2
    assert "Stopped reading" in result.said


def test_rows_fill_a_fixed_batch_and_the_rest_is_reported():
    result = read(ramp(14, 3), takes(4, 3))
    assert_array_equal(result.column(), ramp(3, 4, 3))
    assert "last 2 samples" in result.said


def test_too_few_rows_for_a_fixed_batch():
    with pytest.raises(InputError, match="do not fill a batch of 4"):
        read(ramp(3, 2), takes(4, 2))


@pytest.mark.parametrize("data", [[], iter([]), np.zeros((0, 3)), {"x": np.zeros((0, 3))}, lambda: ()])
def test_no_samples(data):
    with pytest.raises(InputError, match="holds no samples"):
        read(data, takes(1, 3))


def test_a_wrong_shape_is_refused_before_any_sample_is_asked_for():
    with pytest.raises(InputError, match=r"has shape \(5, 4\)"):
        open_samples(ramp(5, 4), takes(1, 3))


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (np.tile(ramp(1, 3), (20, 1)), "All 20 samples of the data are the same"),
        (np.zeros((1, 3)), '"x" is constant'),
        (ramp(4, 3), "Only 4 samples"),
    ],
)
def test_poor_data_gets_a_warning(data, warning):
    assert warning in read(data, takes(1, 3)).warned


def test_good_data_gets_no_note_even_with_a_constant_mask():
    entries = model(spec("x", 1, 3), spec("mask", 1, 3, dtype=np.int32))
    assert read({"x": ramp(10, 3), "mask": np.ones((10, 3))}, entries).notes == []


def test_one_constant_float_input_among_several_is_named():
    entries = model(spec("x", 1, 3), spec("state", 1, 2))
    assert '"state" is constant' in read({"x": ramp(10, 3), "state": np.zeros((10, 2))}, entries).warned


def test_options_without_effect_are_reported():
    warned = read(ramp(10, 3), takes(1, 3, dtype=np.int32), resize="letterbox", mean=1).warned
    assert "--resize had no effect" in warned
    assert "--mean, --std and --bgr had no effect" in warned


def test_pillow_is_imported_only_for_images():
    code = "import sys, fqtool.core.data.labels; sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
