"""Find our table in a TOML file, and refuse settings outside it: ignoring them would silently loosen a gate."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fqtool.core.base.choices import fold
from fqtool.core.base.errors import InputError

Heading = tuple[str, ...]

_OURS = ("tool", "fqtool")
_SPELLINGS = ("fqtool", "toolfqtool", "toolsfqtool")  # Without case and punctuation.
_LIKENESS = 0.82  # One wrong letter in "fqtool" is alike, and "tool" is not.
# Unlike "data" or "report", these are hardly another tool's keys.
_DISTINCTIVE = {"min-sqnr", "tensor-min-sqnr", "tensor-tolerance", "min-agreement", "max-accuracy-drop", "max-drift"}
_DISTINCTIVE |= {"min-metric", "max-metric"}


def our_table(document: Mapping[str, Any]) -> Any:
    """What stands under [tool.fqtool], or None."""
    tools = document.get("tool")
    return tools.get("fqtool") if isinstance(tools, Mapping) else None


def check_headings(document: Mapping[str, Any], path: Path, names: Collection[str]) -> None:
    """`names` are the settings. Other tools' tables may hold anything else."""
    keys, has_heading = {fold(name) for name in names}, our_table(document) is not None
    for heading, table in _other_tables(document):
        if heading and _is_misspelt(heading, table, keys):
            raise InputError(f'{path} has the unknown heading [{".".join(heading)}]. Did you mean "[tool.fqtool]"?')
    if not has_heading and path.name != "pyproject.toml":
        return  # The whole file is our table, whose keys are checked when it is read.
    for heading, table in _other_tables(document):
        written = {fold(key): key for key in table}
        if _is_model_section(heading, written.keys(), has_heading):
            wanted = f"[tool.fqtool.models.{heading[-1]}]"
            raise InputError(f'{path} has a model under [{".".join(heading)}]. Did you mean "{wanted}"?')
        if path.name == "fqtool.toml" and heading in ((), ("tool",)):
            stray = written.keys() - {"tool", "fqtool", "models"}  # No other tool reads this file.
        elif path.name == "fqtool.toml" or (has_heading and heading in ((), ("tool",))):
            stray = written.keys() & keys - {"models"}
        else:
            stray = written.keys() & _DISTINCTIVE if has_heading or len(heading) < 2 else set()
        if stray:
            place = f"under [{'.'.join(heading)}]" if heading else "above the first heading"
            raise InputError(f'{path} has "{written[min(stray)]}" {place}. Move it under [tool.fqtool].')


def _is_model_section(heading: Heading, keys: Collection[str], has_heading: bool) -> bool:
    if heading[:-1] in (("models",), ("tool", "models")):
        return "original" in keys or "quantized" in keys
    return has_heading and len(heading) > 1 and "original" in keys and "quantized" in keys


def _is_misspelt(heading: Heading, table: Mapping[str, Any], keys: set[str]) -> bool:
    """A dependency's table may be named fqtool too, as in [tool.uv.sources.fqtool], but it holds no settings."""
    whole, last = (re.sub("[^a-z]", "", text.lower()) for text in ("".join(heading), heading[-1]))
    if whole in _SPELLINGS:
        return True
    is_alike = "fqtool" in last or bool(get_close_matches(last, _SPELLINGS, cutoff=_LIKENESS))
    return is_alike and any(fold(key) in keys for key in table)


def _other_tables(table: Mapping[str, Any], heading: Heading = ()) -> Iterator[tuple[Heading, Mapping[str, Any]]]:
    yield heading, table
    for key, value in table.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Mapping) and (*heading, key) != _OURS:
                yield from _other_tables(each, (*heading, key))
