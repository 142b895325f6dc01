import numpy as np
import pytest
from PIL import Image

from fqtool.core.base.errors import InputError
from fqtool.core.data.labels import read_labels
from fqtool.core.data.options import DataOptions
from support.data_files import ramp, read, takes

PIXEL = takes(1, 1, 1, 3)
NAMES = ["dog", "cat", "tree frog"]


def labels_of(labels, data=None, max_samples=None, notes=None, **known):
    known.setdefault("entries", takes(1, 2) if data is None else PIXEL)
    data = ramp(4, 2) if data is None else data
    found, said = read_labels(labels, data, options=DataOptions(max_samples=max_samples), **known)
    if notes is not None:
        notes += said
    assert found is None or found.dtype == np.int64
    return None if found is None else found.tolist()


def images(folder, shades):
    """Each image has one pixel, so that a sample says which file it came from."""
    for name, shade in shades.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), shade).save(folder / name)
    return folder


def written(folder, text, name="given.txt"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.fixture
def pets(tmp_path):
    return images(tmp_path / "pets", {"dog/1.png": 0, "dog/2.png": 0, "cat/1.png": 1, "Tree_Frog/9.png": 2})


@pytest.mark.parametrize(
    "labels",
    [[1, 0, 2, 1], np.array([[1.0], [0], [2], [1]]), np.eye(3)[[1, 0, 2, 1]], ["cat", "dog", "tree frog", "Cat"]],
)
def test_arrays_in_memory_and_in_files(tmp_path, labels):
    np.save(tmp_path / "a.npy", labels)
    np.savez(tmp_path / "b.npz", x=ramp(4, 2), y_test=labels)
    for given in (labels, iter(labels), tmp_path / "a.npy", tmp_path / "b.npz"):
        assert labels_of(given, class_names=NAMES) == [1, 0, 2, 1]
    assert labels_of(labels, class_names=NAMES, max_samples=3) == [1, 0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "1\n0\n2\n1",
        "\ufeffTest set\r\n\r\nlabel\r\n1.0\r\n0\r\n\r\n2\r\n1\r\n",
        "1,0,2,1\n",
        "0,1\n1,0\n2,2\n3,1",
        ",digit\n0,1\n1,0\n2,2\n3,1",
        "x;y;class\n0,5;1;1\n0,5;1;0\n0,5;1;2\n0,5;1;1",
        "0\t1\t0\n1\t0\t0\n0\t0\t1\n0\t1\t0",
        "cat\ndog\ntree frog\ncat\n",
        "Label\ncat\ndog\ntree frog\ncat\n",
        "class_name,class_id\nc,1\nd,0\nt,2\nc,1",
    ],
)
def test_text_files(tmp_path, text):
    assert labels_of(written(tmp_path, text), class_names=NAMES) == [1, 0, 2, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, 2], "3 labels for the 4 samples"),
        ([0, 1] * 4, "8 labels for the 4 samples"),
        ([0, 1, 0.5, 1], "label 2 of the labels is 0.5"),
        ([0, -1, 1, 1], "whole number from 0"),
        ([0, np.nan, 1, 1], "whole number from 0"),
        ([1, 2, 3, 3], "Count from 0"),
        (np.ones((4, 3)), "not one-hot"),
        (["cat", "dgo", "cat", "cat"], 'Did you mean "dog"'),
        ([], "no labels"),
        (3, "Give a path"),
    ],
)
def test_bad_labels_are_refused_even_when_few_are_used(labels, message):
    with pytest.raises(InputError, match=message):
        labels_of(labels, max_samples=1, class_names=NAMES, classes=3)


def test_batches_may_have_a_label_for_each_row():
    assert labels_of([0, 1, 2, 3, 4, 5], ramp(3, 2, 5), max_samples=2, entries=takes(None, 5)) == [0, 1, 2, 3]


def test_no_labels(tmp_path):
    assert labels_of(None) is None
    assert labels_of(None, images(tmp_path / "flat", {"a.png": 0, "b.png": 0})) is None
    assert labels_of(None, images(tmp_path / "split", {"train/a.png": 0, "val/b.png": 0}), classes=2) is None


@pytest.mark.parametrize(
    "class_names", [NAMES, ["0 dog", "1 cat", "2 tree frog"], ["dog, hound", "cat", "n01644373 tree frog, hyla"]]
)
@pytest.mark.parametrize("most", [None, 3])
def test_subfolders_follow_the_models_list_and_all_are_covered(pets, class_names, most):
    labels = labels_of(None, pets, most, class_names=class_names)
    assert labels == read(pets, PIXEL, max_samples=most).x[:, 0, 0, 0].tolist()
    assert set(labels) == {0, 1, 2}


def test_subfolders_are_otherwise_alphabetical_and_that_is_said(pets):
    notes = []
    assert labels_of(None, pets, classes=3, notes=notes) == [0, 1, 2, 2]
    assert "Tree_Frog=0, cat=1, dog=2" in notes[0].text


def test_numbered_subfolders(tmp_path):
    assert labels_of(None, images(tmp_path, {"10/a.png": 0, "2/a.png": 0})) == [2, 10]


@pytest.mark.parametrize("known", [{"classes": 1000}, {"class_names": ["dog", "cat", "bird"]}])
def test_subfolders_that_are_not_the_models_classes_give_a_warning_and_no_labels(pets, known):
    notes = []
    assert labels_of(None, pets, notes=notes, **known) is None
    assert [note.warning for note in notes] == [True]


def test_a_list_of_classes_gives_the_order_of_subfolders(pets, tmp_path):
    assert labels_of(written(tmp_path, "bird\ndog\ncat\ntree frog\n"), pets) == [3, 2, 1, 1]
    assert labels_of(NAMES, pets) == [2, 1, 0, 0]


def test_subfolders_of_arrays_give_a_label_for_each_sample(tmp_path):
    for name, count in (("dog", 3), ("cat", 2)):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "all.npy", np.full((count, 1), NAMES.index(name)))
    labels = labels_of(None, tmp_path, 4, class_names=NAMES, entries=takes(1, 1))
    assert labels == read(tmp_path, takes(1, 1), max_samples=4).x[:, 0].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nb.png,7\nunused.png,0\nsub/a.png,5",
        "7;C:\\set\\B.PNG\n5;C:\\set\\sub\\a.png",
        "b.png 7\na.png 5",
        "id,label\nb,7\na,5",
    ],
)
def test_labels_beside_file_names(tmp_path, text):
    assert labels_of(written(tmp_path, text), images(tmp_path / "set", {"b.png": 0, "sub/a.png": 0})) == [7, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.png,0\n2.png,0", "no rows for"),
        ("1.png,0\n2.png,0\n9.png,1", "fits several files"),
        ("1.png,0\n2.png,0\n9.png,1\n9.png,2", "2 rows for"),
        ("1.png\n2.png", "file names and no labels"),
    ],
)
def test_file_names_must_match_one_to_one(pets, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        labels_of(written(tmp_path, text), pets)


def test_a_doubtful_order_of_files_is_a_warning(tmp_path):
    notes = []
    assert labels_of([0, 1], images(tmp_path, {"2.png": 0, "10.png": 0}), notes=notes) == [0, 1]
    assert "2 before 10" in notes[0].text


def test_an_accent_stored_in_two_ways_is_one_class():
    assert labels_of(["caf\u00e9", "tea", "cafe\u0301", "tea"]) == [0, 1, 0, 1]
