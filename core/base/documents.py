"""Read the text files that people type or store, as their editors save them, and check what is in them."""

import codecs
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any, BinaryIO, TextIO, TypeVar

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.base.files import PathLike, reading

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 32 << 20
MAX_DEPTH = 32

T = TypeVar("T")

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, with which it starts.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CAUSES = {
    "[\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb]": 'It has curly (smart) quotes. Type plain " quotes.',
    "[\u00a0\u2000-\u200b\u202f\u3000\ufeff]": "It has a no-break or invisible space. Type a plain space.",
    "[\u2212\u2013\u2014]": "It has a typographic dash. Type a plain -.",
    "^```": "Remove the Markdown fence.",
    r"^(<{7}|={7}|>{7})": "It is a marker of a merge conflict. Resolve the conflict.",
    r"[=:]\s*-?\d+,\d+\s*,?\s*(#|$)": "Write decimals with a point, as in 0.5.",
    r"[=:]\s*(True|False|TRUE|FALSE|yes|no)\b": "Write true or false, in lower case.",
}
_JSON_CAUSES = _CAUSES | {
    r"^\s*(#|//|/\*)": "JSON has no comments. Remove it.",
    r",\s*[}\]]|^\s*[}\]]": "JSON allows no comma after the last item.",
}
_TOML_CAUSES = _CAUSES | {
    r'"[^"]*\\[^"\\]': "Put text with backslashes in 'single quotes'.",
    r"=\s*-?\.\d": "Write a zero before the point, as in 0.5.",
    r"=\s*(?!true|false|inf|nan)[A-Za-z]": 'Put text in "quotes".',
    r"^\s*[\w-]+\s*:": "TOML writes key = value.",
    r"^\s*(;|//)": "A comment starts with #.",
}
# The parser's time grows with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:^|[\[{{,])(?:[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.){{{MAX_DEPTH}}}""", re.M
)


@contextmanager
def reading_text(path: PathLike) -> Iterator[TextIO]:
    """Open UTF-8, UTF-16 or Windows-1252 text, with any kind of line ending."""
    with reading(path) as file, _decoded(path, file) as text:
        yield text


def read_toml(path: PathLike) -> dict[str, Any]:
    text = _read_text(path)
    if _DEEP_KEY.search(text):
        raise _too_deep(path)
    try:
        document: dict[str, Any] = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error), re.S)
        line = int(found[2]) if found and found[2] else text.rstrip().count("\n") + 1
        raise _malformed(path, "TOML", text, line, found[1] if found else str(error), _TOML_CAUSES) from None
    _check_depth(path, document)
    return document


def read_json(path: PathLike) -> object:
    """Strict JSON: no NaN, no Infinity and no repeated key."""

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        table: dict[str, object] = {}
        for key, value in pairs:
            if key in table:
                raise ValueError(f'the key "{key}" appears twice')
            table[key] = value
        return table

    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number[:20]} is not a finite number")
        return value

    text = _read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Write it again.")
    try:
        document = json.loads(text, object_pairs_hook=unique, parse_constant=finite, parse_float=finite)
    except RecursionError:
        raise _too_deep(path) from None
    except json.JSONDecodeError as error:
        raise _malformed(path, "JSON", text, error.lineno, error.msg, _JSON_CAUSES) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it or write it again.") from None
    _check_depth(path, document)
    return document


def fold(word: str) -> str:
    """The spelling under which keys and choices are compared."""
    return word.strip().lower().replace("_", "-")


class _Required(Enum):
    KEY = "required"


class Table:
    """Typed access to one table of a document. A getter without a default requires its key.

    `keys` are all that it may have; None allows any. With `version`, the newest that the caller reads, it may also have
    the key "version", and a newer one is refused before its unknown keys are. `where` starts each message.
    """

    def __init__(self, values: object, where: str, keys: Iterable[str] | None = None, *, version: int | None = None):
        if not isinstance(values, Mapping):
            raise InputError(f"{where} is {_shown(values)}. It must be a table of keys and values.")
        self.where = where
        self.values: Mapping[str, Any] = values  # As written.
        self._spellings: dict[str, list[str]] = {}
        for key in values:
            self._spellings.setdefault(fold(str(key)), []).append(key)
        if version is not None:
            self.check_version(version)
        if keys is not None:
            known = [*keys, *(["version"] if version is not None else [])]
            folded = set(map(fold, known))
            for key, (written, *_) in self._spellings.items():
                if key not in folded:
                    raise InputError(f'{where} has the unknown key "{written}". {suggestion(key, known)}')

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def get(self, key: str) -> Any:
        """The unchecked value, or None."""
        written = self._spellings.get(fold(key), [])
        if len(written) > 1:
            raise InputError(f"{self.where} has one key twice: {listing(written)}. Remove one.")
        return self.values[written[0]] if written else None

    def check_version(self, newest: int, key: str = "version") -> None:
        if (found := self.integer(key, newest, least=1)) > newest:
            raise InputError(
                f"{self.where} has format version {found}, and this fqtool reads up to {newest}. Upgrade fqtool."
            )

    def text(self, key: str, default: T | _Required = _Required.KEY) -> str | T:
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        if not isinstance(value, str):
            raise self.wrong(key, "text in quotes")
        return value

    def texts(self, key: str, default: T | _Required = _Required.KEY) -> tuple[str, ...] | T:
        """A list of texts, or one alone."""
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise self.wrong(key, "a list of texts in quotes")
        return tuple(items)

    def choice(self, key: str, choices: Iterable[str], default: T | _Required = _Required.KEY) -> str | T:
        """One of `choices`, spelled as it is there."""
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        known = {fold(choice): choice for choice in choices}
        if not isinstance(value, str):
            raise self.wrong(key, f"one of {listing(known.values())}")
        if fold(value) not in known:
            raise InputError(f'{self.where}: "{key}" cannot be {_shown(value)}. {suggestion(value, known.values())}')
        return known[fold(value)]

    def flag(self, key: str, default: T | _Required = _Required.KEY) -> bool | T:
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        if not isinstance(value, bool):
            raise self.wrong(key, "true or false, without quotes")
        return value

    def integer(self, key: str, default: T | _Required = _Required.KEY, *, least: int | None = None) -> int | T:
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        if not _is_number(value) or value != int(value) or (least is not None and value < least):
            raise self.wrong(
                key, "a whole number" + (f" of {least} or more" if least is not None else "") + ", without quotes"
            )
        return int(value)

    def number(self, key: str, default: T | _Required = _Required.KEY) -> float | T:
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        if not _is_number(value):
            raise self.wrong(key, "a finite number, without quotes")
        return float(value)

    def numbers(
        self, key: str, default: T | _Required = _Required.KEY, *, length: int | None = None
    ) -> tuple[float, ...] | T:
        if (value := self.get(key)) is None:
            return self._absent(key, default)
        if not isinstance(value, list) or not all(map(_is_number, value)) or length not in (None, len(value)):
            raise self.wrong(key, f"a list of {length or 'finite'} numbers")
        return tuple(map(float, value))

    def table(self, key: str, keys: Iterable[str] | None = None) -> "Table":
        """An inner table; an empty one if it is absent."""
        return Table(self.get(key) if key in self else {}, f"{self.where}: [{key}]", keys)

    def tables(self, key: str, keys: Iterable[str] | None = None) -> list["Table"]:
        """A list of inner tables, or one alone; none if it is absent."""
        value = self.get(key) if key in self else []
        known = None if keys is None else list(keys)
        items = value if isinstance(value, list) else [value]
        return [Table(item, f"{self.where}: {key} {number}", known) for number, item in enumerate(items, 1)]

    def wrong(self, key: str, wanted: str) -> InputError:
        """The error for a value that is not what it must be."""
        return InputError(f'{self.where}: "{key}" is {_shown(self.get(key))}. It must be {wanted}.')

    def _absent(self, key: str, default: T | _Required) -> T:
        if isinstance(default, _Required):
            raise InputError(f'{self.where} lacks the key "{key}". Add it.')
        return default


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _shown(value: object) -> str:
    if isinstance(value, Mapping):
        return "a table"
    try:
        text = json.dumps(value, ensure_ascii=False, default=str)
    except ValueError:
        return "a huge number"
    return text if len(text) <= 60 else f"{text[:57]}..."


@contextmanager
def _decoded(path: PathLike, file: BinaryIO) -> Iterator[TextIO]:
    encoding = _encoding(file)
    file.seek(0)
    try:
        with io.TextIOWrapper(file, encoding) as text:
            yield text
    except UnicodeError:
        raise InputError(f"{path} is not text, or is damaged. Save it as UTF-8.") from None


def _encoding(file: BinaryIO) -> str:
    start = file.read(4)
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if len(start) == 4 and 0 in start and bool(start[0]) == bool(start[2]) != bool(start[1]) == bool(start[3]):
        return "utf-16-le" if start[0] else "utf-16-be"
    file.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block := file.read(1 << 18):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def _read_text(path: PathLike) -> str:
    with reading(path) as file:
        content = io.BytesIO(file.read(MAX_BYTES + 1))
    if len(content.getbuffer()) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB. Check that it is the right file.")
    with _decoded(path, content) as opened:
        text = opened.read()
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Check that it is the right one.")
    return text.rstrip("\x1a").lstrip("\ufeff")


def _malformed(path: PathLike, kind: str, text: str, line: int, problem: str, causes: Mapping[str, str]) -> InputError:
    content = "".join(text.split("\n")[line - 1 : line])[:1000]
    cause = next((cause for pattern, cause in causes.items() if re.search(pattern, content)), "Correct that line.")
    return InputError(f"{path} is not valid {kind}: {problem[:200]}, on line {line}: {content.strip()[:80]!r}. {cause}")


def _check_depth(path: PathLike, document: object) -> None:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise _too_deep(path)


def _too_deep(path: PathLike) -> InputError:
    return InputError(f"{path} is nested deeper than the limit of {MAX_DEPTH}. Check that it is the right file.")
