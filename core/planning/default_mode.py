"""Choose dynamic-range kernels for a transformer, if nobody named a mode or a type.

They take a scale from each token as it comes, where one static scale must hold the outliers of all. They are no slower,
since the default form has the norms and the attention in float either way.
"""

import math
from itertools import islice

from fqtool.core.base.notes import Note
from fqtool.core.graph.links import Links
from fqtool.core.graph.model import Graph
from fqtool.core.operators.roles import computed_inputs, constant_weights, is_conversion
from fqtool.core.passes.layer_norm import find_norm_regions
from fqtool.core.planning.recipe import LayerType, Recipe

DYNAMIC_NOTE = Note(
    "the model has attention or layer norms, so its layers got dynamic-range kernels, as with --mode dynamic. "
    "For static int8 add --mode static, and for an NPU --fully-quantize."
)
_DENSE_SHARE = 1 / 3  # Of the layers' weights. With less, it is a convolutional network with some attention.


def prefers_dynamic(graph: Graph, recipe: Recipe) -> bool:
    """Not where a rule or training asks for integer activations."""
    is_ruled = any(rule.range or rule.type in (LayerType.INT8, LayerType.INT16) for rule in recipe.rules)
    if not recipe.delegate or is_ruled or any(map(is_conversion, graph.operators())):
        return False
    layers = {op: found[1] for op in graph.operators() if (found := constant_weights(op)) and found[0].data is not None}
    sizes = {op: math.prod(weights.shape) for op, weights in layers.items()}
    dense = sum(size for op, size in sizes.items() if op.kind in ("FULLY_CONNECTED", "BATCH_MATMUL"))
    return dense > _DENSE_SHARE * sum(sizes.values()) and _is_transformer(graph)


def _is_transformer(graph: Graph) -> bool:
    """It has attention, or several layer norms."""
    products = any(op.kind == "BATCH_MATMUL" and len(computed_inputs(op)) == 2 for op in graph.operators())
    attends = products and any(op.kind == "SOFTMAX" for op in graph.operators())
    return attends or len(list(islice(find_norm_regions(graph, Links(graph)), 2))) == 2
