"""The options that say how stored data becomes samples, given as the flags' text or as Python values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

from fqtool.core.base.choices import fold
from fqtool.core.base.errors import InputError, suggestion

RESIZE_MODES = ("stretch", "center-crop", "letterbox")

Numbers = float | str | Sequence[float | str]
Columns = str | int | Sequence[str | int]
"""Headings, or positions from 1. A text may list several, with commas between them."""


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The model is given `(stored * scale - mean) / std`. Once built, each of the three is None or a tuple."""

    resize: str | None = None
    scale: Numbers | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    bgr: bool | None = False
    max_samples: int | None = None
    columns: Columns | None = None
    ignore_columns: Columns | None = None

    def __post_init__(self) -> None:
        if self.resize is not None:
            object.__setattr__(self, "resize", _resize_mode(str(self.resize)))
        for flag in ("scale", "mean", "std"):
            if (given := getattr(self, flag)) is not None:
                object.__setattr__(self, flag, _numbers(flag, given))
        if self.bgr not in (True, False, None):
            raise InputError(f"bgr is {self.bgr!r}. Give True or False.")
        if self.max_samples is not None:
            object.__setattr__(self, "max_samples", _sample_limit(self.max_samples))
        for flag in ("columns", "ignore_columns"):
            if (given := getattr(self, flag)) is not None:
                object.__setattr__(self, flag, _columns(fold(flag), given))

    @property
    def normalises(self) -> bool:
        return any(given is not None for given in (self.scale, self.mean, self.std))


def _resize_mode(given: str) -> str:
    mode = fold(given).replace("centre", "center")
    if mode not in RESIZE_MODES:
        raise InputError(f'--resize does not know "{given}". {suggestion(mode, RESIZE_MODES)}')
    return mode


def _sample_limit(given: object) -> int:
    text = str(given).strip()
    if not (isinstance(given, Integral | str) and text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise InputError(f"--max-samples is {given!r}. Give a whole number of 1 or more.")
    return int(text)


def _columns(flag: str, given: object) -> tuple[str | int, ...]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    is_valid = all(item.strip(", ") if isinstance(item, str) else isinstance(item, Integral) for item in items)
    if not is_valid or any(isinstance(item, bool) for item in items) or (not items and flag == "columns"):
        raise InputError(f"--{flag} is {given!r}. Give headings or positions from 1, as in age,bmi or 2-11.")
    return tuple(item if isinstance(item, str) else int(str(item)) for item in items)


def _numbers(flag: str, given: object) -> tuple[float, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str):
        text = given.strip("()[] ").replace(" /", "/").replace("/ ", "/")
        given_parts: Iterable[object] = text.replace(",", " ").split()
    else:
        given_parts = given if isinstance(given, Iterable) else [given]
    try:
        values = tuple(_number(str(part)) for part in given_parts)
    except (ValueError, ZeroDivisionError):
        values = ()
    if not values or not all(math.isfinite(value) and abs(value) < 1e38 for value in values):
        raise InputError(
            f"--{flag} is {given!r}. Give a number such as 127.5 or 1/255, or one for each channel: 0.485,0.456,0.406."
        )
    if flag != "mean" and any(abs(value) < 1e-38 for value in values):
        raise InputError(f"--{flag} is {given!r}, which holds a zero. Write decimals with a point, as in 0.5.")
    return values


def _number(text: str) -> float:
    numerator, slash, denominator = text.replace("\N{MINUS SIGN}", "-").partition("/")
    return float(numerator) / float(denominator) if slash else float(numerator)
