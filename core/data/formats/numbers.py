"""Numbers as spreadsheets write them in any country."""

import re
from collections.abc import Iterable, Sequence

from fqtool.core.base.errors import InputError

# Typographic minus signs, and the full-width forms of East Asian keyboards.
_PLAIN = {0x2212: "-", 0x2013: "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_SPACED_GROUP = re.compile("(?<=[0-9])[ '\u00a0\u2009\u202f\u2019](?=[0-9]{3}(?![0-9]))")
_WORDS = {"true": 1.0, "false": 0.0}
_MISSING = re.compile(r"|-+|\?|#?n/?a|nan|null|none|[+-]?inf(inity)?|#[A-Z/0]+[!?]", re.I)
_SPELLINGS = {
    point: re.compile(rf"[+-]?(([1-9]\d{{0,2}}(\{group}\d{{3}})+|\d+)(\{point}\d*)?|\{point}\d+)(e[+-]?\d+)?", re.I)
    for point, group in (".,", ",.")
}
# A number with a currency, a bound or a unit. A unit has no digit but in a power, unlike a date, a time or a name.
_QUANTITY = re.compile(
    r"[<>~≤≥±]?=?\s*[+-]?(?:[A-Z]{0,2}[$€£¥₹]|(?:USD|EUR|GBP|CHF) )?\s*[+-]?(?:\d[\d.,]*|[.,])?\d(?:e[+-]?\d+)?"
    r"\s*(?:(?:[^\W\d_]|[%‰°$€£¥₹'\"])(?:[^\d_]|(?<=\^)\d|(?<=[ms])[23]){0,11})?"
)
_LONGEST_QUANTITY = 48
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def parse(cell: str, point: str) -> float | None:
    """The value of a cell whose decimal separator is `point`, or None."""
    text = _SPACED_GROUP.sub("", cell.translate(_PLAIN))
    if _SPELLINGS[point].fullmatch(text):
        return float(text.replace("," if point == "." else ".", "").replace(point, "."))
    return _WORDS.get(text.lower())


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def is_quantity(cell: str) -> bool:
    """Whether it is a number, plain or as in 1.2 kg, 40%, $3 and <0.5."""
    text = _SPACED_GROUP.sub("", cell.translate(_PLAIN))
    return is_number(cell) or (len(text) <= _LONGEST_QUANTITY and _QUANTITY.fullmatch(text) is not None)


def is_missing(cell: str) -> bool:
    """Whether it stands where a number should: empty, NaN, #N/A and the like."""
    return _MISSING.fullmatch(cell) is not None


def decimal_sign(origin: str, delimiter: str, rows: Iterable[tuple[int, Sequence[str]]]) -> str:
    """The decimal separator of the first unambiguous cell. 1,234 alone is ambiguous."""
    ambiguous = None
    for line, cells in rows:
        joined = "".join(cells)
        if "." not in joined and "," not in joined:
            continue
        for cell in cells:
            if _AMBIGUOUS.fullmatch(cell.translate(_PLAIN)):
                ambiguous = ambiguous or ((line, cell) if "," in cell or delimiter == ";" else None)
            elif len(signs := [point for point in ".," if parse(cell, point) is not None]) == 1:
                return signs[0]
    if ambiguous:
        raise InputError(
            f'{origin} has "{ambiguous[1]}" on line {ambiguous[0]}, which may be a decimal or thousands. '
            "Save it with commas between cells, decimal points and no thousands separators."
        )
    return "."
