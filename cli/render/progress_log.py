"""Progress for a log, where a bar cannot be drawn: a line for each stage of a long run, with an estimate."""

import time
from collections.abc import Callable

_SILENT = 10.0  # Seconds. A shorter run logs nothing.
_MEASURED = 2.0  # Of a stage, before its pace is known.
_REPEAT = 30.0


class ProgressLog:
    def __init__(self, write: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._write, self._clock, self._start = write, clock, clock()
        self._stage, self._done = "", 0
        self._first, self._logged = (self._start, 0), -_REPEAT  # The stage's first time and count, and its last line's.

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = self._clock() - self._start
        if stage != self._stage or done < self._done:
            self._stage, self._first, self._logged = stage, (now, done), -_REPEAT
        self._done, spent, gained = done, now - self._first[0], done - self._first[1]
        if now < _SILENT or now - self._logged < _REPEAT:
            return
        if total is None:
            text = f"{stage}, {done} done" if done else stage
        elif spent >= _MEASURED and gained and done < total:
            text = f"{stage}, {done} of {total}, about {_duration(spent / gained * (total - done))} left"
        else:
            return
        self._logged = now
        self._write(f"{_duration(now)}: {text}")


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 1), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
