"""Find the table in a CSV, TSV or text file: its delimiter, its header if any, and its rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fqtool.core.base.documents import reading_text
from fqtool.core.base.errors import InputError
from fqtool.core.data.formats.numbers import is_missing, is_number

MAX_LINE = 1 << 24
PREVIEW_ROWS, _PREVIEW_CHARACTERS = 100, 1 << 18
_BLANK = " \t\n\u00a0\u200b\ufeff\x1a"
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]{3,6}[!?]|N/A)|//|```|\"?sep=.\"?\s*$)")
_DECIMAL = re.compile(r"(?<![\d.,])\d+[.,]\d+(?![\d.,])")
_LONE_DIGIT = re.compile(r"(?<![\w^/*-])-?\d(?!/)")  # Not that of a unit, as in m/s^2 or 1/s.
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average):?", re.I)

Row = tuple[int, list[str]]  # The line number, and the cells up to the last that is filled.


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header: list[str]  # Empty, or a name for each column.
    first_line: int
    width: int
    numeric: list[int]  # The columns that hold numbers.
    filled: list[int]  # Those that hold anything.

    def rows(self) -> Iterator[Row]:
        """The rows under the header, each as wide as the table."""
        for line, cells in _rows(self.path, self.delimiter):
            if line < self.first_line:
                continue
            padded = cells + [""] * (self.width - len(cells))
            if padded == self.header and not all(is_number(cell) for cell in cells):  # Files that were joined.
                continue
            if len(cells) > self.width:
                raise InputError(
                    f"{self.path} has {len(cells)} cells on line {line}, and {self.width} in other rows. "
                    "Make the rows alike; with decimal commas, put semicolons between the cells."
                )
            if self.width > 1 and _SUMMARY.fullmatch(cells[0]):
                raise InputError(f'{self.path} has a summary row, "{cells[0]}", on line {line}. Remove it.')
            yield line, padded


def open_sheet(path: Path, is_heading: Callable[[str], bool]) -> Sheet:
    """`is_heading` recognises column names, to identify a header when the cells under it are text too."""
    delimiter = _delimiter(path)
    preview = _preview(_rows(path, delimiter))
    if not preview:
        raise InputError(f"{path} is empty. Give it a row for each sample.")
    body = [cells for _, cells in preview[len(preview) // 2 :]]
    width = _commonest(map(len, body))
    numeric = [column for column in range(width) if _holds_numbers(body, column)]
    header_at, start = _header(preview, width, numeric, is_heading)
    header = preview[header_at][1] if header_at is not None else []
    width = max(width, len(header))
    rows = [cells for _, cells in preview[start:]]
    filled = [column for column in range(width) if any(any(cells[column : column + 1]) for cells in rows)]
    if not rows:
        raise InputError(f"{path} has a header and no rows. Give it a row for each sample.")
    header += [""] * (width - len(header)) if header else []
    return Sheet(path, delimiter, header, preview[start][0], width, numeric, filled)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank."""
    return ((number, line.strip(_BLANK)) for number, line in enumerate(_lines(path), 1) if line.strip(_BLANK))


def _header(
    preview: list[Row], width: int, numeric: list[int], is_heading: Callable[[str], bool]
) -> tuple[int | None, int]:
    """Where the header is, and the first row of data. A faulty first row must not pass for a title."""
    rows = [cells + [""] * (width - len(cells)) for _, cells in preview]
    start = next((at for at, cells in enumerate(rows) if numeric and all(is_number(cells[c]) for c in numeric)), None)
    if start is None:
        named = [at for at, cells in enumerate(rows[:10]) if any(map(is_heading, cells))]
        if named:
            return named[0], named[0] + 1
        return None, next((at for at, (_, cells) in enumerate(preview) if len(cells) >= width), 0)

    def has_values(at: int) -> bool:
        cells = [rows[at][column] for column in numeric if rows[at][column]]
        if not cells or any(map(is_heading, cells)):
            return False
        is_lone_decimal = width == 1 and bool(_DECIMAL.search(cells[0]))
        return all(map(is_missing, cells)) or any(map(is_number, cells)) or is_lone_decimal

    def has_digits(at: int) -> bool:
        return any(_LONE_DIGIT.search(rows[at][column]) for column in numeric)

    def header_score(at: int) -> tuple[int, bool, bool, int]:
        """A title has fewer cells than the header, and a row of units comes after it."""
        return sum(map(bool, rows[at])), any(map(is_heading, rows[at])), not has_digits(at), at if width == 1 else -at

    candidates = [at for at in range(start) if not has_values(at) and 2 * header_score(at)[0] > len(numeric)]
    if not candidates:
        for at in range(start + 1):
            if _is_column_index(rows[at], rows[at + 1 :]):
                return at, at + 1
        return None, next((at for at in range(start) if has_values(at)), start)
    header = max(candidates, key=header_score)
    return header, next((at for at in range(header + 1, start) if has_values(at) or has_digits(at)), start)


def _is_column_index(cells: list[str], below: list[list[str]]) -> bool:
    """Whether the row is 0, 1, 2..., the header that pandas gives to unnamed columns."""
    cells = cells[not cells[0] :]  # Its index column has no name.
    if len(cells) < 2 or not below or cells != [str(number) for number in range(len(cells))]:
        return False
    has_decimals = any("." in cell or "," in cell for row in below for cell in row)
    return len(cells) > 3 or len(cells) < len(below[0]) or has_decimals


def _holds_numbers(rows: list[list[str]], column: int) -> bool:
    cells = [cells[column] for cells in rows[:20] if column < len(cells) and cells[column]]
    return bool(cells) and 2 * sum(is_number(cell) or is_missing(cell) for cell in cells) >= len(cells)


def _delimiter(path: Path) -> str:
    """The first that splits most rows. A comma comes late, since it may be a decimal separator."""
    lines = [line for _, (line,) in _preview((0, [line]) for _, line in read_lines(path) if not _COMMENT.match(line))]
    body = [re.sub(r'"[^"]*"', "q", line) for line in lines[len(lines) // 2 :]]
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in body) > len(body):
            spaced = delimiter == "," and all(_splits_at_spaces(line) and ", " not in line for line in body)
            return " " if spaced and all(line.count(",") <= len(line.split()) for line in body) else delimiter
    if 2 * sum(map(_splits_at_spaces, body)) > len(body):
        return " "
    raw = "".join(islice(_lines(path), 3))  # One column, but perhaps with empty ones beside it.
    return "\t" if "\t" in raw else ","


def _splits_at_spaces(line: str) -> bool:
    """Numbers, or a file name and its label. A class name with a space in it stays whole."""
    words = line.split()
    return len(words) > 1 and (all(map(is_number, words[:8])) or bool(re.search(r"\.[A-Za-z]{3,4}$", words[0])))


def _commonest(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def _preview(rows: Iterable[Row]) -> list[Row]:
    preview: list[Row] = []
    size = 0
    for row in islice(rows, PREVIEW_ROWS):
        preview.append(row)
        size += sum(map(len, row[1]))
        if size > _PREVIEW_CHARACTERS and len(preview) >= 8:
            break
    return preview


def _rows(path: Path, delimiter: str) -> Iterator[Row]:
    lines = ("" if _COMMENT.match(line) else line for line in _lines(path))
    spaced = (line.strip(_BLANK) for line in lines) if delimiter == " " else lines
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            joined = "".join(row)
            bare = joined.isascii() and joined.isprintable() and " " not in joined
            cells = row if bare else [cell.strip(_BLANK) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}, on line {reader.line_num}. Check its quotes.") from None


def _lines(path: Path) -> Iterator[str]:
    with reading_text(path) as text:
        while line := text.readline(MAX_LINE):
            if "\0" in line:
                raise InputError(f"{path} is not a text file. Save it as CSV.")
            if len(line) == MAX_LINE:
                raise InputError(f"{path} has a line past the limit of {MAX_LINE:,} characters. Save it with np.save.")
            yield line
