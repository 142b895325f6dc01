import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fqtool.core.base.errors import InputError
from fqtool.core.graph.tflite_metadata import stated_normalisation
from support.data_files import metadata_with, model, ramp, read, spec, takes
from support.paths import SHARED

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 5, 6, 3), np.uint8)
IMAGE = takes(1, 5, 6, 3)


def test_a_scale_of_one_255th_is_exactly_a_division():
    every = np.arange(256, dtype=np.uint8)[None]
    assert_array_equal(read(every, takes(1, 256), scale="1/255").x, every.astype(np.float32) / 255)


def test_mean_and_std_follow_the_models_channel_order():
    result = read(PIXELS.transpose(0, 3, 1, 2), takes(1, 3, 5, 6), bgr=True, mean="1,2,3", std=[2, 4, 8])
    assert_array_equal(result.x, ((PIXELS[..., ::-1] - np.array([1, 2, 3])) / [2, 4, 8]).transpose(0, 3, 1, 2))


def test_metadata_normalises_pixels_and_says_so():
    result = read(PIXELS, IMAGE, metadata_with([128], [64]))
    assert_array_equal(result.x, (PIXELS - 128.0) / 64)
    assert "(x - 128) / 64" in result.said
    assert "metadata" in result.said


def test_metadata_leaves_float_arrays_alone_and_yields_to_options():
    metadata = metadata_with([128], [64])
    assert_array_equal(read(PIXELS.astype(np.float32), IMAGE, metadata).x, PIXELS)
    assert_array_equal(read(PIXELS, IMAGE, metadata, scale=2).x, PIXELS * 2.0)


def test_options_touch_only_the_image_among_several_inputs():
    result = read({"x": PIXELS, "size": ramp(12, 2)}, model(spec("x", 1, 5, 6, 3), spec("size", 1, 2)), scale=2)
    assert_array_equal(result.x, PIXELS * 2.0)
    assert_array_equal(np.concatenate(result.column(1)), ramp(12, 2))


def test_damaged_metadata_is_never_an_exception():
    content = metadata_with([128], [64])["TFLITE_METADATA"]
    found = {
        stated_normalisation({"TFLITE_METADATA": content[:at] + bytes([byte]) + content[at + 1 :]}, 0, 0)
        for at in range(len(content))
        for byte in (0, 127, 255)
    }
    assert {None, ((128,), (64,))} <= found


def test_options_that_do_not_fit_the_input():
    with pytest.raises(InputError, match="has 3 channel"):
        read(PIXELS, IMAGE, mean="127,5")
    with pytest.raises(InputError, match="--bgr needs colour"):
        read(PIXELS[..., :1], takes(1, 5, 6, 1), bgr=True)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("case", "mean", "std"), [("face_detection", (127.5,), (127.5,)), ("hand_landmark", (0,) * 3, (255,) * 3)]
)
def test_metadata_of_real_models(case, mean, std):
    from ai_edge_litert.schema_py_generated import ModelT

    stored = ModelT.InitFromPackedBuf((SHARED / "corpus" / case / "model.tflite").read_bytes(), 0)
    metadata = {entry.name.decode(): bytes(stored.buffers[entry.buffer].data) for entry in stored.metadata}
    assert stated_normalisation(metadata, 0, 0) == (mean, std)
