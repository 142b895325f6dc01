"""The true class of each sample, in the order in which the samples are read."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike
from fqtool.core.base.notes import Note
from fqtool.core.data.classes import find_classes, number_classes
from fqtool.core.data.fitting.values import encoded
from fqtool.core.data.formats.folders import kind_of
from fqtool.core.data.formats.label_files import StoredLabels, read_label_file
from fqtool.core.data.formats.objects import as_array, is_array
from fqtool.core.data.formats.sheets import read_lines
from fqtool.core.data.options import DataOptions
from fqtool.core.data.parts import DataPart, find_parts, is_folder
from fqtool.core.data.selection import select, spread
from fqtool.core.data.sources import Data
from fqtool.core.data.stacks import Array, Request
from fqtool.core.graph.signatures import EntryPoint

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "calib", "calibration", "eval"}

Labels = PathLike | NDArray[Any] | Iterable[int] | Iterable[str]


def read_labels(
    labels: Labels | None,
    data: Data,
    *,
    options: DataOptions,
    class_names: Sequence[str] = (),
    entries: Sequence[EntryPoint] = (),
    classes: int | None = None,
) -> tuple[NDArray[np.int64] | None, list[Note]]:
    """A class number for each sample that open_samples yields from `data`, or None where there are no labels.

    Without `labels`, the subfolders of `data` are its classes. With `entries`, the samples are counted, so that a wrong
    number of labels is refused and a file may hold several. `classes` is the model's number of classes.
    """
    if labels is None and not is_folder(data):
        return None, []
    request = Request(entries, options)  # Its notes are for open_samples to give.
    name, parts = find_parts(data, request)
    reader = _LabelReader(name, parts, *_counts(parts, request), class_names, classes)
    numbers = reader.from_folders() if labels is None else reader.from_labels(labels)
    return None if numbers is None else reader.cut(numbers, options.max_samples), reader.notes


def _counts(parts: Sequence[DataPart], request: Request) -> tuple[list[int] | None, set[int]]:
    if all(part.path and kind_of(part.path) == "image" for part in parts):
        return [1] * len(parts), set()
    if parts[0].once or not request.entries:
        return None, set()
    taken, _, batches = select(parts, request, None)
    return [max(counts.values(), default=0) for counts in taken], batches


@dataclass(frozen=True)
class _LabelReader:
    name: str
    parts: Sequence[DataPart]
    counts: list[int] | None  # Of the samples in each part.
    batches: set[int]  # The sizes of the samples that are batches, and may have a label for each row.
    class_names: Sequence[str]
    classes: int | None
    notes: list[Note] = field(default_factory=list)

    def from_folders(self) -> Array | None:
        """Nobody asked for labels, so subfolders that are not classes are no error."""
        groups = [part.group for part in self.parts]
        folders = set(groups) - {""}
        listed = len(find_classes(folders, self.class_names)) == len(folders)
        if not folders or self.counts is None or (not listed and (len(folders) < 2 or folders <= _SPLITS)):
            return None
        all_images = all(kind_of(part.path or Path()) == "image" for part in self.parts)
        if not listed and len(folders) != self.classes and not all_images:
            return None  # More likely shards or recordings.
        try:
            if "" in groups:
                raise InputError(f"{self.name} has files outside its subfolders. Move them into their classes.")
            numbers = self._checked(self._numbered(groups, self.name), self.name)
        except InputError as error:
            self.notes.append(Note(f"The subfolders are not used as labels: {error}", warning=True))
            return None
        self.notes.append(Note(f"The {len(folders)} subfolders of {self.name} give the labels."))
        return self._for_each_sample(numbers)

    def from_labels(self, labels: Labels) -> Array:
        if isinstance(labels, str | os.PathLike):
            origin, path = str(labels), Path(labels)
            if kind_of(path) == "text":
                lines = [line for _, line in read_lines(path)]
                if (by_list := self._by_class_list(lines, origin)) is not None:
                    return by_list
            stored = read_label_file(path, set(self.class_names), {p.path.stem for p in self.parts if p.path})
        elif is_array(labels) or isinstance(labels, Iterable):
            origin = "the labels"
            stored = StoredLabels(as_array(labels if is_array(labels) else list(labels), origin))
        else:
            raise InputError(f"the labels are a {type(labels).__name__}. Give a path, an array or a list.")
        values = _vector(stored.values, origin)
        if values.dtype.kind in "SUO":
            names = [name.decode(errors="replace").strip() for name in encoded(values, origin).tolist()]
            if stored.files is None and (by_list := self._by_class_list(names, origin)) is not None:
                return by_list
            values = self._numbered(names, origin)
        numbers = self._checked(values, origin)
        if stored.files is not None and self.parts[0].path and (is_folder(self.name) or len(self.parts) > 1):
            return self._for_each_sample(numbers[self._rows_of_files(stored.files, origin)])
        files = [str(part.path) for part in self.parts]
        if is_folder(self.name) and files != sorted(files):
            text = (
                f"The rows of {origin} are matched to the files of {self.name} in natural order, 2 before 10, which "
                "is not the order of sorted(). To be sure, put the file name before each label."
            )
            self.notes.append(Note(text, warning=True))
        return numbers

    def cut(self, numbers: Array, most: int | None) -> NDArray[np.int64]:
        if self.counts is None:
            return numbers[:most]
        total = sum(self.counts)
        if self.batches and most is None:
            return numbers  # The caller sees how many rows the batches have.
        if not any(len(numbers) == total * rows for rows in {1, *self.batches}):
            raise InputError(
                f"there are {len(numbers)} labels for the {total} samples of {self.name}. Give one for each sample"
                + (', and call any header "label".' if len(numbers) == total + 1 else ".")
            )
        if most is None or most >= total:
            return numbers
        taken = spread(self.parts, self.counts.__getitem__, most)
        starts = np.cumsum([0, *self.counts])
        rows = np.concatenate([starts[at] + np.arange(taken[at]) for at in sorted(taken)])
        chosen: NDArray[np.int64] = numbers.reshape(total, -1)[rows].ravel()
        return chosen

    def _by_class_list(self, names: list[str], origin: str) -> Array | None:
        """For class subfolders, the labels may be the list of classes in the model's order."""
        groups = [part.group for part in self.parts]
        if "" in groups or len(set(names)) < 0.9 * len(names) or all(name.isdecimal() for name in names):
            return None
        if len(known := find_classes(set(groups), names)) < len(set(groups)):
            return None
        if len(names) == len(groups) != self.classes and self.class_names:
            return None  # A name for each sample.
        self.notes.append(Note(f"The subfolders of {self.name} give the labels, numbered as {origin} lists them."))
        return self._for_each_sample(self._checked(np.array([known[group] for group in groups]), origin))

    def _numbered(self, names: Sequence[str], origin: str) -> Array:
        numbers, notes = number_classes(names, origin, self.class_names, self.classes)
        self.notes.extend(notes)
        return np.array([numbers[name] for name in names])

    def _checked(self, values: Array, origin: str) -> NDArray[np.int64]:
        with np.errstate(all="ignore"):
            numbers = values.astype(np.int64)
        if (faults := (numbers != values) | (numbers < 0)).any():
            at = int(faults.argmax())
            raise InputError(f"label {at} of {origin} is {values[at]}. A class is a whole number from 0 up.")
        if self.classes is not None and numbers.max() >= self.classes:
            is_one_based = numbers.min() > 0 and numbers.max() == self.classes
            advice = "Count from 0, not 1." if is_one_based else "Check the labels."
            raise InputError(f"{origin} has class {numbers.max()}, and the model has 0 to {self.classes - 1}. {advice}")
        return numbers

    def _for_each_sample(self, by_part: Array) -> Array:
        return np.repeat(by_part, self.counts or 1)

    def _rows_of_files(self, listed: list[str], origin: str) -> list[int]:
        """The row for each part: the one whose path ends most like the file's, with or without its suffix."""
        rows: dict[tuple[str, ...], set[int]] = {}
        for row, text in enumerate(listed):
            components = _path_components(text)
            for first in range(len(components)):
                rows.setdefault(components[first:], set()).add(row)
        chosen = []
        for part in self.parts:
            path = part.path or Path()
            spellings = (_path_components(path.as_posix()), _path_components((path.parent / path.stem).as_posix()))
            tails = (components[first:] for components in spellings for first in range(len(components)))
            found = next((rows[tail] for tail in tails if tail in rows), set())
            if len(found) != 1:
                raise InputError(f"{origin} has {len(found) or 'no'} rows for {path}. Give exactly one per file.")
            chosen.append(min(found))
        if len(set(chosen)) < len(chosen):
            raise InputError(f"a row of {origin} fits several files of {self.name}. Add the subfolder to each path.")
        return chosen


def _path_components(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/").casefold()).parts


def _vector(values: Array, origin: str) -> Array:
    if not values.size or values.dtype.kind not in "biufSUO":
        raise InputError(f"{origin} holds no labels. Give a class number or name for each sample.")
    table = values.reshape(len(values) if values.ndim else 1, *(length for length in values.shape[1:] if length != 1))
    if table.ndim == 1:
        return table
    if table.ndim == 2 and table.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            shares = (table >= 0).all(axis=1) & np.isclose(table.sum(axis=1, dtype=float), 1, atol=0.02)
        if shares.all():
            return np.asarray(table.argmax(axis=1))
    if table.ndim == 2 and len(table) == 1:
        return table.ravel()
    raise InputError(
        f"{origin} has shape {values.shape}, and is not one-hot, with rows that add up to 1. "
        'Give one class for each sample; in a table, call its column "label".'
    )
