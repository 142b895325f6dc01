from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from fqtool.core.base.errors import InputError
from support.data_files import model, ramp, read, spec, takes


@pytest.mark.parametrize(
    ("wanted", "stored", "count", "shape"),
    [
        ((1, 4, 3), (5, 4, 3), 5, (1, 4, 3)),
        ((1, 4, 3), (5, 1, 4, 3), 5, (1, 4, 3)),
        ((1, 4, 3), (4, 3), 1, (1, 4, 3)),
        ((1, 4, 3), (1, 4, 3), 1, (1, 4, 3)),
        ((1, 4, 4, 1), (4, 4, 4), 4, (1, 4, 4, 1)),
        ((1, 4, 4, 1), (4, 4, 1), 1, (1, 4, 4, 1)),
        ((1, 1, 8), (5, 1, 8), 5, (1, 1, 8)),
        ((1, 1, 8), (5, 8), 5, (1, 1, 8)),
        ((None, 3), (5, 3), 5, (1, 3)),
        ((None, 3), (5, 2, 3), 5, (2, 3)),
        ((None, None, 3), (5, 7, 3), 5, (1, 7, 3)),
        ((None, None, 3), (7, 3), 1, (1, 7, 3)),
        ((None, None, 1), (5, 7), 5, (1, 7, 1)),
        ((1, None), (7,), 1, (1, 7)),
        ((None,), (160,), 1, (160,)),
        ((None,), (5, 160), 5, (160,)),
        ((2, 3), (5, 2, 3), 5, (2, 3)),
        ((2, 3), (6, 3), 3, (2, 3)),
        ((2, 3), (2, 3), 1, (2, 3)),
        ((16,), (5, 16), 5, (16,)),
        ((16,), (16,), 1, (16,)),
        ((1,), (5,), 5, (1,)),
        ((), (5,), 5, ()),
        ((), (5, 1), 5, ()),
        ((), (), 1, ()),
    ],
)
def test_how_an_array_is_cut(wanted, stored, count, shape):
    assert_array_equal(read(ramp(*stored), takes(*wanted)).column(), ramp(count, *shape), strict=True)


@given(st.lists(st.integers(1, 3), max_size=4), st.integers(1, 4), st.booleans(), st.booleans())
def test_samples_come_back_with_or_without_the_batch_axis(shape, count, batch_axis, dynamic_batch):
    data = ramp(count, *[1] * batch_axis, *shape)
    assert_array_equal(read(data, takes(None if dynamic_batch else 1, *shape)).x, ramp(count, *shape))


@given(
    st.lists(st.sampled_from([None, 1, 1, 2, 3, 8]), max_size=4),
    st.lists(st.sampled_from([1, 1, 2, 3, 8]), max_size=5),
    st.sampled_from(["array", "item", "bin", "csv", "png"]),
)
def test_whatever_is_accepted_has_the_inputs_shape_and_keeps_the_order(tmp_path, wanted, stored, form):
    array, path = ramp(*stored) + 0.5, tmp_path / f"d.{form}"
    table = array.reshape(-1, stored[-1] if stored else 1)
    if form == "bin":
        array.astype("<f4").tofile(path)
    elif form == "csv":
        np.savetxt(path, table, delimiter=",")
    elif form == "png":
        Image.new("RGB", table.shape).save(path)
    with suppress(InputError):
        values = np.ravel(read({"array": array, "item": [[array]]}.get(form, path), takes(*wanted)).column())
        assert form == "png" or values.tolist() == array.ravel()[: values.size].tolist()


def test_another_input_tells_scalars_from_one_long_vector():
    result = read({"gain": ramp(5), "x": ramp(5, 3)}, model(spec("gain", None), spec("x", None, 3)))
    assert_array_equal(result.column(0), ramp(5, 1))


def test_inputs_must_have_as_many_samples():
    with pytest.raises(InputError, match='5 of "a", 4 of "b"'):
        read({"a": ramp(5, 2), "b": ramp(4, 2)}, model(spec("a", 1, 2), spec("b", 1, 2)))


@pytest.mark.parametrize(
    ("wanted", "stored", "hint"),
    [
        ((1, 8, 6, 3), (5, 3, 8, 6), "channels-first. Save it again after samples.transpose(0, 2, 3, 1)"),
        ((1, 3, 8, 6), (5, 8, 6, 3), "channels-last. Save it again after samples.transpose(0, 3, 1, 2)"),
        ((1, 8, 6), (5, 6, 8), "samples.transpose(0, 2, 1)"),
        ((1, 8, 6), (8, 6, 50), "along the last axis"),
        ((1, 8, 6), (5, 48), "samples.reshape(-1, 8, 6)"),
        ((16,), (32,), "along the first axis"),
        ((None, None, 6), (5, 0, 6), "takes (any, any, 6)"),
    ],
)
def test_a_wrong_shape_gets_a_hint(wanted, stored, hint):
    with pytest.raises(InputError) as error:
        read(np.zeros(stored), takes(*wanted))
    assert hint in str(error.value)
