"""`--time-limit`: the one place where a clock may shape a model."""

import math
import time

from fqtool.core.base.notes import Note


class TimeLimitError(Exception):
    """Ends a search, which then takes the best that it has found."""


class TimeLimit:
    """Counts from when it is made. Ask only where work is left out if time is up, since the answer is remembered."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds, self._end = seconds, math.inf if seconds is None else time.monotonic() + seconds
        self.was_reached = False

    def is_up(self) -> bool:
        self.was_reached |= time.monotonic() >= self._end
        return self.was_reached

    def check(self) -> None:
        if self.is_up():
            raise TimeLimitError

    def notes(self) -> list[Note]:
        if not self.was_reached:
            return []
        text = f"--time-limit ended the tuning after {self._seconds:g} s, and this is the best model found until then."
        return [Note(f"{text} It is not reproducible: another run may get further, or less far.", warning=True)]
