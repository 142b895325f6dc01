"""What a supervising process must know if this one dies or hangs: the drafts being written, the calls under way.

A journal is a page of shared memory. Where nothing supervises, as in a library, entries cost next to nothing.
"""

import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PAGE_BYTES = 1 << 16


class SupervisorChannel:
    def __init__(self) -> None:
        self._page: memoryview | None = None
        self._entries: dict[int, object] = {}
        self._serials, self._lock = itertools.count(), threading.Lock()

    @property
    def is_watched(self) -> bool:
        return self._page is not None

    def attach(self, page: memoryview) -> None:
        self._page = page

    @contextmanager
    def entry(self, value: str | float) -> Iterator[None]:
        """Show a value, under a number of its own, for as long as the block runs."""
        with self._lock:
            serial = next(self._serials)
            self._entries[serial] = value
            self._publish()
        try:
            yield
        finally:
            with self._lock:
                del self._entries[serial]
                self._publish()

    def read(self) -> dict[str, Any]:
        """The entries, from either process. There are none in the instant at which they are being rewritten."""
        try:
            entries = json.loads(bytes(self._page or b"").partition(b"\0")[0])
        except ValueError:
            return {}
        return entries if isinstance(entries, dict) else {}

    def _publish(self) -> None:
        if self._page is not None:
            text = f"{json.dumps(self._entries)}\0".encode()[:PAGE_BYTES]
            self._page[: len(text)] = text


TEMP_FILES = SupervisorChannel()
"""The paths of files that are half written."""

DEADLINES = SupervisorChannel()
"""For each native call that might never return, the seconds after which it is taken to hang."""
