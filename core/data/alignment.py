"""Match stored labels to the samples that open_samples yields."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.notes import Note
from fqtool.core.data.formats.folders import kind_of
from fqtool.core.data.parts import DataPart, find_parts, is_folder
from fqtool.core.data.selection import select, spread
from fqtool.core.data.stacks import Array, Request


@dataclass(frozen=True)
class SampleLayout:
    """How the samples of some data are spread over its parts. Labels have a row for each along their first axis."""

    name: str
    parts: Sequence[DataPart]
    counts: list[int] | None  # Of the samples in each part.
    batches: set[int]  # The sizes of the samples that are batches, and may have a label for each row.

    @classmethod
    def of(cls, data: object, request: Request) -> "SampleLayout":
        name, parts = find_parts(data, request)
        if _kinds(parts) == {"image"}:
            return cls(name, parts, [1] * len(parts), set())
        if parts[0].once or not request.entries:
            return cls(name, parts, None, set())
        taken, _, batches = select(parts, request, None)
        return cls(name, parts, [max(counts.values(), default=0) for counts in taken], batches)

    @property
    def stems(self) -> set[str]:
        return {part.path.stem for part in self.parts if part.path}

    @property
    def is_media(self) -> bool:
        """Whether the files are images or audio, which usually have one label each."""
        return _kinds(self.parts) <= {"image", "audio"}

    def for_each_sample(self, by_part: Array) -> Array:
        return np.repeat(by_part, self.counts or 1, axis=0)

    def in_sample_order(self, labels: Array, files: list[str] | None, origin: str) -> tuple[Array, list[Note]]:
        """`files` has the file that each row is for, where the labels say so."""
        if files is not None and self.parts[0].path and (is_folder(self.name) or len(self.parts) > 1):
            return self.for_each_sample(labels[self._rows_of_files(files, origin)]), []
        if self.is_media and len(labels) == len(self.parts):  # A long recording is several samples.
            labels = self.for_each_sample(labels)
        paths = [str(part.path) for part in self.parts]
        if is_folder(self.name) and paths != sorted(paths):
            text = (
                f"The rows of {origin} are matched to the files of {self.name} in natural order, 2 before 10, which "
                "is not the order of sorted(). To be sure, put the file name before each label."
            )
            return labels, [Note(text, warning=True)]
        return labels, []

    def limited(self, labels: Array, most: int | None) -> Array:
        """The labels of the samples that --max-samples takes. Refuses a wrong number of labels."""
        if self.counts is None:
            return labels[:most]
        total = sum(self.counts)
        if self.batches and most is None:
            return labels  # The caller sees how many rows the batches have.
        if not any(len(labels) == total * rows for rows in {1, *self.batches}):
            raise InputError(
                f"there are {len(labels)} labels for the {total} samples of {self.name}. Give one for each sample"
                + (', and call any header "label".' if len(labels) == total + 1 else ".")
            )
        if most is None or most >= total:
            return labels
        taken = spread(self.parts, self.counts.__getitem__, most)
        starts = np.cumsum([0, *self.counts])
        samples = np.concatenate([starts[at] + np.arange(taken[at]) for at in sorted(taken)])
        chosen: Array = labels.reshape(total, -1)[samples].reshape(-1, *labels.shape[1:])
        return chosen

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


def _kinds(parts: Sequence[DataPart]) -> set[str | None]:
    return {kind_of(part.path) if part.path else None for part in parts}
