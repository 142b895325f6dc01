"""Samples from a table, in which a row is a whole sample or one time step."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from fqtool.core.base.errors import InputError, listing
from fqtool.core.base.notes import counted
from fqtool.core.data.fitting.names import input_names, spellings
from fqtool.core.data.fitting.shapes import Shape, describe
from fqtool.core.data.formats.column_choice import given_columns, is_given_heading, usable_columns
from fqtool.core.data.formats.numbers import decimal_sign, is_missing, is_number, is_quantity, parse
from fqtool.core.data.formats.sheets import PREVIEW_ROWS, Row, Sheet, open_sheet, read_lines
from fqtool.core.data.stacks import Array, Bundle, Request, Stack
from fqtool.core.graph.signatures import InputSpec

NON_FEATURE_HEADER = re.compile(
    r"(|unnamed: \d+|#|no\.?|nr\.?|t|ms|time.*|date.*|index|idx|id|row|sample|frame|labels?|class|target|category)"
    r"( ?[(\[].*)?",
    re.I,
)
_SHORTEST_FLAT_WINDOW = 8  # Fewer rows to a flat input are more likely the wrong columns than time steps.


def read_table(path: Path, request: Request) -> Bundle:
    """A single input takes all columns that fit. With several, each takes the column `name`, or `name_0` onwards."""
    inputs = [(entry, spec) for entry in request.entries for spec in entry.inputs]
    given = given_columns(path, request)
    if len(inputs) == 1 and inputs[0][1].dtype.kind in "SUO" and path.suffix.lower() == ".txt" and not given:
        return Bundle(str(path), [_lines_as_text(path)])
    names = "|".join(re.escape(name) for entry, spec in inputs for name in spellings(entry, spec))
    sheet = open_sheet(path, lambda cell: bool(re.fullmatch(names, cell, re.I)) or is_given_heading(cell, given))
    usable = usable_columns(sheet, request)
    if sheet.header and "".join(sheet.header).isdecimal():
        request.note("Took a first row of 0, 1, 2 and so on as a header. If it is a sample, put a header above it.")
    if len(inputs) == 1:
        return Bundle(str(path), [_single_input_stack(sheet, usable, inputs[0][1], request)])
    stacks = {}
    for (entry, spec), key in zip(inputs, input_names(request.entries), strict=True):
        if columns := named_columns(sheet, usable, spellings(entry, spec)):
            stacks[key] = _stack(sheet, columns, spec, request)
    if not stacks:
        raise InputError(
            f"{path} has no columns named after the inputs {listing(input_names(request.entries), 32)}. "
            "Add a header with those names; number the columns of one input as in x_0, x_1."
        )
    return Bundle(str(path), stacks)


def read_numbers(sheet: Sheet, columns: Sequence[int]) -> Iterator[list[float]]:
    """Those columns of each row, all finite."""

    def chosen() -> Iterator[Row]:
        return ((line, [cells[column] for column in columns]) for line, cells in sheet.rows())

    point = decimal_sign(str(sheet.path), sheet.delimiter, chosen())
    for line, cells in chosen():
        try:
            values = list(map(float, cells)) if point == "." and "_" not in "".join(cells) else None
        except ValueError:
            values = None
        if values is None or not math.isfinite(sum(values)):
            values = [_number(sheet, line, column, cell, point) for column, cell in zip(columns, cells, strict=True)]
        yield values


def _number(sheet: Sheet, line: int, column: int, cell: str, point: str) -> float:
    value = parse(cell, point)
    if value is not None and math.isfinite(value):
        return value
    advice = "Fill in the value or remove the row." if is_missing(cell) else "Write a plain number, or remove the row."
    if value is None and parse(cell, "," if point == "." else ".") is not None:
        advice = f'Other rows write decimals with "{point}". Use one sign throughout.'
    raise _cell_error(sheet, line, column, cell, advice)


def _cell_error(sheet: Sheet, line: int, column: int, cell: str, advice: str) -> InputError:
    found = f'"{cell[:40]}"' if cell else "no value"
    return InputError(f"{sheet.path} has {found} on line {line}, in {_quoted(sheet, [column])}. {advice}")


def named_columns(sheet: Sheet, usable: list[int], names: list[str]) -> list[int]:
    headings = {column: sheet.header[column] for column in usable if sheet.header}
    for name in names:
        pattern = re.compile(rf"{re.escape(name)}([_ .\[]?\d+\]?)?", re.I)
        exact = [column for column, heading in headings.items() if heading == name]
        if columns := exact or [column for column, heading in headings.items() if pattern.fullmatch(heading)]:
            return columns
    return []


def _single_input_stack(sheet: Sheet, usable: list[int], spec: InputSpec, request: Request) -> Stack:
    if request.options.columns:
        columns = usable
    elif spec.dtype.kind in "SUO":
        columns = named_columns(sheet, usable, [spec.name]) or [column for column in usable if column in sheet.filled]
    else:
        columns = _feature_columns(sheet, usable, spec, request)
    stack = _stack(sheet, columns, spec, request)
    ignored = sorted(set(sheet.filled) - set(columns))
    if ignored or (sheet.header and len(columns) > 1):
        rest = f", and not {_quoted(sheet, ignored)}" if ignored else ""
        request.note(f'Input "{spec.name}" gets {_quoted(sheet, columns)} in that order{rest}.')
    return stack


def _feature_columns(sheet: Sheet, usable: list[int], spec: InputSpec, request: Request) -> list[int]:
    """The columns of numbers, less those headed as a time, an index or a label unless the input needs them."""
    non_features = {c for c in usable if sheet.header and NON_FEATURE_HEADER.fullmatch(sheet.header[c])}
    numeric = sorted(set(usable) & set(sheet.numeric))
    features = [column for column in numeric if column not in non_features]
    left_out = sorted(set(usable) - set(numeric) - non_features)
    _refuse_quantities(sheet, left_out)
    options = [features, numeric]
    # Every column counts where that makes a row one sample, but a time column is no channel of a window.
    columns = next(
        (option for option in options if len(option) == math.prod(_sample_shape(spec))),
        next((option for option in options if _window(len(option), spec) is not None), features or numeric),
    )
    doubtful = sorted(non_features & set(columns))
    if doubtful and left_out and _window(len(columns), spec) is not None:
        line, cells = next(sheet.rows())
        advice = f"The input would get {_quoted(sheet, doubtful)} instead. Write numbers, or choose with --columns."
        raise _cell_error(sheet, line, left_out[0], cells[left_out[0]], advice)
    if doubtful and features:
        request.note(f"Took {_quoted(sheet, doubtful)} as data, since the input needs that many columns.", True)
    return columns


def _refuse_quantities(sheet: Sheet, columns: list[int]) -> None:
    """A column of numbers with units is a feature. Were it left out as text, another might take its place."""
    rows = list(islice(sheet.rows(), PREVIEW_ROWS)) if columns else []
    for column in columns:
        cells = [(line, cells[column]) for line, cells in rows]
        quantities = [(line, cell) for line, cell in cells if is_quantity(cell)]
        if 2 * len(quantities) > sum(bool(cell) for _, cell in cells):
            line, cell = next((each for each in (*quantities, *cells) if not is_number(each[1])), cells[0])
            advice = "Write plain numbers, with any unit in the header, or leave the column out with --ignore-columns."
            raise _cell_error(sheet, line, column, cell, advice)


def _sample_shape(spec: InputSpec) -> Shape:
    """Without the batch axis, and with 0 for a dynamic length."""
    lengths = [0 if free else length for length, free in zip(spec.shape, spec.dynamic, strict=True)]
    return tuple(lengths[len(lengths) > 1 :])


def _window(width: int, spec: InputSpec) -> int | None:
    """How many rows of this width make a sample: 0 for all of them, None if they do not fit."""
    lengths = [length for length in _sample_shape(spec) if length != 1]
    if not width or lengths.count(0) > 1:
        return None
    if lengths == [0]:
        return 0 if width == 1 else 1
    for axis in range(len(lengths) + 1):
        if math.prod(lengths[axis:]) == width and (axis < len(lengths) or not axis or spec.shape[-1] == 1):
            return math.prod(lengths[:axis]) or (0 if axis == 1 else None)  # A dynamic axis can only be the row count.
    if len(lengths) == 1 and not lengths[0] % width and lengths[0] // width >= _SHORTEST_FLAT_WINDOW:
        return lengths[0] // width
    return None


def _stack(sheet: Sheet, columns: list[int], spec: InputSpec, request: Request) -> Stack:
    window, shape = _window(len(columns), spec), _sample_shape(spec)
    if window is None:
        raise _shape_error(sheet, columns, spec, request)
    rows = sum(1 for _ in sheet.rows())
    window = window or rows
    count, surplus = divmod(rows, max(window, 1))
    if not count:
        raise InputError(
            f'{sheet.path} has {rows} rows of {len(columns)}, but input "{spec.name}" takes {describe(spec)}, '
            f"which needs {window} such rows. Give a longer recording, or a whole sample in each row."
        )
    if count > 1 and window > 1:
        flat = sum(length != 1 for length in shape) == 1 and len(columns) > 1
        request.note(f'Each {window} rows, one after another, make a sample of input "{spec.name}".', warning=flat)
    if surplus:
        request.note(f"Left out the last rows of a table, which did not fill a sample of {window}.")
    free = window * len(columns) // math.prod(length or 1 for length in shape)
    is_text = spec.dtype.kind in "SUO"

    def split(pieces: int) -> Iterator[Array]:
        texts = ([cells[column] for column in columns] for _, cells in sheet.rows())
        source: Iterator[Sequence[object]] = texts if is_text else read_numbers(sheet, columns)
        for _ in range(pieces):
            piece = np.array(list(chain.from_iterable(islice(source, window * count // pieces))))
            if spec.dtype.kind in "iu" and np.abs(piece).max() >= 2**53:
                raise InputError(f"{sheet.path} has integers too long to read exactly. Save them with np.save.")
            yield piece

    return Stack((count, *(length or free for length in shape)), np.dtype(str if is_text else float), split)


def _lines_as_text(path: Path) -> Stack:
    count = sum(1 for _ in read_lines(path))

    def split(pieces: int) -> Iterator[Array]:
        lines = (line for _, line in read_lines(path))
        return (np.array(list(islice(lines, count // pieces))) for _ in range(pieces))

    return Stack((count, 1), np.dtype(str), split)


def _shape_error(sheet: Sheet, columns: list[int], spec: InputSpec, request: Request) -> InputError:
    usable = usable_columns(sheet, request)
    advice = "Give a whole sample in each row, or one time step with a column for each channel."
    line, cells = next(sheet.rows())
    if texts := [column for column in usable if column in sheet.filled and column not in sheet.numeric]:
        found = f'Line {line} has "{cells[texts[0]][:40]}" in {_quoted(sheet, texts[:1])}, which is no number.'
        advice = f"{found} {advice}" if sheet.numeric else f"{found} Add rows of numbers under any header."
    elif empty := [column for column in usable if column not in sheet.filled]:
        advice = f"There is nothing in {_quoted(sheet, empty)}. {advice}"
    elif _may_split_decimals(sheet, columns) and _window(len(columns) // 2, spec) is not None:
        advice = "If the commas are decimal signs, write points, or put semicolons between the cells."
    elif len(columns) > 2 and _window(len(columns) - 1, spec) is not None:
        advice = "If one is a time, an index or a label, leave it out."
    if len(columns) > 1:
        advice += " Choose columns with --columns or --ignore-columns, and labels with --labels FILE:COLUMN."
    left = " left" if len(usable) < sheet.width else ""
    return InputError(
        f'{sheet.path} has {counted(len(columns), "column")} of numbers{left}, but input "{spec.name}" takes '
        f"{describe(spec)}. {advice}"
    )


def _may_split_decimals(sheet: Sheet, columns: list[int]) -> bool:
    return sheet.delimiter == "," and not len(columns) % 2 and "." not in "".join(next(sheet.rows())[1])


def _quoted(sheet: Sheet, columns: Sequence[int]) -> str:
    names = [f'"{sheet.header[c]}"' if sheet.header and sheet.header[c] else str(c + 1) for c in columns[:8]]
    return f"column{'s' * (len(columns) > 1)} {', '.join(names)}{' and more' * (len(columns) > 8)}"
