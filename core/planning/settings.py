"""Combine a recipe file with the options of a run, and check the result against the model."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_type_hints

import numpy as np

from fqtool.core.base.choices import choice_in, fold
from fqtool.core.base.errors import InputError, suggestion
from fqtool.core.base.files import PathLike
from fqtool.core.base.notes import Note
from fqtool.core.base.options import as_list
from fqtool.core.graph.model import Graph
from fqtool.core.graph.output_ranges import resolve_output_ranges
from fqtool.core.graph.schema import OPERATOR_CODES
from fqtool.core.metrics.tasks.inference import declarations
from fqtool.core.passes.patterns import find_patterns
from fqtool.core.planning.recipe import LayerType, Recipe, Rule
from fqtool.core.planning.target_ports import with_target_ports

LIKE = "like:"


def given_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are named like a field of the recipe, and are not None. They win over a file's."""
    given: dict[str, Any] = {}
    for name, hint in get_type_hints(Recipe).items():
        if (value := options.get(name)) is not None:
            value = value.item() if isinstance(value, np.generic) else value
            given[name] = choice.parse(value, f"--{fold(name)}") if (choice := choice_in(hint)) else value
    return given


def resolve_recipe(
    graph: Graph, stored: Recipe, path: PathLike | None, keep_float: Iterable[str] | str, settings: Mapping[str, Any]
) -> tuple[Recipe, list[Note]]:
    """The recipe that was read from `path`, with these settings. Output ranges come back under tensors' keys."""
    given = dict(settings)
    try:
        stored_ranges = resolve_output_ranges(stored.output_range, graph)
        stored_tasks = declarations(stored.task, graph)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    ranges = resolve_output_ranges(given.get("output_range"), graph)
    given["output_range"] = stored_ranges | ranges
    # The flag wins over a rule that gives the same output a range, as saved recipes do for detectors.
    given["rules"] = tuple(
        replace(r, range=None) if r.tensors and r.tensors <= ranges.keys() else r for r in stored.rules
    )
    given["task"] = declarations(given.get("task"), graph) or stored_tasks
    notes = []
    for number, rule in enumerate(stored.rules, 1):
        if rule.op is not None and not _is_operator(rule.op.upper(), graph):
            raise InputError(
                f'{path}: rule {number}: "{rule.op}" is not an operator. {suggestion(rule.op, OPERATOR_CODES)}'
            )
        if not _applies(rule, graph):
            notes.append(Note(f"rule {number} of {path} matches nothing in {graph.name}.", warning=True))
    kept = [_keep_float(text, graph) for text in as_list(keep_float)]
    for rule in kept:
        if rule.op and not _applies(rule, graph):
            notes.append(Note(f"--keep-float {rule.op}: {graph.name} has no such operator.", warning=True))
    recipe = replace(stored, **given).with_rules(*kept)
    try:
        recipe.check()
    except InputError as error:
        raise InputError(f"with the recipe {path}: {error}" if path else str(error)) from None
    recipe, port_notes = with_target_ports(graph, recipe)
    return recipe, notes + port_notes


def _keep_float(text: str, graph: Graph) -> Rule:
    """A value is an operator if it is spelled as one, else a tensor's exact name, else a regular expression.

    After "like:", it stands for the whole of each pattern that it names, and for all that are built like those.
    """
    if not text.strip():  # As a pattern it would match every layer.
        raise InputError("--keep-float is empty. Name an operator or a layer, or leave the flag out.")
    names = [tensor.name for op in graph.operators() for tensor in op.outputs]
    if text.startswith(LIKE) and not any(text in name for name in names):
        named, patterns = _keep_float(text.removeprefix(LIKE), graph), find_patterns(graph)
        kinds = {pattern.kinds for op, pattern in patterns.items() if named.matches(op.label, op.outputs)}
        keys = frozenset(op.key for op, pattern in patterns.items() if pattern.kinds in kinds)
        return Rule(tensors=keys, type=LayerType.FLOAT32) if keys else named
    if text in names and not text.isupper():
        return Rule(name=f"^{re.escape(text)}$", type=LayerType.FLOAT32)
    if _is_operator(text.upper(), graph):
        rule = Rule(op=text, type=LayerType.FLOAT32)
        if _applies(rule, graph) or not any(text in name for name in names):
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
