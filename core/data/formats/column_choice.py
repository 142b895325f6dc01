"""The columns of a table that --columns, --ignore-columns and --labels name."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import is_same_file, split_reference
from fqtool.core.base.options import as_list
from fqtool.core.data.formats.numbers import is_number
from fqtool.core.data.formats.sheets import Sheet
from fqtool.core.data.stacks import Request

LABEL_HEADING = re.compile(
    r"(true[ _-]?)?(labels?|class(es)?|targets?|categor(y|ies)|y(_\w+)?|(ground[ _-]?)?truth)([ _-]?(id|index|name))?",
    re.I,
)
_POSITIONS = re.compile(r"(-?[0-9]{1,9})(?: ?- ?([0-9]{1,9}))?")


def find_columns(sheet: Sheet, given: Sequence[str | int], flag: str) -> list[int]:
    """In the order given. A text is a heading if the table has it, and otherwise a comma-separated list."""
    columns: list[int] = []
    for item in given:
        if isinstance(item, int):
            columns += _at_positions(sheet, item, item, flag)
            continue
        for name in [item] if _headed(sheet, item, flag) else filter(str.strip, item.split(",")):
            columns += _headed(sheet, name, flag) or _by_position(sheet, name.strip(), flag)
    return list(dict.fromkeys(columns))


def is_given_heading(cell: str, given: Sequence[str | int]) -> bool:
    """Whether the user named a column so, which tells a header from a row of text."""
    names = (name for item in given if isinstance(item, str) for name in (item, *item.split(",")))
    return bool(cell) and not is_number(cell) and _folded(cell) in map(_folded, names)


def headed_as_labels(sheet: Sheet, columns: Sequence[int]) -> list[int]:
    """Those of the columns whose headings say that they hold labels."""
    named = [column for column in columns if sheet.header and LABEL_HEADING.fullmatch(sheet.header[column])]
    # "y" is a coordinate beside "x", and a class's number is more reliable than its name.
    named = [column for column in named if sheet.header[column].lower() != "y"] or named
    return [column for column in named if column in sheet.numeric] or named


def given_columns(path: Path, request: Request) -> list[str | int]:
    """All that the options say about the columns of this file."""
    options = request.options
    return [*as_list(options.columns), *as_list(options.ignore_columns), *(_label_column(path, request) or ())]


def usable_columns(sheet: Sheet, request: Request) -> list[int]:
    """The columns that the model may get, in order: not the ignored ones, nor the labels if this file holds them."""
    options = request.options
    chosen = find_columns(sheet, as_list(options.columns), "--columns") or range(sheet.width)
    withheld = find_columns(sheet, as_list(options.ignore_columns), "--ignore-columns")
    if (label_column := _label_column(sheet.path, request)) is not None:
        withheld += find_columns(sheet, label_column, "--labels") or headed_as_labels(sheet, sheet.filled)
    if not (usable := [column for column in chosen if column not in withheld]):
        raise InputError(f"no column of {sheet.path} is left for the model. Check --ignore-columns and --labels.")
    return usable


def _label_column(path: Path, request: Request) -> list[str] | None:
    """What --labels names in this file: empty for just the file, and None if the labels are elsewhere."""
    if not isinstance(request.labels, str | os.PathLike):
        return None
    file, column = split_reference(request.labels)
    return as_list(column or None) if is_same_file(file, path) else None


def _headed(sheet: Sheet, name: str, flag: str) -> list[int]:
    exact = [column for column, heading in enumerate(sheet.header) if heading == name]
    found = exact or [column for column, heading in enumerate(sheet.header) if _folded(heading) == _folded(name)]
    if len(found) > 1:
        positions = " and ".join(str(column + 1) for column in found)
        raise InputError(f'{sheet.path} calls columns {positions} "{name}". Give {flag} the position instead.')
    return found


def _by_position(sheet: Sheet, text: str, flag: str) -> range:
    if match := _POSITIONS.fullmatch(text):
        return _at_positions(sheet, int(match[1]), int(match[2] or match[1]), flag)
    advice = suggestion(text, filter(None, sheet.header)) if sheet.header else "It has no header, so give positions."
    raise InputError(f'{sheet.path} has no column "{text}", which {flag} names. {advice}')


def _at_positions(sheet: Sheet, first: int, last: int, flag: str) -> range:
    start, end = (position + sheet.width + 1 if position < 0 else position for position in (first, last))
    if not 1 <= start <= end <= sheet.width:
        raise InputError(
            f"{sheet.path} has no column {first if first == last else f'{first}-{last}'}, which {flag} names. "
            f"Give positions from 1 to {sheet.width}, or -1 for the last."
        )
    return range(start - 1, end)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
