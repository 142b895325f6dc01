import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from support.data_files import ramp, read, takes


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
def test_the_file_and_sample_of_a_bad_value_are_named(tmp_path, value, word, dtype):
    data = np.zeros((9, 3))
    data[7, 2] = value
    np.save(tmp_path / "bad.npy", data)
    with pytest.raises(InputError, match=rf"sample 7 of .*bad\.npy has {word} at \[0, 2\]"):
        read(tmp_path / "bad.npy", takes(1, 3, dtype=dtype))


@pytest.mark.parametrize(
    ("value", "dtype"), [(1e300, np.float32), (0.5, np.int32), (2**31, np.int32), (-1, np.uint8), (2, bool)]
)
def test_values_that_the_input_cannot_hold(value, dtype):
    with pytest.raises(InputError, match="cannot hold"):
        read(np.array([[value]]), takes(1, 1, dtype=dtype))


def test_exact_values_change_type():
    assert_array_equal(read(ramp(3, 2, dtype=float), takes(1, 2, dtype=np.int32)).x, ramp(3, 2))
    assert read(np.array([0, 1]), takes(1, dtype=bool)).x.tolist() == [False, True]


@pytest.mark.parametrize("data", [np.array(["é", "two"]), ["é", "two"], np.array(["é".encode(), b"two"], object)])
def test_strings_arrive_as_utf8(data):
    assert read(data, takes(1, dtype=np.bytes_)).x.tolist() == ["é".encode(), b"two"]


@pytest.mark.parametrize(("data", "dtype"), [(["a"], np.float32), ([1.0], np.bytes_), ([1j], np.float32)])
def test_the_wrong_kind_of_value(data, dtype):
    with pytest.raises(InputError, match='input "x" takes'):
        read(np.array(data), takes(1, dtype=dtype))
