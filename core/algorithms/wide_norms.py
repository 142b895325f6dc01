"""Compute layer normalisations in int16 on an NPU, which has no L2_NORMALIZATION to rebuild them around.

In int8 nearly all squared deviations round to zero, and outlier channels leave the others few levels. So the norms,
the residual stream before them and the layers that add to it are int16. The NPU converts between the two types itself.
"""

from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import INT16
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph, Operator
from fqtool.core.operators.roles import computed_inputs, spec_of
from fqtool.core.operators.spec import Flow
from fqtool.core.passes.layer_norm import find_norm_regions
from fqtool.core.planning.recipe import LayerType, Recipe, Rule


def with_wide_norms(graph: Graph, recipe: Recipe) -> tuple[Recipe, list[Note]]:
    """A norm that a rule already names stays as it is."""
    target = recipe.runtime
    if not target.cpu or not recipe.rewrites:
        return recipe, []
    links = Links(graph)

    def may_widen(op: Operator) -> bool:
        return recipe.is_plain_int8(op) and not target.obstacle(op, INT16)

    regions = [region for region in find_norm_regions(graph, links) if all(map(may_widen, region.operators))]
    if not regions:
        return recipe, []
    wide = {op for region in regions for op in region.operators}
    pending = [region.source for region in regions]
    for tensor in pending:
        if (op := links.producer.get(tensor)) and op not in wide and may_widen(op):
            wide.add(op)
            if op.kind == "ADD" or spec_of(op).flow is Flow.MOVES:
                pending += computed_inputs(op)
    # With a reason, the rule is left out of a saved recipe, where it would hold back the rewrites.
    rule = Rule(tensors=frozenset(op.key for op in wide), type=LayerType.INT16, reason="it belongs to a layer norm")
    return recipe.with_rules(rule), [
        Note(f"computed {counted(len(regions), 'layer norm')} and the layers that feed them in int16, on the NPU.")
    ]
