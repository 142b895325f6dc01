"""Find and read the settings file: its top level, and a [models.NAME] section for each model of a project."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from fqtool.core.base.choices import Kernels, fold
from fqtool.core.base.documents import read_toml, typed_table
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, reading
from fqtool.core.base.intervals import Interval
from fqtool.core.base.options import as_items, as_list
from fqtool.core.data.options import DataOptions
from fqtool.verify.settings.headings import check_headings, our_table

VERSION = 1
_PATHS = dict.fromkeys(["original", "quantized", "data", "labels", "baseline", "device_outputs"], str)
_PATH_LISTS = dict.fromkeys(["report", "custom_op_library"], str | list[str])
_NAME_LISTS = dict.fromkeys(["inputs", "outputs"], str | list[str])
_NUMBERS = dict.fromkeys(
    ["min_sqnr", "tolerance", "atol", "rtol", "min_agreement", "max_accuracy_drop", "max_drift"], float
)
_BY_NAME = {  # What is given adds to these, and replaces the others.
    "tensor_min_sqnr": dict[str, float] | list[str] | str,
    "tensor_tolerance": dict[str, float] | list[str] | str,
    "output_range": dict[str, Interval] | list[str] | str,
}
_KEYS = {"kernels": Kernels, **_NUMBERS, **_PATHS, **_PATH_LISTS, **_NAME_LISTS, **_BY_NAME}
_KEYS |= get_type_hints(DataOptions)
_TOP_KEYS = _KEYS | {"models": Any}
_OUR_HEADING = re.compile(rb"(?im)^\s*\[.*fq.?tool|tool\.fqtool")


@dataclass(frozen=True)
class Settings:
    """Values for the fields of VerifyOptions. Paths count from the file's folder."""

    top: dict[str, Any]
    models: dict[str, dict[str, Any]]  # Each section's own values.


def find_settings(start: Path) -> Path | None:
    """The nearest file with settings, in this folder or above it, up to the root of its repository."""
    for folder in (start, *start.parents):
        if (own := folder / "fqtool.toml").is_file():
            return own
        if (shared := folder / "pyproject.toml").is_file() and _has_settings(shared):
            return shared
        if (folder / ".git").exists():
            break
    return None


def read_settings(path: PathLike) -> Settings:
    document, folder = read_toml(path), Path(path).parent
    check_headings(document, Path(path), _TOP_KEYS)
    table, prefix = our_table(document), "tool.fqtool."
    if table is None:
        if Path(path).name == "pyproject.toml":
            raise InputError(f"{path} has no [tool.fqtool]. Add one, or name another file.")
        table, prefix = document, ""
    where = f"{path}: [tool.fqtool]" if prefix else str(path)
    top = _values(table, _TOP_KEYS, where, folder)
    sections = top.pop("models", {})
    is_sectioned = isinstance(sections, Mapping) and all(isinstance(each, Mapping) for each in sections.values())
    if "quantized" in top or not is_sectioned:
        raise InputError(f"{path} has a model without a name. Put each under a heading [{prefix}models.NAME].")
    models = {}
    for name, section in sections.items():
        where = f"{path}: [{prefix}models.{name}]"
        models[name] = _values(section, _KEYS, where, folder)
        if "original" not in top | models[name]:
            raise InputError(f'{where} has no "original". Add the paths of the "original" and "quantized" models.')
    return Settings(top, models)


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, except with None. Values by name add up."""
    values: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if value is not None:
                adds = name in _BY_NAME and name in values
                values[name] = [*as_items(values[name]), *as_items(value)] if adds else value
    return values


def _has_settings(pyproject: Path) -> bool:
    try:
        document = read_toml(pyproject)
    except InputError:
        with reading(pyproject) as file:
            if _OUR_HEADING.search(file.read().replace(b"\0", b"")):
                raise
        return False  # Another project's file is not ours to find fault with.
    check_headings(document, pyproject, _TOP_KEYS)
    return our_table(document) is not None


def _values(table: object, types: Mapping[str, Any], where: str, folder: Path) -> dict[str, Any]:
    values = typed_table(table, types, where, version=VERSION)
    if infinite := [fold(name) for name in _NUMBERS if not math.isfinite(values.get(name, 0))]:
        raise InputError(f'{where}: "{infinite[0]}" is not a finite number. Correct it.')
    values |= {name: str(folder / values[name]) for name in _PATHS if name in values}
    values |= {name: [folder / each for each in as_list(values[name])] for name in _PATH_LISTS if name in values}
    return values
