"""How the library talks to its caller: notes on what it did, and progress while it works."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

_Item = TypeVar("_Item")
_QUOTED = r'"[^"]*"'
_PARTICULARS = rf"{_QUOTED}|(?<![\w.])-?(?:\d[\d.]*(?:e[-+]\d+)?|inf)"
_FEWEST_FOLDED = 3

Progress = Callable[[str, int, int | None], None]
"""Called with the name of the stage, the number of items done, and the total if it is known."""


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a run. A warning asks them to act."""

    text: str
    warning: bool = False


def folded(notes: Iterable[Note]) -> Iterator[Note]:
    """Where many differ only in their quoted names and their numbers, the first stands for all.

    Warnings must have the same numbers, so that the worst is never hidden.
    """
    alike: dict[Note, list[Note]] = defaultdict(list)
    for note in notes:
        alike[replace(note, text=re.sub(_QUOTED if note.warning else _PARTICULARS, "", note.text))].append(note)
    for first, *others in alike.values():
        names = [found[0] for each in others if (found := re.search(_QUOTED, each.text))]
        if len(others) < _FEWEST_FOLDED or len(names) < len(others):
            yield from (first, *others)
        else:
            yield replace(first, text=f"{first.text} Likewise for {len(others)} more, from {names[0]} to {names[-1]}.")


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The default progress callback, which does nothing."""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def with_progress(items: Iterable[_Item], stage: str, total: int | None, on_progress: Progress) -> Iterator[_Item]:
    for done, item in enumerate(items, 1):
        yield item
        on_progress(stage, done, total)


def short_name(name: str, most: int = 72) -> str:
    """Cut to `most` characters from the middle, since the tail is often all that makes a name unique."""
    if len(name) <= most:
        return name
    # TensorFlow joins the names of fused operators with semicolons. The first is the one that users know.
    first = name.find(";") + 1
    head = first if 0 < first <= most * 3 // 4 else most // 3
    tail = most - head - len("...")
    return f"{name[:head]}...{name[-tail:]}"
