"""Stream .npy and .npz files. np.load would hold a whole array, or map it, which counts as memory too."""

import io
import math
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import reading
from fqtool.core.data.stacks import MAX_SAMPLE_BYTES, Array, Bundle, Stack

MAX_ARRAYS = 10_000
_HEADER_BYTES = 1 << 14
_BLOCK_BYTES = 1 << 18
_FORTRAN_BLOCK_BYTES = 1 << 26
_RESAVE = "Copy or save it again."
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError, OSError)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def read_arrays(path: Path) -> dict[str, Stack]:
    """The arrays of a NumPy file, whatever its suffix. The array of an .npy is named arr_0, as in np.savez."""
    with reading(path) as file, _damage_reported(str(path)):
        start = file.read(6)
        if start == b"\x93NUMPY":
            size = file.seek(0, 2)
            file.seek(0)
            return {"arr_0": _stack(str(path), file, size, partial(reading, path))}
        if not start.startswith(b"PK"):
            what = "is empty" if not start else "is a pickle" if start[:1] == b"\x80" else "is not a NumPy file"
            raise InputError(f"{path} {what}. Save the samples with np.save or np.savez.")
        with zipfile.ZipFile(file) as archive:
            npy_files = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            members = [member for member in npy_files if not member.filename.startswith("__MACOSX/")]
            if not 0 < len(members) <= MAX_ARRAYS:
                raise InputError(
                    f"{path} holds {len(members)} arrays, and fqtool reads 1 to {MAX_ARRAYS}. "
                    "Save the samples with np.savez, one array for each input."
                )
            stacks = {}
            for member in members:
                name = member.filename.removesuffix(".npy")
                if member.compress_type not in (
                    zipfile.ZIP_STORED,
                    zipfile.ZIP_DEFLATED,
                ):  # Others use unbounded memory.
                    raise InputError(f"{path} is not compressed as NumPy does it. Save it with np.savez_compressed.")
                with archive.open(member) as content:
                    reopen = partial(_open_member, path, member)
                    stacks[name] = _stack(f'"{name}" in {path}', content, member.file_size, reopen)
            return stacks


def read_numpy(path: Path) -> Bundle:
    stacks = read_arrays(path)
    unnamed = [f"arr_{index}" for index in range(len(stacks))]
    return Bundle(str(path), [stacks[name] for name in unnamed] if set(stacks) == set(unnamed) else stacks)


def stored_stack(
    origin: str, reopen: Opener, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], fortran: bool = False
) -> Stack:
    """The array whose bytes start at `offset`."""

    def split(count: int) -> Iterator[Array]:
        size = math.prod(shape) // count
        if size * dtype.itemsize > MAX_SAMPLE_BYTES:
            raise InputError(f"a sample of {origin} is larger than the limit of 1 GiB. Use smaller samples.")
        if fortran and count * dtype.itemsize > MAX_SAMPLE_BYTES:
            advice = "Save np.ascontiguousarray of it."
            raise InputError(f"{origin} has too many samples to read in Fortran order. {advice}")
        with reopen() as file, _damage_reported(origin):
            if fortran:
                yield from _fortran_rows(file, offset, shape if count > 1 else (1, *shape), dtype)
                return
            file.seek(offset)
            step = max(1, _BLOCK_BYTES // max(1, size * dtype.itemsize))
            for first in range(0, count, step):
                yield from _read(file, (min(step, count - first), size), dtype)

    return Stack(shape, dtype, split)


def _stack(origin: str, file: IO[bytes], size: int, reopen: Opener) -> Stack:
    start = io.BytesIO(file.read(_HEADER_BYTES))  # A header may claim any length.
    shape, fortran, dtype = _header(origin, start)
    if dtype.hasobject:
        raise InputError(
            f"{origin} holds pickled Python objects, which fqtool never loads. Save a plain numeric array; "
            "put samples of different lengths in a folder, one file each."
        )
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise InputError(f"{origin} holds values of type {dtype}. Save a plain numeric array.")
    needed, stored = math.prod(shape) * dtype.itemsize, size - start.tell()
    if stored < needed:
        raise InputError(f"{origin} is cut off: shape {shape} needs {needed} bytes, and it has {stored}. {_RESAVE}")
    return stored_stack(origin, reopen, start.tell(), shape, dtype, fortran)


def _header(origin: str, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    formats: Any = np.lib.format
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About headers that Python 2 wrote.
            major, _ = formats.read_magic(file)
            read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
            shape, fortran, dtype = read(file)
        if len(shape) <= 16 and all(type(length) is int and 0 <= length < 1 << 48 for length in shape):
            return shape, fortran, dtype
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError, tokenize.TokenError):
        pass
    raise InputError(f"{origin} has a damaged NumPy header. {_RESAVE}")


def _fortran_rows(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    """Each row is spread over the whole file, so one pass over it gathers as many as fit in a block."""
    count, size = shape[0], math.prod(shape[1:])
    rows_per_pass = max(1, _FORTRAN_BLOCK_BYTES // max(1, size * dtype.itemsize))
    step = max(1, _BLOCK_BYTES // (count * dtype.itemsize))
    block = np.empty((min(rows_per_pass, count), size), dtype)
    for first in range(0, count, rows_per_pass):
        rows = block[: count - first]
        file.seek(offset)
        for column in range(0, size, step):
            columns = _read(file, (min(step, size - column), count), dtype)
            rows[:, column : column + step] = columns[:, first : first + len(rows)].T
        for row in rows:
            yield row.reshape(shape[1:], order="F").copy()


def _read(file: IO[bytes], shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if len(content := file.read(size)) < size:
        raise EOFError("it ends early")
    return np.frombuffer(content, dtype).reshape(shape)


@contextmanager
def _open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with reading(path) as file, _damage_reported(str(path)), zipfile.ZipFile(file) as archive:
        yield archive.open(member)


@contextmanager
def _damage_reported(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{origin} is damaged or cut off ({error}). {_RESAVE}") from None
