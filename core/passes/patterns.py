"""The groups of operators that make up one step of a network, and so should change their precision together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fqtool.core.graph.edit import REWRITTEN
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.passes.elementwise import find_functions
from fqtool.core.passes.layer_norm import find_norm_regions


@dataclass(frozen=True, eq=False)
class Pattern:
    title: str  # A noun, such as "layer norm".
    operators: tuple[Operator, ...]

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """Patterns are alike if these are equal."""
        return tuple(sorted(op.label for op in self.operators))


def find_patterns(graph: Graph) -> dict[Operator, Pattern]:
    """Each operator's pattern. One that belongs to none is a pattern by itself."""
    found: dict[Operator, Pattern] = {}
    for title, operators in _groups(graph):
        if free := tuple(op for op in operators if op not in found):
            kinds = ", ".join(dict.fromkeys(op.label for op in free))
            found |= dict.fromkeys(free, Pattern(title or f"{kinds} pattern", free))
    return {op: found.get(op) or Pattern(f"{op.label} operator", (op,)) for op in graph.operators()}


def alike(patterns: dict[Operator, Pattern], op: Operator) -> list[Pattern]:
    """The operator's pattern, and all that are built of the same operators."""
    kinds = patterns[op].kinds
    return [each for each in dict.fromkeys(patterns.values()) if each.kinds == kinds]


def _groups(graph: Graph) -> Iterator[tuple[str, list[Operator]]]:
    rewritten: dict[str, list[Operator]] = defaultdict(list)
    for op in graph.operators():
        rewritten[op.key.partition(REWRITTEN)[0]].append(op)
    yield from (("", each) for each in rewritten.values() if len(each) > 1)
    yield from (("layer norm", region.operators) for region in find_norm_regions(graph, Links(graph)))
    yield from (("", function.operators) for each in graph.subgraphs for function in find_functions(each))
