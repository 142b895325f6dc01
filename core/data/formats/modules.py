"""Run the generator that `module.py:function` names."""

import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import reading
from fqtool.core.data.formats.objects import read_objects
from fqtool.core.data.stacks import Bundle
from fqtool.core.graph.signatures import EntryPoint

_REFERENCE = re.compile(r"(.+\.py)(?::{1,2}(\w*)(?:\(\))?)?", re.I | re.S)


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def read_module(reference: str, entries: Sequence[EntryPoint]) -> Iterator[Bundle]:
    file, name = next(_REFERENCE.finditer(reference)).groups()
    path, name = Path(file), name or "representative_dataset"
    with reading(path) as opened:
        source = opened.read()
    module = ModuleType(f"fqtool_data_{path.stem}")
    module.__file__ = str(path.resolve())
    with _running(module, reference):
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
        if not hasattr(module, name):
            own = [key for key, item in vars(module).items() if inspect.isfunction(item)]
            raise InputError(f'{path} has no function "{name}". Name one as {path}:FUNCTION. {suggestion(name, own)}')
        data = getattr(module, name)
        data = data() if callable(data) else data
        if data is None:
            raise InputError(f"{reference} returned nothing. It must yield the samples, or return them.")
        yield from read_objects(data, reference, entries)


@contextmanager
def _running(module: ModuleType, reference: str) -> Iterator[None]:
    """Let the module import sibling modules, as a script can, and report its failures as bad input."""
    folder = str(Path(str(module.__file__)).parent)
    sys.path.insert(0, folder)
    sys.modules[module.__name__] = module
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == module.__file__]
        raise InputError(
            f"{reference} failed{f' on line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}. "
            "The file must import cleanly, and the function must run with no arguments."
        ) from error
    finally:
        sys.modules.pop(module.__name__, None)
        if folder in sys.path:
            sys.path.remove(folder)
