import re

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from support.data_files import model, ramp, read, spec, takes

EXPECTED = [[0.5, -2, 1200.25], [1.125, 3, 4]]


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8", name="d.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-2,1200.25\n1.125,3,4",
        "a,b,c\r\n0.5,-2,1200.25\r\n\r\n,,\r\n1.125,3,4\r\n",
        "a,b,c\r0.5,-2,1200.25\r1.125,3,4\r",
        "Run 7, bench B\n\na,b,c\n0.5,-2,1200.25\n1.125,3,4\n",
        "Run 7,,\n0.5,-2,1200.25\n1.125,3,4\n",
        "a;b;c\n0,5;-2;1.200,25\n1,125;3;4\n",
        "sep=;\n0,5;\N{MINUS SIGN}2;1\N{NO-BREAK SPACE}200,25;\n1,125;3;4;\n",
        "a\tb\tc\n0,5\t-2\t1200,25\n1,125\t3\t4\n",
        '"0,5","-2","1200,25"\n"1,125","3","4"\n',
        '0.5, -2, "1,200.25"\n1.125, +3, 4e0\n',
        "# a b c\n  5e-1  -2 1200.25\n1.125 3   4\n",
        "a,b,c\nm/s^2,-,1/s\n0.5,-2,1200.25\n1.125,3,4\n",
        "a,b,c\n0.5,-2,1200.25\na,b,c\n1.125,3,4\n",
        "0,1,2\n0.5,-2,1200.25\n1.125,3,4\n",
        ",0,1,2\n0,0.5,-2,1200.25\n1,1.125,3,4\n",
        "Time (s),a,b,c,label\n0.1,0.5,-2,1200.25,3\n0.2,1.125,3,4,1\n",
        "2024-01-02 10:00,0.5,-2,1200.25,walk\n2024-01-02 10:01,1.125,3,4,run\n",
        "\uff10\uff0e\uff15,-2,1200.25\n1.125,3,4",
    ],
)
def test_as_spreadsheets_save_it(table, text):
    assert read(table(text), takes(1, 3)).x.tolist() == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(table, encoding):
    result = read(table("a;b;°C\n0,5;-2;1200,25\n1,125;3;4", encoding), takes(1, 3))
    assert result.x.tolist() == EXPECTED
    assert '"a", "b", "°C"' in result.said


@given(
    arrays(np.float32, st.tuples(st.integers(1, 6), st.integers(1, 4)), elements=st.floats(-1e6, 1e6, width=32)),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " ."]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.booleans(),
    st.booleans(),
)
def test_any_table_in_any_dialect(table, values, dialect, ending, title, header):
    delimiter, point = dialect
    if values.shape[1] == 1 and point == ",":
        point = "."  # Alone, these look like two columns.
    rows = [["Export"]] * title + [list("abcd"[: values.shape[1]])] * header
    rows += [[f"{value:.9e}".replace(".", point) for value in row] for row in values]
    assert_array_equal(read(table(ending.join(map(delimiter.join, rows))), takes(1, values.shape[1])).x, values)


@pytest.mark.parametrize(
    ("text", "width", "message"),
    [
        ("1,NaN,3\n4,5,6\n7,8,9", 3, '"NaN" on line 1, in column 2'),
        ("a,b,c\n1,,3\n4,5,6\n7,8,9", 3, 'no value on line 2, in column "b"'),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n1,2,3", 3, "no value on line 4"),
        ("1,2,3\n4,5,6,7\n7,8,9\n1,2,3", 3, "4 cells on line 2"),
        ("value\nabout 5\n1\n2\n3", 1, '"about 5" on line 2'),
        ("about 0.5\n1\n2\n3", 1, '"about 0.5" on line 1'),
        ("#N/A\n1\n2\n3", 1, '"#N/A" on line 1'),
        ("1,2\n1_0,2\n3,4", 2, '"1_0" on line 2'),
        ("1,234;5\n2,500;6", 2, "may be a decimal or thousands"),
        ("1.234;5\n2.500;6", 2, "may be a decimal or thousands"),
        ("0,5;1\n0.5;2", 2, "Use one sign"),
        ("0,5\n1,25\n3,5", 1, "If the commas are decimal signs"),
        ("day,a,b\nMon,1,2\nTue,3,4\nTotal,4,6", 2, "summary row"),
        ("1,2,3,4\n5,6,7,8", 3, "If one is a time, an index or a label"),
        ("a,b\n1,5 kg\n2,6 kg", 2, '"5 kg" on line 2, in column "b"'),
        ("a,b\n1,low\n2,high", 2, '"low" in column "b", which is no number'),
        ("a,b,c\n", 3, "Add rows of numbers"),
        ("\n\n", 3, "is empty"),
        ("1,2\0", 2, "not a text file"),
    ],
)
def test_faults_and_doubts_are_named(table, text, width, message):
    with pytest.raises(InputError, match=message):
        read(table(text), takes(1, width))


@pytest.mark.parametrize(
    ("wanted", "count", "shape"),
    [
        ((1, 8, 3), 2, (1, 8, 3)),
        ((1, 8, 3, 1), 2, (1, 8, 3, 1)),
        ((1, 24), 2, (1, 24)),
        ((1, 1, 3), 17, (1, 1, 3)),
        ((1, None, 3), 1, (1, 17, 3)),
        ((8, 3), 2, (8, 3)),
    ],
)
def test_rows_as_time_steps(table, wanted, count, shape):
    text = "timestamp,ax,ay,az\n" + "".join(f"{t},{x},{y},{z}\n" for t, (x, y, z) in enumerate(ramp(17, 3)))
    result = read(table(text), takes(*wanted))
    assert_array_equal(result.column(), ramp(count, *shape), strict=True)
    assert ("Left out" in result.said) == (count == 2)


def test_a_row_may_be_a_flattened_sample(table):
    assert_array_equal(read(table("0,1,2,3,4,5"), takes(1, 2, 3)).x, ramp(1, 2, 3))


def test_a_first_row_that_counts_the_columns_is_never_dropped_silently(table):
    result = read(table("0,1,2,3\n7,7,7,7"), takes(1, 4))
    assert result.x.tolist() == [[7] * 4]
    assert "as a header" in result.said


def test_columns_go_to_inputs_by_name(table):
    entries = model(spec("x", 1, 2), spec("flag", 1, dtype=bool), spec("word", 1, dtype=np.bytes_))
    (sample,) = read(table("Flag,word,x_0,x_1\nTRUE,hi,0.5,2"), entries).samples
    assert [value.tolist() for value in sample.values] == [[[0.5, 2]], [True], [b"hi"]]


def test_a_text_input_takes_a_line_for_each_sample(table):
    result = read(table("one, two\n\n# three\n", name="d.txt"), takes(1, dtype=np.bytes_))
    assert result.x.tolist() == [b"one, two", b"# three"]


@pytest.mark.parametrize("cell", ["-0.96 C", "1.2°C", "40%", "$3.50", "3,5 €", "<0.5", "9.8 m/s^2", "1 200 µg/m³"])
@pytest.mark.parametrize("header", ["temp;a;label\n", "temp;a;outcome\n", ""])
@pytest.mark.parametrize("wanted", [(1, 2), (1, 16), (1, None)])
def test_no_other_column_takes_the_place_of_one_with_units(table, cell, header, wanted):
    path = table(header + f"{cell};2;0\n" * 16)
    with pytest.raises(InputError, match=f'"{re.escape(cell)}" on line {1 + bool(header)}, in column'):
        read(path, takes(*wanted))
    assert read(path, takes(1, 1), ignore_columns="1,3").x.tolist() == [[2]] * 16


@pytest.mark.parametrize(("cell", "found"), [("male", '"male"'), ("", "no value")])
def test_a_label_does_not_take_the_place_of_a_feature_without_numbers(table, cell, found):
    with pytest.raises(InputError, match=f'{found} on line 2, in column "sex". The input would get column "label"'):
        read(table("sex,a,label\n" + f"{cell},2,0\n" * 3), takes(1, 2))


@pytest.mark.parametrize("cell", ["2024-01-02", "10:30 PM", "2 Jan 2024", "17.jpg", "P017", "12_left.png", "3f9a01"])
def test_dates_and_names_are_not_numbers_with_units(table, cell):
    assert read(table("note,a\n" + f"{cell},2\n" * 3), takes(1, 1)).x.tolist() == [[2]] * 3
