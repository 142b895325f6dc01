"""How the library talks to its caller: notes on what it did, and progress while it works."""

from collections.abc import Callable
from dataclasses import dataclass

Progress = Callable[[str, int, int | None], None]
"""Called with the name of the stage, the steps done, and the steps in all where that is known."""


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a run. A warning asks them to act."""

    text: str
    warning: bool = False


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The Progress of a caller who does not watch."""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
