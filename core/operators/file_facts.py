"""Properties of a .tflite file that matter to a runtime but are not kept in the Graph."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fqtool.core.base.files import reading
from fqtool.core.graph.schema import OPERATOR_KINDS, schema


@dataclass(frozen=True)
class FileFacts:
    codes: list[tuple[str, int]]  # Each operator code's kind and version, whether or not it is used.
    has_offset_buffers: bool


def file_facts(source: Path | bytes) -> FileFacts:
    """For a file that the reader has accepted."""
    if isinstance(source, bytes):
        return _facts(source)
    with reading(source) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        return _facts(mapped)


def _facts(content: Any) -> FileFacts:
    root = schema.Model.GetRootAs(content, 0)
    codes = map(root.OperatorCodes, range(root.OperatorCodesLength()))
    listed = [(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), code.Version()) for code in codes]
    has_offsets = any(root.Buffers(index).Offset() > 1 for index in range(root.BuffersLength()))
    return FileFacts([(OPERATOR_KINDS.get(number, ""), version) for number, version in listed], has_offsets)
