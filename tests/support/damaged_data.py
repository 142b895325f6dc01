"""Sound files of each form, and a check that a damaged one is either read or refused. The fuzzer uses these too."""

import io
from contextlib import suppress

import numpy as np
import soundfile
from PIL import Image

from fqtool.core.base.choices import Effort
from fqtool.core.base.documents import read_json, read_toml, typed_table
from fqtool.core.base.errors import InputError
from fqtool.core.data.labels import read_labels
from fqtool.core.data.options import DataOptions
from fqtool.core.data.targets import holds_classes, read_targets
from fqtool.core.graph.signatures import EntryPoint
from fqtool.core.graph.tflite_metadata import stated_normalisation
from support.data_files import metadata_with, model, ramp, read, spec, takes

MODELS = [
    takes(1, 3),
    takes(None, None, 3),
    takes(2, 3, dtype=np.int32),
    takes(1, dtype=np.bytes_),
    model(spec("x", 1, 2), spec("flag", dtype=bool)),
    [EntryPoint("one", (spec("x", 1, 3),)), EntryPoint("two", (spec("y", 1, None),))],
]


def _as_samples(path):
    for entries in MODELS:
        with suppress(InputError):
            read(path, entries, max_samples=1000)
    read(path, MODELS[0], max_samples=1000, mean=1)


def _as_image(path):
    read(path, takes(1, 4, 4, 3), resize="letterbox")


def _as_deep_image(path):
    read(path, takes(1, 4, 4, 3), scale="1/4095")


def _as_audio(path):
    read(path, takes(1, 160), max_samples=10)


def _as_columns(path):
    options = {"ignore_columns": "patient"}
    holds_classes(f"{path}:cost", path, options=DataOptions(**options), entries=MODELS[0])
    read_targets(f"{path}:cost", path, options=DataOptions(**options), entries=MODELS[0], width=1)
    read(path, MODELS[0], columns="2-4")


def _as_labels(path):
    folder = path.parent / "images"
    for name in ("cat/a.png", "cat/b.png", "dog/c.png"):
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
    with suppress(InputError):
        assert len(read_labels(path, ramp(3, 3), options=DataOptions(), entries=MODELS[0])[0]) == 3
    labels, _ = read_labels(path, folder, options=DataOptions(max_samples=2), class_names=["dog", "cat"], classes=2)
    assert len(labels) == 2
    assert set(labels) <= {0, 1}


def _as_table(document):
    for kind in (str, str | list[str], bool, int, float, tuple[float, float], Effort):
        with suppress(InputError):
            typed_table(document, {"a": kind, "rule": list[dict]}, "document", version=1)


def _saved(save, *arguments, **keywords):
    save(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def _image(kind, mode="RGB"):
    exif = Image.Exif()
    exif[0x0112] = 6
    return _saved(Image.fromarray(ramp(6, 8, 3, dtype=np.uint8)).convert(mode).save, kind, exif=exif)


# The name of the file, how it is read, and its sound content.
CASES = [
    ("plain.npy", _as_samples, _saved(np.save, ramp(4, 3))),
    ("fortran.npy", _as_samples, _saved(np.save, np.asfortranarray(ramp(4, 3, dtype=">f8")))),
    ("plain.npz", _as_samples, _saved(np.savez, x=ramp(4, 3), flag=np.ones(4, bool), y=ramp(2, 5))),
    ("packed.npz", _as_samples, _saved(np.savez_compressed, x=ramp(40, 3))),
    ("plain.bin", _as_samples, ramp(4, 3).tobytes()),
    ("plain.csv", _as_samples, b"time,x_0,x_1,flag\n0,0.5,1e3,1\n1,-2,3,0\n2,4,5,true\n"),
    ("sheet.csv", _as_samples, '\ufeffTitle\r\na;b;c\r\n0,5;"1.200,5";3\r\n;;\r\n4;5;6\r\n'.encode()),
    ("wide.txt", _as_samples, "# a b c\n1 2 3\n4 5 6\n".encode("utf-16")),
    ("palette.png", _as_image, _image("PNG", "P")),
    *((f"image.{kind}", _as_image, _image(kind)) for kind in ("jpeg", "bmp", "gif", "tiff", "webp", "ppm")),
    *(
        (f"deep.{kind}", _as_deep_image, _saved(Image.fromarray(ramp(6, 8, dtype=np.uint16)).save, kind))
        for kind in ("png", "tiff")
    ),
    ("pcm.wav", _as_audio, _saved(soundfile.write, ramp(20, 2) / 40, 16000, "PCM_24", format="WAVEX")),
    ("float.wav", _as_audio, _saved(soundfile.write, ramp(20) / 20, 16000, "FLOAT", format="WAV")),
    ("columns.csv", _as_columns, b"patient,a,b,c,cost\n7,1,2,3,0.5\n8,4,5,6,25\n"),
    ("files.csv", _as_labels, b"file,label\ncat/a.png,cat\nb.png,cat\nc.png,dog\n"),
    ("one_hot.tsv", _as_labels, b"0\t1\n0\t1\n1\t0\n"),
    ("order.txt", _as_labels, b"0 dog\n1 cat\n"),
    ("names.npy", _as_labels, _saved(np.save, np.array(["cat", "cat", "dog"]))),
    ("one_hot.npz", _as_labels, _saved(np.savez, labels=np.eye(2)[[1, 1, 0]])),
    ("a.toml", lambda path: _as_table(read_toml(path)), b'version = 1\na = [1, 2.5]\n[[rule]]\nb.c = "d" # e\n'),
    ("a.json", lambda path: _as_table(read_json(path)), b'{"version": 1, "a": [1, 2.5], "rule": [{"b": "c"}]}'),
    (
        "metadata",
        lambda path: stated_normalisation({"TFLITE_METADATA": path.read_bytes()}, 0, 0),
        metadata_with([1], [2])["TFLITE_METADATA"],
    ),
]


def is_read(case, content, folder):
    """False if it is refused with an InputError. Any other exception is a fault."""
    name, use, _ = case
    (folder / name).write_bytes(content)
    try:
        use(folder / name)
    except InputError:
        return False
    return True
