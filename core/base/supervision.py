"""What a supervising process must know if this one dies or hangs: its temporary files and running calls.

Each channel is a page of shared memory. Without a supervisor, as in library use, entries cost almost nothing.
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
        """Publish a value under a unique serial number while the block runs."""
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
        """The entries, from either process. Empty if the page is read in the middle of a write."""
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
"""For each native call that might never return, its timeout in seconds."""
