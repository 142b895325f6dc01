"""Write a global average pool as MEAN, whose output may have a scale of its own.

AVERAGE_POOL_2D keeps its input's scale. An average over a whole image is far smaller than the image's peaks, so it
then uses only a few of the 256 levels.
"""

from dataclasses import dataclass, replace

import numpy as np

from fqtool.core.algorithms.candidate import Candidate
from fqtool.core.algorithms.interface import Context
from fqtool.core.base.notes import Note
from fqtool.core.graph.dtypes import INT8
from fqtool.core.graph.edit import Names, new_options
from fqtool.core.graph.model import Operator, Tensor
from fqtool.core.passes.delegate_forms import is_global_pool
from fqtool.core.planning.recipe import Recipe


@dataclass(frozen=True)
class PoolAsMean:
    def apply(self, candidate: Candidate, context: Context) -> Candidate:
        model, recipe = candidate.model, candidate.recipe
        graph = model.graph.copy()
        pools = [op for op in graph.operators() if is_global_pool(op) and _may_change(op, recipe)]
        if not pools:
            return candidate
        names = Names(graph.tensors())
        for op in pools:
            axes = Tensor.constant(names.fresh(f"{op.outputs[0].name}/axes"), np.array([1, 2], np.int32))
            op.kind, op.version, op.inputs = "MEAN", 1, [op.present[0], axes]
            op.options = new_options("ReducerOptions", keepDims=True)
        note = Note("wrote the global AVERAGE_POOL_2D as MEAN, which gives the averages a finer scale.")
        return Candidate.min_max(replace(model, graph=graph), recipe).with_notes(*candidate.notes, note)


def _may_change(op: Operator, recipe: Recipe) -> bool:
    return recipe.is_plain_int8(op) and not recipe.runtime.obstacle(Operator("MEAN", op.inputs, op.outputs), INT8)
