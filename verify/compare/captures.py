"""Read the outputs that were captured on a device: NumPy files, raw bytes, tables, or a folder of any of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.base.files import PathLike, reading
from fqtool.core.base.notes import Note, counted
from fqtool.core.data.formats.columns import NON_FEATURE_HEADER, named_columns, read_numbers
from fqtool.core.data.formats.folders import kind_of, list_files, natural_key
from fqtool.core.data.formats.npy import read_arrays, stored_stack
from fqtool.core.data.formats.sheets import Sheet, open_sheet
from fqtool.core.data.options import DataOptions
from fqtool.core.data.parts import is_folder
from fqtool.core.data.stacks import Request, Stack
from fqtool.core.graph.model import Array
from fqtool.core.graph.value_graph import is_real, scale_of
from fqtool.verify.compare.signatures import OutputPair

Captured = PathLike | Mapping[str, Array]
Stacks = dict[OutputPair, Stack]


def read_captures(
    captured: Captured, name: str, outputs: Sequence[OutputPair], samples: int | None
) -> tuple[dict[OutputPair, list[Stack]], list[Note]]:
    """Each captured output's rows, one for each sample. `samples` is how many there should be, if that is known."""
    request, found = Request([], DataOptions()), defaultdict[OutputPair, list[Stack]](list)
    if isinstance(captured, Mapping):
        parts = [_by_name({key: Stack.of(np.asarray(each)) for key, each in captured.items()}, name, outputs)]
    elif is_folder(captured):
        files = list_files(Path(captured), request)
        parts = [_read_file(file, _named_after(file, outputs), None, request) for file in files]
    else:
        parts = [_read_file(Path(captured), outputs, samples, request)]
    for part in parts:
        for output, stack in part.items():
            found[output].append(stack)
    return dict(found), request.notes


def _names(output: OutputPair) -> list[str]:
    return [output.name, output.tensor.name, *output.aliases]


def _named_after(file: Path, outputs: Sequence[OutputPair]) -> Sequence[OutputPair]:
    return [each for each in outputs if {file.stem, file.parent.name} & set(_names(each))][:1] or outputs


def _size(output: OutputPair) -> int:
    return max(math.prod(output.tensor.shape), 1)


def _read_file(path: Path, outputs: Sequence[OutputPair], samples: int | None, request: Request) -> Stacks:
    kind = "text" if path.suffix.lower() == ".log" else kind_of(path)
    if kind not in ("raw", "CSV", "text"):
        return _by_name(read_arrays(path), str(path), outputs)
    if not all(output.tensor.dtype.is_plain for output in outputs):
        raise InputError(f"{path} can hold only numbers, but the model has other outputs too. Save an .npz instead.")
    return _read_raw(path, _in_turn(outputs), samples, request) if kind == "raw" else _read_table(path, outputs)


def _by_name(stacks: Mapping[str, Stack], origin: str, outputs: Sequence[OutputPair]) -> Stacks:
    if not stacks:
        raise InputError(f"{origin} holds no arrays. Save one for each output, under its name.")
    if list(stacks) == [f"arr_{number}" for number in range(len(outputs))]:
        stacks = {output.name: stack for output, stack in zip(outputs, stacks.values(), strict=True)}
    known = {name: output for output in outputs for name in _names(output)}
    for name, stack in stacks.items():
        if name not in known:
            raise InputError(f'{origin} has an array "{name}", which is no output. {suggestion(name, known)}')
        if not stack.shape or not stack.shape[0] or stack.dtype.kind not in "biuf":
            raise InputError(f'"{name}" in {origin} holds no rows of numbers. Save one row for each sample.')
        tensor = known[name].tensor
        # Wider integers may hold the stored ones, but bytes of the other sign would be misread.
        misread = scale_of(tensor) is None or (stack.dtype.itemsize == 1 and stack.dtype != tensor.dtype.numpy)
        if stack.dtype.kind != "f" and is_real(tensor) and misread:
            raise InputError(
                f'"{name}" in {origin} is {stack.dtype}, but that output is {tensor.dtype}. Save it in that type.'
            )
    return {known[name]: _as_rows(stack, known[name]) for name, stack in stacks.items()}


def _as_rows(stack: Stack, output: OutputPair) -> Stack:
    """An array with just one sample's values may lack the samples' axis."""
    is_one = math.prod(stack.shape) == _size(output) > 1
    return replace(stack, shape=(1, _size(output))) if is_one else stack


def _in_turn(outputs: Sequence[OutputPair]) -> list[OutputPair]:
    """Values without names are those of the first subgraph, which a board runs, in the model's order."""
    first = min(output.subgraph for output in outputs)
    return sorted((each for each in outputs if each.subgraph == first), key=lambda each: each.position)


def _holds_floats(path: Path, outputs: Sequence[OutputPair]) -> bool:
    """Whether the first sample, read as float32, has only whole numbers or multiples of the outputs' scales."""
    count = sum(map(_size, outputs))
    with reading(path) as file:
        content = file.read(4 * count)
    scales = np.repeat([scale_of(each.tensor) or np.nan for each in outputs], list(map(_size, outputs)))
    if len(content) < 4 * count or np.isnan(scales).any():
        return False
    with np.errstate(all="ignore"):
        values = np.frombuffer(content, "<f4").astype(np.float64)
        return bool(values.any()) and any(
            np.allclose(steps, np.rint(steps), 1e-5, 0) and np.abs(steps).max() <= 1 << 16
            for steps in (values, values / scales)
        )


def _read_raw(path: Path, outputs: Sequence[OutputPair], samples: int | None, request: Request) -> Stacks:
    """For each sample, the bytes of each output in turn."""
    with reading(path) as file:
        size = file.seek(0, 2)
    types = [output.tensor.dtype.numpy for output in outputs]
    is_stored = samples and size == samples * sum(_size(each) * each.tensor.dtype.numpy.itemsize for each in outputs)
    if not is_stored and _holds_floats(path, outputs):
        types = [np.dtype(np.float32)] * len(outputs)
        request.note("Raw captures were read as float32, since they hold the outputs' values in that type.")
    fields = [(str(n), types[n].newbyteorder("<"), (_size(output),)) for n, output in enumerate(outputs)]
    record = np.dtype(fields)
    count, surplus = divmod(size, record.itemsize)
    if surplus or not count:
        raise InputError(
            f"{path} has {size} bytes, but the values of {listing(each.name for each in outputs)} take "
            f"{record.itemsize} for each sample. Check that it is whole, has no header, and holds "
            f"{' and '.join(dict.fromkeys(map(str, types)))}."
        )
    rows = stored_stack(str(path), partial(reading, path), 0, (count, record.itemsize), np.dtype(np.uint8))

    def field(name: str, pieces: int) -> Iterator[Array]:
        return (np.ravel(piece).view(record)[name] for piece in rows.split(pieces))

    return {
        output: Stack((count, *shape), dtype, partial(field, name))
        for output, (name, dtype, shape) in zip(outputs, fields, strict=True)
    }


def _read_table(path: Path, outputs: Sequence[OutputPair]) -> Stacks:
    """An output takes the columns that are named after it. Without such names, a row has all outputs in turn."""
    names = {name.lower() for output in outputs for name in _names(output)}
    sheet = open_sheet(path, lambda cell: cell.lower() in names)
    named = {output: found for output in outputs if (found := named_columns(sheet, sheet.filled, _names(output)))}
    if named:
        by_number = partial(sorted, key=lambda column: natural_key(sheet.header[column]))
        return {output: Stack.of(_rows(sheet, by_number(columns), [output])) for output, columns in named.items()}
    outputs = _in_turn(outputs)
    columns = [c for c in sheet.numeric if not (sheet.header and NON_FEATURE_HEADER.fullmatch(sheet.header[c]))]
    parts = np.split(_rows(sheet, columns, outputs), list(accumulate(map(_size, outputs)))[:-1], axis=1)
    return {output: Stack.of(part) for output, part in zip(outputs, parts, strict=True)}


def _rows(sheet: Sheet, columns: list[int], outputs: Sequence[OutputPair]) -> Array:
    """A line has a whole sample, one value, or a row of a single output."""
    size, lines = sum(map(_size, outputs)), sum(1 for _ in sheet.rows())
    is_row = len(outputs) == 1 and columns and not size % len(columns)
    if (len(columns) in (1, size) or is_row) and not lines * len(columns) % size:
        return np.array(list(read_numbers(sheet, columns))).reshape(-1, size)
    advice = 'Write one row for each sample, and head any other column "index" or "time".'
    line, cells = next(sheet.rows())
    if texts := [cells[column] for column in sheet.filled if column not in sheet.numeric]:
        advice = f"Line {line} has {listing(texts, 1)}, which is no number. Print decimal numbers with commas between."
    raise InputError(
        f"{sheet.path} has {counted(lines, 'row')} of {counted(len(columns), 'number')}, but a sample gives {size} "
        f"for {listing(each.name for each in outputs)}. {advice}"
    )
