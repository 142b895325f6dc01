"""The calibration file: a zip of one JSON document and the kept samples as .npy files. See docs/formats.md."""

import hashlib
import io
import json
import math
import os
import tokenize
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fqtool.core.base.documents import check_version, typed
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, reading, writing
from fqtool.core.calibration.statistics import KEPT_BYTES, Statistics, TensorStats
from fqtool.core.data.spec import Sample
from fqtool.core.graph.model import Array, Graph
from fqtool.core.graph.signatures import entries

VERSION = 1
_DOCUMENT = "fqtool-calibration.json"
_LARGEST = 16 * KEPT_BYTES  # Unpacked. A single sample may be larger than the usual bound on all of them.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, LookupError, TypeError, OverflowError)


@dataclass(frozen=True)
class _CalibrationDocument:
    model_sha256: str
    samples: int
    in_order: bool
    digests: list[int]
    kept: list[tuple[int, int, int]]  # Each sample's rank, entry point and number of inputs.
    tensors: dict[str, dict[str, Any]]


def model_hash(graph: Graph) -> str:
    """The SHA-256 of the file that the graph was read from."""
    assert graph.source is not None
    if isinstance(graph.source, bytes):
        return hashlib.sha256(graph.source).hexdigest()
    state = hashlib.sha256()
    with reading(graph.source) as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def is_calibration_file(data: PathLike) -> bool:
    """Whether `data` names saved statistics rather than samples. The name of the file does not matter."""
    if not os.path.isfile(data):  # noqa: PTH113 - Never raises.
        return False
    with reading(data) as file:
        start = file.read(30 + len(_DOCUMENT))
    return start.startswith(b"PK") and start.endswith(_DOCUMENT.encode())


def save_statistics(path: PathLike, statistics: Statistics, model: str) -> None:
    """Store the statistics of the model with that hash."""
    ranks = sorted(statistics.kept)
    document = {
        "version": VERSION,
        "model_sha256": model,
        "samples": statistics.count,
        "in_order": statistics.in_order,
        "digests": statistics.digests,
        "kept": [[*rank, len(statistics.kept[rank].values)] for rank in ranks],
        "tensors": {key: _fields(statistics.tensors[key]) for key in sorted(statistics.tensors)},
    }
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document), zipfile.ZIP_DEFLATED)
        for number, rank in enumerate(ranks):
            for position, value in enumerate(statistics.kept[rank].values):
                content = io.BytesIO()
                np.save(content, value, allow_pickle=False)
                archive.writestr(
                    zipfile.ZipInfo(f"{number}/{position}.npy"), content.getvalue(), zipfile.ZIP_DEFLATED, 1
                )


def load_statistics(path: PathLike) -> tuple[Statistics, str]:
    """The statistics, and the hash of their model."""
    with reading(path) as file:
        if not is_calibration_file(Path(path)):
            raise InputError(f"{path} is not a calibration file. Make one with `fqtool calibrate`.")
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > _LARGEST:
                    raise ValueError(f"it unpacks to more than the limit of {_LARGEST >> 20} MiB")
                document = json.loads(archive.read(_DOCUMENT))
                check_version(document.get("version", VERSION), VERSION, str(path))
                return _read(archive, typed(document, _CalibrationDocument, str(path)))
        except InputError:
            raise
        except (*_DAMAGE, AttributeError, MemoryError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(f"{path} is damaged ({error}). Run `fqtool calibrate` again.") from None


def check_belongs(statistics: Statistics, model: str, name: str, graph: Graph) -> None:
    """Refuse statistics that were made for another model, or whose samples do not fit this one."""
    if model != model_hash(graph):
        raise InputError(f"{name} holds the statistics of another model than {graph.name}. Calibrate this one.")
    wanted = [[(spec.dtype.kind, len(spec.shape)) for spec in entry.inputs] for entry in entries(graph)]
    for sample in statistics.kept.values():
        found = [(value.dtype.kind, value.ndim) for value in sample.values]
        if not 0 <= sample.entry < len(wanted) or found != wanted[sample.entry]:
            raise InputError(f"{name} is damaged: its samples do not fit the model. Run `fqtool calibrate` again.")


def _read(archive: zipfile.ZipFile, document: _CalibrationDocument) -> tuple[Statistics, str]:
    def array(name: str) -> Array:
        return np.asarray(np.load(io.BytesIO(archive.read(name)), allow_pickle=False))

    if document.samples < 1:
        raise ValueError("it counts no samples")
    tensors = {key: _tensor_stats(fields) for key, fields in document.tensors.items()}
    kept = {
        (rank, entry): Sample(entry, tuple(array(f"{number}/{n}.npy") for n in range(inputs)))
        for number, (rank, entry, inputs) in enumerate(document.kept)
    }
    statistics = Statistics(len(document.kept), document.in_order, document.samples, tensors, document.digests, kept)
    return statistics, document.model_sha256


def _fields(stats: TensorStats) -> dict[str, Any]:
    def strict(value: float) -> float | str:
        return value if math.isfinite(value) else str(value)

    fields: dict[str, Any] = {"low": strict(stats.low), "high": strict(stats.high)}
    if math.isfinite(stats.least_peak):
        fields["least_peak"] = stats.least_peak
    if stats.ordinary < max(-stats.low, stats.high):
        fields["ordinary"] = stats.ordinary
    if stats.channels is not None:
        fields["channels"] = [[strict(value) for value in side] for side in stats.channels.tolist()]
    return fields


def _tensor_stats(fields: dict[str, Any]) -> TensorStats:
    channels = np.array(fields["channels"], np.float32).reshape(2, -1) if "channels" in fields else None
    numbers = float(fields["low"]), float(fields["high"]), float(fields.get("least_peak", math.inf))
    if any(map(math.isnan, numbers)):
        raise ValueError("a range is not a number")
    return TensorStats(*numbers, channels, float(fields.get("ordinary", max(-numbers[0], numbers[1], 0.0))))
