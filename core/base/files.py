"""Read and write files so that failures get a clear message and nothing is left half written."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fqtool.core.base.errors import InputError
from fqtool.core.base.supervision import TEMP_FILES

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[io.BufferedReader]:
    """Open a file that the user named."""
    try:
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        with Path(path).open("rb") as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"cannot read {path}: {reason}. Check the file and its permissions.") from None


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A seekable file that replaces `path` atomically if the block succeeds, and is deleted if it fails."""
    check_output(path)
    final = Path(path).resolve()  # Write through a link, as a plain open would.
    temporary = final.with_name(f".{final.name[:50]}.{secrets.token_hex(4)}.part")
    with TEMP_FILES.entry(str(temporary)):
        try:
            final.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, temporary)
            temporary.replace(final)
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"cannot write {path}: {reason}. Free some space or choose another path.") from None
        finally:
            with suppress(OSError):
                temporary.unlink()


def write_file(path: PathLike, content: bytes | str) -> None:
    """Replace `path` with `content` atomically. Text is UTF-8."""
    write_files({path: content})


def write_files(files: Mapping[PathLike, bytes | str]) -> None:
    """If any cannot be written, all stay as they were."""
    with ExitStack() as stack:
        for path, content in files.items():
            file = stack.enter_context(writing(path))
            file.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)
            file.flush()


def check_output(path: PathLike, *inputs: object) -> None:
    """Refuse, before any work is done, an output that cannot be written or that is one of the inputs."""
    output = Path(path)
    try:
        exists = output.exists()
        folder = next((parent for parent in output.resolve().parents if parent.exists()), output)
    except (OSError, RuntimeError, ValueError) as error:  # A name that is too long, or a symlink loop.
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}. Choose another path.") from None
    if exists and not output.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file to write.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder. Choose another path.")
    if exists and any(_is_source(output, source) for source in inputs):
        raise InputError(f"{path} is also an input of this run, and would be lost. Choose another output path.")


def split_reference(reference: PathLike) -> tuple[Path, str | None]:
    """FILE:COLUMN or FILE:FUNCTION as its two parts. The file is the longest that exists, so either may hold colons."""
    text = os.fspath(reference)
    for end in (len(text), *(at for at in reversed(range(len(text))) if text[at] == ":")):
        if os.path.isfile(text[:end]):  # noqa: PTH113 (is_file raises on a long name)
            return Path(text[:end]), text[end + 1 :] if end < len(text) else None
    return Path(text), None


def is_same_file(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):
        return first.samefile(second)
    return False


def _is_source(output: Path, source: object) -> bool:
    """`source` may be a list of paths, a FILE:COLUMN or a FILE:FUNCTION."""
    if isinstance(source, list | tuple):
        return any(_is_source(output, each) for each in source if isinstance(each, str | os.PathLike))
    return isinstance(source, str | os.PathLike) and is_same_file(output, split_reference(source)[0])
