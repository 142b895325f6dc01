import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from fqtool.core.graph.signatures import EntryPoint
from support.data_files import model, ramp, read, spec, takes

PAIR = model(spec("a", 1, 2), spec("b", 1, 2))
SAME_NAME = [
    EntryPoint("one", (spec("x", 1, 2, tensor="one_x:0"),)),
    EntryPoint("two", (spec("x", 1, 2, tensor="two_x:0"),)),
]


@pytest.mark.parametrize("name", ["a", "a_tensor:0", "a_tensor", "serving_default/a"])
def test_spellings_of_an_input(name):
    assert_array_equal(read({"b": -ramp(3, 2), name: ramp(3, 2)}, PAIR).x, ramp(3, 2))


def test_signature_names_win_over_tensor_names():
    crossed = model(spec("a", 1, 2, tensor="b"), spec("b", 1, 2, tensor="a"))
    assert_array_equal(read({"b": -ramp(3, 2), "a": ramp(3, 2)}, crossed).x, ramp(3, 2))


def test_a_shared_name_feeds_each_signature_unless_it_has_its_own():
    assert [sample.entry for sample in read({"x": ramp(1, 2)}, SAME_NAME).samples] == [0, 1]
    result = read({"x": ramp(1, 2), "two": {"x": -ramp(1, 2)}}, SAME_NAME)
    assert_array_equal(result.column(entry=1), -ramp(1, 1, 2))


def test_extra_arrays_are_ignored_with_a_note():
    assert 'Ignored "labels"' in read({"x": ramp(3, 2), "labels": np.zeros(3)}, takes(1, 2)).said


def test_unnamed_arrays_go_in_order_and_say_so(tmp_path):
    np.savez(tmp_path / "d.npz", ramp(3, 2), -ramp(3, 2))
    result = read(tmp_path / "d.npz", PAIR)
    assert_array_equal(result.x, ramp(3, 2))
    assert 'feed "a", "b" in that order' in result.said


def test_an_unnamed_array_goes_to_the_only_signature_that_it_fits():
    entries = [EntryPoint("one", (spec("x", 1, 2),)), EntryPoint("two", (spec("y", 1, 3),))]
    assert {sample.entry for sample in read(ramp(4, 3), entries).samples} == {1}


@pytest.mark.parametrize(
    ("data", "entries", "message"),
    [
        ({"image": ramp(3, 2)}, takes(1, 2), 'holds "image", but the model takes "x"'),
        ({"a": ramp(3, 2)}, PAIR, 'lacks "b"'),
        (ramp(3, 2), PAIR, 'no name, but the model takes "a", "b"'),
        (ramp(3, 2), SAME_NAME, '"one/x", "two/x"'),
        ({"one/x": ramp(3, 2), "tow/x": ramp(3, 2)}, SAME_NAME, '"one/x", "two/x"'),
        ([("onee", {"x": ramp(2)})], SAME_NAME, 'Did you mean "one"'),
        ([(ramp(2), np.int64(1))], takes(1, 2), "Leave out any labels"),
        (ramp(3, 2), model(), "no inputs"),
    ],
)
def test_wrong_names_list_the_right_ones(data, entries, message):
    with pytest.raises(InputError, match=message):
        read(data, entries)
