"""How the library talks to its caller: notes on what it did, and progress while it works."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")

Progress = Callable[[str, int, int | None], None]
"""Called with the name of the stage, the number of items done, and the total if it is known."""


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a run. A warning asks them to act."""

    text: str
    warning: bool = False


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
