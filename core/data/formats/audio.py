"""Decode a WAV file to the length and channels of a model's waveform input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import reading
from fqtool.core.data.fitting.shapes import describe
from fqtool.core.data.stacks import MAX_SAMPLE_BYTES, Array, Request, Stack
from fqtool.core.graph.signatures import InputSpec

_FEWEST_FRAMES, _MOST_CHANNELS, _LARGEST_BATCH = 160, 8, 64  # A shorter axis is frequency bins; 160 is 10 ms of speech.
_SHORT_SECONDS = 0.25  # An input shorter than this is as likely a flattened spectrogram as a streaming model's.
_FEATURES = re.compile(r"spectro|mfcc|fbank|(?<![a-z])(log)?mels?(?![a-z])", re.I)
_CUT_OFF = re.compile(r"^data : (\d+) \(should be", re.M)  # In libsndfile's log of the header.
_UNKNOWN_SIZE = 0x7FFF0000  # Programs that write to a pipe put a size from here up in the header.
_PCM16 = 1 << 15


class _Waveform(NamedTuple):
    frames: int  # 0 for any number.
    channels: int
    channels_first: bool
    shape: tuple[int, ...]  # Of one sample, with 0 for any number of frames.


def read_audio(path: Path, spec: InputSpec, request: Request) -> Stack:
    """A sample for each whole window of the input's length, or the whole file if that length is dynamic."""
    wanted = _waveform(path, spec)
    with _opened(path) as sound:
        frames, channels, rate, cut_off = sound.frames, sound.channels, sound.samplerate, _is_cut_off(sound)
    length = wanted.frames or frames
    if not frames:
        raise InputError(f"{path} holds no audio. Remove it.")
    if length * max(channels, wanted.channels) * 4 > MAX_SAMPLE_BYTES:
        raise InputError(f"{path} is past the limit of 1 GiB for one sample. Split it into shorter files.")
    if 1 not in (channels, wanted.channels) and channels != wanted.channels:
        raise InputError(
            f'{path} has {channels} channels, but input "{spec.name}" takes {wanted.channels}. Save it with that many.'
        )
    if cut_off:
        request.note(f"{path} is shorter than its header says. Copy it again if it was cut off.", warning=True)
    _note_fitting(frames, channels, rate, wanted, spec, request)
    count = max(frames // length, 1)

    def split(pieces: int) -> Iterator[Array]:
        with _opened(path) as sound:
            for _ in range(pieces):
                windows = [sound.read(length, "float32", always_2d=True, fill_value=0) for _ in range(count // pieces)]
                yield _fitted(np.stack(windows), wanted, spec)

    return Stack((count, *(axis or length for axis in wanted.shape)), spec.dtype, split, sample_rate=rate)


def _waveform(path: Path, spec: InputSpec) -> _Waveform:
    """An axis of time, perhaps one of channels, and any number of length 1, after an optional batch axis."""
    shape = [0 if free else length for length, free in zip(spec.shape, spec.dynamic, strict=True)]
    times = [axis for axis, length in enumerate(shape) if not length or length >= _FEWEST_FRAMES]
    if times and times[-1] > 0 and shape[0] <= _LARGEST_BATCH:
        shape[0], times = 1, [axis for axis in times if axis]
    channels = [axis for axis, length in enumerate(shape) if length != 1 and axis not in times]
    fits = len(times) == 1 and len(channels) <= 1 and all(shape[axis] <= _MOST_CHANNELS for axis in channels)
    if not fits or _FEATURES.search(spec.name) or not (spec.dtype.kind == "f" or spec.dtype == np.int16):
        raise InputError(
            f'{path} is audio, but input "{spec.name}" takes {describe(spec)} of {spec.dtype.name}, which does not '
            "look like a waveform. If it takes a spectrogram or other features, compute them as in training, and save "
            "them with np.save or yield them from module.py:function."
        )
    return _Waveform(shape[times[0]], shape[channels[0]] if channels else 1, channels < times, tuple(shape))


def _note_fitting(frames: int, channels: int, rate: int, wanted: _Waveform, spec: InputSpec, request: Request) -> None:
    values = "-1 to 1" if spec.dtype.kind == "f" else "16-bit PCM"
    request.note(f'Audio for input "{spec.name}" is read as {values} at its own rate, {rate} Hz.')
    if channels != wanted.channels:
        request.note("Channels were averaged to mono." if channels > 1 else "Mono audio was copied to each channel.")
    if not wanted.frames:
        return
    window = f"{wanted.frames} frames ({wanted.frames / rate:.3g} s)"
    if frames < wanted.frames:
        request.note(f"Shorter audio was padded with silence at the end, to {window}.")
    elif frames > wanted.frames:
        request.note(f"Longer audio was split into windows of {window}, and any remainder was left out.")
    if wanted.frames < _SHORT_SECONDS * rate:
        request.note(
            f'Input "{spec.name}" holds only {window}. If it takes a flattened spectrogram, and not a waveform, '
            "compute that as in training and save it with np.save.",
            warning=True,
        )


def _fitted(windows: Array, wanted: _Waveform, spec: InputSpec) -> Array:
    """`windows` has the axes (window, frame, channel)."""
    if windows.shape[2] != wanted.channels:
        windows = windows.mean(axis=2, keepdims=True).repeat(wanted.channels, axis=2)
    if spec.dtype.kind == "i":
        windows = np.round(windows * _PCM16).clip(-_PCM16, _PCM16 - 1)
    return windows.swapaxes(1, 2) if wanted.channels_first else windows


def _is_cut_off(sound: soundfile.SoundFile) -> bool:
    mismatch = _CUT_OFF.search(sound.extra_info)
    return mismatch is not None and 0 < int(mismatch[1]) < _UNKNOWN_SIZE


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with reading(path) as file, soundfile.SoundFile(file) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"{path} is not a WAV file, or is damaged ({reason}). Remove it or save it again.") from None
