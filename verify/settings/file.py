"""Find and read the settings file: its top level, and a [models.NAME] section for each model of a project."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from fqtool.core.base.choices import fold
from fqtool.core.base.documents import read_toml, typed_table
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike, reading
from fqtool.core.base.options import as_items
from fqtool.core.data.options import DataOptions
from fqtool.verify.options import VerifyOptions
from fqtool.verify.settings.headings import check_headings, our_table
from fqtool.verify.settings.keys import KEYS

VERSION = 1
_TYPES = {name: key.toml_type for name, key in KEYS.items()}
_TOP_TYPES = _TYPES | {"models": Any}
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
    check_headings(document, Path(path), _TOP_TYPES)
    table, prefix = our_table(document), "tool.fqtool."
    if table is None:
        if Path(path).name == "pyproject.toml":
            raise InputError(f"{path} has no [tool.fqtool]. Add one, or name another file.")
        table, prefix = document, ""
    where = f"{path}: [tool.fqtool]" if prefix else str(path)
    top = _values(table, _TOP_TYPES, where, folder)
    sections = top.pop("models", {})
    is_sectioned = isinstance(sections, Mapping) and all(isinstance(each, Mapping) for each in sections.values())
    if "quantized" in top or not is_sectioned:
        raise InputError(f"{path} has a model without a name. Put each under a heading [{prefix}models.NAME].")
    models = {}
    for name, section in sections.items():
        where = f"{path}: [{prefix}models.{name}]"
        models[name] = _values(section, _TYPES, where, folder)
        if "original" not in top | models[name]:
            raise InputError(f'{where} has no "original". Add the paths of the "original" and "quantized" models.')
    return Settings(top, models)


def with_settings(options: VerifyOptions) -> VerifyOptions:
    """With what they leave open taken from the top level of their settings file."""
    if options.config is None:
        return options
    return replace(options, **layered(read_settings(options.config).top, vars(options)))


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, except with None. Values by name add up."""
    values: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if value is not None:
                adds = name in values and name in KEYS and KEYS[name].is_by_name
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
    check_headings(document, pyproject, _TOP_TYPES)
    return our_table(document) is not None


def _values(table: object, types: Mapping[str, Any], where: str, folder: Path) -> dict[str, Any]:
    values = typed_table(table, types, where, version=VERSION)
    for name, value in values.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f'{where}: "{fold(name)}" is not a finite number. Correct it.')
        if name in KEYS and KEYS[name].is_path:
            values[name] = str(folder / value) if isinstance(value, str) else [str(folder / each) for each in value]
    try:  # Here, so that the message names the file and the section.
        DataOptions(**{each.name: values[each.name] for each in fields(DataOptions) if each.name in values})
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return values
