"""Read flatbuffer tables by slot number, checking each offset and length first.

The generated bindings trust the file, so one wrong length has them loop for minutes. They are slower, too.
"""

import struct
from functools import cache
from typing import Any

import flatbuffers
import numpy as np

from fqtool.core.graph.model import Array
from fqtool.core.graph.validate.limits import COPIED_BYTES, DamageError, Limit, ReadLimit

_SLOTS = 16  # No table that is read this way has more.
_OUTSIDE = "it points past its own end"

_scalar = cache(lambda code: struct.Struct(f"<{code}").unpack_from)
_uint32, _int32, _uint16 = _scalar("I"), _scalar("i"), _scalar("H")


class Flatbuffer:
    """A whole file, with running totals for the read limits."""

    def __init__(self, content: Any) -> None:
        self.content, self.size, self.read_limit = content, len(content), ReadLimit()
        self._layouts: dict[int, tuple[int, ...]] = {}

    def root(self) -> "FlatTable":
        return FlatTable(self, _uint32(self.content, 0)[0])

    def layout(self, position: int) -> tuple[int, ...]:
        """The offset of each slot's field in the tables that share this vtable, or 0 where it is absent."""
        if position not in self._layouts:
            size = _uint16(self.content, position)[0] if position >= 0 else 0
            if size < 4 or (size | position) % 2 or position + size > self.size:
                raise DamageError("a table has no valid layout")
            count = min(size // 2 - 2, _SLOTS)
            self._layouts[position] = struct.unpack_from(f"<{count}H", self.content, position + 4) + (0,) * _SLOTS
        return self._layouts[position]

    def view(self, start: int, size: int) -> Array:
        if start + size > self.size:
            raise DamageError(_OUTSIDE)
        return np.frombuffer(self.content, np.uint8, size, start)


class FlatTable:
    """Raises struct.error for a field that lies outside the file."""

    __slots__ = ("_fields", "_file", "position")

    def __init__(self, file: Flatbuffer, position: int) -> None:
        if position % 4:
            raise DamageError("a table is not aligned")
        self._file, self.position = file, position
        self._fields = file.layout(position - _int32(file.content, position)[0])

    def number(self, slot: int, code: str, default: int = 0) -> int:
        """`code` is the struct module's."""
        offset = self._fields[slot]
        return _scalar(code)(self._file.content, self.position + offset)[0] if offset else default

    def table(self, slot: int) -> "FlatTable | None":
        return FlatTable(self._file, self._target(slot)) if self._fields[slot] else None

    def count(self, slot: int) -> int:
        """The length of a vector of tables."""
        return self._extent(slot, 4)[1]

    def tables(self, slot: int, limit: Limit) -> list["FlatTable"]:
        start, count = self._extent(slot, 4)
        self._file.read_limit.spend(limit, count)
        offsets = struct.unpack_from(f"<{count}I", self._file.content, start)
        return [FlatTable(self._file, start + 4 * n + offset) for n, offset in enumerate(offsets)]

    def integers(self, slot: int, limit: Limit, *, each: bool = False) -> tuple[int, ...]:
        """A vector of int32. The limit is on the file's total, or on `each` such vector."""
        start, count = self._extent(slot, 4)
        if each:
            limit.check(count)
        else:
            self._file.read_limit.spend(limit, count)
        return struct.unpack_from(f"<{count}i", self._file.content, start)

    def view(self, slot: int) -> Array:
        """A vector of bytes, as a zero-copy view."""
        return self._file.view(*self._extent(slot, 1))

    def copy(self, slot: int, itemsize: int = 1) -> bytes:
        start, count = self._extent(slot, itemsize)
        if count:
            self._file.read_limit.spend(COPIED_BYTES, count * itemsize)
        return bytes(self._file.content[start : start + count * itemsize])

    def text(self, slot: int) -> str:
        return self.copy(slot).decode("utf-8", "surrogateescape")

    def generated(self) -> Any:
        """This table as the generated bindings take it, for the small ones that fqtool only passes on."""
        return flatbuffers.table.Table(self._file.content, self.position)

    def _target(self, slot: int) -> int:
        field = self.position + self._fields[slot]
        return field + int(_uint32(self._file.content, field)[0])

    def _extent(self, slot: int, itemsize: int) -> tuple[int, int]:
        if not self._fields[slot]:
            return 0, 0
        start = self._target(slot) + 4
        (count,) = _uint32(self._file.content, start - 4)
        if start % 4 or start + count * itemsize > self._file.size:
            raise DamageError(_OUTSIDE)
        return start, count
