"""Run a framework in a child process, so that a crash or a long log becomes one error message."""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from fqtool.core.base.errors import InputError
from fqtool.core.base.extras import cause, shortened
from fqtool.core.base.files import PathLike, write_file

_START: Final = "import sys; sys.path[:] = sys.argv[1:]; from fqtool.core.conversion.child import serve; serve()"
_ENVIRONMENT: Final = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1", "NO_COLOR": "1"}


class FrameworkError(Exception):
    """The framework raised an exception or died. The text is one line of its own error message."""


class FrameworkProcess:
    """One object that lives in another process: `create` makes it, and `call` runs its methods."""

    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self._process, self._log = process, log

    def create(self, factory: Callable[..., object], *arguments: object) -> None:
        self._request(factory, arguments)

    def call(self, method: str, *arguments: object) -> Any:
        return self._request(method, arguments)

    def _request(self, what: object, arguments: tuple[object, ...]) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump((what, arguments), self._process.stdin)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self._process.wait()
            raise FrameworkError(_crash_message(code, self._log.read_text("utf-8", "replace"))) from None
        if isinstance(reply, InputError | FrameworkError):
            raise reply
        return reply


@contextmanager
def child_process(log: PathLike | None = None) -> Iterator[FrameworkProcess]:
    """Start a child, and remove it and its temporary files when the block ends. Its output goes to `log`, if given."""
    with tempfile.TemporaryDirectory(prefix="fqtool-", ignore_cleanup_errors=True) as folder:
        printed = Path(folder, "log")
        with printed.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                env={**os.environ, **_ENVIRONMENT, "TMPDIR": folder},
            )
        try:
            yield FrameworkProcess(process, printed)
        finally:
            process.kill()
            with suppress(OSError), process:  # Closes the pipes, which may be broken, and waits.
                pass
            if log is not None:
                write_file(log, printed.read_bytes())


def serve() -> None:
    """The child's side: answer requests until the parent closes the pipe."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the framework prints must not mix with the replies.
    instance = None
    while requests.peek(1):
        reply = None
        try:
            what, arguments = pickle.load(requests)
            if callable(what):
                instance = what(*arguments)
            else:
                reply = getattr(instance, what)(*arguments)
        except Exception as error:
            traceback.print_exc()
            reply = InputError(str(error)) if isinstance(error, InputError) else FrameworkError(cause(error))
        sys.stdout.flush()
        sys.stderr.flush()
        pickle.dump(reply, replies)
        replies.flush()


def _crash_message(code: int, log: str) -> str:
    name = next((each.name for each in signal.Signals if each == -code), f"exit code {code}")
    if name == "SIGKILL":
        return "its process was killed, most likely for lack of memory"
    fatal = re.findall(r"(?:^F\d{4} .*?\] |: F \S+\] |LLVM ERROR: |what\(\): +|^\w*Error: )(.+)", log, re.MULTILINE)
    return f"its process crashed ({name})" + (f": {shortened(fatal[-1])}" if fatal else "")
