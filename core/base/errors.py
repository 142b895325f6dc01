"""The errors that fqtool raises on purpose."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from fqtool.core.base.notes import short_name

_LONGEST_NAME = 83  # A converter joins the names of all the operators that it fuses.


class InputError(ValueError):
    """A file, array or option cannot be used. The message names it, the cause and the fix."""


class BudgetError(Exception):
    """No model meets the budget. The message gives the best figures reached, and `trials` all that was tried."""

    def __init__(self, message: str, trials: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.trials = tuple(trials)


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence for an error about an unknown name: the nearest known one, or else the first few."""
    names = list(dict.fromkeys(known))
    folded = {name.lower(): name for name in names}
    if close := get_close_matches(given.lower(), folded, n=1):
        return f'Did you mean "{folded[close[0]]}"?'
    return f"Choose from {listing(names)}." if names else "There are none to choose from."


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [f'"{short_name(str(name), _LONGEST_NAME)}"' for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
