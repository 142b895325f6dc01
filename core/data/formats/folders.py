"""List the data files of a folder, in one order on every system."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fqtool.core.base.errors import InputError, listing
from fqtool.core.data.stacks import Request

_SUFFIXES = {
    "image": ".jpg .jpeg .jfif .png .bmp .gif .webp .tif .tiff .ppm .pgm .pbm",
    "NumPy": ".npy .npz",
    "CSV": ".csv .tsv",
    "raw": ".bin .raw",
    "audio": ".wav .wave",
    "text": ".txt .dat",
}
KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_UNREAD_MEDIA = (".heic", ".avif", ".mp3", ".flac", ".ogg", ".m4a")
_SKIP = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|@eaDir|Thumbs\.db|desktop\.ini|(readme|licen[sc]e)(\..*)?", re.I)
_LABELS = re.compile(r"(labels?|classes)\.(npy|npz|csv|tsv|txt)", re.I)


def kind_of(path: Path) -> str | None:
    return KINDS.get(path.suffix.lower())


def list_files(folder: Path, request: Request) -> list[Path]:
    """The files of its commonest kind, subfolders included. Others are annotations more often than samples."""
    files = [path for path in _walk(folder, frozenset()) if not _LABELS.fullmatch(path.name)]
    counts = Counter(map(kind_of, files))
    kind = max(_SUFFIXES, key=lambda kind: min(counts[kind], 0.5) if kind == "text" else counts[kind])
    others = [path for path in files if kind_of(path) != kind]
    if not counts[kind]:
        raise InputError(
            f"{folder} holds no samples{f', only {listing((path.name for path in others), 3)}' if others else ''}. "
            "Give a folder of images or of .npy, .npz, .csv, .wav or .bin files."
        )
    if others:
        skipped = listing((path.name for path in others), 3)
        has_data = any(kind_of(p) not in (None, "text") or p.suffix.lower() in _UNREAD_MEDIA for p in others)
        request.note(f"Read the {kind} files in {folder}, and skipped {skipped}.", warning=has_data)
    return [path for path in files if kind_of(path) == kind]


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame2 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A symlink loop.
        return
    try:
        with os.scandir(folder) as found:
            items = [(item.name, item.is_dir(), item.is_file() or not Path(item).exists()) for item in found]
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}. Check the folder and its permissions.") from None
    for name, is_folder, is_file in sorted(items, key=lambda item: natural_key(item[0])):
        if _SKIP.fullmatch(name):
            continue
        if is_folder:
            yield from _walk(folder / name, above | {real})
        elif is_file:  # A broken link too, so that reading it says so; but no pipe, which would hang.
            yield folder / name
