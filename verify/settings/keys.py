"""The keys of the settings file. Each is a field of VerifyOptions, whose type hint says how TOML writes it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import or_
from types import GenericAlias, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from fqtool.core.base.choices import choice_in
from fqtool.verify.options import VerifyOptions

_ONLY_ARGUMENTS = ("config", "update_baseline", "on_progress", "on_verdict")


@dataclass(frozen=True)
class SettingKey:
    toml_type: Any
    is_path: bool = False  # It counts from the file's folder.
    is_by_name: bool = False  # A section or a flag adds to it, and replaces any other.


def setting_key(hint: Any) -> SettingKey:
    members = _members(hint)
    if _takes_path(hint):
        repeats = any(get_origin(each) in (Iterable, Sequence) and _takes_path(*get_args(each)) for each in members)
        return SettingKey(str | list[str] if repeats else str, is_path=True)
    toml_type = _toml_type(hint)
    if toml_type is str:
        return SettingKey(choice_in(hint) or str)
    return SettingKey(toml_type, is_by_name=any(get_origin(each) is Mapping for each in members))


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _takes_path(hint: Any) -> bool:
    return os.PathLike[str] in _members(hint)


def _toml_type(hint: Any) -> Any:
    """The union of those members that TOML can hold."""
    forms: list[Any] = []
    for member in _members(hint):
        origin, arguments = get_origin(member), get_args(member)
        if origin is Mapping:
            forms.append(GenericAlias(dict, (str, _toml_type(arguments[1]))))
        elif origin in (Iterable, Sequence):
            forms.append(GenericAlias(list, _toml_type(arguments[0])))
        elif origin is tuple or member in (bool, int, float, str):
            forms.append(member)
        elif choice_in(member):
            forms.append(str)
    return reduce(or_, forms)


_HINTS = get_type_hints(VerifyOptions)
KEYS = {each.name: setting_key(_HINTS[each.name]) for each in fields(VerifyOptions) if each.name not in _ONLY_ARGUMENTS}
KEYS["task"] = replace(KEYS["task"], is_by_name=False)  # A kind without an output is for all, so two cannot add up.
