"""Keep running when the reader of standard output or error exits early, as in `fqtool verify ... | head -1`."""

import errno
import io
import sys
from typing import Any

from fqtool.core.base.errors import InputError

_BROKEN_PIPE = (errno.EPIPE, errno.EINVAL, errno.ECONNRESET)  # Windows gives EINVAL.


class _BrokenPipeSafeFile(io.FileIO):
    """Discards output after a broken pipe, so that files are still written and the exit code is still correct."""

    _failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._failed else super().write(data)
        except OSError as error:
            self._failed = True
            if error.errno in _BROKEN_PIPE or self.fileno() != 1:
                return len(data)
            raise InputError(f"cannot write to standard output: {error.strerror}. Send it elsewhere.") from None


def ignore_broken_pipes() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            raw = io.BufferedWriter(_BrokenPipeSafeFile(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True))
