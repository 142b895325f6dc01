import io
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from fqtool.core.data.formats import npy
from support.data_files import ramp, read, takes


@given(
    st.lists(st.integers(1, 5), min_size=2, max_size=4),
    st.sampled_from(["<f4", ">f4", "<f8", ">f8", "<f2", ">i2", "u1"]),
    st.sampled_from("CF"),
    st.sampled_from([np.save, np.savez, np.savez_compressed]),
    st.sampled_from([1, 50, 1 << 20]),
)
def test_any_type_order_and_container(tmp_path, monkeypatch, shape, dtype, order, save, block):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", block)
    monkeypatch.setattr(npy, "_FORTRAN_BLOCK_BYTES", 2 * block)
    data = np.array(ramp(*shape) % 251, dtype, order=order)
    with (tmp_path / "d.npy").open("wb") as file:
        save(file, data)
    assert_array_equal(read(tmp_path / "d.npy", takes(1, *shape[1:])).x, data)


def test_pickles_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    np.save(tmp_path / "a.npy", np.array([Marker()]))
    np.savez(tmp_path / "b.npz", x=np.array([Marker()]))
    for name in ("c.npy", "d.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(Marker()))
    for name in ("a.npy", "b.npz", "c.npy", "d.pkl"):
        with pytest.raises(InputError, match="pickle"):
            read(tmp_path / name, takes(1))
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize(("save", "name"), [(np.save, "d.npy"), (np.savez, "d.npz"), (np.savez_compressed, "d.npz")])
@pytest.mark.parametrize("kept", [0, 3, 40, -5])
def test_a_cut_off_file(tmp_path, save, name, kept):
    save(path := tmp_path / name, ramp(20, 3))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=rf"{name} .*(cut off|damaged|empty|not a NumPy)"):
        read(path, takes(1, 3))


def test_a_changed_byte_in_an_npz_is_found(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=ramp(2000, 3))
    path.write_bytes(path.read_bytes().replace(np.float32(5000).tobytes(), np.float32(1).tobytes()))
    with pytest.raises(InputError, match="damaged"):
        read(path, takes(1, 3))


def test_a_header_cannot_claim_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (1, 1 << 40)})
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path / "d.npz", takes(1, None))


def test_a_sample_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "MAX_SAMPLE_BYTES", 1000)
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((2, 300), np.float32))
    with pytest.raises(InputError, match="limit"):
        read(tmp_path / "d.npz", takes(1, None))


def test_compression_that_cannot_be_streamed_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", ramp(2, 3))
    with zipfile.ZipFile(tmp_path / "d.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    with pytest.raises(InputError, match="not compressed as NumPy"):
        read(tmp_path / "d.npz", takes(1, 3))


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read(tmp_path / "calib", takes(1))
