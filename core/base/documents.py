"""Read the text, TOML and JSON files that people type or store, and check their values against types."""

import codecs
import io
import json
import math
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

from fqtool.core.base.choices import choice_in, fold
from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import PathLike, reading

MAX_CHARACTERS = 32 << 20
_OR_CP1252 = "fqtool.cp1252"

_T = TypeVar("_T")

# A byte that is not Unicode is Windows-1252, as Excel saves it. Only that byte is affected, never the text around it.
codecs.register_error(_OR_CP1252, lambda error: (error.object[error.start : error.end].decode("cp1252"), error.end))  # type: ignore[union-attr]


@contextmanager
def reading_text(path: PathLike) -> Iterator[TextIO]:
    """Open UTF-8, UTF-16, UTF-32 or Windows-1252 text, with any kind of line ending."""
    try:
        with reading(path) as file, io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), _OR_CP1252) as text:
            yield text
    except UnicodeError:
        raise InputError(f"{path} is not text, or is damaged. Save it as UTF-8.") from None


def read_toml(path: PathLike) -> dict[str, Any]:
    import tomli  # Unlike tomllib, it limits the nesting, and so the time that a hostile file can take.

    text = _read_text(path)
    try:
        repr(document := tomli.loads(text))  # Refuses a number too long, or a table too deep, for a message to show.
        return document
    except (ValueError, RecursionError) as error:
        raise _syntax_error(path, "TOML", text, error) from None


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
    try:
        return json.loads(text, object_pairs_hook=unique, parse_constant=finite, parse_float=finite)
    except (ValueError, RecursionError) as error:
        raise _syntax_error(path, "JSON", text, error) from None


def typed(value: object, kind: type[_T], where: str, *, strict: bool = True) -> _T:
    """The value as an instance of `kind`. Unless `strict`, a number or a boolean may be in quotes."""
    import msgspec  # Most runs read no document.

    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise InputError(f"{where} cannot be used: {error}. Correct it.") from None


def typed_table(table: object, types: Mapping[str, Any], where: str, version: int | None = None) -> dict[str, Any]:
    """Check a user-written table against `types`. Keys match in any letter case, and with - for _.

    If `version`, the newest supported format version, is given, the table may also have a "version" key.
    """
    written = typed(table, dict[str, Any], where)
    if version is not None:
        for key in [key for key in written if fold(key) == "version"]:
            check_version(written.pop(key), version, where)
    names = {fold(name): name for name in types}
    values: dict[str, Any] = {}
    for key, value in written.items():
        if (name := names.get(fold(key))) is None:
            raise InputError(f'{where} has the unknown key "{key}". {suggestion(fold(key), names)}')
        if name in values:
            raise InputError(f'{where} has the key "{key}" twice, in two spellings. Remove one.')
        choice = choice_in(types[name])
        value = typed(value, str if choice else types[name], f"{where}: {key} = {reprlib.repr(value)}", strict=False)
        values[name] = choice.parse(value, f'{where}: "{key}"') if choice else value
    return values


def check_version(stored: object, newest: int, where: str) -> None:
    if not 1 <= (found := typed(stored, int, f"{where}: its version", strict=False)) <= newest:
        raise InputError(f"{where} has format version {found}, and this fqtool reads 1 to {newest}. Upgrade fqtool.")


def _read_text(path: PathLike) -> str:
    with reading_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters. Check that it is the right file.")
    return text.rstrip("\x1a").lstrip("\ufeff")


def _syntax_error(path: PathLike, form: str, text: str, error: Exception) -> InputError:
    """The line is shown in ASCII, which makes curly quotes and no-break spaces visible."""
    number, lines = getattr(error, "lineno", None), text.split("\n")
    line = f" That line is {lines[number - 1].strip()[:80]!a}." if number else ""
    return InputError(f"{path} is not valid {form}: {str(error)[:200]}.{line} Correct it, or write the file again.")
