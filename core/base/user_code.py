"""Load and run the Python code that a user names as FILE.py:FUNCTION."""

import inspect
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import reading

_REFERENCE = re.compile(r"(.+\.py)(?::{1,2}(\w*)(?:\(\))?)?", re.I | re.S)
_MODULE_PREFIX = "fqtool_user_"
_LOCK = threading.RLock()  # Standard output and sys.path belong to the whole process.


def is_reference(text: str) -> bool:
    """Whether the text is FILE.py or FILE.py:NAME."""
    return _REFERENCE.fullmatch(text) is not None


def load_function(spec: str, flag: str) -> Callable[..., Any]:
    """The function that `flag` names as FILE.py:FUNCTION. Call it inside `running(spec)`."""
    match = _REFERENCE.fullmatch(spec)
    if not match or not match[2]:
        raise InputError(f'{flag} "{spec}" is not FILE.py:FUNCTION. Name a Python file and a function in it.')
    function: Callable[..., Any] = load_attribute(spec, match[2])
    if not callable(function):
        raise InputError(f"{flag} {spec} is a {type(function).__name__}. Name a function.")
    return function


def load_attribute(reference: str, default_name: str) -> Any:
    """Import the file of FILE.py:NAME, and return whatever has that name in it."""
    file, name = next(_REFERENCE.finditer(reference)).groups()
    path, name = Path(file), name or default_name
    with reading(path) as opened:
        source = opened.read()
    module = ModuleType(_MODULE_PREFIX + path.stem)
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # Dataclasses and pickle look it up there.
    with running(reference):
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    if not hasattr(module, name):
        own = [key for key, item in vars(module).items() if inspect.isfunction(item)]
        raise InputError(f'{path} has no function "{name}". Name one as {path}:FUNCTION. {suggestion(name, own)}')
    return getattr(module, name)


@contextmanager
def running(label: str, advice: str = "Correct it, and run again.") -> Iterator[None]:
    """Run a user's code: what it prints goes to standard error, and what it raises becomes an InputError.

    `label` names the code in messages. If it is FILE.py:FUNCTION, the code can import the modules beside that file.
    """
    with _LOCK, _stdout_to_stderr(), _siblings_importable(label):
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}".rstrip(":. ")
            raise InputError(f"{label} failed{_line_of(error)}: {cause}. {advice}") from error


def _line_of(error: BaseException) -> str:
    """The last line of the user's file that ran."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)]
    return f" on line {lines[-1]}" if lines else ""


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    with ExitStack() as undo:
        # Child processes write to the descriptor. A program without a console has none.
        with suppress(OSError):
            saved = os.dup(1)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, 1)
            os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield


@contextmanager
def _siblings_importable(label: str) -> Iterator[None]:
    match = _REFERENCE.fullmatch(label)
    folder = str(Path(match[1]).resolve().parent) if match else None
    if folder:
        sys.path.insert(0, folder)
    try:
        yield
    finally:
        if folder and folder in sys.path:
            sys.path.remove(folder)
