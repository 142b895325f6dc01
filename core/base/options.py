"""A public function's keywords are the fields of one options dataclass, so each is declared once."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from fqtool.core.base.errors import InputError

_Fields = ParamSpec("_Fields")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


def takes_options(
    options: Callable[_Fields, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Fields, _Result]]:
    """Turn a function of one dataclass into a function of its fields, for callers, type checkers and `help`."""

    def decorate(function: Callable[[_Options], _Result]) -> Callable[_Fields, _Result]:
        signature = inspect.signature(options).replace(return_annotation=function.__annotations__["return"])

        @wraps(function)
        def public(*arguments: _Fields.args, **keywords: _Fields.kwargs) -> _Result:
            __tracebackhide__ = True
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            return function(options(*arguments, **keywords))

        set_signature(public, signature)
        return public

    return decorate


def set_signature(function: Any, signature: inspect.Signature) -> None:
    hints = {name: each.annotation for name, each in signature.parameters.items()}
    function.__signature__, function.__annotations__ = signature, hints | {"return": signature.return_annotation}


def as_list(given: Any) -> list[Any]:
    """A repeatable option as a list. It may be absent, one value, or several."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given] if given or given == "" else []


def as_items(given: Any) -> list[Any]:
    """A NAME=VALUE option as a list of texts or, if it is a mapping, of pairs."""
    return as_list(given.items() if isinstance(given, Mapping) else given)


def named_numbers(given: Any, flag: str, example: str) -> Iterator[tuple[str, Any]]:
    """The pairs of a NAME=NUMBER option."""
    for item in as_items(given):
        yield _named_number(item, flag, example) if isinstance(item, str) else item


def _named_number(text: str, flag: str, example: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(value)
    raise InputError(f'{flag} "{text}" is not NAME=NUMBER. Write it like {example}.')


def parse_bytes(given: object, flag: str) -> int | None:
    """A size such as 262144, 0x40000, "256K" or "1.5 MiB". As in a linker script, K is 1,024."""
    if given is None:
        return None
    text = re.sub(r"_|,(?=[0-9]{3}\b)", "", str(given)).strip()
    if re.fullmatch(r"0x[0-9a-f]{1,12}", text, re.I):
        return int(text, 16)
    if found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+(?= ?[kmg]))?) ?(?:([kmg])i?)?(?:b|bytes)?", text, re.I):
        return int(float(found[1]) * 1024 ** " kmg".index((found[2] or " ").lower()))
    raise InputError(f"{flag} is {given!r}. Give a number of bytes, such as 262144, 256K or 1M.")
