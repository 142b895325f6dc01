"""Read labels as they are stored: numbers, one-hot rows or class names, perhaps beside file names."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.data.formats.column_choice import LABEL_HEADING, find_columns, headed_as_labels, is_given_heading
from fqtool.core.data.formats.columns import read_numbers
from fqtool.core.data.formats.folders import kind_of
from fqtool.core.data.formats.npy import read_arrays
from fqtool.core.data.formats.numbers import is_missing
from fqtool.core.data.formats.sheets import Sheet, open_sheet, read_lines
from fqtool.core.data.stacks import Array

_CLASS = re.compile(r"class|categor", re.I)
_FILE = re.compile(r"(file|image|img)([ _-]?(name|path|id))?|path", re.I)
_INDEX = re.compile(r"id|index|name|sample", re.I)


class StoredLabels(NamedTuple):
    values: Array
    files: list[str] | None = None  # The file that each is for.
    named_as_classes: bool = False  # By the heading of their column.


def read_label_file(
    path: Path, column: str | None, class_names: Collection[str], stems: Collection[str], width: int | None = None
) -> StoredLabels:
    """`column` names columns of a table or an array of an .npz. With `width`, the labels are that many numbers each.

    `class_names` may hold commas, and `stems` are those of the data files, by which a column may name them.
    """
    kind = kind_of(path)
    if column is not None and not column.strip(", "):
        raise InputError(f"--labels names no column after {path}. Name one, or leave out the colon.")
    if kind == "NumPy":
        return StoredLabels(_from_numpy(path, column))
    if kind in ("image", "audio", "raw") or path.suffix.lower() in (".json", ".xlsx", ".xls", ".pkl", ".pt"):
        raise InputError(f"{path} is not a label file that fqtool reads. Give an .npy, .npz, CSV or text file.")
    if class_names and not column and all(line in class_names for _, line in read_lines(path)):
        return StoredLabels(np.array([line for _, line in read_lines(path)]))
    given = [column] if column else []

    def is_heading(cell: str) -> bool:
        return any(each.fullmatch(cell) for each in (LABEL_HEADING, _FILE, _INDEX)) or is_given_heading(cell, given)

    sheet = open_sheet(path, is_heading)
    columns = find_columns(sheet, given, "--labels")
    file_column = _file_column(sheet, stems, columns)
    columns = columns or _label_columns(sheet, [column for column in sheet.filled if column != file_column], width)
    if kind_of(Path(next(sheet.rows())[1][columns[0]])):
        raise InputError(f"{path} has file names and no labels. Put each file's label in a second column.")
    files = None if file_column is None else [cells[file_column] for _, cells in sheet.rows()]
    if width or len(columns) > 1 or columns[0] in sheet.numeric:
        named_as_classes = bool(sheet.header and _CLASS.search(sheet.header[columns[0]]))
        return StoredLabels(np.array(list(read_numbers(sheet, columns))), files, named_as_classes)
    names = []
    for line, cells in sheet.rows():
        if not cells[columns[0]] or (cells[columns[0]].startswith("#") and is_missing(cells[columns[0]])):
            raise InputError(f"{path} has no label on line {line}. Fill it in.")
        names.append(cells[columns[0]])
    return StoredLabels(np.array(names), files)


def _from_numpy(path: Path, name: str | None) -> Array:
    stacks = read_arrays(path)
    if name and path.suffix.lower() == ".npy":
        raise InputError(f'{path} is one array, with no column "{name}". Save the labels alone, or in an .npz.')
    if name and name not in stacks:
        raise InputError(f'{path} has no array "{name}", which --labels names. {suggestion(name, stacks)}')
    names = [name] if name else [each for each in stacks if len(stacks) == 1 or LABEL_HEADING.fullmatch(each)]
    if len(names) != 1:
        raise InputError(f"{path} holds {listing(stacks)}. Name the one with the labels as in --labels {path}:NAME.")
    stack = stacks[names[0]]
    (whole,) = stack.split(1)
    return whole.reshape(stack.shape)


def _file_column(sheet: Sheet, stems: Collection[str], label_columns: list[int]) -> int | None:
    if len(sheet.filled) < 2:
        return None
    _, first = next(sheet.rows())
    for column in sheet.filled:
        heading = sheet.header[column] if sheet.header else ""
        if column in label_columns or LABEL_HEADING.fullmatch(heading):
            continue
        by_stem = first[column] in stems and (column == sheet.filled[0] or _FILE.fullmatch(heading))
        if kind_of(Path(first[column])) or (by_stem and all(cells[column] in stems for _, cells in sheet.rows())):
            return column
    return None


def _label_columns(sheet: Sheet, columns: list[int], width: int | None) -> list[int]:
    """One column, or those of a one-hot table or of a regression's targets."""
    if len(columns) == 1:
        return columns
    named = headed_as_labels(sheet, columns)
    if len(named) == (width or 1):
        return named
    rest = [column for column in columns if not _is_row_index(sheet, column)]
    if len(rest) == 1 or (rest and set(rest) <= set(sheet.numeric)):
        return named if len(named) > 1 and not width else rest
    raise InputError(
        f"{sheet.path} has {len(columns)} columns, and any may hold the labels. "
        f'Name that one as in --labels {sheet.path}:COLUMN, or call it "label" in a header.'
    )


def _is_row_index(sheet: Sheet, column: int) -> bool:
    if sheet.header and (not sheet.header[column] or _INDEX.fullmatch(sheet.header[column])):
        return True
    if column != sheet.filled[0]:
        return False
    cells = [cells[column] for _, cells in sheet.rows()]
    return len(cells) > 2 and any(cells == [str(row + first) for row in range(len(cells))] for first in (0, 1))
