import numpy as np
import pytest
from PIL import Image

from fqtool.core.base.errors import InputError
from fqtool.core.data.options import DataOptions
from fqtool.core.data.targets import holds_classes, read_targets
from support.data_files import ramp, takes

DATA = ramp(3, 2)
RANDOM = np.random.default_rng(0)


def targets_of(labels, data=DATA, width=1, entries=None, **options):
    found, _ = read_targets(labels, data, options=DataOptions(**options), entries=entries or takes(1, 2), width=width)
    assert found.dtype == np.float64
    return found.tolist()


def are_classes(labels, data=DATA):
    return holds_classes(labels, data, options=DataOptions(), entries=takes(1, 2))


@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3), (3, 1, 1)])
def test_one_value_for_each_sample(shape):
    assert targets_of(np.reshape([0.5, -2, 7], shape)) == [[0.5], [-2], [7]]


def test_several_values_for_each_sample_are_limited_as_the_samples_are():
    assert targets_of(ramp(3, 2, 2), width=4, max_samples=2) == ramp(2, 4).tolist()


def test_no_labels_give_no_targets():
    assert read_targets(None, DATA, options=DataOptions(), entries=takes(1, 2), width=1) == (None, [])


def test_from_the_columns_of_the_data(tmp_path):
    (path := tmp_path / "d.csv").write_text("id;a;b;low;target\n1;0;1;-0,5;89\n2;2;3;1,5;69\n")
    assert targets_of(path, path, ignore_columns="low") == [[89], [69]]
    assert targets_of(f"{path}:target,low", path, width=2) == [[89, -0.5], [69, 1.5]]


def test_from_an_array_of_a_dataset(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=DATA, y=[1.5, 2, 3], price=[4, 5, 6])
    assert targets_of(path, path) == [[1.5], [2], [3]]
    assert targets_of(f"{path}:price", path) == [[4], [5], [6]]


def test_rows_are_matched_to_files_by_name(tmp_path):
    for name in "abc":
        Image.new("L", (1, 1)).save(tmp_path / f"{name}.png")
    (path := tmp_path / "labels.csv").write_text("file,x,y\nc.png,5,6\na.png,1,2\nb.png,3,4\n")
    assert targets_of(path, tmp_path, 2, takes(1, 1, 1, 1), max_samples=2) == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("labels", "width", "message"),
    [
        (ramp(3, 2), 1, r"shape \(3, 2\), but the model gives 1 value"),
        (ramp(3, 2), 3, "gives 3 values"),
        (ramp(3, 1), 3, "gives 3 values"),
        (ramp(4), 1, "4 labels for the 3 samples"),
        ([1, np.nan, 2], 1, "target 1 of the labels is NaN"),
        (["a", "b", "c"], 1, 'holds "a"'),
        ([], 1, "holds nothing"),
    ],
)
def test_targets_that_do_not_fit(labels, width, message):
    with pytest.raises(InputError, match=message):
        targets_of(labels, width=width)


def test_a_unit_in_a_target_is_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("mass\n1.5 kg\n2 kg\n3 kg\n")
    with pytest.raises(InputError, match=r'"1.5 kg" on line 2'):
        targets_of(f"{path}:mass")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 1, 1, 0], True),
        ([1.0, 3.0, 2.0], True),
        ([True, False], True),
        (["cat", "dog"], True),
        (np.eye(3), True),
        (RANDOM.integers(0, 1000, 100), True),
        (RANDOM.integers(281, 286, 100), True),
        (RANDOM.integers(25, 347, 100), False),
        ([0, 0.5, 1], False),
        ([-1, 0, 4], False),
        ([0, np.nan], False),
        (ramp(3, 2), False),
        (None, False),
    ],
)
def test_classes_are_told_from_measurements(labels, expected):
    assert are_classes(labels) is expected


def test_a_heading_or_subfolders_say_that_they_are_classes(tmp_path):
    (path := tmp_path / "t.csv").write_text("class,weight\n281,281\n285,285\n283,283\n")
    assert are_classes(f"{path}:class")
    assert not are_classes(f"{path}:weight")
    (tmp_path / "data" / "cat").mkdir(parents=True)
    np.save(tmp_path / "data" / "cat" / "0.npy", DATA)
    assert are_classes(None, tmp_path / "data")
