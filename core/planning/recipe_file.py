"""Recipes as TOML. See docs/recipes.md."""

from dataclasses import asdict, replace
from typing import Any, get_args, get_type_hints

import tomli_w

from fqtool.core.base.choices import Choice, Objective, fold
from fqtool.core.base.documents import read_toml, typed_table
from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import PathLike
from fqtool.core.base.options import as_list
from fqtool.core.operators.target import Granularity
from fqtool.core.planning.recipe import LayerType, Recipe, Rule

VERSION = 1
_SETTINGS = {name: hint for name, hint in get_type_hints(Recipe).items() if name != "rules"} | {"task": str | list[str]}
_RULE = {name: hint for name, hint in get_type_hints(Rule).items() if name != "reason"}
_RULE |= {"tensors": str | list[str], "granularity": str, "keep_float": bool}


def read_recipe(path: PathLike) -> Recipe:
    if not (document := read_toml(path)):
        raise InputError(f"{path} is empty. Write one with --save-recipe, or drop --recipe.")
    settings = typed_table(document, _SETTINGS | {"rule": Any}, str(path), VERSION)
    stored = settings.pop("rule", [])
    tables = stored if isinstance(stored, list) else [stored]
    rules = (_rule(table, f"{path}: rule {number}") for number, table in enumerate(tables, 1))
    task = tuple(as_list(settings.pop("task", ())))
    if settings.get("held_out") and "rewrite_set" not in settings:  # The budget search of an earlier release wrote it.
        settings = {"rewrite_set": 1, "objective": Objective.SQNR} | settings
    return Recipe(**settings, task=task, rules=tuple(rules))


def names_setting(path: PathLike | None, *settings: str) -> bool:
    """Whether there is a file, and it has one of these settings. A saved one has them all."""
    return path is not None and not set(settings).isdisjoint(map(fold, read_toml(path)))


def recipe_text(recipe: Recipe) -> str:
    """Every setting is written out, so that the file means the same if a default changes."""
    given = {"rules": None, "output_range": recipe.output_range or None, "task": recipe.task or None}
    settings = _written(asdict(recipe) | given)
    # A run finds its float ends and int16 norms again, but with a budget's share held out it relies on the rules.
    kept = [replace(rule, reason=None) for rule in recipe.rules if recipe.held_out or not rule.reason]
    rules = [f"\n[[rule]]\n{tomli_w.dumps(_written(asdict(rule)))}" for rule in kept]
    return tomli_w.dumps({"version": VERSION} | settings) + "".join(rules)


def _written(fields: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, Choice) else sorted(value) if isinstance(value, frozenset) else value

    return {key.replace("_", "-"): plain(value) for key, value in fields.items() if value is not None}


def _rule(table: object, where: str) -> Rule:
    values = typed_table(table, _RULE, where)
    if values.pop("keep_float", False) and values.setdefault("type", LayerType.FLOAT32) is not LayerType.FLOAT32:
        raise InputError(f'{where} has both keep-float and type = "{values["type"]}". Remove one.')
    if values.get("name") == "":
        raise InputError(f"{where} has an empty name. Give a pattern, or leave it out to match every layer.")
    if "tensors" in values:
        values["tensors"] = frozenset(as_list(values["tensors"]))
    if "granularity" in values:
        given, known = fold(values["granularity"]), get_args(Granularity)
        if given not in known:
            raise InputError(f'{where}: "granularity" cannot be "{given}". {suggestion(given, known)}')
        values["granularity"] = given
    try:
        return Rule(**values)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
