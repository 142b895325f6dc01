import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from fqtool.core.graph.signatures import EntryPoint
from support.data_files import model, ramp, read, spec, takes


def save(path, array):
    path.parent.mkdir(exist_ok=True)
    np.save(path, array)


def test_files_of_any_shape_are_read_in_natural_order(tmp_path):
    data = ramp(7, 2, 3)
    save(tmp_path / "part1.npy", data[0])
    save(tmp_path / "part2.npy", data[1:2])
    np.savez(tmp_path / "part9.npz", x=data[2:5, None])
    save(tmp_path / "part10.npy", data[5:])
    save(tmp_path / "labels.npy", np.zeros(7))
    (tmp_path / "notes.pdf").touch()
    result = read(tmp_path, takes(1, 2, 3))
    assert_array_equal(result.x, data)
    assert 'skipped "notes.pdf"' in result.said
    assert_array_equal(read(tmp_path, takes(1, 2, 3), max_samples=3).x, data[:3])


def test_files_of_different_lengths(tmp_path):
    for length in (2, 5):
        save(tmp_path / f"{length}.npy", ramp(length, 3))
    assert [value.shape for value in read(tmp_path, takes(None, None, 3)).column()] == [(1, 2, 3), (1, 5, 3)]


def test_a_list_of_paths_keeps_its_order(tmp_path):
    for number in (0, 1):
        save(tmp_path / f"{number}.npy", np.array([number]))
    assert read([tmp_path / "1.npy", str(tmp_path / "0.npy")], takes(1)).x.tolist() == [1, 0]


def test_a_limit_opens_only_the_files_that_it_needs(tmp_path):
    save(tmp_path / "1.npy", ramp(3, 2))
    (tmp_path / "2.npy").write_text("damaged")
    assert len(read(tmp_path, takes(1, 2), max_samples=3).samples) == 3


@pytest.mark.parametrize("pattern", ["{}.npy", "{}/0.npy"])
def test_a_file_or_subfolder_for_each_input(tmp_path, pattern):
    save(tmp_path / pattern.format("a"), ramp(3, 2))
    save(tmp_path / pattern.format("b"), -ramp(3, 2))
    result = read(tmp_path, model(spec("b", 1, 2), spec("a", 1, 2)))
    assert_array_equal([result.column(0), result.column(1)], [-ramp(3, 1, 2), ramp(3, 1, 2)])


def test_inputs_need_as_many_files(tmp_path):
    for name in ("a/0", "a/1", "b/0"):
        save(tmp_path / f"{name}.npy", ramp(2))
    with pytest.raises(InputError, match='2 for "a", 1 for "b"'):
        read(tmp_path, model(spec("a", 1, 2), spec("b", 1, 2)))


def test_a_subfolder_for_each_signature(tmp_path):
    save(tmp_path / "one" / "0.npy", ramp(1, 2))
    save(tmp_path / "two" / "0.npy", ramp(2, 2))
    entries = [EntryPoint(key, (spec("x", 1, 2),)) for key in ("one", "two")]
    assert [sample.entry for sample in read(tmp_path, entries).samples] == [0, 1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_back_up_is_not_followed(tmp_path):
    save(tmp_path / "0.npy", ramp(1, 2))
    (tmp_path / "again").symlink_to(tmp_path)
    assert len(read(tmp_path, takes(1, 2)).samples) == 1


def test_a_folder_without_data(tmp_path):
    (tmp_path / "photo.heic").touch()
    with pytest.raises(InputError, match=r'no samples, only "photo\.heic"'):
        read(tmp_path, takes(1, 2))


def test_raw_files_hold_one_sample_or_several(tmp_path):
    ramp(3, 2, 2, dtype="<f4")[:1].tofile(tmp_path / "0.bin")
    ramp(3, 2, 2, dtype="<f4")[1:].tofile(tmp_path / "1.BIN")
    assert_array_equal(read(tmp_path, takes(1, 2, 2)).x, ramp(3, 2, 2))
    assert [value.shape for value in read(tmp_path, takes(1, None, 2)).column()] == [(1, 2, 2), (1, 4, 2)]


def test_raw_bytes_of_a_narrower_type(tmp_path):
    (tmp_path / "0.bin").write_bytes(bytes(6))
    with pytest.raises(InputError, match=r"multiple of 24 bytes\. Its values may be narrower"):
        read(tmp_path, takes(1, 6))
