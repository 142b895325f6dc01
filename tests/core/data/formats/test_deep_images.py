import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fqtool.core.base.errors import InputError
from support.data_files import read, takes

VALUES = np.random.default_rng(0).integers(0, 4096, (6, 8, 4), np.uint16)
GREY = VALUES[..., 0]


def write_png(path, values):
    """Pillow writes no 16-bit colour."""
    height, width, channels = values.shape
    header = struct.pack(">2I5B", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def write_tiff(path, values, order, deflate):
    strip = values.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: 8, 257: 6, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 110, 277: 3, 279: len(strip)}
    entries = b"".join(struct.pack(f"{order}2HI2H", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    path.write_bytes(header + entries + bytes(4) + strip)
    return path


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("png", "u2"), ("tif", "u2"), ("tif", ">u2"), ("tif", "i4"), ("tif", "f4"), ("pgm", "i4")]
)
def test_the_options_scale_the_stored_values(tmp_path, suffix, dtype):
    Image.fromarray(GREY.astype(dtype)).save(tmp_path / f"a.{suffix}")
    result = read(tmp_path, takes(1, 6, 8, 3), scale="1/4095")
    assert_allclose(result.x[0], np.dstack([GREY / 4095] * 3), rtol=1e-6)
    assert "255" not in result.warned


def test_a_pgm_with_a_maximum_of_its_own(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 8 6 4095 " + GREY.astype(">u2").tobytes())
    assert_array_equal(read(tmp_path, takes(1, 6, 8, dtype=np.int32), scale=1).x[0], GREY)


@pytest.mark.parametrize("channels", [3, 4])
def test_colour_png(tmp_path, channels):
    path = write_png(tmp_path / "a.png", VALUES[..., :channels])
    assert_array_equal(read(path, takes(1, 6, 8, channels), scale=1).x[0], VALUES[..., :channels])
    assert_allclose(read(path, takes(1, 6, 8), scale=1).x[0], VALUES[..., :3] @ [0.299, 0.587, 0.114], rtol=1e-6)
    assert_array_equal(read(path, takes(1, 6, 8, 3)).x[0], VALUES[..., :3] >> 8)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_colour_tiff(tmp_path, order, deflate):
    path = write_tiff(tmp_path / "a.tif", VALUES[..., :3], order, deflate)
    assert_array_equal(read(path, takes(1, 6, 8, 3), scale=1).x[0], VALUES[..., :3])


def test_layouts_whose_low_bits_are_out_of_reach_are_refused(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 8 6 4095 " + VALUES[..., :3].astype(">u2").tobytes())
    for path in (tmp_path / "a.ppm", write_png(tmp_path / "a.png", VALUES[..., :2])):
        with pytest.raises(InputError, match="only to 8 bits"):
            read(path, takes(1, 6, 8, 3), scale=1)


def test_resizing_keeps_the_low_bits(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    assert_array_equal(read(tmp_path, takes(1, 6, 6), scale=1, resize="center-crop").x[0], GREY[:, 1:7])
    assert_array_equal(read(tmp_path, takes(1, 8, 8), scale=1, resize="letterbox").x[0, 1:7], GREY)


def test_options_for_8_bits_and_mixed_depths_get_warnings(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    assert "look meant for 0 to 255" in read(tmp_path, takes(1, 6, 8), scale="1/255").warned
    Image.fromarray(GREY.astype(np.uint8)).save(tmp_path / "b.png")
    assert "mixes 8-bit and deeper" in read(tmp_path, takes(1, 6, 8), scale="1/4095").warned
