"""Store weights in the 4 bits that they were trained with, if nobody named a width."""

from dataclasses import replace

import numpy as np

from fqtool.core.base.notes import Note, counted
from fqtool.core.graph.dtypes import INT4, INT8
from fqtool.core.graph.model import Graph
from fqtool.core.graph.values import real_constant
from fqtool.core.kernels.affine import quantize
from fqtool.core.operators.roles import constant_weights
from fqtool.core.planning.recipe import Recipe, Rule


def with_learned_bits(graph: Graph, recipe: Recipe) -> tuple[Recipe, list[Note]]:
    """Only where each channel keeps its scale. Elsewhere 8 bits hold the same weights better."""
    keys, is_per_channel = set(), False
    for op in graph.operators():
        if (found := constant_weights(op)) and (grid := graph.learned.get(found[1].key)):
            scale = np.where(grid.scale > 0, grid.scale, 1)
            steps = quantize(real_constant(found[1]), scale, 0, *INT8.limits, np.int8, grid.axis)
            wanted = recipe.precision(op)
            is_stored = recipe.runtime.placed(op, wanted.compute).is_safe_form(op, wanted.compute, INT4, "channel")
            if INT4.limits[0] <= steps.min() and steps.max() <= INT4.limits[1]:
                is_per_channel |= scale.size > 1
                if is_stored and wanted.weights is INT8 and wanted.granularity == "channel":
                    keys.add(op.key)
    if not keys or not is_per_channel:  # A graph from the GraphDef rewrite has one scale a tensor, and needs the flag.
        return recipe, []
    text = f"stored the weights of {counted(len(keys), 'layer')} in the 4 bits that they were trained with."
    advice = "--weight-bits 8 keeps the same values in 8, which XNNPACK needs for convolutions."
    rule = Rule(tensors=frozenset(keys), weight_bits=4)
    return replace(recipe, rules=(rule, *recipe.rules)), [Note(f"{text} {advice}")]
