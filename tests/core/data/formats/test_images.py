import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fqtool.core.base.errors import InputError
from fqtool.core.data.formats import images
from support.data_files import read, takes

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 6, 8, 3), np.uint8)
FIRST = Image.fromarray(PIXELS[0])
IMAGE = takes(1, 6, 8, 3)


@pytest.fixture
def folder(tmp_path):
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.{'PNG' if number % 2 else 'bmp'}")
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "._0.png").write_bytes(b"\0")
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"mean": 127.5, "std": "1,2,3", "bgr": True}])
@pytest.mark.parametrize("batch", [1, None, 4])
def test_a_folder_gives_the_same_samples_as_the_array_of_its_pixels(folder, options, batch):
    entries = takes(batch, 6, 8, 3)
    assert_array_equal(read(folder, entries, **options).column(), read(PIXELS, entries, **options).column())


def test_the_default_normalisation_is_a_warning_until_confirmed(folder):
    assert "pixels from 0 to 255" in read(folder, IMAGE).warned
    assert not read(folder, IMAGE, scale=1).warned


def test_layouts_and_types(folder):
    grey = np.stack([Image.fromarray(pixels).convert("L") for pixels in PIXELS])
    assert_array_equal(read(folder, takes(1, 3, 6, 8)).x, PIXELS.transpose(0, 3, 1, 2))
    assert_array_equal(read(folder, takes(6, 8, 3)).column(), PIXELS)
    assert_array_equal(read(folder, takes(1, None, None, 3, dtype=np.uint8)).x, PIXELS)
    assert_array_equal(read(folder, takes(1, 6, 8, 1)).x[..., 0], grey)
    assert_array_equal(read(folder, takes(1, 6, 8)).x, grey)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("LA", "png"), ("1", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "tif")]
)
def test_modes(tmp_path, mode, suffix):
    FIRST.convert(mode).save(path := tmp_path / f"a.{suffix}")
    assert_array_equal(read(path, IMAGE).x[0], FIRST.convert(mode).convert("RGB"))


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(PIXELS[0, ..., 0].astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert_array_equal(read(tmp_path, takes(1, 6, 8)).x[0], PIXELS[0, ..., 0])
    assert "high 8 bits" in read(tmp_path, takes(1, 6, 8)).warned


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_turns_the_image_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_array_equal(read(tmp_path, IMAGE).x[0], PIXELS[0])


def test_ways_to_resize(tmp_path):
    FIRST.save(tmp_path / "a.png")
    stretched = read(tmp_path, takes(1, 5, 5, 3))
    assert_array_equal(stretched.x[0], FIRST.resize((5, 5), Image.Resampling.BILINEAR))
    assert "stretched" in stretched.said
    assert_array_equal(read(tmp_path, takes(1, 6, 6, 3), resize="center-crop").x[0], PIXELS[0, :, 1:7])
    assert_array_equal(
        read(tmp_path, takes(1, 8, 8, 3), resize="letterbox").x[0], np.pad(PIXELS[0], [(1, 1), (0, 0), (0, 0)])
    )


@pytest.mark.parametrize(("kept", "message"), [(0, "not an image"), (100, "damaged or cut off")])
def test_a_damaged_image_is_named(folder, kept, message):
    (folder / "7.PNG").write_bytes((folder / "7.PNG").read_bytes()[:kept])
    with pytest.raises(InputError, match=rf"7\.PNG is {message}"):
        read(folder, IMAGE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 10000 %d 255 " % (images.MAX_PIXELS // 10000 + 1))
    with pytest.raises(InputError, match="limit"):
        read(tmp_path, IMAGE)


def test_a_model_that_takes_no_images(folder):
    with pytest.raises(InputError, match="no height, width"):
        read(folder, takes(1, 640))
