"""Turn the names of classes into the numbers that a model gives them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from fqtool.core.base.errors import InputError, listing, suggestion
from fqtool.core.base.notes import Note

_HOW = "Give --labels a text file that lists all the classes in the model's order, or each sample's class number."


def number_classes(
    names: Iterable[str], origin: str, class_names: Sequence[str], classes: int | None
) -> tuple[dict[str, int], list[Note]]:
    """Number the classes: by the model's class list, else as numbers if they are numeric, else alphabetically."""
    distinct = sorted(set(names))
    known = find_classes(distinct, class_names)
    if len(known) == len(distinct):
        return known, []
    if all(re.fullmatch(r"[0-9]{1,9}", name) for name in distinct):
        note = Note(f"The names of the classes in {origin} are taken as their numbers.")
        return {name: int(name) for name in distinct}, [note]
    if class_names:
        unknown = next(name for name in distinct if name not in known)
        raise InputError(
            f'{origin} has the class "{unknown}", which is not the name of exactly one class of the model. '
            f"{suggestion(unknown, class_names)}"
        )
    if len(set(map(_folded, distinct))) < len(distinct):
        raise InputError(f"{origin} spells one class in several ways among {listing(distinct)}. Use one spelling.")
    if len(distinct) < 2 or classes not in (None, len(distinct)):
        raise InputError(
            f"{origin} has {len(distinct)} classes, {listing(distinct, 4)}, and the model has "
            f"{classes or 'more'}, so their numbers are unknown. {_HOW}"
        )
    order = listing((f"{name}={number}" for number, name in enumerate(distinct)), 4).replace('"', "")
    note = Note(
        f"The classes in {origin} are numbered alphabetically, as Keras and torchvision do: {order}. "
        f"Does the model use another order? {_HOW}"
    )
    return {name: number for number, name in enumerate(distinct)}, [note]


def listed_classes(files: Mapping[str, bytes], count: int | None) -> list[str]:
    """The class names in the first appended file that has `count` lines."""
    lists = (content.decode("utf-8-sig", "replace").strip().splitlines() for content in files.values())
    return next((lines for lines in lists if len(lines) == count), [])


def find_classes(names: Iterable[str], class_names: Sequence[str]) -> dict[str, int]:
    """The index of each name that matches exactly one class. "cat" also matches "0 cat" and "n02121620 cat, puss"."""
    exact: dict[str, set[int]] = {}
    loose: dict[str, set[int]] = {}
    for number, line in enumerate(class_names):
        exact.setdefault(line.strip(), set()).add(number)
        code, rest = next(re.finditer(r"(?:(n\d{8})\s+|\d+[\s:,;]+)?(.*)", line.strip(), re.S)).groups()
        for alias in (line, code or "", rest, rest.split(",")[0]):
            loose.setdefault(_folded(alias), set()).add(number)
    found = {name: exact.get(name) or loose.get(_folded(name), set()) for name in names}
    return {name: min(numbers) for name, numbers in found.items() if len(numbers) == 1}


def _folded(name: str) -> str:
    composed = unicodedata.normalize("NFKC", name)  # macOS stores accents in folder names apart from their letters.
    return re.sub(r"[\s_/-]+", " ", composed).strip().casefold()
