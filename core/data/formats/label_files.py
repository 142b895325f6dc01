"""Read labels as they are stored: numbers, one-hot rows or class names, perhaps beside file names."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fqtool.core.base.errors import InputError, listing
from fqtool.core.data.formats.columns import read_numbers
from fqtool.core.data.formats.folders import kind_of
from fqtool.core.data.formats.npy import read_arrays
from fqtool.core.data.formats.numbers import is_missing
from fqtool.core.data.formats.sheets import Sheet, open_sheet, read_lines
from fqtool.core.data.stacks import Array

_LABEL = re.compile(
    r"(true[ _-]?)?(labels?|class(es)?|targets?|categor(y|ies)|y(_\w+)?|(ground[ _-]?)?truth)([ _-]?(id|index|name))?",
    re.I,
)
_FILE = re.compile(r"(file|image|img)([ _-]?(name|path|id))?|path", re.I)
_INDEX = re.compile(r"id|index|name|sample", re.I)


class StoredLabels(NamedTuple):
    values: Array
    files: list[str] | None = None  # The file that each is for.


def read_label_file(path: Path, class_names: Collection[str], stems: Collection[str]) -> StoredLabels:
    """`class_names` may hold commas, and `stems` are those of the data files, by which a column may name them."""
    kind = kind_of(path)
    if kind == "NumPy":
        return StoredLabels(_from_numpy(path))
    if kind in ("image", "raw") or path.suffix.lower() in (".json", ".xlsx", ".xls", ".pkl", ".pt"):
        raise InputError(f"{path} is not a label file that fqtool reads. Give an .npy, .npz, CSV or text file.")
    if class_names and all(line in class_names for _, line in read_lines(path)):
        return StoredLabels(np.array([line for _, line in read_lines(path)]))
    sheet = open_sheet(path, lambda cell: any(pattern.fullmatch(cell) for pattern in (_LABEL, _FILE, _INDEX)))
    file_column = _file_column(sheet, stems)
    columns = _label_columns(sheet, [column for column in sheet.filled if column != file_column])
    if kind_of(Path(next(sheet.rows())[1][columns[0]])):
        raise InputError(f"{path} has file names and no labels. Put each file's label in a second column.")
    files = None if file_column is None else [cells[file_column] for _, cells in sheet.rows()]
    if set(columns) <= set(sheet.numeric):
        return StoredLabels(np.array(list(read_numbers(sheet, columns))), files)
    names = []
    for line, cells in sheet.rows():
        if not cells[columns[0]] or (cells[columns[0]].startswith("#") and is_missing(cells[columns[0]])):
            raise InputError(f"{path} has no label on line {line}. Fill it in.")
        names.append(cells[columns[0]])
    return StoredLabels(np.array(names), files)


def _from_numpy(path: Path) -> Array:
    stacks = read_arrays(path)
    names = list(stacks) if len(stacks) == 1 else [name for name in stacks if _LABEL.fullmatch(name)]
    if len(names) != 1:
        raise InputError(f'{path} holds {listing(stacks)}. Name the one with the labels "labels", or save it alone.')
    stack = stacks[names[0]]
    (whole,) = stack.split(1)
    return whole.reshape(stack.shape)


def _file_column(sheet: Sheet, stems: Collection[str]) -> int | None:
    if len(sheet.filled) < 2:
        return None
    _, first = next(sheet.rows())
    for column in sheet.filled:
        heading = sheet.header[column] if sheet.header else ""
        if _LABEL.fullmatch(heading):
            continue
        by_stem = first[column] in stems and (column == sheet.filled[0] or _FILE.fullmatch(heading))
        if kind_of(Path(first[column])) or (by_stem and all(cells[column] in stems for _, cells in sheet.rows())):
            return column
    return None


def _label_columns(sheet: Sheet, columns: list[int]) -> list[int]:
    """One column, or those of a one-hot table."""
    if len(columns) == 1:
        return columns
    named = [column for column in columns if sheet.header and _LABEL.fullmatch(sheet.header[column])]
    # "y" is a coordinate beside "x", and a class's number is more reliable than its name.
    named = [column for column in named if sheet.header[column].lower() != "y"] or named
    numbered = [column for column in named if column in sheet.numeric]
    if len(numbered) == 1 or len(named) == 1:
        return numbered or named
    rest = [column for column in columns if not _is_row_index(sheet, column)]
    if len(rest) == 1 or (rest and set(rest) <= set(sheet.numeric)):
        return rest
    raise InputError(
        f'{sheet.path} has {len(columns)} columns, and any may hold the labels. Call that one "label" in a header.'
    )


def _is_row_index(sheet: Sheet, column: int) -> bool:
    if sheet.header and (not sheet.header[column] or _INDEX.fullmatch(sheet.header[column])):
        return True
    if column != sheet.filled[0]:
        return False
    cells = [cells[column] for _, cells in sheet.rows()]
    return len(cells) > 2 and any(cells == [str(row + first) for row in range(len(cells))] for first in (0, 1))
