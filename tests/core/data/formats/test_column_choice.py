import json

import numpy as np
import pytest

from fqtool import quantize, verify_models
from fqtool.core.base.errors import InputError
from fqtool.core.data.labels import read_labels
from fqtool.core.data.options import DataOptions
from support.data_files import model, read, spec, takes
from support.paths import EXAMPLES

TABLE = 'patient,Age,"size, cm",km/h,outcome\n7,1,2,3,0\n8,4,5,6,1\n'


@pytest.fixture
def table(tmp_path):
    (tmp_path / "d.csv").write_text(TABLE)
    return tmp_path / "d.csv"


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["age", "size, cm", "km/h"]},
        {"columns": "2,3, 4"},
        {"columns": "2-4"},
        {"columns": np.arange(2, 5)},
        {"columns": ["Age,3", -2]},
        {"columns": "1-4", "ignore_columns": 1},
        {"ignore_columns": "patient,outcome"},
        {"ignore_columns": ["1", "-1"]},
    ],
)
def test_ways_to_choose(table, options):
    assert read(table, takes(1, 3), **options).x.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_columns_are_fed_in_the_order_given_whatever_their_headings(table):
    table.write_text("time,a,id\n1,2,3\n")
    result = read(table, takes(1, 2), columns="id,time")
    assert result.x.tolist() == [[3, 1]]
    assert "Took" not in result.said


def test_several_inputs_and_text(table):
    table.write_text("x_0,x_1,x_2,gain\n1,2,3,4\n")
    (sample,) = read(table, model(spec("x", 1, 2), spec("gain", 1)), ignore_columns="x_1").samples
    assert [value.tolist() for value in sample.values] == [[[1, 3]], [4]]
    table.write_text("author,review\nAnn,good\nBo,bad\n")
    assert read(table, takes(1, dtype=np.bytes_), columns="review").x.tolist() == [b"good", b"bad"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "5 columns of numbers.*--ignore-columns"),
        ({"columns": "agee"}, 'no column "agee", which --columns names. Did you mean "Age"'),
        ({"columns": "0,1,2"}, "no column 0.*from 1 to 5"),
        ({"ignore_columns": "4-9"}, "no column 4-9, which --ignore-columns"),
        ({"ignore_columns": "1-5"}, "no column of .* is left"),
        ({"columns": "1,2"}, "2 columns of numbers left"),
        ({"columns": ""}, "Give headings or positions"),
        ({"columns": []}, "Give headings or positions"),
        ({"ignore_columns": 1.5}, "Give headings or positions"),
    ],
)
def test_wrong_choices(table, options, message):
    with pytest.raises(InputError, match=message):
        read(table, takes(1, 3), **options)


def test_a_heading_that_appears_twice(table):
    table.write_text("a,a,b\n1,2,3\n")
    with pytest.raises(InputError, match='calls columns 1 and 2 "a"'):
        read(table, takes(1, 1), columns="a")


def test_data_that_is_no_table_gets_a_warning():
    assert "had no effect" in read(np.eye(3), takes(1, 3), columns="1").warned


@pytest.mark.parametrize(
    ("name", "column"), [("d.csv", ":outcome"), ("d.csv", ":-1"), ("C:d.csv", ":a:b"), ("a:b.csv", "")]
)
def test_labels_from_a_column_of_the_data(tmp_path, name, column):
    heading = {":a:b": "a:b", "": "truth"}.get(column, "outcome")
    (path := tmp_path / name).write_text(TABLE.replace("outcome", heading))
    options = DataOptions(ignore_columns="patient")
    assert read_labels(f"{path}{column}", path, options=options, entries=takes(1, 3))[0].tolist() == [0, 1]


@pytest.mark.parametrize(("column", "message"), [(":outcom", 'Did you mean "outcome"'), (":", "names no column")])
def test_a_wrong_column_of_labels(table, column, message):
    with pytest.raises(InputError, match=message):
        read_labels(f"{table}{column}", np.eye(2), options=DataOptions(), entries=takes(1, 2))


def test_the_command_the_settings_and_python_agree(fqtool, tmp_path):
    example = EXAMPLES / "fashion_mnist"
    original, images = example / "model.tflite", np.load(example / "eval.npz")["image"][:12]
    labels = np.load(example / "labels.npy")[:12]
    header = ",".join(["garment", "photo", *(f"p{number}" for number in range(784))])
    rows = np.column_stack([labels, np.arange(12), images.reshape(12, -1)])
    np.savetxt(path := tmp_path / "d.csv", rows, "%.9g", ",", header=header, comments="")
    (settings := tmp_path / "fqtool.toml").write_text('data = "d.csv"\nlabels = "d.csv:garment"\nignore-columns = [2]')
    expected = verify_models(original, original, images, labels=labels)
    assert verify_models(original, original, config=settings).outputs == expected.outputs
    flags = ["--data", path, "--labels", f"{path}:garment", "--ignore-columns", "photo"]
    assert json.loads(fqtool("verify", original, original, *flags, "--json").stdout)["passed"]
    assert "also an input" in fqtool("verify", original, original, *flags[2:], "--data", "x", "--report", path).stderr
    from_table = quantize(original, calib=path, columns="3-786", effort="fast")
    assert from_table.model == quantize(original, calib=images, effort="fast").model
