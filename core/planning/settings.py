"""Combine a recipe file with the options of a run, and check the result against the model."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import PathLike
from fqtool.core.base.notes import Note
from fqtool.core.graph.model import Graph
from fqtool.core.graph.output_ranges import OutputRanges, resolve_output_ranges
from fqtool.core.graph.schema import OPERATOR_CODES
from fqtool.core.planning.recipe import LayerType, Recipe, Rule
from fqtool.core.planning.recipe_file import CHOICES, read_recipe


def settle_recipe(
    graph: Graph,
    path: PathLike | None,
    keep_float: Iterable[str] | str,
    output_range: OutputRanges | None,
    notes: list[Note],
    **settings: Any,
) -> Recipe:
    """Options win over the file; a setting of None is left to it. Output ranges come back under tensors' keys."""
    stored = Recipe() if path is None else read_recipe(path)
    given = {name: value for name, value in settings.items() if value is not None}
    given |= {
        name: kind.parse(given[name], f"--{name.replace('_', '-')}") for name, kind in CHOICES.items() if name in given
    }
    try:
        ranges = resolve_output_ranges(stored.output_range, graph)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    ranges |= resolve_output_ranges(output_range, graph)
    for number, rule in enumerate(stored.rules, 1):
        if rule.op is not None and not _is_operator(rule.op.upper(), graph):
            raise InputError(
                f'{path}: rule {number}: "{rule.op}" is not an operator. {suggestion(rule.op, OPERATOR_CODES)}'
            )
        if not _applies(rule, graph):
            notes.append(Note(f"rule {number} of {path} matches nothing in {graph.name}.", warning=True))
    kept = [_keep_float(text, graph, notes) for text in ([keep_float] if isinstance(keep_float, str) else keep_float)]
    recipe = replace(stored, **given, output_range=ranges).with_rules(*kept)
    try:
        recipe.check()
    except InputError as error:
        raise InputError(f"with the recipe {path}: {error}" if path else str(error)) from None
    return recipe


def _keep_float(text: str, graph: Graph, notes: list[Note]) -> Rule:
    """A value is an operator if it is spelled as one, else a tensor's exact name, else a pattern."""
    names = [tensor.name for op in graph.operators() for tensor in op.outputs]
    if text in names and not text.isupper():
        return Rule(name=f"^{re.escape(text)}$", type=LayerType.FLOAT32)
    if _is_operator(text.upper(), graph):
        rule = Rule(op=text, type=LayerType.FLOAT32)
        if _applies(rule, graph):
            return rule
        if not any(text in name for name in names):
            notes.append(Note(f"--keep-float {text}: {graph.name} has no such operator.", warning=True))
            return rule
    rule = Rule(name=text, type=LayerType.FLOAT32)
    if not _applies(rule, graph):
        known = [*(op.label for op in graph.operators()), *names]
        raise InputError(
            f'--keep-float "{text}" matches no operator or layer of {graph.name}. {suggestion(text, known)}'
        )
    return rule


def _is_operator(name: str, graph: Graph) -> bool:
    return name in OPERATOR_CODES or any(op.label.upper() == name for op in graph.operators())


def _applies(rule: Rule, graph: Graph) -> bool:
    inputs = [tensor for subgraph in graph.subgraphs for tensor in subgraph.inputs]
    return any(rule.matches(op.label, op.outputs) for op in graph.operators()) or bool(
        rule.range and rule.matches(None, inputs)
    )
