"""Defaults for `fqtool verify` from fqtool.toml, or from [tool.fqtool] in pyproject.toml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fqtool.core.base.choices import Kernels
from fqtool.core.base.documents import Table, read_toml
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike

_NUMBERS = ("min_sqnr", "tolerance", "atol", "rtol", "min_agreement", "max_accuracy_drop", "max_drift")
_PATHS = ("data", "labels", "baseline", "device_outputs")
_PATH_LISTS = ("report", "custom_op_library")
_PER_TENSOR = ("tensor_min_sqnr", "tensor_tolerance")
_AS_WRITTEN = ("resize", "scale", "mean", "std", "bgr", "max_samples")  # DataOptions checks these.
_KEYS = (*_NUMBERS, *_PATHS, *_PATH_LISTS, *_PER_TENSOR, *_AS_WRITTEN, "kernels", "output_range")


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
    """Keyword arguments for verify_models. Paths count from the file's folder."""
    document, folder = read_toml(path), Path(path).parent
    section = _section(document)
    if section is None and Path(path).name == "pyproject.toml":
        raise InputError(f"{path} has no [tool.fqtool]. Add one, or name another file.")
    where = str(path) if section is None else f"{path}: [tool.fqtool]"
    table = Table(document if section is None else section, where, (k.replace("_", "-") for k in _KEYS), version=1)
    return {key: _value(table, key, folder) for key in _KEYS if key in table}


def merged(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Whatever was given wins. Limits for single tensors and output ranges add to those of the file."""
    options = {**settings, **{key: value for key, value in given.items() if value is not None}}
    for key in (*_PER_TENSOR, "output_range"):
        if key in settings and given.get(key) is not None:
            options[key] = [*settings[key], *_as_texts(given[key])]
    return options


def _as_texts(given: Any) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{k}={':'.join(map(str, v)) if isinstance(v, tuple | list) else v}" for k, v in given.items()]
    return [given] if isinstance(given, str) else list(given)


def _section(document: Mapping[str, Any]) -> Any:
    tools = document.get("tool")
    return tools.get("fqtool") if isinstance(tools, Mapping) else None


def _value(table: Table, key: str, folder: Path) -> Any:
    written = key.replace("_", "-")
    if key in _NUMBERS:
        return table.number(written)
    if key in _PATHS:
        return str(folder / table.text(written))
    if key in _PATH_LISTS:
        return [folder / text for text in table.texts(written)]
    if key == "kernels":
        return table.choice(written, map(str, Kernels))
    if key in _AS_WRITTEN:
        return table.get(written)
    if not isinstance(table.get(written), Mapping):
        return list(table.texts(written))
    # Names of tensors differ by their case, which a Table ignores, so each gets a Table of its own.
    rows = {name: Table({name: value}, f"{table.where}: [{written}]") for name, value in table.get(written).items()}
    if key == "output_range":
        return _as_texts({name: row.numbers(name, length=2) for name, row in rows.items()})
    return _as_texts({name: row.number(name) for name, row in rows.items()})
