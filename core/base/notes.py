"""How the library talks to its caller: notes on what it did, and progress while it works."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")
_LONG_TAIL = 30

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


def short_name(name: str) -> str:
    """TensorFlow joins the names of fused operators with semicolons. Display only the first."""
    head, _, tail = name.partition(";")
    return f"{head};..." if len(tail) > _LONG_TAIL else name  # A short tail may be all that makes it unique.
