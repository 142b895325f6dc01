"""The zip of label files that may follow a model."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import BinaryIO

from fqtool.core.graph.validate import limits
from fqtool.core.graph.validate.limits import DamageError

_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 22
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNIX = 3


def read_files(file: BinaryIO, read_limit: limits.ReadLimit) -> dict[str, bytes]:
    file.seek(max(file.seek(0, io.SEEK_END) - _ZIP_END_BYTES - 0xFFFF, 0))
    tail = file.read()
    end = tail[tail.rfind(_ZIP_END) :]
    # Weights can contain a zip's end signature by chance, so check the comment length that follows it too.
    if not end.startswith(_ZIP_END) or len(end) != _ZIP_END_BYTES + int.from_bytes(end[20:22], "little"):
        return {}
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            limits.FILES.check(len(entries))
            read_limit.spend(limits.COPIED_BYTES, sum(entry.file_size for entry in entries))
            if not all(entry.filename and entry.compress_type in _METHODS for entry in entries):
                raise zipfile.BadZipFile("a file has no name, or is compressed in an unusual way")
            return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError) as error:
        raise DamageError(f"the zip of label files at its end cannot be read ({error})") from None


def write_files(files: Mapping[str, bytes], file: BinaryIO) -> None:
    """Append uncompressed, as on-device readers need, with a fixed timestamp and system for reproducibility."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX
            archive.writestr(entry, content)
