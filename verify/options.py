"""The options of `verify_models`, and their defaults from fqtool.toml or from [tool.fqtool] in pyproject.toml."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, get_type_hints

from fqtool.core.base.choices import Kernels, fold
from fqtool.core.base.documents import read_toml, typed_table
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike
from fqtool.core.base.intervals import Interval
from fqtool.core.base.notes import Progress, no_progress
from fqtool.core.base.options import as_items, as_list
from fqtool.core.data.labels import Labels
from fqtool.core.data.options import DataOptions
from fqtool.core.data.sources import Data
from fqtool.core.graph.model import Array
from fqtool.core.graph.output_ranges import OutputRanges
from fqtool.core.graph.reader import Model

PerTensor = Mapping[str, float] | Iterable[str] | str
"""Limits by tensor name or regular expression, or texts as the flags take them."""

_PATHS = dict.fromkeys(["data", "labels", "baseline", "device_outputs"], str)
_PATH_LISTS = dict.fromkeys(["report", "custom_op_library"], str | list[str])
_NUMBERS = ["min_sqnr", "tolerance", "atol", "rtol", "min_agreement", "max_accuracy_drop", "max_drift"]
_BY_NAME = {  # What is given adds to these, and replaces the others.
    "tensor_min_sqnr": dict[str, float] | list[str] | str,
    "tensor_tolerance": dict[str, float] | list[str] | str,
    "output_range": dict[str, Interval] | list[str] | str,
}
_SETTINGS = {"kernels": Kernels, **dict.fromkeys(_NUMBERS, float), **_PATHS, **_PATH_LISTS, **_BY_NAME}


@dataclass(frozen=True)
class VerifyOptions(DataOptions):
    """None leaves an option to the settings file."""

    original: Model
    quantized: Model | None = None
    data: Data | None = None
    _: KW_ONLY
    labels: Labels | None = None
    report: PathLike | Iterable[PathLike] | None = None
    min_sqnr: float | None = None
    tolerance: float | None = None
    atol: float | None = None
    rtol: float | None = None
    min_agreement: float | None = None
    max_accuracy_drop: float | None = None
    tensor_min_sqnr: PerTensor | None = None
    tensor_tolerance: PerTensor | None = None
    output_range: OutputRanges | None = None
    baseline: PathLike | None = None
    update_baseline: bool = False
    max_drift: float | None = None
    kernels: Kernels | str | None = None
    device_outputs: PathLike | Mapping[str, Array] | None = None
    custom_op_library: PathLike | Iterable[PathLike] | None = None
    bgr: bool | None = None
    config: PathLike | None = None
    on_progress: Progress = no_progress

    def with_settings(self) -> "VerifyOptions":
        settings = {} if self.config is None else read_settings(self.config)
        changes: dict[str, Any] = {}
        for name, stored in settings.items():
            if name in _BY_NAME:
                changes[name] = [*as_items(stored), *as_items(getattr(self, name))]
            elif getattr(self, name) is None:
                changes[name] = stored
        return replace(self, **changes)


def find_settings(start: Path) -> Path | None:
    """The nearest file with settings, in this folder or above it, up to the root of its repository."""
    for folder in (start, *start.parents):
        if (own := folder / "fqtool.toml").is_file():
            return own
        shared = folder / "pyproject.toml"
        # Another project's file is not ours to find fault with, so it is parsed only if it names us.
        if shared.is_file() and b"fqtool" in shared.read_bytes() and _section(read_toml(shared)) is not None:
            return shared
        if (folder / ".git").exists():
            break
    return None


def read_settings(path: PathLike) -> dict[str, Any]:
    """Values for the fields of VerifyOptions. Paths count from the file's folder."""
    document, folder = read_toml(path), Path(path).parent
    section = _section(document)
    if section is None and Path(path).name == "pyproject.toml":
        raise InputError(f"{path} has no [tool.fqtool]. Add one, or name another file.")
    table, where = (document, str(path)) if section is None else (section, f"{path}: [tool.fqtool]")
    settings = typed_table(table, _SETTINGS | get_type_hints(DataOptions), where, version=1)
    if infinite := [fold(name) for name in _NUMBERS if not math.isfinite(settings.get(name, 0))]:
        raise InputError(f'{where}: "{infinite[0]}" is not a finite number. Correct it.')
    settings |= {name: str(folder / settings[name]) for name in _PATHS if name in settings}
    settings |= {name: [folder / each for each in as_list(settings[name])] for name in _PATH_LISTS if name in settings}
    return settings


def _section(document: Mapping[str, Any]) -> Any:
    tools = document.get("tool")
    return tools.get("fqtool") if isinstance(tools, Mapping) else None
