import pytest

from fqtool.core.base.errors import listing
from fqtool.core.base.notes import Note, folded, short_name


@pytest.mark.parametrize("stem", ["net/" * 60, "net/conv/Relu;" + "net/conv/BiasAdd;" * 9, "x" * 90 + ";net/" * 9])
def test_long_names_lose_their_middle(stem):
    first, second = (short_name(f"{stem}Conv2D_{n}") for n in (1, 2))
    assert (len(first), first[:14], first[-8:], second[-8:]) == (72, stem[:14], "Conv2D_1", "Conv2D_2")
    assert listing([f"{stem}Conv2D_1"]).endswith('Conv2D_1"')


def test_short_names_and_the_first_fused_operator_stay_whole():
    first = "MobilenetV1/MobilenetV1/Conv2d_13_pointwise/Relu6;"
    assert short_name(first * 4).startswith(f"{first}...")
    assert short_name("a;" + "b" * 70) == "a;" + "b" * 70


def narrowed(count, warning=False):
    return [Note(f'narrowed "layer.{n}" from [-inf, {n}.5e+03] to [-{n}, 4].', warning) for n in range(count)]


def test_notes_that_differ_in_names_and_numbers_are_folded():
    first, other, warning = narrowed(1)[0], Note("kept int16."), narrowed(1, warning=True)[0]
    expected = Note(f'{first.text} Likewise for 11 more, from "layer.1" to "layer.11".')
    assert list(folded([*narrowed(12), other, warning, Note("kept int8.")])) == [
        expected,
        other,
        warning,
        Note("kept int8."),
    ]


def test_a_few_notes_and_warnings_with_other_numbers_stay_whole():
    for notes in (narrowed(3), narrowed(9, warning=True)):
        assert list(folded(notes)) == notes


def test_warnings_that_differ_in_names_alone_are_folded():
    (note,) = folded(Note(f'Input "cache_{n}" is always 0.', True) for n in range(60))
    assert (note.warning, "Likewise for 59 more" in note.text) == (True, True)
