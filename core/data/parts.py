"""Divide data into parts, such as the files of a folder, that can be counted and read one at a time."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import reading
from fqtool.core.base.user_code import is_reference
from fqtool.core.data.fitting.names import input_names, only_input, spellings
from fqtool.core.data.fitting.shapes import image_axes
from fqtool.core.data.formats.folders import kind_of, list_files
from fqtool.core.data.formats.modules import read_module
from fqtool.core.data.formats.npy import read_numpy
from fqtool.core.data.formats.objects import is_array, read_objects
from fqtool.core.data.formats.raw import read_raw
from fqtool.core.data.stacks import Bundle, Request
from fqtool.core.graph.signatures import EntryPoint

_ADVICE = {
    ".pkl .pickle .p .pt .pth .joblib": "fqtool never unpickles. Load it yourself, and save the samples with np.save",
    ".xlsx .xls .ods .numbers": "Save the sheet as CSV",
    ".mp3 .flac .ogg .opus .m4a .aac .aif .aiff": "Convert it to WAV",
    ".zip .tar .gz .tgz .7z": "Unpack it, and name the folder",
    ".tflite": "It is a model: check the order of the arguments",
}


@dataclass(frozen=True)
class DataPart:
    read: Callable[[], Iterator[Bundle]]
    path: Path | None = None
    group: str = ""  # The subfolder, which may be a class.
    once: bool = False  # A generator, which cannot be counted first.
    image_for: int | None = None  # An image is one sample for that entry, and slow to read.

    @property
    def is_table(self) -> bool:
        return self.path is not None and kind_of(self.path) in ("CSV", "text")


def find_parts(data: object, request: Request) -> tuple[str, list[DataPart]]:
    """A name for messages, and the parts in order."""
    if not isinstance(data, str | os.PathLike):
        name = "the data"
        if isinstance(data, list | tuple) and data and all(map(_is_data_file, data)):
            return name, [_file_part(Path(file), request) for file in data]
        if isinstance(data, bytes | bytearray):
            raise InputError("the data is bytes. Give a path, an array, a dict of arrays, or an iterable of samples.")
        if callable(data) and not is_array(data):
            return name, [DataPart(lambda: read_objects(data(), name, request.entries), once=True)]
        once = not (is_array(data) or isinstance(data, Mapping | list | tuple))
        return name, [DataPart(partial(read_objects, data, name, request.entries), once=once)]
    name = str(data)
    if not name:
        raise InputError("the path of the data is empty. Name a file or a folder.")
    if is_folder(name):
        return name, _folder_parts(Path(name), request)
    if is_reference(name):
        return name, [DataPart(partial(read_module, name, request.entries), once=True)]
    part = _file_part(Path(name), request)
    bundles = cache(lambda: list(part.read()))  # Counting a table takes a pass over it; once is enough.
    return name, [replace(part, read=lambda: iter(bundles()))]


def is_folder(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and os.path.isdir(data)  # noqa: PTH112 (is_dir raises on a long name)


def _is_data_file(item: object) -> bool:
    if isinstance(item, str):
        return kind_of(Path(item)) is not None and os.path.isfile(item)  # noqa: PTH113
    return isinstance(item, os.PathLike)


def _folder_parts(folder: Path, request: Request) -> list[DataPart]:
    files = list_files(folder, request)
    depth = len(folder.parts)
    groups = groupby(files, lambda file: file.parts[depth] if file.parent != folder else file.stem)
    top_level = {name: list(group) for name, group in groups}
    if parts := _parts_by_input(folder, top_level, request):
        return parts
    keys = [entry.key for entry in request.entries] if len(request.entries) > 1 else []
    parts = []
    for file in files:
        group = file.parts[depth] if len(file.parts) > depth + 1 else ""
        if (group or file.stem) in keys:
            parts.append(_file_part(file, request, group or file.stem))
        else:
            parts.append(replace(_file_part(file, request), group=group))
    return parts


def _parts_by_input(folder: Path, top_level: Mapping[str, list[Path]], request: Request) -> list[DataPart]:
    """For a folder that has a file or a subfolder for each input, parts that pair up the inputs' files."""
    if len(input_names(request.entries)) < 2:
        return []
    parts = []
    for entry in request.entries:
        names = [next((name for name in spellings(entry, spec) if name in top_level), None) for spec in entry.inputs]
        columns = [top_level[name] for name in names if name]
        if not columns or len(columns) < len(names):
            continue
        if len(set(map(len, columns))) > 1:
            counts = ", ".join(f'{len(files)} for "{name}"' for name, files in zip(names, columns, strict=True))
            raise InputError(f"{folder} has different numbers of files: {counts}. Give as many for each input.")
        for row in zip(*columns, strict=True):
            parts.append(DataPart(partial(_read_one_per_input, row, entry, request), row[0]))
    return parts


def _read_one_per_input(files: Sequence[Path], entry: EntryPoint, request: Request) -> Iterator[Bundle]:
    stacks = {}
    for file, spec in zip(files, entry.inputs, strict=True):
        held = _read_file(file, replace(request, entries=[EntryPoint(entry.key, (spec,))])).stacks
        if len(held) != 1:
            raise InputError(f'{file} holds {len(held)} arrays. Give it only that of input "{spec.name}".')
        (stacks[spec.name],) = held.values() if isinstance(held, Mapping) else held
    yield Bundle(" and ".join(map(str, files)), stacks, entry.key)


def _file_part(path: Path, request: Request, signature: str | None = None) -> DataPart:
    entries = {index: entry for index, entry in enumerate(request.entries) if signature in (None, entry.key)}
    image_for = None
    if kind_of(path) == "image":
        image_entries = [i for i, entry in entries.items() if len(entry.inputs) == 1 and image_axes(entry.inputs[0])]
        if len(image_entries) == 1:
            image_for, signature = image_entries[0], entries[image_entries[0]].key
            entries = {image_for: entries[image_for]}

    def read() -> Iterator[Bundle]:
        yield replace(_read_file(path, replace(request, entries=list(entries.values()))), signature=signature)

    return DataPart(read, path, image_for=image_for)


def _read_file(path: Path, request: Request) -> Bundle:
    kind = kind_of(path)
    with reading(path) as file:
        start = file.read(6)
    if kind == "NumPy" or start == b"\x93NUMPY":
        return read_numpy(path)
    if kind in ("CSV", "text"):
        from fqtool.core.data.formats.columns import read_table  # Only the reader in use is imported, to start fast.

        return read_table(path, request)
    if kind == "raw":
        return Bundle(str(path), [read_raw(path, only_input(str(path), request.entries, "raw bytes"), request)])
    if kind == "image":
        from fqtool.core.data.formats.images import read_image

        stack = read_image(path, only_input(str(path), request.entries, "an image"), request)
        return Bundle(str(path), [stack], one_call=True)
    if kind == "audio":
        from fqtool.core.data.formats.audio import read_audio

        return Bundle(str(path), [read_audio(path, only_input(str(path), request.entries, "audio"), request)])
    advice = next(
        (advice for suffixes, advice in _ADVICE.items() if path.suffix.lower() in suffixes.split()),
        "Give an .npy, .npz, .csv, .wav or .bin file, an image, a folder of them, or module.py:function",
    )
    raise InputError(f"{path} is not data that fqtool reads. {advice}.")
