"""Write names and numbers so that C reads them as meant. A model's names are never more than text there."""

import re
import textwrap

import numpy as np

from fqtool.core.graph.model import Array

_LONGEST_NAME = 80
_BYTES_A_LINE = 16
_HEX = [f"0x{value:02x}," for value in range(256)]


def identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:_LONGEST_NAME]


def comment(text: str) -> str:
    """Without what could end a comment, join two lines or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9_ .,:;/()\[\]+=-]", "_", text[:_LONGEST_NAME])


def string(text: str) -> str:
    content = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb"[^A-Za-z0-9_ .-]", lambda match: b"\\%03o" % match[0][0], content).decode() + '"'


def literal(value: float | np.generic) -> str:
    """A float reads back as the same float32."""
    if isinstance(value, float | np.floating):
        return np.format_float_scientific(np.float32(value), trim="0") + "f"
    return str(int(value))


def initializer(values: Array) -> str:
    return "{" + ", ".join(map(literal, np.ravel(values))) + "}"


def wrapped(values: Array) -> str:
    return textwrap.fill(initializer(values), 116, subsequent_indent=" " * 5, break_on_hyphens=False)


def hex_lines(content: bytes) -> str:
    lines = (content[start : start + _BYTES_A_LINE] for start in range(0, len(content), _BYTES_A_LINE))
    return "\n".join("    " + " ".join(map(_HEX.__getitem__, line)) for line in lines)
