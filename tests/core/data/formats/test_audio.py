import wave

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from fqtool.core.base.errors import InputError
from fqtool.core.data.labels import read_labels
from fqtool.core.data.options import DataOptions
from support.data_files import metadata_with_sample_rate, model, read, spec, takes

RATE = 800
PCM = np.random.default_rng(0).integers(-(1 << 15), 1 << 15, (1000, 2), np.int16)
STEREO = PCM.astype(np.float32) / (1 << 15)
MONO = STEREO[:, 0]


def write(path, frames=200, channels=1, rate=RATE):
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(PCM[:frames, :channels].tobytes())
    return path


@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
@pytest.mark.parametrize("encoding", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_encodings(tmp_path, container, encoding):
    soundfile.write(path := tmp_path / "a.WAV", MONO, RATE, encoding, format=container)
    step = 1 / 128 if encoding == "PCM_U8" else 0
    assert_allclose(read(path, takes(1, 1000)).x[0], MONO, atol=step)
    assert_allclose(read(path, takes(1, 1000, dtype=np.int16)).x[0], PCM[:, 0], atol=step * (1 << 15))


@pytest.mark.parametrize(
    "shape", [(200,), (None,), (1, 200), (None, 200), (None, None), (200, 1), (1, 200, 1), (1, 1, None), (1, 1, 200, 1)]
)
def test_layouts(tmp_path, shape):
    (value,) = read(write(tmp_path / "a.wav"), takes(*shape)).column()
    assert_array_equal(value.ravel(), MONO[:200])


def test_channels(tmp_path):
    mono, stereo = write(tmp_path / "mono.wav"), write(tmp_path / "stereo.wav", channels=2)
    assert_array_equal(read(stereo, takes(1, 200, 2)).x[0], STEREO[:200])
    assert_array_equal(read(stereo, takes(1, 2, 200)).x[0], STEREO[:200].T)
    assert_array_equal(read(mono, takes(1, 2, 200)).x[0], [MONO[:200]] * 2)
    mixed = read(stereo, takes(1, 200))
    assert_array_equal(mixed.x[0], STEREO[:200].mean(axis=1))
    assert "averaged" in mixed.said
    with pytest.raises(InputError, match=r"has 2 channels, but .* takes 4"):
        read(stereo, takes(1, 200, 4))


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_long_files_are_split_into_windows(tmp_path, batch):
    result = read(write(tmp_path / "a.wav", 900), takes(batch, 200))
    assert_array_equal(result.x, MONO[:800].reshape(4, 200))
    assert "windows of 200 frames (0.25 s)" in result.said


def test_short_files_are_padded(tmp_path):
    result = read(write(tmp_path / "a.wav", 150), takes(1, 200), scale=2)
    assert_array_equal(result.x[0], 2 * np.pad(MONO[:150], (0, 50)))
    assert "padded with silence" in result.said


def test_each_window_has_the_label_of_its_file(tmp_path):
    write(tmp_path / "no" / "a.wav", 400)
    write(tmp_path / "yes" / "b.wav", 100)
    (table := tmp_path / "labels.csv").write_text("file,label\nb.wav,1\na.wav,0\n")
    for labels in (None, table, [0, 1]):
        for most, expected in ((None, [0, 0, 1]), (2, [0, 1])):
            found, _ = read_labels(labels, tmp_path, options=DataOptions(max_samples=most), entries=takes(1, 200))
            assert found.tolist() == expected


def test_sample_rates_must_agree(tmp_path):
    write(tmp_path / "a.wav")
    assert "800 Hz" in read(tmp_path, takes(1, 200), metadata_with_sample_rate(RATE)).said
    with pytest.raises(InputError, match="800 Hz, but the model's metadata has 16000 Hz"):
        read(tmp_path, takes(1, 200), metadata_with_sample_rate(16000))
    write(tmp_path / "b.wav", rate=441)
    with pytest.raises(InputError, match=r"b\.wav has a sample rate of 441 Hz, but .*a\.wav has 800 Hz"):
        read(tmp_path, takes(1, 200))


@pytest.mark.parametrize(
    "wanted",
    [
        spec("x", 1, 49, 40, 1),
        spec("x", 1, None, 80),
        spec("x", 1, 80, 3000),
        spec("x", 96, 64),
        spec("x", 1, 224, 224, 3),
        spec("x", 1, 40),
        spec("x", 1, 200, dtype=np.int64),
        spec("log_mel", 1, 1960),
    ],
    ids=lambda wanted: str(wanted.shape),
)
def test_a_model_that_takes_features(tmp_path, wanted):
    with pytest.raises(InputError, match="If it takes a spectrogram"):
        read(write(tmp_path / "a.wav"), model(wanted))


def test_a_short_input_may_be_a_flattened_spectrogram(tmp_path):
    assert "flattened spectrogram" in read(write(tmp_path / "a.wav", rate=16000), takes(1, 1960)).warned


@pytest.mark.parametrize(("kept", "message"), [(0, "is damaged"), (20, "is damaged"), (44, "holds no audio")])
def test_a_damaged_file_is_named(tmp_path, kept, message):
    (path := tmp_path / "a.wav").write_bytes(write(path).read_bytes()[:kept])
    with pytest.raises(InputError, match=rf"a\.wav .*{message}"):
        read(tmp_path, takes(1, 200))


def test_a_file_that_was_cut_off_gets_a_warning_but_one_from_a_pipe_does_not(tmp_path):
    content = write(path := tmp_path / "a.wav").read_bytes()
    path.write_bytes(content[:300])
    assert "shorter than its header" in read(path, takes(1, 200)).warned
    path.write_bytes(content[:40] + b"\xff" * 4 + content[44:])
    assert "shorter than its header" not in read(path, takes(1, 200)).warned
