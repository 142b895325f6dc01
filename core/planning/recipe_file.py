"""Recipes as TOML. See docs/recipes.md."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, get_args

import tomli_w

from fqtool.core.base.choices import Choice, Effort, InferenceType, Mode, PortType, TargetName
from fqtool.core.base.documents import Table, read_toml
from fqtool.core.base.errors import InputError
from fqtool.core.base.files import PathLike
from fqtool.core.base.intervals import Interval
from fqtool.core.operators.target import Granularity
from fqtool.core.planning.recipe import LayerType, Recipe, Rule

VERSION = 1
CHOICES: Mapping[str, type[Choice]] = {
    "inference_type": InferenceType,
    "mode": Mode,
    "effort": Effort,
    "target": TargetName,
    "input_type": PortType,
    "output_type": PortType,
}
_FLAGS = ("fully_quantize", "disable_per_channel")
_COUNTS = ("weight_bits", "block_size")
_KEYS = [key.replace("_", "-") for key in (*CHOICES, *_FLAGS, *_COUNTS, "held_out", "output_range", "rule")]
_RULE_KEYS = ("op", "name", "tensors", "type", "keep-float", "granularity", "weight-bits", "range")


def read_recipe(path: PathLike) -> Recipe:
    table = Table(read_toml(path), str(path), _KEYS, version=VERSION)
    if not table.values:
        raise InputError(f"{path} is empty. Write one with --save-recipe, or drop --recipe.")
    settings: dict[str, Any] = {
        key: kind(table.choice(key, map(str, kind))) for key, kind in CHOICES.items() if key in table
    }
    settings |= {key: table.flag(key) for key in _FLAGS if key in table}
    settings |= {key: table.integer(key) for key in _COUNTS if key in table}
    ranges = table.table("output-range")
    return Recipe(
        **settings,
        held_out=table.number("held-out", 0.0),
        output_range={name: _range(ends, f'{ranges.where}: "{name}"') for name, ends in ranges.values.items()},
        rules=tuple(map(_rule, table.tables("rule", _RULE_KEYS))),
    )


def recipe_text(recipe: Recipe) -> str:
    """Every setting is written out, so that the file means the same if a default changes."""
    settings = _written(asdict(recipe) | {"rules": None, "output_range": recipe.output_range or None})
    rules = [f"\n[[rule]]\n{tomli_w.dumps(_written(asdict(rule)))}" for rule in recipe.rules]
    return tomli_w.dumps({"version": VERSION} | settings) + "".join(rules)


def _written(fields: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return str(value) if isinstance(value, Choice) else sorted(value) if isinstance(value, frozenset) else value

    return {key.replace("_", "-"): plain(value) for key, value in fields.items() if value is not None}


def _rule(table: Table) -> Rule:
    kind = table.choice("type", [*map(str, LayerType), "float"], None)
    if table.flag("keep-float", False):
        if kind not in (None, "float", "float32"):
            raise InputError(f'{table.where} has both keep-float and type = "{kind}". Remove one.')
        kind = "float32"
    if table.integer("weight-bits", 8) not in (4, 8):
        raise table.wrong("weight-bits", "8 or 4")
    fixed = _range(table.get("range"), f'{table.where}: "range"') if "range" in table else None
    if fixed and not all(abs(end) < 1e37 for end in fixed):
        raise table.wrong("range", "finite")
    granularity: Any = table.choice("granularity", get_args(Granularity), None)
    if (name := table.text("name", None)) == "":
        raise table.wrong("name", "a pattern, or be left out to match every layer")
    op = table.text("op", None)
    tensors, bits = table.texts("tensors", None), table.integer("weight-bits", None)
    try:
        return Rule(
            op=op,
            name=name,
            tensors=None if tensors is None else frozenset(tensors),
            type=None if kind is None else LayerType("float32" if kind == "float" else kind),
            granularity=granularity,
            weight_bits=bits,
            range=fixed,
        )
    except InputError as error:
        raise InputError(f"{table.where}: {error}") from None


def _range(ends: object, where: str) -> Interval:
    if isinstance(ends, list) and len(ends) == 2 and all(type(end) in (int, float) for end in ends):
        low, high = (float(min(max(end, -1e300), 1e300)) if math.isfinite(end) else end for end in ends)
        if low < high:
            return low, high
    raise InputError(f"{where} must be two numbers, the lower first, such as [-8, 8].")
