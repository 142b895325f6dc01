"""The true class of each sample, in the order in which the samples are read."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, split_reference
from fqtool.core.base.notes import Note
from fqtool.core.data.alignment import SampleLayout
from fqtool.core.data.classes import find_classes, number_classes
from fqtool.core.data.fitting.values import encoded
from fqtool.core.data.formats.folders import kind_of
from fqtool.core.data.formats.label_files import StoredLabels, read_label_file
from fqtool.core.data.formats.objects import as_array, is_array
from fqtool.core.data.formats.sheets import read_lines
from fqtool.core.data.options import DataOptions
from fqtool.core.data.parts import is_folder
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
    width: int = 1,
) -> tuple[NDArray[np.int64] | None, list[Note]]:
    """A class number for each sample that open_samples yields from `data`, or None where there are no labels.

    Without `labels`, the subfolders of `data` are its classes. With `entries`, the samples are counted, so that a wrong
    number of labels is refused and a file may hold several. `classes` is the model's number of classes.
    `width` is the number of decisions for one sample, such as its pixels or tokens; each then gets a class number.
    """
    if labels is None and not is_folder(data):
        return None, []
    layout = SampleLayout.of(data, Request(entries, options, labels=labels))  # Its notes are for open_samples to give.
    reader = _LabelReader(layout, class_names, classes, width)
    numbers = reader.from_folders() if labels is None else reader.from_labels(labels)
    return None if numbers is None else layout.limited(numbers, options.max_samples).ravel(), reader.notes


def stored_labels(
    labels: Labels, class_names: Collection[str] = (), stems: Collection[str] = (), width: int | None = None
) -> tuple[str, StoredLabels]:
    """A name for messages, and the labels as they are stored. `width` is that of a regression's targets."""
    if isinstance(labels, str | os.PathLike):
        return str(labels), read_label_file(*split_reference(labels), class_names, stems, width)
    if is_array(labels) or isinstance(labels, Iterable):
        return "the labels", StoredLabels(as_array(labels if is_array(labels) else list(labels), "the labels"))
    raise InputError(f"the labels are a {type(labels).__name__}. Give a path, an array or a list.")


def is_one_hot(table: Array) -> bool:
    """Smoothed labels count too."""
    if table.ndim != 2 or table.dtype.kind not in "biuf":
        return False
    with np.errstate(all="ignore"):
        return bool((table >= 0).all() and np.isclose(table.sum(axis=1, dtype=float), 1, atol=0.02).all())


@dataclass(frozen=True)
class _LabelReader:
    layout: SampleLayout
    class_names: Sequence[str]
    classes: int | None
    width: int
    notes: list[Note] = field(default_factory=list)

    def from_folders(self) -> Array | None:
        """Nobody asked for labels, so subfolders that are not classes are no error."""
        name, groups = self.layout.name, [part.group for part in self.layout.parts]
        folders = set(groups) - {""}
        listed = len(find_classes(folders, self.class_names)) == len(folders)
        if not folders or self.layout.counts is None or (not listed and (len(folders) < 2 or folders <= _SPLITS)):
            return None
        if not listed and len(folders) != self.classes and not self.layout.is_media:
            return None  # More likely shards or recordings.
        try:
            if "" in groups:
                raise InputError(f"{name} has files outside its subfolders. Move them into their classes.")
            numbers = self._checked(self._numbered(groups, name), name)
        except InputError as error:
            self.notes.append(Note(f"The subfolders are not used as labels: {error}", warning=True))
            return None
        self.notes.append(Note(f"The {len(folders)} subfolders of {name} give the labels."))
        return self.layout.for_each_sample(numbers)

    def from_labels(self, labels: Labels) -> Array:
        if isinstance(labels, str | os.PathLike):
            path, column = split_reference(labels)
            if kind_of(path) == "text" and column is None:
                lines = [line for _, line in read_lines(path)]
                if (by_list := self._by_class_list(lines, str(labels))) is not None:
                    return by_list
        origin, stored = stored_labels(labels, set(self.class_names), self.layout.stems)
        values = stored.values
        is_map = self.width > 1 and values.dtype.kind in "biuf" and values.size > 0 == values.size % self.width
        values = values.reshape(-1, self.width) if is_map else _vector(values, origin)
        if values.dtype.kind in "SUO":
            names = [name.decode(errors="replace").strip() for name in encoded(values, origin).tolist()]
            names = [unicodedata.normalize("NFC", name) for name in names]  # Accents may be stored in two ways.
            if stored.files is None and (by_list := self._by_class_list(names, origin)) is not None:
                return by_list
            values = self._numbered(names, origin)
        numbers, notes = self.layout.in_sample_order(self._checked(values, origin), stored.files, origin)
        self.notes.extend(notes)
        return numbers

    def _by_class_list(self, names: list[str], origin: str) -> Array | None:
        """For class subfolders, the labels may be the list of classes in the model's order."""
        groups = [part.group for part in self.layout.parts]
        if "" in groups or len(set(names)) < 0.9 * len(names) or all(name.isdecimal() for name in names):
            return None
        if len(known := find_classes(set(groups), names)) < len(set(groups)):
            return None
        if len(names) == len(groups) != self.classes and self.class_names:
            return None  # A name for each sample.
        text = f"The subfolders of {self.layout.name} give the labels, numbered as {origin} lists them."
        self.notes.append(Note(text))
        return self.layout.for_each_sample(self._checked(np.array([known[group] for group in groups]), origin))

    def _numbered(self, names: Sequence[str], origin: str) -> Array:
        numbers, notes = number_classes(names, origin, self.class_names, self.classes)
        self.notes.extend(notes)
        return np.array([numbers[name] for name in names])

    def _checked(self, values: Array, origin: str) -> NDArray[np.int64]:
        with np.errstate(all="ignore"):
            numbers = values.astype(np.int64)
        if (faults := (numbers != values) | (numbers < 0)).any():
            at = int(faults.argmax())
            raise InputError(f"label {at} of {origin} is {values.flat[at]}. A class is a whole number from 0 up.")
        if self.classes is not None and numbers.max() >= self.classes:
            is_one_based = numbers.min() > 0 and numbers.max() == self.classes
            advice = "Count from 0, not 1." if is_one_based else "Check the labels."
            raise InputError(f"{origin} has class {numbers.max()}, and the model has 0 to {self.classes - 1}. {advice}")
        return numbers


def _vector(values: Array, origin: str) -> Array:
    if not values.size or values.dtype.kind not in "biufSUO":
        raise InputError(f"{origin} holds no labels. Give a class number or name for each sample.")
    table = values.reshape(len(values) if values.ndim else 1, *(length for length in values.shape[1:] if length != 1))
    if table.ndim == 1:
        return table
    if is_one_hot(table):
        return np.asarray(table.argmax(axis=1))
    if table.ndim == 2 and len(table) == 1:
        return table.ravel()
    raise InputError(
        f"{origin} has shape {values.shape}, and is not one-hot, with rows that add up to 1. "
        "Give one class for each sample; name the column of a table as in --labels FILE:COLUMN."
    )
