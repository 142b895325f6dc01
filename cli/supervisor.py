"""Run the command in a child process, so that a crash or a hang in native code gives a normal error message.

On Linux the child is a fork, made before NumPy is imported, which costs a few milliseconds.
"""

import gc
import mmap
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import FrameType

from rich.control import Control
from rich.segment import ControlType

from fqtool.cli.options import ExitCode
from fqtool.cli.render.console import show_error, stderr
from fqtool.cli.streams import ignore_broken_pipes
from fqtool.core.base.supervision import DEADLINES, PAGE_BYTES, TEMP_FILES

FORKS = sys.platform == "linux"  # Windows cannot, and macOS's own libraries do not survive it.
_CHILD_VARIABLE = "FQTOOL_SUPERVISOR"
_RESTART = "import sys; sys.path[:] = filter(None, sys.path); from fqtool.cli.app import main; main()"
_INFO_FLAGS = {"--help", "-h", "--version"}
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_TICK, _GRACE = 0.25, 2.0  # Seconds: the polling interval, and the child's time to clean up after a stop signal.
_WINDOWS_CRASH, _KILLED = 0xC0000000, 9


def supervise(work: Callable[[], int]) -> int:
    """Returns `work()`'s exit code in the process that does the work. The parent never returns."""
    if inherited := os.environ.pop(_CHILD_VARIABLE, None):
        parent, _, path = inherited.partition(":")
        _attach_channels(path)
        return _run_work(int(parent), work)
    if not sys.argv[1:] or not _INFO_FLAGS.isdisjoint(sys.argv[1:]):
        ignore_broken_pipes()
        return work()
    parent_id, stops = os.getpid(), list[int]()
    for number in _handled_signals():
        signal.signal(number, lambda number, _: stops.append(number))
    try:
        child = _fork() if FORKS else _spawn()
    except OSError:  # No resources for a child process, so run the command unsupervised.
        return _run_work(None, work)
    if child is None:
        return _run_work(parent_id, work, stops)
    ignore_broken_pipes()
    os._exit(_outcome(child, stops))  # The parent has nothing to clean up, so skip Python's slow shutdown.


class _ChildProcess:
    def __init__(self, wait: Callable[[], int], send: Callable[[int], None]) -> None:
        self.code, self._send = 0, send
        self._waiter = threading.Thread(target=lambda: setattr(self, "code", wait()), daemon=True)
        self._waiter.start()

    def exits_within(self, seconds: float | None) -> bool:
        self._waiter.join(seconds)
        return not self._waiter.is_alive()

    def send(self, number: int) -> None:
        with suppress(OSError, ValueError):  # It has exited, or the Windows console has already signalled it.
            self._send(number)

    def kill(self) -> None:
        self.send(getattr(signal, "SIGKILL", signal.SIGTERM))
        self.exits_within(None)


def _fork() -> _ChildProcess | None:
    _attach_channels(None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A caller that ignores it would hide the child's exit code.
    gc.freeze()  # Garbage collection would otherwise trigger copy-on-write of every shared page.
    if not (child := os.fork()):
        return None
    return _ChildProcess(lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), partial(os.kill, child))


def _spawn() -> _ChildProcess:
    import subprocess
    import tempfile

    page = tempfile.NamedTemporaryFile(prefix="fqtool-", buffering=0)  # noqa: SIM115
    page.write(bytes(2 * PAGE_BYTES))
    _attach_channels(page.name)
    environment = {**os.environ, _CHILD_VARIABLE: f"{os.getpid()}:{page.name}"}
    # Descriptors stay open for paths such as /dev/fd/63.
    process = subprocess.Popen([sys.executable, "-c", _RESTART, *sys.argv[1:]], env=environment, close_fds=False)

    def wait() -> int:
        with page:
            return process.wait()

    return _ChildProcess(wait, process.send_signal)


def _attach_channels(path: str | None) -> None:
    """Put the supervisor channels in shared memory: a mapped file, or an anonymous mapping that a fork inherits."""
    file = -1 if path is None else os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
    memory = memoryview(mmap.mmap(file, 2 * PAGE_BYTES))
    TEMP_FILES.attach(memory[:PAGE_BYTES])
    DEADLINES.attach(memory[PAGE_BYTES:])


def _handled_signals() -> list[int]:
    """The signals to stop for. `nohup` and a shell's `&` ask for some to be ignored."""
    return [number for number in _STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]


def _run_work(parent: int | None, work: Callable[[], int], stops: list[int] | None = None) -> int:
    def interrupt(number: int, frame: FrameType | None) -> None:
        for each in _handled_signals():  # Ctrl-C comes twice: from the terminal and from the parent.
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    try:
        for number in _handled_signals():
            signal.signal(number, interrupt)
        if parent is not None:
            threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
        ignore_broken_pipes()
        return ExitCode.INTERRUPTED if stops else work()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED


def _exit_with_parent(parent: int) -> None:
    """Exit when the parent does, since a supervisor that gets SIGKILL cannot stop its child."""
    if sys.platform == "win32":
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(_TICK)
    _remove_temp_files()
    os._exit(ExitCode.INTERRUPTED)


def _outcome(child: _ChildProcess, stops: list[int]) -> int:
    timeout = _watch(child, stops)
    _remove_temp_files()
    died = timeout is not None or not 0 <= child.code < _WINDOWS_CRASH
    if died and stderr.is_terminal:  # Its progress bar may still be there, with the cursor hidden.
        stderr.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)), Control.show_cursor(True))
    stop = stops[0] if stops else -child.code if -child.code in _STOP_SIGNALS else None
    if stop is not None:
        if stop != signal.SIGINT and os.name == "posix":  # End as if by that signal, as whoever sent it expects.
            signal.signal(stop, signal.SIG_DFL)
            signal.raise_signal(stop)
        return ExitCode.INTERRUPTED
    if not died:
        return child.code
    show_error(_failure_message(child.code, timeout))
    return ExitCode.BAD_INPUT


def _watch(child: _ChildProcess, stops: list[int]) -> float | None:
    """Wait for the child to exit. If it was killed because a call timed out, returns that timeout in seconds."""
    ticks: Counter[str] = Counter()  # Unlike wall time, ticks pause under Ctrl-Z and system sleep.
    while not child.exits_within(_TICK):
        if stops:
            child.send(stops[0])
            if not child.exits_within(_GRACE):  # Python handles no signal during a native call.
                child.kill()
            return None
        calls = DEADLINES.read()
        ticks = Counter({serial: ticks[serial] + 1 for serial in calls})
        for serial, seconds in calls.items():
            if (ticks[serial] - 1) * _TICK >= seconds:
                child.kill()
                return float(seconds)
    return None


def _remove_temp_files() -> None:
    for path in TEMP_FILES.read().values():
        with suppress(OSError):
            Path(path).unlink()


def _failure_message(code: int, timeout: float | None) -> str:
    arguments = sys.argv[1:]
    given = (each for before, each in pairwise(arguments) if before not in ("-o", "--output"))
    models = " or ".join(each for each in given if each.endswith(".tflite") and each[0] != "-") or "the model"
    if timeout is not None:
        return (
            f"one run of {models} did not end within {timeout:.3g} seconds, so a loop in it may be endless. Check the "
            "model and the data. If it is only slow, set FQTOOL_TIMEOUT to more seconds, or to 0 for no limit."
        )
    if code == -_KILLED:
        return (
            f"the system ended the run on {models}, most likely for lack of memory. "
            "Set FQTOOL_WORKERS=1, or use a machine with more."
        )
    cause = (signal.strsignal(-code) if code < 0 else None) or f"status {code:#x}"
    custom = any(each.replace("_", "-").startswith("--custom-op-library") for each in arguments)
    suspect = "the model, or a custom kernel, is faulty" if custom else "the model is damaged"
    return (
        f"native code crashed ({cause}) while working on {models}. Most likely {suspect}. "
        "Copy or export it again; if it runs elsewhere, please report this."
    )
